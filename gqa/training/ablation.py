"""Runs the paper's Table 2 and Figure 4, with its own form of every step."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras_constraints as kc
from gqa.formats import json_files
from gqa.training import relations
from gqa.training.relations import ENTAILMENT, EQUIVALENCE, OPERATIONS
from keras_constraints.experiments import METHODS, Method, Task, compare
from keras_constraints.storage import check_new_folder, staged_file

BASELINE_ROW, CURVE_ROW = 1, 6
RESULTS, TABLE, FIGURE = "ablation.json", "table2.md", "figure4.svg"
FORMAT_VERSION = 1
_TITLES = {
    "baseline": "baseline",
    "augment": "data augmentation",
    "symmetric": "soft, symmetric L2",
    "soft": "soft",
    "project": "soft + projection",
    "distill-scratch": "distilled from scratch",
    "distill": "distilled, fine-tuned",
}
_STAGES = ("soft", "project", "distill-scratch", "distill")
_PLAN: list[tuple[tuple[str, ...], str]] = [
    ((), "baseline"),
    *(((EQUIVALENCE,), recipe) for recipe in ("augment", *_STAGES)),
    *(((ENTAILMENT,), recipe) for recipe in ("symmetric", *_STAGES)),
    *(((OPERATIONS,), recipe) for recipe in _STAGES),
    ((EQUIVALENCE, ENTAILMENT), "distill"),
    ((EQUIVALENCE, OPERATIONS), "distill"),
    ((ENTAILMENT, OPERATIONS), "distill"),
    ((EQUIVALENCE, ENTAILMENT, OPERATIONS), "distill"),
]

Results = dict[str, Any]


class Row(NamedTuple):
    """A row of Table 2. `recipe` is a key of `METHODS`, or "symmetric" for row 7."""

    number: int
    relations: tuple[str, ...]
    recipe: str

    @property
    def title(self) -> str:
        parts = " + ".join(self.relations), _TITLES[self.recipe]
        return ": ".join(filter(None, parts))

    @property
    def method(self) -> Method:
        name = "-".join([f"{self.number:02}", *self.relations, self.recipe])
        if self.recipe == "symmetric":
            return Method(name, constraints=_symmetric_entailment)
        constraints = partial(relations.make_constraints, self.relations, equalize=True)
        method = METHODS[self.recipe]
        return replace(method, name=name, constraints=constraints, check=False)


def _symmetric_entailment(scale: float, project: bool) -> list[Any]:
    """Makes the equivalence regularizer for entailed pairs."""
    equivalence = partial(kc.Equivalence, relation="entails", name="symmetric")
    return [equivalence(scale * relations.WEIGHTS[ENTAILMENT], project=project)]


ROWS = {number: Row(number, *entry) for number, entry in enumerate(_PLAN, 1)}
_CURVE_ROWS = (ROWS[BASELINE_ROW], ROWS[CURVE_ROW])


def check_folder(folder: Path) -> None:
    """Refuses a folder that is neither new, empty, nor an earlier ablation's."""
    if (folder / RESULTS).is_file():
        expected = "a new folder, or one that `ablate` wrote"
        json_files.check_stamp(folder / RESULTS, FORMAT_VERSION, expected)
    else:
        check_new_folder(folder)


def run(
    task_for: Callable[[float], Task],
    folder: Path,
    rows: Sequence[Row],
    fractions: Sequence[float],
    seeds: int,
    weights: Sequence[float],
) -> str:
    """Trains the rows, and returns the tables. `task_for` takes a share of the data."""

    def run_rows(task: Task, name: str, chosen: Sequence[Row]) -> Results:
        methods = [row.method for row in chosen]
        found = compare(task, folder / name, methods, seeds, weights=weights)["methods"]
        return {str(row.number): found[row.method.name] for row in chosen}

    whole = task_for(1.0)
    if not (folder / RESULTS).exists():
        _write(folder / RESULTS, json.dumps({"format_version": FORMAT_VERSION}))
    table = run_rows(whole, "table2", rows)
    curve = {x: run_rows(task_for(x), f"figure4/{x}", _CURVE_ROWS) for x in fractions}
    text = _table_2(table)
    if curve:
        curve[1.0] = {str(row.number): table[str(row.number)] for row in _CURVE_ROWS}
        text += f"\n\n{_figure_4_table(curve)}"
        _draw(folder / FIGURE, curve)
    results = {"format_version": FORMAT_VERSION, "table2": table, "figure4": curve}
    _write(folder / RESULTS, json.dumps(results, indent=1))
    _write(folder / TABLE, text)
    return text


def _write(path: Path, text: str) -> None:
    with staged_file(path) as scratch:
        scratch.write_text(text + "\n", "utf-8")


def _table_2(table: Results) -> str:
    names = "validation", "ensemble", "test", "ensemble", "test consistency"
    lines = [["row", "method", *names]]
    for number, result in table.items():
        cells = [number, ROWS[int(number)].title]
        for split in ("validation", "test"):
            ensemble = result["ensemble"][split]["accuracy"]
            cells += [_spread(result[split]["accuracy"]), f"{100 * ensemble:.1f}"]
        lines.append([*cells, _spread(result["test"]["consistency"])])
    return _markdown(lines)


def _figure_4_table(curve: dict[float, Results]) -> str:
    lines = [["questions", *(f"row {row.number}, test" for row in _CURVE_ROWS)]]
    for fraction, results in curve.items():
        cells = (_spread(result["test"]["accuracy"]) for result in results.values())
        lines.append([f"{100 * fraction:g}%", *cells])
    return _markdown(lines)


def _markdown(lines: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(cells)} |" for cells in lines)
    return "\n".join([header, "|---" * len(lines[0]) + "|", *body])


def _spread(figure: dict[str, float | None]) -> str:
    mean, std = figure["mean"], figure["std"]
    if mean is None:
        return "not available"
    return f"{100 * mean:.1f}" + ("" if std is None else f" ± {100 * std:.1f}")


def _draw(path: Path, curve: dict[float, Results]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6, 4), layout="constrained")
    panel: Any = figure.subplots()
    for row in _CURVE_ROWS:
        points = [one[str(row.number)]["test"]["accuracy"] for one in curve.values()]
        means = [100 * point["mean"] for point in points]
        errors = [100 * (point["std"] or 0) for point in points]
        style = {"marker": "o", "capsize": 3, "label": f"({row.number}) {row.title}"}
        panel.errorbar([100 * fraction for fraction in curve], means, errors, **style)
    panel.set(xlabel="training questions (%)", ylabel="test accuracy (%)")
    panel.legend()
    with staged_file(path) as scratch:
        figure.savefig(scratch, format="svg", metadata={"Date": None})
