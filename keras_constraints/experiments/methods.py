"""The training methods, such as "baseline" and "full", that a run can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Method:
    """One way to train on a task.

    Attributes:
        name: Names its folder, and its row in reports.
        constrain: Whether the constraints' regularizers are in the loss.
        project: Whether phase 1 also projects.
        augment: Whether inputs are swapped for equivalent ones.
        agree: Whether phase 1 has the task's agreement term.
        phase_2: "paper" fine-tunes on the embeddings alone, and "scratch" does so
            from new weights; both are kept even if worse. "full" also matches the
            head's outputs, keeps the task loss, teaches unlabelled rows their
            reconciled answers, and keeps the better weights.
        constraints: Takes the place of `Task.constraints`.
        check: Whether to train a model without relations first. Relations that it
            shows to be wrong are left out, and it is kept if it validates better.
    """

    name: str
    constrain: bool = True
    project: bool = False
    augment: bool = False
    agree: bool = False
    phase_2: Literal["paper", "scratch", "full"] | None = None
    constraints: Callable[[float, bool], list[Any]] | None = None
    check: bool = False


METHODS = {
    method.name: method
    for method in [
        Method("baseline", constrain=False),
        Method("augment", constrain=False, augment=True),
        Method("soft"),
        Method("project", project=True),
        Method("distill", project=True, phase_2="paper"),
        Method("distill-scratch", project=True, phase_2="scratch"),
        Method("full", project=True, agree=True, phase_2="full", check=True),
    ]
}


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if method not in METHODS:
        raise ValueError(f"There is no method {method!r}. Choose from {[*METHODS]}.")
    return METHODS[method]
