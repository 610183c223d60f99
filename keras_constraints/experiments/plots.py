"""The reports' figures, as images to embed."""

import base64
import io
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

Metrics = dict[str, Any]
PANEL_WIDTH, PANEL_HEIGHT, COLUMNS = 3.6, 3.0, 4
# In inches. Fitting the layout to the labels would take twice as long as drawing.
MARGIN, TITLE_HEIGHT, AXIS_WIDTH, AXIS_HEIGHT, LEGEND_LINE = 0.1, 0.35, 0.6, 0.55, 0.15


def run_curves(phases: list[Metrics]) -> str | None:
    """Plots a run's logs by epoch, unless it was solved and has none."""
    names = list(dict.fromkeys(n for p in phases for n in p["history"]))
    panels = {
        "Accuracy": [name for name in names if name.endswith("accuracy")],
        "Loss terms": [name for name in names if name.endswith("loss")],
        "Violations by embeddings": [n for n in names if n.endswith("_violation")],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    if not panels:
        return None
    lines = max(map(len, panels.values())) // 2 + 1
    figure, axes = _panels(len(panels), AXIS_WIDTH, AXIS_HEIGHT + lines * LEGEND_LINE)
    for panel, (title, shown) in zip(axes, panels.items(), strict=True):
        for index, name in enumerate(shown):
            _curve(panel, phases, name, name, f"C{index}")
        if len(phases) > 1:
            switch = phases[1]["epochs"][0] - 0.5
            panel.axvline(switch, color="grey", linestyle=":")
        if title == "Loss terms":
            panel.set_yscale("log", nonpositive="mask")
            # Typesetting powers of ten would take most of the figure's time.
            panel.yaxis.set_major_formatter("{x:g}")
            if np.ptp(np.log10(panel.get_ylim())) > 1.5:
                panel.yaxis.set_minor_locator(NullLocator())
        panel.set(title=title, xlabel="epoch")
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.19)}
        panel.legend(fontsize=7, ncols=2, frameon=False, **below)
    return _data_url(figure)


def validation_curves(runs: dict[str, Metrics]) -> str | None:
    """Plots the validation accuracy of the runs that have epochs, if any do."""
    if not any(run["phases"][0]["history"] for run in runs.values()):
        return None
    figure = Figure((8, 3.6), layout="constrained")
    panel = figure.subplots()
    for index, (method, metrics) in enumerate(runs.items()):
        _curve(panel, metrics["phases"], "val_accuracy", method, f"C{index}")
    panel.set(xlabel="epoch", ylabel="validation accuracy")
    figure.legend(loc="outside right upper", fontsize=8)
    return _data_url(figure)


def reliability(found: Metrics) -> str:
    """Plots accuracy against the score, and against the share that is answered."""
    figure, (left, right) = _panels(2, AXIS_WIDTH, AXIS_HEIGHT)
    sizes = 10 + 150 * np.sqrt(np.divide(found["bin_rows"], sum(found["bin_rows"])))
    left.plot([0, 1], [0, 1], ":", color="grey")
    scores, accuracy = np.transpose(found["bins"])
    left.plot(scores, accuracy)
    left.scatter(scores, accuracy, sizes)
    left.set(title="Reliability", xlabel="score", ylabel="accuracy")
    right.plot(*np.transpose(found["answered"]), ".-")
    right.set(title="Surest rows first", xlabel="share answered")
    return _data_url(figure)


def maps(runs: dict[str, Metrics]) -> str:
    figure, axes = _panels(len(runs), MARGIN, 0)
    for panel, (title, metrics) in zip(axes, runs.items(), strict=True):
        points = np.reshape(metrics["map"]["points"], (-1, 2))
        lines = [points[pair] for pair in metrics["map"]["lines"]]
        panel.add_collection(LineCollection(lines, colors="grey", linewidths=0.6))
        panel.scatter(points[:, 0], points[:, 1], s=5, zorder=2)
        panel.set(title=title, xticks=[], yticks=[])
    return _data_url(figure)


def _curve(panel: Axes, phases: Any, name: str, label: str, colour: str) -> None:
    for number, phase in enumerate(phases):
        if name in phase["history"]:
            values = np.array(phase["history"][name], float)
            style = ".--" if number else ".-"
            panel.plot(phase["epochs"], values, style, color=colour, label=label)
            label = "_nolegend_"
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def _panels(count: int, left: float, below: float) -> tuple[Figure, list[Axes]]:
    """Lays out panels that have this many inches for their labels."""
    columns, rows = min(count, COLUMNS), -(-count // COLUMNS)
    step = PANEL_HEIGHT + below
    figure, axes = Figure((PANEL_WIDTH * columns, step * rows)), []
    size = PANEL_WIDTH - left - MARGIN, PANEL_HEIGHT - TITLE_HEIGHT - MARGIN
    for row, column in (divmod(number, columns) for number in range(count)):
        corner = column * PANEL_WIDTH + left, (rows - row - 1) * step + below + MARGIN
        box = np.array([corner, size]) / figure.get_size_inches()
        axes.append(figure.add_axes(tuple(box.flat)))
    return figure, axes


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
