"""The study's tables and its figure."""

from pathlib import Path
from typing import Any, NamedTuple

Methods = dict[str, Any]
FIGURES = {"accuracy": "all test instances", "accuracy_unseen": "unseen sequences"}


class Cell(NamedTuple):
    """One comparison of the study. `steps` is None for the recipe's own number."""

    examples: int
    annotated: float
    steps: int | None

    @property
    def name(self) -> str:
        length = f"steps-{self.steps}" if self.steps else "full-length"
        return f"examples-{self.examples}-annotated-{self.annotated}-{length}"


def write_summary(out: Path, results: dict[Cell, Methods], first: Cell) -> str:
    """Writes `figure.png` and `results.md`, and returns the latter's text."""
    grid = {cell: methods for cell, methods in results.items() if cell.steps}
    by_size = {c.examples: m for c, m in grid.items() if c.annotated == 1}
    # The baseline is run once, and stands for every share.
    by_share = {
        cell.annotated: {**results[first], **methods}
        for cell, methods in grid.items()
        if cell.examples == first.examples
    }
    _draw(out / "figure.png", by_size, by_share, first.examples)
    columns = {f"{size:,}": by_size[size] for size in sorted(by_size)}
    for share in sorted(set(by_share) - {1}):
        columns[f"{first.examples:,}, {share:.0%} annotated"] = by_share[share]
    sections = [
        f"Test accuracy on {title}, by examples, after {first.steps:,} steps:\n\n"
        + _table(columns, key)
        for key, title in FIGURES.items()
    ]
    for cell in results.keys() - grid.keys():
        sections += [
            f"At full length, on {title}:\n\n"
            + _table({f"{cell.examples:,}": results[cell]}, key)
            for key, title in FIGURES.items()
        ]
    text = "\n\n".join([*sections, f"Each comparison's report.html is under {out}."])
    (out / "results.md").write_text(text + "\n", "utf-8")
    return text


def _table(columns: dict[str, Methods], key: str) -> str:
    rows = [["method", *columns], ["---"] * (1 + len(columns))]
    for method in next(iter(columns.values())):
        spreads = (methods[method]["test"][key] for methods in columns.values())
        rows.append([method, *map(_percent, spreads)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _percent(spread: dict[str, Any]) -> str:
    known = [spread[name] for name in ("mean", "std") if spread[name] is not None]
    return " ± ".join(f"{100 * value:.1f}" for value in known) or "none"


def _draw(
    path: Path, by_size: dict[int, Methods], by_share: dict[float, Methods], size: int
) -> None:
    from matplotlib.figure import Figure

    figure = Figure((12, 3.8), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    contents: list[tuple[dict[Any, Methods], str]] = [
        (by_size, "accuracy"),
        (by_size, "accuracy_unseen"),
        (by_share, "accuracy"),
    ]
    for panel, (cells, key) in zip(panels, contents, strict=True):
        places = sorted(cells)
        for method in cells[places[0]]:
            spreads = {x: cells[x][method]["test"][key] for x in places}
            known = {x: s for x, s in spreads.items() if s["mean"] is not None}
            means = [100 * s["mean"] for s in known.values()]
            errors = [100 * (s["std"] or 0) for s in known.values()]
            panel.errorbar([*known], means, errors, fmt=".-", capsize=2, label=method)
        if cells is by_size:
            panel.set(xscale="log", xlabel="training examples", title=FIGURES[key])
            panel.minorticks_off()
            panel.set_xticks(places, [f"{x:,}" for x in places])
        else:
            panel.set(xlabel="share of sequences annotated", title=f"{size:,} examples")
            panel.set_xticks(places)
        panel.grid(alpha=0.3)
    panels[0].set(ylabel="test accuracy (%)", ylim=(0, 100))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=110)
