"""The part of `gqa` that other programs may import. It loads no TensorFlow."""

from gqa.asking import Answerer
from gqa.features import FeatureStore, open_features
from gqa.features.store import BackboneId
from gqa.photographs.backbone import Backbone
from gqa.photographs.pictures import SUFFIXES as PICTURE_SUFFIXES
from gqa.photographs.pictures import open_picture
from gqa.preparation.prepared import Prepared, Rows, read_prepared
from gqa.text import RESERVED as RESERVED_TOKENS
from gqa.training.relations import WEIGHTS as RELATION_WEIGHTS
from gqa.training.relations import make_relations
from gqa.training.relations import require as require_relation

__all__ = [
    "PICTURE_SUFFIXES",
    "RELATION_WEIGHTS",
    "RESERVED_TOKENS",
    "Answerer",
    "Backbone",
    "BackboneId",
    "FeatureStore",
    "Prepared",
    "Rows",
    "make_relations",
    "open_features",
    "open_picture",
    "read_prepared",
    "require_relation",
]
