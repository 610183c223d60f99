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
PANEL_WIDTH, PANEL_HEIGHT, LEGEND_HEIGHT, COLUMNS = 3.6, 3.0, 0.8, 4


def run_curves(metrics: Metrics) -> str:
    names = list(dict.fromkeys(n for p in metrics["phases"] for n in p["history"]))
    panels = {
        "Accuracy": [name for name in names if name.endswith("accuracy")],
        "Loss terms": [name for name in names if name.endswith("loss")],
        "Embeddings beyond tolerance": [n for n in names if n.endswith("_violation")],
    }
    panels = {title: shown for title, shown in panels.items() if shown}
    figure, axes = _panels(len(panels))
    figure.set_figheight(PANEL_HEIGHT + LEGEND_HEIGHT)
    for panel, (title, shown) in zip(axes, panels.items(), strict=True):
        for index, name in enumerate(shown):
            _curve(panel, metrics, name, name, f"C{index}")
        if len(metrics["phases"]) > 1:
            switch = metrics["phases"][1]["epochs"][0] - 0.5
            panel.axvline(switch, color="grey", linestyle=":")
        if title == "Loss terms":
            panel.set_yscale("log", nonpositive="mask")
            # Typesetting powers of ten would take most of the figure's time.
            panel.yaxis.set_major_formatter("{x:g}")
            if np.ptp(np.log10(panel.get_ylim())) > 1.5:
                panel.yaxis.set_minor_locator(NullLocator())
        panel.set(title=title, xlabel="epoch")
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.22)}
        panel.legend(fontsize=7, ncols=2, frameon=False, **below)
    return _data_url(figure)


def validation_curves(runs: dict[str, Metrics]) -> str:
    figure = Figure((8, 3.6), layout="constrained")
    panel = figure.subplots()
    for index, (method, metrics) in enumerate(runs.items()):
        _curve(panel, metrics, "val_accuracy", method, f"C{index}")
    panel.set(xlabel="epoch", ylabel="validation accuracy")
    figure.legend(loc="outside right upper", fontsize=8)
    return _data_url(figure)


def maps(runs: dict[str, Metrics]) -> str:
    figure, axes = _panels(len(runs))
    for panel, (title, metrics) in zip(axes, runs.items(), strict=True):
        points = np.reshape(metrics["map"]["points"], (-1, 2))
        lines = [points[pair] for pair in metrics["map"]["lines"]]
        panel.add_collection(LineCollection(lines, colors="grey", linewidths=0.6))
        panel.scatter(points[:, 0], points[:, 1], s=5, zorder=2)
        panel.set(title=title, xticks=[], yticks=[])
    return _data_url(figure)


def _curve(panel: Axes, metrics: Metrics, name: str, label: str, colour: str) -> None:
    for number, phase in enumerate(metrics["phases"]):
        if name in phase["history"]:
            values = np.array(phase["history"][name], float)
            style = ".--" if number else ".-"
            panel.plot(phase["epochs"], values, style, color=colour, label=label)
            label = "_nolegend_"
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns, rows = min(count, COLUMNS), -(-count // COLUMNS)
    figure = Figure((PANEL_WIDTH * columns, PANEL_HEIGHT * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, n + 1) for n in range(count)]


def _data_url(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
