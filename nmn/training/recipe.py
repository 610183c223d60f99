"""Every setting of a network and its training."""

from dataclasses import dataclass

# Training is logged, and validated, this many times.
EPOCHS = 10
FAMILIES = "linear", "sigmoid", "softmax"
LEARNED_LAYOUTS = "reinforce", "reinforce-baseline", "exact"
# As "exact", with a scorer that also sees each layout's answer. Only for sets.
GUIDED = "guided"


@dataclass(frozen=True)
class Recipe:
    """Training settings. The defaults are the authors' for GeoQA, but for `width`.

    Attributes:
        family: The kind of find and relate.
        layouts: "fixed" or "rule" without a scorer, or how the scorer learns.
        stem_layers: Dense layers on the world's vectors, before any module.
        normalize: Whether each of the world's vectors is standardized.
        relations: Those of "equivalence", "entailment" and "operations" that
            constrain the question's encoding, each with `relation_weight`.
    """

    family: str = "linear"
    layouts: str = "reinforce"
    entropy: float = 0.0
    width: int = 64
    use_bias: bool = False
    namesakes: bool = False
    stem_layers: int = 0
    normalize: bool = False
    passthrough: bool = False
    relations: tuple[str, ...] = ()
    relation_weight: float = 0.1
    optimizer: str = "adadelta"
    learning_rate: float = 2.0
    batch_size: int = 10
    steps: int = 2400

    @property
    def reads_relations(self) -> bool:
        return self.family in ("linear", "logic")

    @property
    def has_scorer(self) -> bool:
        return self.layouts in (*LEARNED_LAYOUTS, GUIDED)

    @property
    def has_encoder(self) -> bool:
        return self.has_scorer or self.passthrough

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.steps // EPOCHS)
