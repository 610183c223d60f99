"""Constraints on a Keras model's embeddings, from relations between its inputs."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

import wrapt

from keras_constraints.lazy import LazyArray, SharedArray
from keras_constraints.relations.relations import Relations
from keras_constraints.solvers.projection import project
from keras_constraints.solvers.reconciling import reconcile

if TYPE_CHECKING:
    from keras_constraints.auditing.audit import audit
    from keras_constraints.auditing.callbacks import AuditLogger, EmbeddingProjector
    from keras_constraints.callbacks.checkpoint import Checkpoint
    from keras_constraints.classification.encoders import text_encoder
    from keras_constraints.classification.normalization import normalize_texts
    from keras_constraints.layers.coarse_classes import CoarseClasses
    from keras_constraints.layers.constraint import Constraint
    from keras_constraints.layers.entailment import Entailment
    from keras_constraints.layers.equivalence import Equivalence
    from keras_constraints.layers.label_rules import LabelRules
    from keras_constraints.layers.operations import Operations
    from keras_constraints.losses import SmoothedCrossentropy
    from keras_constraints.metrics import RoundedAccuracy
    from keras_constraints.models.constrained_model import ConstrainedModel
    from keras_constraints.models.unconstrained_model import UnconstrainedModel
    from keras_constraints.pretrained.loading import pretrained_encoder

__version__ = "0.1.0"
__all__ = [
    "AuditLogger",
    "Checkpoint",
    "CoarseClasses",
    "ConstrainedModel",
    "Constraint",
    "EmbeddingProjector",
    "Entailment",
    "Equivalence",
    "LabelRules",
    "LazyArray",
    "Operations",
    "Relations",
    "RoundedAccuracy",
    "SharedArray",
    "SmoothedCrossentropy",
    "UnconstrainedModel",
    "audit",
    "normalize_texts",
    "pretrained_encoder",
    "project",
    "reconcile",
    "text_encoder",
]

# Imported on first use, so that relations and commands start without TensorFlow.
_LAZY_NAMES = {
    "AuditLogger": "auditing.callbacks",
    "Checkpoint": "callbacks.checkpoint",
    "CoarseClasses": "layers.coarse_classes",
    "ConstrainedModel": "models.constrained_model",
    "Constraint": "layers.constraint",
    "EmbeddingProjector": "auditing.callbacks",
    "Entailment": "layers.entailment",
    "Equivalence": "layers.equivalence",
    "LabelRules": "layers.label_rules",
    "Operations": "layers.operations",
    "RoundedAccuracy": "metrics",
    "SmoothedCrossentropy": "losses",
    "UnconstrainedModel": "models.unconstrained_model",
    "audit": "auditing.audit",
    "normalize_texts": "classification.normalization",
    "pretrained_encoder": "pretrained.loading",
    "text_encoder": "classification.encoders",
}
# The keys are written into users' `.keras` files and must never change.
_SAVED_CLASSES = {
    "CoarseClasses": "layers.coarse_classes",
    "ConstrainedModel": "models.constrained_model",
    "Entailment": "layers.entailment",
    "Equivalence": "layers.equivalence",
    "FusedAdam": "classification.optimizer",
    "LabelRules": "layers.label_rules",
    "NgramBag": "classification.ngrams",
    "Operations": "layers.operations",
    "PinnedEncoder": "models.pinned_encoder",
    "PreprocessedEncoder": "models.preprocessed_encoder",
    "RoundedAccuracy": "metrics",
    "SentenceTransformer": "pretrained.transformer",
    "SmoothedCrossentropy": "losses",
    "SubwordTokenizer": "pretrained.tokenizer",
    "TextNormalization": "classification.normalization",
}


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _load(_LAZY_NAMES[name], name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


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
