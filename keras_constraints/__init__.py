"""Constraints on a Keras model's embeddings, from relations between its inputs."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from keras_constraints.lazy import LazyArray as LazyArray
from keras_constraints.lazy import SharedArray as SharedArray
from keras_constraints.relations.relations import Relations as Relations
from keras_constraints.solvers.projection import project as project
from keras_constraints.solvers.reconciling import reconcile as reconcile

if TYPE_CHECKING:
    from keras_constraints.auditing.audit import audit as audit
    from keras_constraints.auditing.callbacks import AuditLogger as AuditLogger
    from keras_constraints.auditing.callbacks import (
        EmbeddingProjector as EmbeddingProjector,
    )
    from keras_constraints.callbacks.checkpoint import Checkpoint as Checkpoint
    from keras_constraints.classification.encoders import text_encoder as text_encoder
    from keras_constraints.classification.normalization import (
        normalize_texts as normalize_texts,
    )
    from keras_constraints.layers.coarse_classes import CoarseClasses as CoarseClasses
    from keras_constraints.layers.constraint import Constraint as Constraint
    from keras_constraints.layers.entailment import Entailment as Entailment
    from keras_constraints.layers.equivalence import Equivalence as Equivalence
    from keras_constraints.layers.label_rules import LabelRules as LabelRules
    from keras_constraints.layers.operations import Operations as Operations
    from keras_constraints.losses import SmoothedCrossentropy as SmoothedCrossentropy
    from keras_constraints.metrics import RoundedAccuracy as RoundedAccuracy
    from keras_constraints.models.constrained_model import (
        ConstrainedModel as ConstrainedModel,
    )
    from keras_constraints.models.unconstrained_model import (
        UnconstrainedModel as UnconstrainedModel,
    )
    from keras_constraints.pretrained.loading import (
        pretrained_encoder as pretrained_encoder,
    )

__version__ = "0.1.0"

# The keys of saved classes are written into users' `.keras` files. Never change them.
_PUBLIC_SAVED_CLASSES = {
    "CoarseClasses": "layers.coarse_classes",
    "ConstrainedModel": "models.constrained_model",
    "Entailment": "layers.entailment",
    "Equivalence": "layers.equivalence",
    "LabelRules": "layers.label_rules",
    "Operations": "layers.operations",
    "RoundedAccuracy": "metrics",
    "SmoothedCrossentropy": "losses",
}
_SAVED_CLASSES = _PUBLIC_SAVED_CLASSES | {
    "FusedAdam": "classification.optimizer",
    "NgramBag": "classification.ngrams",
    "PinnedEncoder": "models.pinned_encoder",
    "PreprocessedEncoder": "models.preprocessed_encoder",
    "SentenceTransformer": "pretrained.transformer",
    "SubwordTokenizer": "pretrained.tokenizer",
    "TextNormalization": "classification.normalization",
}
# Imported on first use, so that relations and commands start without TensorFlow.
_LAZY_NAMES = _PUBLIC_SAVED_CLASSES | {
    "AuditLogger": "auditing.callbacks",
    "Checkpoint": "callbacks.checkpoint",
    "Constraint": "layers.constraint",
    "EmbeddingProjector": "auditing.callbacks",
    "UnconstrainedModel": "models.unconstrained_model",
    "audit": "auditing.audit",
    "normalize_texts": "classification.normalization",
    "pretrained_encoder": "pretrained.loading",
    "text_encoder": "classification.encoders",
}
if not TYPE_CHECKING:  # Type checkers go by the `as` of the imports above.
    _EAGER_NAMES = "LazyArray", "Relations", "SharedArray", "project", "reconcile"
    __all__ = sorted([*_EAGER_NAMES, *_LAZY_NAMES])


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(_LAZY_NAMES[name], name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_NAMES})


class _DeferredClass:
    """Holds a class's place in Keras's registry until its module is imported."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def from_config(self, config: dict[str, Any]) -> Any:
        return _load(self.module, self.name).from_config(config)


@wrapt.when_imported("keras")
def _register_saved_classes(keras: ModuleType) -> None:
    """Makes `import keras_constraints` enough for `keras.saving.load_model`."""
    registry = keras.saving.get_custom_objects()
    for name, module in _SAVED_CLASSES.items():
        registry.setdefault(f"keras_constraints>{name}", _DeferredClass(module, name))
