"""Draws the speeds as groups of bars."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.serving.variants import VARIANTS


_COLOURS = {
    "stock": "#b8b8b8",
    "series": "#d6492a",
    "onnxruntime": "#4c78a8",
    "openvino": "#72b7b2",
}


def draw(rows: Mapping[str, Mapping[str, float]], title: str, path: Path) -> None:
    """Each row has the speed of each variant, relative to stock."""
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure, axes = pyplot.subplots(figsize=(10, 3.6), layout="constrained")
    shown = [v for v in _COLOURS if all(v in row for row in rows.values())]
    axes.grouped_bar(
        {VARIANTS[v].title: [row[v] for row in rows.values()] for v in shown},
        tick_labels=[name.replace(" ", "\n") for name in rows],
        colors=[_COLOURS[v] for v in shown],
    )
    axes.set(title=title, ylabel="Speed relative to stock AOTInductor")
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params("x", labelsize=8)
    figure.legend(loc="outside lower center", ncols=len(shown), frameon=False)
    figure.savefig(path, metadata={"Date": None})
