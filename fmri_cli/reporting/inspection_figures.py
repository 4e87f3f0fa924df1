"""The figures of `action=inspect`, as PNG and PDF."""

import textwrap
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fmri_cli.reporting.figures import COLOURS, STYLE, save_figure
from fmri_cli.reporting.inspection import FIGURES, Inspection, region_title

_MOST_SITES = 40
_MOST_BARS = 20
_NEUTRAL = "#555555"


def write_figures(inspection: Inspection, folder: Path) -> None:
    with matplotlib.rc_context(STYLE):
        for name, draw in zip(FIGURES, (_sites, _exclusions, _dead_regions, _confounds), strict=True):
            figure, subject = draw(inspection)
            save_figure(figure, f"{inspection.title}: {subject}", folder, name)


def _colours(inspection: Inspection) -> dict[str, str]:
    coloured = [colour for colour in COLOURS if colour != COLOURS[1]]  # grey is kept for "no label"
    return {name: coloured[i % len(coloured)] for i, name in enumerate(inspection.cohort.classes)}


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    patches = [Patch(color=colour) for colour in colours.values()]
    figure.legend(patches, list(colours), loc="outside lower center", ncols=min(len(colours), 6))


def _nothing(text: str, subject: str) -> tuple[Figure, str]:
    figure = Figure((5, 1.5), layout="constrained")
    figure.text(0.5, 0.4, text, ha="center", wrap=True)
    return figure, subject


def _rows(axes: Axes, names: list[str], lines: int = 1) -> None:
    shown = [
        textwrap.fill(name, 56 if lines == 1 else 42, max_lines=lines, placeholder="...") for name in names
    ]
    axes.set_yticks(range(len(names)), shown)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def _stacked(axes: Axes, counts: pd.DataFrame, colours: dict[str, str], label: str) -> None:
    left = np.zeros(len(counts))
    for name, colour in colours.items():
        axes.barh(range(len(counts)), counts[name], 0.7, left, color=colour)
        left += counts[name].to_numpy()
    for row, total in enumerate(left):
        axes.annotate(f"{total:.0f}", (total, row), (2, 0), textcoords="offset points", va="center", size=8)
    axes.set(xlabel=label, xlim=(0, 1.2 * left.max()))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _sites(inspection: Inspection) -> tuple[Figure, str]:
    people, scans, colours = inspection.people, inspection.cohort.scans, _colours(inspection)
    sites = sorted(people["site"].value_counts().index[:_MOST_SITES])
    panels = [name for name in ("age", "sex", "motion") if people[name].notna().any()]
    figure = Figure((3.2 + 2 * len(panels) + 1.8, 1.5 + 0.3 * len(sites)), layout="constrained")
    first, *middle, last = figure.subplots(1, len(panels) + 2, sharey=True)
    counts = pd.crosstab(people["site"], people["label"]).reindex(sites, columns=list(colours), fill_value=0)
    _stacked(first, counts, colours, "People")
    _rows(first, sites)
    for axes, name in zip(middle, panels, strict=True):
        if name == "sex":
            female = people.assign(sex=people["sex"].map({"female": 100.0, "male": 0.0}).astype("float64"))
            shares = female.groupby(["site", "label"], as_index=False)["sex"].mean()
            _dots(axes, shares, name, sites, colours, "Female (%)", crowd=False)
            axes.set_xlim(-4, 104)
        else:
            label = "Age" if name == "age" else "Motion (mean FD, mm)"
            _dots(axes, people, name, sites, colours, label, crowd=True)
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(4))
    lengths = scans.drop_duplicates(["site", "label", "frames"])
    _dots(last, lengths, "frames", sites, colours, "Frames per scan", crowd=False)
    last.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    _legend(figure, colours)
    everyone = people["site"].nunique() == len(sites)
    return figure, "included people, by site" + ("" if everyone else f" (the {len(sites)} largest)")


def _dots(
    axes: Axes,
    table: pd.DataFrame,
    column: str,
    sites: list[str],
    colours: dict[str, str],
    label: str,
    *,
    crowd: bool,
) -> None:
    """Each class has a lane in its site's row. In a `crowd`, dots are small and a tick marks the median."""
    table = table[table["site"].isin(sites)].astype({column: "float64"})
    lane, random = 0.76 / len(colours), np.random.default_rng(0)
    for number, (name, colour) in enumerate(colours.items()):
        own = table[table["label"] == name]
        rows = pd.Index(sites).get_indexer(own["site"]) - 0.38 + lane * (number + 0.5)
        jitter = crowd * lane * random.uniform(-0.3, 0.3, len(own))
        size, alpha = (5, 0.5) if crowd else (14, 1)
        axes.scatter(own[column], rows + jitter, size, colour, alpha=alpha, linewidths=0, rasterized=crowd)
        if crowd:
            medians = own[column].groupby(rows).median()
            axes.vlines(medians, medians.index - lane / 2, medians.index + lane / 2, "black", linewidth=1)
    for row in range(0, len(sites), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#f2f2f2", linewidth=0, zorder=0)
    axes.set_xlabel(label + "\ndot: person, tick: median" * crowd)
    axes.tick_params(axis="y", length=0)


def _exclusions(inspection: Inspection) -> tuple[Figure, str]:
    table, subject = inspection.exclusions, "scans left out, by reason"
    if table.empty:
        return _nothing("No scan is left out.", subject)
    colours, other = _colours(inspection), "other or no label"
    labels = table["label"].where(table["label"].isin(list(colours)), other)
    if (labels == other).any():
        colours[other] = COLOURS[1]
    counts = table["scans"].groupby([table["reason"], labels]).sum().unstack(fill_value=0)
    counts = counts.reindex(
        counts.sum(axis=1).nlargest(_MOST_BARS).index, columns=list(colours), fill_value=0
    )
    figure = Figure((6.5, 1.4 + 0.38 * len(counts)), layout="constrained")
    axes = figure.subplots()
    _stacked(axes, counts, colours, f"Scans, of {len(inspection.cohort.listed)} listed")
    _rows(axes, list(counts.index), lines=2)
    _legend(figure, colours)
    return figure, subject


def _dead_regions(inspection: Inspection) -> tuple[Figure, str]:
    table = inspection.dead_regions.head(_MOST_BARS)
    if table.empty:
        return _nothing("No included scan has a dead region.", "dead regions")
    figure = Figure((7.5, 1.1 + 0.22 * len(table)), layout="constrained")
    axes = figure.subplots()
    label = f"Scans in which it is dead, of {len(inspection.cohort.scans)} included"
    _stacked(axes, table, {"scans": _NEUTRAL}, label)
    _rows(axes, [region_title(row) for _, row in table.iterrows()])
    total = len(inspection.dead_regions)
    return figure, "dead regions" + f" (the worst {len(table)} of {total})" * (total > len(table))


def _confounds(inspection: Inspection) -> tuple[Figure, str]:
    table = inspection.confounds[inspection.confounds["metric"] == "auc"]
    subject = "predicting the label without the brain"
    if table.empty:
        return _nothing("None of site, sex, age and motion could be tried as a predictor.", subject)
    figure = Figure((5.5, 1.4 + 0.4 * len(table)), layout="constrained")
    axes, rows = figure.subplots(), range(len(table))
    axes.axvline(0.5, linestyle=":", color="black", linewidth=0.8)
    axes.hlines(rows, table["low"], table["high"], COLOURS[0])
    axes.plot(table["value"], rows, "o", color=COLOURS[0], clip_on=False)
    _rows(axes, [f"{row.predictor} alone: {row.value:.3f}" for row in table.itertuples()])
    axes.set(xlabel=f"AUC and 95% interval; chance is 0.5\n{inspection.method}")
    axes.set_xlim(min(0.3, table[["low", "value"]].min(axis=None) - 0.02), 1)
    return figure, subject
