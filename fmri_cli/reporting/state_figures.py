"""Brain states: each scan's path through them, and each class's transitions."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fmri_cli.core.errors import UserError
from fmri_cli.evaluation.groups import (
    Groups,
    by_person,
    cluster_states,
    transition_counts,
    transition_probabilities,
)
from fmri_cli.reporting import region_plots as plots
from fmri_cli.reporting.figures import COLOURS, STYLE
from fmri_cli.reporting.group_figures import LEVEL, TEST, GroupFigures

_COLOURS = (*COLOURS[:1], *COLOURS[2:], "#F0E442", "#000000")


def write_states(
    figures: GroupFigures, what: str, windows: np.ndarray, states: int, within: int
) -> list[Path]:
    """`windows` is `(scans, windows, values)`, with a row of `figures.people` for each scan."""
    members = [(figures.people["label"] == name).to_numpy() for name in figures.run.classes]
    most = min(len(_COLOURS), min(map(np.sum, members)) * windows.shape[1])
    if windows.shape[1] < 2 or not all(2 <= count <= most for count in (states, within)):
        raise UserError(f"Transitions need two windows or more, and 2 to {most} states.")
    paths = cluster_states(windows, states)
    apart = f"{what}: {within} for each class, which are not the same states"
    if figures.people.get("fold", pd.Series()).nunique() > 1:
        from sklearn.metrics import adjusted_mutual_info_score

        shared = adjusted_mutual_info_score(figures.people["fold"].repeat(paths.shape[1]), paths.ravel())
        what += f" (mutual information of state and fit, from 0 to 1: {max(shared, 0):.2f})"
    people, counts = by_person(figures.people, transition_counts(paths, states))
    groups = figures.compare(counts, people, statistic=transition_probabilities)
    own_paths = [cluster_states(windows[rows], within) for rows in members]
    own = [
        transition_probabilities(by_person(figures.people[rows], transition_counts(found, within))[1].mean(0))
        for rows, found in zip(members, own_paths, strict=True)
    ]
    steps = pd.DataFrame(np.indices((states, states)).reshape(2, -1).T + 1, columns=["from", "to"])
    with matplotlib.rc_context(STYLE):
        return [
            *figures.save(
                _paths([paths[rows] for rows in members], states, figures.headings), "_paths", what
            ),
            *figures.save(_transitions(groups.values, figures, groups), "_transitions", what),
            figures.table("_transitions", steps, groups),
            *figures.save(_paths(own_paths, within, figures.headings), "_paths_within", apart),
            *figures.save(_transitions(np.array(own), figures), "_transitions_within", apart),
        ]


def _paths(paths: Sequence[np.ndarray], states: int, headings: Sequence[str]) -> Figure:
    figure = Figure((3.6 * len(paths), 4.8), layout="constrained")
    for axes, own, heading in zip(figure.subplots(1, len(paths)), paths, headings, strict=True):
        visits = np.eye(states)[own].sum(axis=1)
        order = np.lexsort((-visits.max(axis=1), visits.argmax(axis=1)))
        axes.imshow(
            own[order],
            cmap=ListedColormap(_COLOURS[:states]),
            vmin=-0.5,
            vmax=states - 0.5,
            aspect="auto",
            interpolation="nearest",
            extent=(0.5, own.shape[1] + 0.5, len(own), 0),
        )
        axes.set(xlabel="Window", ylabel="Scans, by their commonest state", yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        plots.title(axes, heading)
    keys = [Patch(color=_COLOURS[state], label=f"state {state + 1}") for state in range(states)]
    figure.legend(handles=keys, loc="outside lower center", ncols=states)
    return figure


def _transitions(values: np.ndarray, figures: GroupFigures, test: Groups | None = None) -> Figure:
    count, (first, *others) = len(values) + (len(values) - 1) * bool(test), figures.run.classes
    figure = Figure((3.6 * count, 4.3), layout="constrained")
    panels = iter(figure.subplots(1, count))
    for row, heading in zip(values, figures.headings, strict=True):
        _cells(next(panels), row, [f"{value:.2f}" for value in row], heading, "Blues", (0, 1))
    for name, gap, p_values in zip(others, test.differences, test.p_values, strict=True) if test else ():
        texts = [f"{value:+.2f}" + "*" * bool(p < LEVEL) for value, p in zip(gap, p_values, strict=True)]
        limit = max(0.25, np.abs(np.nan_to_num(gap)).max())
        heading = f"{name} minus {first}: smallest p = {p_values.min():.3f} ({TEST}; starred under {LEVEL})"
        _cells(next(panels), gap, texts, heading, plots.SIGNED, (-limit, limit))
    return figure


def _cells(
    axes: Axes,
    values: np.ndarray,
    texts: Sequence[str],
    heading: str,
    colours: str,
    limits: tuple[float, float],
) -> None:
    states = round(len(values) ** 0.5)
    axes.imshow(values.reshape(states, states), cmap=colours, vmin=limits[0], vmax=limits[1], aspect="auto")
    for row in np.flatnonzero(np.isnan(values[::states])).tolist():
        axes.text((states - 1) / 2, row, "no steps from here", ha="center", va="center", fontsize=7)
    for at in np.flatnonzero(np.isfinite(values)).tolist():
        colour = "white" if abs(values[at]) > 0.6 * limits[1] else "black"
        axes.text(at % states, at // states, texts[at], ha="center", va="center", color=colour, fontsize=7)
    axes.set_xticks(range(states), map(str, range(1, states + 1)))
    axes.set_yticks(range(states), map(str, range(1, states + 1)))
    axes.set(xlabel="To state", ylabel="From state")
    axes.spines[:].set_visible(False)
    plots.title(axes, heading, 44)
