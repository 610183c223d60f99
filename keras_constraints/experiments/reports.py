"""Renders `report.html`: one file, with no scripts and no links to the network."""

from typing import Any

import jinja2

from keras_constraints.experiments import plots


def render(template: str, **values: Any) -> str:
    """Returns a report's page. The template calls `plots` for its figures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("keras_constraints.experiments"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["figure"] = _figure
    page = environment.get_template(template).render(values, plots=plots)
    # The settings may hold a file name that is not UTF-8.
    return page.encode("utf-8", "backslashreplace").decode()


def _figure(value: Any, name: str = "accuracy") -> str:
    """Formats a number or a spread over seeds, in percent if `name` is a share's."""
    spread = value if isinstance(value, dict) else {"mean": value, "std": None}
    mean, std = spread["mean"], spread["std"]
    if mean is None:
        return "–"
    if any(word in name for word in ("accuracy", "agreement", "rate", "share", "f1")):
        return f"{100 * mean:.1f}" + ("%" if std is None else f" ± {100 * std:.1f}%")
    return f"{mean:.4g}" + ("" if std is None else f" ± {std:.2g}")
