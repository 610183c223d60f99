"""Chooses the devices and workers that a run trains on."""

import json
import os

import tensorflow as tf

_EXAMPLE = (
    '{"cluster": {"worker": ["first:2222", "second:2222"]}, '
    '"task": {"type": "worker", "index": 0}}'
)


def choose_strategy(count: int | None) -> tf.distribute.Strategy | None:
    """Returns the strategy for `count` local devices. Call it before making tensors."""
    if _has_cluster():
        if count:
            tf.config.set_visible_devices(_first_gpus(count, fallback=1), "GPU")
        return tf.distribute.MultiWorkerMirroredStrategy()
    if count is None or count == 1:
        return None
    if _first_gpus(count, fallback=count):
        return tf.distribute.MirroredStrategy([f"GPU:{n}" for n in range(count)])
    # No faster than one, but it lets a job be tried out on a machine without GPUs.
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, parts)
    return tf.distribute.MirroredStrategy([f"CPU:{n}" for n in range(count)])


def _first_gpus(count: int, fallback: int) -> list[tf.config.PhysicalDevice]:
    """Returns `count` GPUs. A machine without any may have `fallback` replicas."""
    gpus = tf.config.list_physical_devices("GPU")
    if count > (len(gpus) or fallback):
        found = f"the {len(gpus)} GPUs that TensorFlow finds here"
        remedy = "Lower it, or leave it out."
        raise ValueError(f"--devices {count} is more than {found}. {remedy}")
    return gpus[:count]


def _has_cluster() -> bool:
    if not os.environ.get("TF_CONFIG"):
        return False
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, task = config.get("cluster", {}), config.get("task", {})
        # A scheduler may call the chief "master", which TensorFlow refuses.
        if "master" in jobs and "chief" not in jobs:
            jobs["chief"] = jobs.pop("master")
            if task.get("type") == "master":
                task["type"] = "chief"
            os.environ["TF_CONFIG"] = json.dumps(config)
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        cluster = resolver.cluster_spec()
        if not cluster.jobs:
            return False
        cluster.task_address(resolver.task_type, resolver.task_id)
    except (ValueError, TypeError, AttributeError) as error:
        problem = f"TF_CONFIG does not name a cluster and a task in it: {error}"
        remedy = f"Write it like {_EXAMPLE}, or unset it."
        raise ValueError(f"{problem}. {remedy}") from error
    if others := {*cluster.jobs} - {"chief", "worker"}:
        problem = f"the jobs {sorted(others)}, which Keras 3 cannot train with"
        raise ValueError(f'TF_CONFIG has {problem}. Keep only "worker" and "chief".')
    return True
