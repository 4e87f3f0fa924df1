"""The figures of a run, as PNG and PDF."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.ticker import MaxNLocator

from fmri_cli.core.assistant import assistant, delegate
from fmri_cli.core.files import atomic, write_bytes
from fmri_cli.evaluation import metrics
from fmri_cli.models.history import History
from fmri_cli.reporting.drawing import Drawing

# Embedding letters from the whole DejaVu Sans takes longer than drawing a figure, so its ASCII comes first.
fontManager.addfont(Path(__file__).parent / "font" / "ascii.ttf")

# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072B2", "#999999", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")
STYLE: dict = {
    "font.family": ["DejaVu Sans ASCII", "DejaVu Sans"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "figure.titlesize": 9,
    "axes.titlesize": 9,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # a label with dollar signs is text
}
_LETTERS_PER_INCH = 13.5
_PLURALS = {"person": "people", "scan": "scans", "segment": "segments"}


def write_figures(drawing: Drawing, folder: Path) -> None:
    with assistant():
        others = delegate(f"{__name__}:_write", drawing, folder, ["calibration", "roc"])
        _write(drawing, folder, ["confusion", "training"])
        others()


def _write(drawing: Drawing, folder: Path, names: Sequence[str]) -> None:
    make = {
        "confusion": partial(confusion, drawing.levels, drawing.classes),
        "roc": partial(roc, drawing.predictions, drawing.classes),
        "calibration": partial(calibration, drawing.predictions, drawing.classes),
        "training": partial(_training, drawing.histories),
    }
    with matplotlib.rc_context(STYLE):
        for name in names:
            save_figure(make[name](), drawing.title, folder, name)


def warm_up() -> None:
    """Load what matplotlib leaves until its first figure."""
    with matplotlib.rc_context(STYLE):
        png(figure := _square(0)[0], "")
        figure.savefig(io.BytesIO(), format="pdf")


def save_figure(figure: Figure, title: str, folder: Path, name: str) -> None:
    write_bytes(folder / f"{name}.png", png(figure, title))
    with atomic(folder / f"{name}.pdf") as file:
        figure.savefig(file, format="pdf", dpi=200)


def png(figure: Figure, title: str) -> bytes:
    """Lays the figure out, once: matplotlib would draw it a second time for that in every `savefig`."""
    width = int(figure.get_figwidth() * _LETTERS_PER_INCH)
    figure.suptitle("\n".join(textwrap.fill(line, width) for line in title.splitlines()))
    figure.set_dpi(200)
    if figure.axes and (engine := figure.get_layout_engine()):
        engine.execute(figure)
    figure.set_layout_engine(None)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    return content.getvalue()


def confusion(levels: Mapping[str, pd.DataFrame], classes: Sequence[str]) -> Figure:
    """One matrix for each level: person, scan or segment."""
    side = 2.4 + 0.6 * len(classes)
    names = [textwrap.fill(name, 12, max_lines=3, placeholder="...") for name in classes]
    margin = max(len(line) for name in names for line in name.splitlines()) / _LETTERS_PER_INCH
    figure = Figure(((side - 0.2 + margin) * len(levels), side), layout="constrained")
    for axes, (level, table) in zip(
        figure.subplots(1, len(levels), squeeze=False)[0], levels.items(), strict=True
    ):
        counts = metrics.confusion(table, classes).to_numpy()
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        edges = np.arange(len(classes) + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.6 else "black"
            axes.text(
                column, row, f"{count}\n{shares[row, column]:.0%}", ha="center", va="center", color=colour
            )
        repeats = table["repeat"].nunique()
        axes.set_xticks(range(len(classes)), names)
        axes.set_yticks(range(len(classes)), names)
        xlabel = f"Predicted ({_PLURALS[level]}" + f", summed over {repeats} repeats" * (repeats > 1) + ")"
        axes.set(xlabel=xlabel, ylabel="Label", ylim=(edges[-1], edges[0]))
        axes.spines[:].set_visible(False)
    return figure


def roc(predictions: Mapping[str, pd.DataFrame], classes: Sequence[str]) -> Figure:
    """The first model stands out."""
    figure, axes = _square(len(predictions))
    for index, (name, table) in enumerate(predictions.items()):
        if not np.isnan(area := metrics.Tested.of(table, classes).measure(None, ["auc_pooled"]).item()):
            axes.plot(
                *roc_curve(table, classes), label=f"{_short(name)} (pooled AUC {area:.3f})", **_line(index)
            )
    axes.set(xlabel="1 - specificity", ylabel=f"Sensitivity ({_positive(classes)})")
    return _with_diagonal(figure, "chance")


def roc_curve(predictions: pd.DataFrame, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, averaged over repeats and, with more than two classes, over these."""
    grid, curves = np.linspace(0, 1, 501), []
    tested = metrics.Tested.of(predictions, classes)
    for repeat in (tested.take(tested.repeat == number) for number in np.unique(tested.repeat)):
        for positive in range(len(classes) == 2, len(classes)):
            ranks = np.unique(-repeat.probabilities[:, positive], return_inverse=True)[1]
            is_positive = repeat.labels == positive
            hits, alarms = (
                np.r_[0, np.bincount(ranks, rows).cumsum()] for rows in (is_positive, ~is_positive)
            )
            if hits[-1] and alarms[-1]:
                curves.append(np.interp(grid, alarms / alarms[-1], hits / hits[-1]))
    return np.r_[0, grid], np.r_[0, np.mean(curves, axis=0) if curves else np.nan * grid]


def calibration(predictions: Mapping[str, pd.DataFrame], classes: Sequence[str]) -> Figure:
    """Each point is an equal share of the people, from the least probable to the most."""
    figure, axes = _square(len(predictions))
    for index, (name, table) in enumerate(predictions.items()):
        tested, positives = metrics.Tested.of(table, classes), slice(len(classes) == 2, None)
        said = tested.probabilities[:, positives].ravel()
        was = np.eye(len(classes))[tested.labels, positives].ravel()
        count = np.clip((tested.person.max() + 1) // 20, 2, 10)
        bins = np.searchsorted(np.quantile(said, np.arange(1, count) / count), said)
        points = pd.DataFrame({"said": said, "was": was}).groupby(bins).mean()
        label = f"{_short(name)} (Brier score {np.mean((said - was) ** 2):.3f})"
        axes.plot(points["said"], points["was"], "o-", markersize=4, label=label, **_line(index))
    axes.set(xlabel=f"Predicted probability ({_positive(classes)})", ylabel="Observed share")
    return _with_diagonal(figure, "perfect")


def _square(lines: int) -> tuple[Figure, Axes]:
    figure = Figure((4.2, 4.4 + 0.17 * lines), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(0, 1))
    return figure, axes


def _with_diagonal(figure: Figure, label: str) -> Figure:
    figure.axes[0].plot([0, 1], [0, 1], ":", color="black", linewidth=0.8, label=label)
    lines = figure.axes[0].lines  # named one by one, or a name that starts with _ would be left out
    figure.legend(lines, [str(line.get_label()) for line in lines], loc="outside lower center")
    return figure


def _line(index: int) -> dict:
    colour = COLOURS[index % len(COLOURS)]
    return {"color": colour, "linewidth": 1 if index else 2, "zorder": 3 - bool(index), "clip_on": False}


def _short(name: str) -> str:
    return textwrap.fill(name, 42, max_lines=2, placeholder="...")


def _positive(classes: Sequence[str]) -> str:
    return textwrap.shorten(classes[1], 30, placeholder="...") if len(classes) == 2 else "over all classes"


def _training(histories: Sequence[History]) -> Figure:
    names = list(dict.fromkeys(name for history in histories for name in history.curves))
    names = [name for name in names if name != "validation_accuracy"]
    figure = Figure((max(4, 3 * len(names)), 3 if names else 1.5), layout="constrained")
    if not names:
        figure.text(0.5, 0.3, "This model has nothing to train or tune.", ha="center")
        return figure
    legend = {}
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for history in (history for history in histories if name in history.curves):
            steps, values = np.array(history.steps), np.array(history.curves[name], dtype=float)
            stages = history.stages or {"": steps[0]}
            parts = np.split(np.arange(len(values)), np.searchsorted(steps, list(stages.values())[1:]))
            for index, (stage, part) in enumerate(zip(stages, parts, strict=True)):
                style = {"color": COLOURS[(0, 2, 3, 4, 5, 1)[index % 6]], "alpha": 0.5, "linewidth": 1}
                marker = "." if len(part) == 1 else ""
                (legend[stage or "one fold"],) = axes.plot(steps[part], values[part], marker=marker, **style)
            kept = history.steps.index(history.chosen or history.steps[-1])
            (legend["kept"],) = axes.plot(steps[kept], values[kept], "o", color=COLOURS[-1], ms=3.5, zorder=3)
        _label_curves(axes, histories[0].axis, name)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=min(len(legend), 6))
    return figure


def _label_curves(axes: Axes, axis: str, name: str) -> None:
    axes.set(xlabel=axis.capitalize(), ylabel=name.replace("_", " ").capitalize().replace("auc", "AUC"))
    if axis == "epoch":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    else:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
