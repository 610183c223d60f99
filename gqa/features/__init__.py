"""Reads image features on demand, in any of their published forms."""

from gqa.features.opening import open_features
from gqa.features.store import FeatureStore

__all__ = ["FeatureStore", "open_features"]
