"""Scores drawn view by view."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from flex4d.evaluation.metrics import METRICS
from flex4d.storage.files import atomic

_MAX_TICKS = 80


def write_plot(path: Path, views: Mapping[str, Mapping[str, float | None]]) -> None:
    """One panel for each metric, with the cameras along it."""
    labels = list(views)
    known = [name for name in METRICS if all(scores[name] is not None for scores in views.values())]
    panels = [name for name in known if not name.endswith("_fg")]
    width_inches = min(max(6, 0.2 * len(labels)), 16)
    height_inches = 0.5 + 1.8 * len(panels)
    figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
    for axes, name in zip(figure.subplots(len(panels), sharex=True), panels, strict=True):
        for metric, legend in ((name, "white crop"), (f"{name}_fg", "foreground")):
            if metric in known:
                axes.plot([views[label][metric] for label in labels], marker="o", markersize=3, label=legend)
        axes.set_ylabel({"psnr": "PSNR (dB)", "iou": "IoU"}.get(name, name.upper()))
        axes.grid(alpha=0.3)
    step = 1 + len(labels) // _MAX_TICKS
    axes.set_xticks(range(0, len(labels), step), labels[::step], rotation=90, parse_math=False)
    axes.set_xlabel("Camera")
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=2, frameon=False)
    with atomic(path) as partial:
        figure.savefig(partial, dpi=130)
