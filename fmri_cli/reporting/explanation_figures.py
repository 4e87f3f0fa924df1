"""The figures of an explanation, as PNG and PDF."""

import re
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from fmri_cli.reporting import region_plots as plots
from fmri_cli.reporting.derived import caption, has_places
from fmri_cli.reporting.explanation import Explanation, Finding
from fmri_cli.reporting.figures import COLOURS, STYLE, save_figure

_REGIONS_SHOWN = 20
_OF_REGIONS = {"importance": "Importance", "pool_score": "Pooling score"}


def write_figures(explanation: Explanation, folder: Path) -> None:
    """With several views or classes, the files are numbered and named after them."""
    with matplotlib.rc_context(STYLE):
        for number, finding in enumerate(explanation.findings, 1):
            contrast = f"{finding.label} against {explanation.run.classes[0]}"
            title = f"{caption(explanation.run)}\n{contrast} in held-out people ({finding.view})"
            suffix = re.sub(r"\W+", "_", f" {number} {finding.view} {finding.label}")[:80]
            for name, figure in _figures(finding, explanation, title):
                save_figure(figure, title, folder, name + suffix * (len(explanation.findings) > 1))


def load_brains() -> None:
    """nilearn takes longer to import than a small run takes to explain."""
    import_module("nilearn.plotting")


def _figures(finding: Finding, explanation: Explanation, title: str) -> Iterator[tuple[str, Figure]]:
    regions, label = finding.regions, explanation.method.capitalize()
    yield "regions", _bars(regions)
    edges = None if finding.edges is None else finding.edges["importance"].to_numpy()
    if edges is not None:
        top = plots.strongest(edges, explanation.top)
        label += f" (red: a stronger edge goes with {finding.label})"
        for name, draw, values in (("matrix", plots.draw_matrix, edges), ("chords", plots.draw_chords, top)):
            figure, colours = Figure((6.6, 7), layout="constrained"), plots.signed_colours(values)
            draw(axes := figure.subplots(), values, regions, colours)
            plots.title(axes, f"The {np.count_nonzero(top)} most important edges" * (name == "chords"))
            plots.colour_bar(figure, colours, axes, label)
            yield name, figure
    if has_places(regions):
        columns = [name for name in _OF_REGIONS if name in regions]
        rows = len(columns) + (edges is not None)
        figure = Figure((7, 0.8 + 3 * rows), layout="constrained")
        panels = figure.subplots(rows, squeeze=False)[:, 0]
        brains: list[tuple[Callable[..., None], np.ndarray, ScalarMappable, str]] = []
        if edges is not None:
            brains.append((plots.draw_brain_edges, top, plots.signed_colours(top), label))
        for name in columns:
            values = regions[name].to_numpy()
            brains.append(
                (
                    plots.draw_brain_regions,
                    values,
                    plots.size_colours(values),
                    f"{_OF_REGIONS[name]} of regions",
                )
            )
        for axes, (_, _, colours, text) in zip(panels, brains, strict=True):
            plots.colour_bar(figure, colours, axes, text)
        plots.settle(figure, title)
        for axes, (draw_brain, values, colours, _) in zip(panels, brains, strict=True):
            draw_brain(axes, values, regions, colours)
        yield "brain", figure


def _bars(regions: pd.DataFrame) -> Figure:
    columns = [name for name in _OF_REGIONS if name in regions]
    shown = min(len(regions), _REGIONS_SHOWN)
    figure = Figure((5 * len(columns), 1.6 + 0.18 * shown), layout="constrained")
    table = regions.assign(name=plots.names_of(regions), importance_sd=regions["sd"])
    for axes, name in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        best = table.nlargest(shown, name)[::-1]
        spread = best[f"{name}_sd"].fillna(0)
        axes.errorbar(
            best[name], range(shown), xerr=spread, fmt="o", color=COLOURS[0], markersize=4, linewidth=1
        )
        axes.axvline(table[name].median(), color=COLOURS[1], linestyle=":", linewidth=1)
        axes.set_yticks(range(shown), best["name"], fontsize=8)
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel(f"{_OF_REGIONS[name]}, with its deviation over folds\n(dotted: the median region)")
    return figure
