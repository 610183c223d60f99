"""Dynamic neural module networks, after Andreas et al. (2016).

Importing this does not import TensorFlow. The modules are in `nmn.layers`.
"""

from nmn.asking.answerer import Answerer, Reply
from nmn.world import World

__all__ = ["Answerer", "Reply", "World"]
