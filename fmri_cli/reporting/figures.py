"""The figures of a run, as PNG and PDF."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fmri_cli.core.files import atomic
from fmri_cli.reporting.results import Results

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#999999", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
STYLE: dict = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.titlesize": 9,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a label with dollar signs is text
}


def write_figures(results: Results, folder: Path) -> None:
    with matplotlib.rc_context(STYLE):
        for name, draw in (("confusion", _confusion), ("roc", _roc), ("training", _training)):
            save_figure(draw(results), f"{results.model} on {results.data_title}", folder, name)


def save_figure(figure: Figure, title: str, folder: Path, name: str) -> None:
    figure.suptitle(title, wrap=True)
    for suffix in ("png", "pdf"):
        with atomic(folder / f"{name}.{suffix}") as file:
            figure.savefig(file, format=suffix, dpi=200)
        figure.set_layout_engine("none")  # laid out once


def _confusion(results: Results) -> Figure:
    counts = results.confusion.to_numpy()
    classes, shares = results.cohort.classes, counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    side = 2.4 + 0.6 * len(classes)
    figure = Figure((side + 0.4, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.6 else "black"
        axes.text(column, row, f"{count}\n{shares[row, column]:.0%}", ha="center", va="center", color=colour)
    repeats = len({split.repeat for split in results.splits})
    axes.set_xticks(range(len(classes)), classes)
    axes.set_yticks(range(len(classes)), classes)
    axes.set(xlabel="Predicted" + f" (people, summed over {repeats} repeats)" * (repeats > 1), ylabel="Label")
    axes.spines[:].set_visible(False)
    return figure


def _roc(results: Results) -> Figure:
    figure = Figure((4.2, 4.4), layout="constrained")
    axes = figure.subplots()
    classes = results.cohort.classes
    grid = np.linspace(0, 1, 501)
    pooled = results.metrics.query("metric == 'auc_pooled'").set_index("model")["value"]
    for index, (name, table) in enumerate(results.predictions.items()):
        curves = [
            _sensitivity(repeat, positive, grid)
            for _, repeat in table.groupby("repeat")
            for positive in classes[len(classes) == 2 :]
            if 0 < (repeat["label"] == positive).sum() < len(repeat)
        ]
        if curves:
            style: dict = {
                "color": COLOURS[index % len(COLOURS)],
                "linewidth": 1 if index else 2,
                "zorder": 3 - bool(index),
            }
            label = f"{name} (pooled AUC {pooled[name]:.3f})"
            axes.plot(np.r_[0, grid], np.r_[0, np.mean(curves, axis=0)], label=label, clip_on=False, **style)
    axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8, label="chance")
    positive = classes[1] if len(classes) == 2 else "mean over classes"
    axes.set(xlabel="1 - specificity", ylabel=f"Sensitivity ({positive})", xlim=(0, 1), ylim=(0, 1), aspect=1)
    axes.legend(loc="lower right")
    return figure


def _sensitivity(predictions: pd.DataFrame, positive: str, grid: np.ndarray) -> np.ndarray:
    """The ROC curve's height at these false positive rates."""
    counts = (
        (predictions["label"] == positive)
        .groupby(-predictions[f"p_{positive}"])
        .agg(["sum", "size"])
        .cumsum()
    )
    hits, false_alarms = np.r_[0, counts["sum"]], np.r_[0, counts["size"] - counts["sum"]]
    return np.interp(grid, false_alarms / false_alarms[-1], hits / hits[-1])


def _training(results: Results) -> Figure:
    histories = [fit.history for fit in results.fits[results.model]]
    names = list(dict.fromkeys(name for history in histories for name in history.curves))
    names = [name for name in names if name != "validation_accuracy"]
    figure = Figure((max(4, 3 * len(names)), 3), layout="constrained")
    if not names:
        figure.text(0.5, 0.5, "This model has nothing to train or tune.", ha="center")
        return figure
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for history in (history for history in histories if name in history.curves):
            values = np.array(history.curves[name], dtype=float)
            axes.plot(history.steps, values, color=COLOURS[0], alpha=0.45, linewidth=1)
            kept = history.steps.index(history.chosen or history.steps[-1])
            axes.plot(history.steps[kept], values[kept], "o", color=COLOURS[-1], markersize=3.5, zorder=3)
        _label_curves(axes, histories[0].axis, name)
    figure.legend(figure.axes[0].lines[:2], ["one fold", "kept"], loc="outside lower center", ncols=2)
    return figure


def _label_curves(axes: Axes, axis: str, name: str) -> None:
    axes.set(xlabel=axis.capitalize(), ylabel=name.replace("_", " ").capitalize().replace("auc", "AUC"))
    if axis == "epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
