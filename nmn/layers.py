"""The modules as Keras layers. Importing this lets Keras load a saved network."""

import nmn.network.model
import nmn.network.objective  # noqa: F401
from nmn.network.linear import LinearFind, LinearRelate
from nmn.network.modules import And, Describe, Exists, Find, Lookup, Relate

__all__ = [
    "And",
    "Describe",
    "Exists",
    "Find",
    "LinearFind",
    "LinearRelate",
    "Lookup",
    "Relate",
]
