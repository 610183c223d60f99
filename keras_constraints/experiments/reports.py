"""Renders `report.html`: one file, with no scripts and no links to the network."""

from typing import Any

import jinja2

from keras_constraints.experiments import plots

_OF_GRADIENT_STEPS = {"epochs", "distill_epochs", "steps_per_epoch", "batch_size"}
_OF_GRADIENT_STEPS |= {"distill_arguments", "weight", "agreement_weight"}
_OF_GRADIENT_STEPS |= {"learning_rate", "constrain", "project", "augment", "agree"}


def render(template: str, **values: Any) -> str:
    """Returns a report's page. The template calls `plots` for its figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_constraints.experiments"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = _figure
    if solved := values["settings"].get("task_settings", {}).get("solved"):
        values["settings"] = _used_by_solver(values["settings"])
    page = environment.get_template(template).render(values, plots=plots, solved=solved)
    # The settings may hold a file name that is not UTF-8.
    return page.encode("utf-8", "backslashreplace").decode()


def _used_by_solver(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    used = (key for key in settings if key not in _OF_GRADIENT_STEPS)
    return {key: _used_by_solver(settings[key]) for key in used}


def _figure(value: Any, name: str = "accuracy") -> str:
    """Formats a number or a spread over seeds, in percent if `name` is a share's."""
    spread = value if isinstance(value, dict) else {"mean": value, "std": None}
    mean, std = spread["mean"], spread["std"]
    if mean is None:
        return "–"
    if any(word in name for word in ("accuracy", "agreement", "rate", "share", "f1")):
        return f"{100 * mean:.1f}" + ("%" if std is None else f" ± {100 * std:.1f}%")
    return f"{mean:.4g}" + ("" if std is None else f" ± {std:.2g}")
