"""Writes `report.html`: one file, with no scripts and no links to the network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from keras_constraints.experiments import folders, plots
from keras_constraints.experiments.folders import Json


def write_run_report(folder: Path, settings: Json, metrics: Json) -> None:
    runs, curves = {settings["method"]["name"]: metrics}, plots.run_curves(metrics)
    _write(folder, "run.html", runs, settings=settings, metrics=metrics, curves=curves)


def write_comparison_report(
    folder: Path, settings: Json, metrics: Json, first_runs: dict[str, Json]
) -> None:
    values = {"settings": settings, "metrics": metrics, "first_runs": first_runs}
    curves = plots.validation_curves(first_runs)
    _write(folder, "comparison.html", first_runs, curves=curves, **values)


def _write(folder: Path, template: str, runs: dict[str, Json], **values: Any) -> None:
    page = _render(template, maps=plots.maps(runs), **values)
    (folder / folders.REPORT).write_text(page, "utf-8")


def summary_page(
    title: str,
    settings: Json,
    scores: Mapping[str, Mapping[str, float]],
    history: Mapping[str, Sequence[float]],
) -> str:
    """The report of a run that has one phase and no audit."""
    phase = {"history": history, "epochs": range(1, len(history["loss"]) + 1)}
    curves = plots.run_curves({"phases": [phase]})
    return _render(
        "summary.html", title=title, settings=settings, scores=scores, curves=curves
    )


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_constraints.experiments"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = _figure
    page = environment.get_template(template).render(values)
    # The settings may hold a file name that is not UTF-8.
    return page.encode("utf-8", "backslashreplace").decode()


def _figure(value: Any, name: str = "accuracy") -> str:
    """A number or a spread over seeds, in percent if `name` says it is a share."""
    mean, std = (
        (value["mean"], value["std"]) if isinstance(value, dict) else (value, None)
    )
    if mean is None:
        return "–"
    if any(word in name for word in ("accuracy", "agreement", "rate", "share", "f1")):
        return f"{100 * mean:.1f}" + ("%" if std is None else f" ± {100 * std:.1f}%")
    return f"{mean:.4g}" + ("" if std is None else f" ± {std:.2g}")
