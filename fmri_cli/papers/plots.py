"""A paper's figures: scores with their intervals, and ROC curves."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fmri_cli.papers.declaration import COLUMNS
from fmri_cli.papers.evidence import HEADINGS, Evidence
from fmri_cli.papers.lines import Line
from fmri_cli.papers.results import metric_name
from fmri_cli.reporting.figures import COLOURS, STYLE, roc_curve, save_figure

_SERIES = {  # colour, marker and place within a row
    "paper": ("black", "*", -0.3),
    "published": (COLOURS[2], "s", -0.1),
    "strict": (COLOURS[0], "o", 0.1),
    "shuffled": (COLOURS[1], "D", 0.3),
}
_DASHES = ("-", "--", "-.")
_LINE_INCHES = 0.14


def write_figure(evidence: Evidence, lines: Sequence[Line], folder: Path) -> Path:
    """Returns the PNG file. The marks are part of the picture."""
    with matplotlib.rc_context(STYLE):
        figure = _roc(evidence) if evidence.table.kind == "roc" else _scores(evidence, lines)
        width, height = figure.get_size_inches()
        marks = [line for mark in evidence.marks for line in textwrap.wrap(mark, int(width * 15))]
        figure.set_size_inches(width, height + _LINE_INCHES * len(marks))
        figure.supxlabel("\n".join(marks), fontsize=7.5, x=0.01, ha="left")
        save_figure(figure, evidence.title, folder, evidence.name)
    return folder / f"{evidence.name}.png"


def _scores(evidence: Evidence, lines: Sequence[Line]) -> Figure:
    """A panel for each metric, or for each value of the table's `panels` axis."""
    apart = evidence.table.panels
    panels: dict[tuple[str, str], dict[str, Line]] = {}
    for line in (line for line in lines if line.ours or np.isfinite(line.number)):
        label = ", ".join(text for axis, text in line.labels.items() if text and axis != apart)
        panels.setdefault((line.labels.get(apart or "", ""), line.quantity), {})[label] = line
    labels = list(dict.fromkeys(label for panel in panels.values() for label in panel))
    width = max(7.5, 0.07 * max(map(len, labels)) + 2.2 * len(panels))
    figure = Figure((width, 1.3 + 0.45 * len(labels)), layout="constrained")
    heights = [0.3, 0.7 + 0.45 * len(labels)]
    legend, body = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    grid = body.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    dots = False
    for axes, ((title, quantity), panel) in zip(grid, panels.items(), strict=True):
        for label, line in panel.items():
            dots |= _draw_line(axes, evidence, line, labels.index(label))
        for place in range(0, len(labels), 2):
            axes.axhspan(place - 0.5, place + 0.5, color="#F2F2F2", zorder=0, linewidth=0)
        axes.set(title=title, xlabel=quantity + " (%)" * evidence.paper.percent)
    grid[0].set_yticks(range(len(labels)), labels)
    grid[0].set_ylim(len(labels) - 0.5, -0.5)
    known = any(np.isfinite(line.number) for line in lines)
    names = ["Paper" if known else "Paper (not available)", *HEADINGS.values()]
    keys = [
        Line2D([], [], color=c, marker=m, linestyle="", label=name)
        for name, (c, m, _) in zip(names, _SERIES.values(), strict=True)
    ]
    keys.append(Line2D([], [], color="black", linewidth=1, label="95% interval"))
    keys += [
        Line2D([], [], color="black", marker="o", mfc="white", ms=3, linestyle="", label="One fold")
    ] * dots
    legend.legend(handles=keys, loc="center", ncols=len(keys), columnspacing=1, handletextpad=0.3)
    return figure


def _draw_line(axes: Axes, evidence: Evidence, line: Line, place: int) -> bool:
    """Returns whether single folds are shown."""
    scale, dots = 100 if evidence.paper.percent else 1, False
    metric = next(m for m in evidence.table.metrics if metric_name(m) == line.quantity)
    colour, marker, shift = _SERIES["paper"]
    axes.plot(line.number, place + shift, marker, color=colour, markersize=7)
    for column, found in line.ours.items():
        colour, marker, shift = _SERIES[column]
        value, low, high = found.scaled(evidence.paper.percent)
        axes.plot([low, high], [place + shift] * 2, color=colour, linewidth=1)
        axes.plot(value, place + shift, marker, color=colour, markersize=4.5, zorder=3)
        if (tested := line.tested[column].arrays).fold.any():
            each = tested.by_fold([metric]).ravel()
            axes.plot(
                scale * each, [place + shift] * len(each), "o", color=colour, mfc="white", ms=2.5, mew=0.6
            )
            dots = True
    return dots


def _roc(evidence: Evidence) -> Figure:
    rows = list(evidence.tested())
    figure = Figure((11, 4.1 + 0.17 * len(rows)), layout="constrained")
    for axes, column in zip(figure.subplots(1, len(COLUMNS)), COLUMNS, strict=True):
        for index, (row, tested) in enumerate(rows):
            if (found := tested.get(column)) and np.isfinite(area := found.scores["auc_pooled"][0]):
                axes.plot(
                    *roc_curve(found.table, found.run.classes),
                    _DASHES[index % len(_DASHES)],
                    color=COLOURS[index % len(COLOURS)],
                    linewidth=1.3,
                    label=f"{area:.3f}  {', '.join(row.labels.values())}",
                    clip_on=False,
                )
        axes.plot([0, 1], [0, 1], ":", color="black", linewidth=0.8)
        axes.set(title=f"{HEADINGS[column]}, n={rows[0][1][column].count}", xlim=(0, 1), ylim=(0, 1))
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity")
        axes.legend(title="Pooled AUC", alignment="left", loc="upper left", bbox_to_anchor=(0, -0.16))
    return figure
