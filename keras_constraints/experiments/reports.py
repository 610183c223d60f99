"""Writes `report.html`: one file, with no scripts and no links to the network."""

from pathlib import Path
from typing import Any

import jinja2

from keras_constraints.experiments import folders, plots


def write_run_report(
    folder: Path, settings: dict[str, Any], metrics: dict[str, Any]
) -> None:
    method = settings["method"]["name"]
    _render(
        "run.html",
        folder,
        settings=settings,
        metrics=metrics,
        curves=plots.run_curves(metrics),
        maps=plots.maps({method: metrics}),
    )


def write_comparison_report(
    folder: Path,
    settings: dict[str, Any],
    metrics: dict[str, Any],
    first_runs: dict[str, dict[str, Any]],
) -> None:
    _render(
        "comparison.html",
        folder,
        settings=settings,
        metrics=metrics,
        first_runs=first_runs,
        curves=plots.validation_curves(first_runs),
        maps=plots.maps(first_runs),
    )


def _render(template: str, folder: Path, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_constraints.experiments"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = _figure
    page = environment.get_template(template).render(values)
    (folder / folders.REPORT).write_text(page, "utf-8")


def _figure(value: Any, name: str = "accuracy") -> str:
    """A number or a spread over seeds, in percent if `name` says it is a share."""
    mean, std = (
        (value["mean"], value["std"]) if isinstance(value, dict) else (value, None)
    )
    if mean is None:
        return "–"
    if any(word in name for word in ("accuracy", "agreement", "rate", "share")):
        return f"{100 * mean:.1f}" + ("%" if std is None else f" ± {100 * std:.1f}%")
    return f"{mean:.4g}" + ("" if std is None else f" ± {std:.2g}")
