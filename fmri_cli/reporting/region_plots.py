"""Drawing values that belong to regions or to pairs of them: as a matrix, on a circle, or on a glass brain.

Edges are in the order of `numpy.triu_indices`. `regions` is a region table (see `data/regions.py`).
"""

import textwrap
from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from fmri_cli.data.regions import XYZ
from fmri_cli.reporting.derived import has_places

SIGNED = "RdBu_r"
_MOST_TICKS = 40
_LONGEST_NAME = 26


def signed_colours(values: np.ndarray, quantile: float = 1) -> ScalarMappable:
    return ScalarMappable(CenteredNorm(0, float(np.nanquantile(np.abs(values), quantile)) or 1), SIGNED)


def size_colours(values: np.ndarray) -> ScalarMappable:
    return ScalarMappable(Normalize(np.nanmin(values), np.nanmax(values)), "cividis_r")


def colour_bar(figure: Figure, colours: ScalarMappable, axes: Axes | Iterable[Axes], label: str) -> None:
    bar = figure.colorbar(colours, ax=axes, location="bottom", shrink=0.6, aspect=35, label=label)
    bar.ax.locator_params(nbins=5)


def names_of(regions: pd.DataFrame) -> list[str]:
    """Short, and different from each other: CC200 has many regions of one name."""
    ids = regions["id"].astype(str)
    names = regions.get("name", ids).fillna(ids).astype(str).str.replace(r"^\d+Networks_", "", regex=True)
    long, half = names.str.len() > _LONGEST_NAME, _LONGEST_NAME // 2
    names = names.mask(long, names.str[:half] + "…" + names.str[1 - half :])
    return list(names.mask(names.duplicated(keep=False), names + " (" + ids + ")"))


def square(edges: np.ndarray, regions: int) -> np.ndarray:
    matrix = np.zeros((regions, regions))
    matrix[np.triu_indices(regions, 1)] = edges
    return matrix + matrix.T


def strongest(edges: np.ndarray, count: int) -> np.ndarray:
    """Zeros for all but the `count` largest in size."""
    kept = np.argsort(-np.abs(edges))[:count]
    return np.where(np.isin(np.arange(len(edges)), kept), edges, 0)


def title(axes: Axes, text: str, width: int = 48) -> None:
    axes.set_title(textwrap.fill(text, width), fontsize=9)


def settle(figure: Figure, heading: str) -> None:
    """Fix the layout. nilearn puts its brains where the axes are now, and they do not follow."""
    figure.suptitle(heading, wrap=True)
    for axes in figure.axes:
        if axes.get_label() != "<colorbar>":
            axes.set_axis_off()
    figure.draw_without_rendering()
    figure.set_layout_engine("none")


def draw_matrix(axes: Axes, edges: np.ndarray, regions: pd.DataFrame, colours: ScalarMappable) -> None:
    """By network where those are known, else in the atlas's order with as many names as fit."""
    count, names = len(regions), np.array(names_of(regions))
    networks = regions.get("network", pd.Series([None] * count))
    order, ticks = np.arange(count), np.arange(0, count, -(-count // _MOST_TICKS) | 1, dtype=float)
    labels = names[ticks.astype(int)]  # an odd step, since left and right often alternate
    if count > _MOST_TICKS and networks.notna().all() and networks.nunique() <= _MOST_TICKS / 2:
        codes, labels = pd.factorize(networks)
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        ticks = sizes.cumsum() - sizes / 2 - 0.5
        for border in sizes.cumsum()[:-1] - 0.5:
            axes.axhline(border, color="black", linewidth=0.4)
            axes.axvline(border, color="black", linewidth=0.4)
    matrix, (low, high) = square(edges, count)[np.ix_(order, order)], colours.get_clim()
    axes.imshow(matrix, cmap=colours.cmap, vmin=low, vmax=high, interpolation="nearest")
    axes.set_xticks(ticks, labels, rotation=90, fontsize=6)
    axes.set_yticks(ticks, labels, fontsize=6)
    axes.spines[:].set_visible(True)


def draw_chords(
    axes: Axes,
    edges: np.ndarray,
    regions: pd.DataFrame,
    colours: ScalarMappable,
    around: np.ndarray | None = None,
) -> None:
    """One chord for each edge that is not zero. The circle has the regions of those, or of `around`'s.

    With coordinates, the left hemisphere is on the left and the front is at the top.
    """
    count, names = len(regions), names_of(regions)
    first, second = np.triu_indices(count, 1)
    drawn = np.flatnonzero(edges)[np.argsort(np.abs(edges[edges != 0]))]
    ends = np.flatnonzero(edges if around is None else around)
    shown = np.union1d(first[ends], second[ends]) if count > _MOST_TICKS else np.arange(count)
    sides = [len(shown)]
    if has_places(regions):
        x, y = (regions[axis].to_numpy()[shown] for axis in "xy")
        shown = shown[np.lexsort((np.where(x < 0, y, -y), x < 0))]
        sides = [(x >= 0).sum(), (x < 0).sum()]
    turns = np.concatenate([side + (np.arange(size) + 0.5) / size for side, size in enumerate(sides)])
    angles = np.pi / 2 - 2 * np.pi * turns / len(sides)
    points = np.zeros((count, 2))
    points[shown] = np.column_stack([np.cos(angles), np.sin(angles)])
    for edge in drawn:
        a, b = points[first[edge]], points[second[edge]]
        curve = Path([a, (a + b) * 0.3 * (1 + a @ b) / 2, b], [Path.MOVETO, Path.CURVE3, Path.CURVE3])
        width = 0.4 + 1.8 * abs(edges[edge]) / np.abs(edges).max()
        axes.add_patch(PathPatch(curve, fill=False, color=colours.to_rgba(edges[edge]), linewidth=width))
    axes.scatter(points[shown, 0], points[shown, 1], s=10, color="#444444", zorder=3)
    for region, angle in zip(shown, np.degrees(angles), strict=True):
        left = points[region, 0] < 0
        axes.annotate(
            names[region],
            tuple(points[region] * 1.04),
            rotation=angle + 180 * left,
            rotation_mode="anchor",
            ha="right" if left else "left",
            va="center",
            fontsize=min(7, 520 / max(len(sides) * max(sides), 1)),
        )
    reach = 1.12 + 0.032 * max((len(names[region]) for region in shown), default=0)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1)
    axes.set_axis_off()


def draw_brain_edges(
    axes: Axes, edges: np.ndarray, regions: pd.DataFrame, colours: ScalarMappable, views: str = "ortho"
) -> None:
    """The edges that are not zero. A region's dot grows with its edges."""
    from nilearn import plotting

    matrix = square(edges, len(regions))
    strength = np.abs(matrix).sum(axis=0)
    plotting.plot_connectome(
        matrix,
        regions[XYZ].to_numpy(float),
        node_color="#444444",
        node_size=30 * strength / (strength.max() or 1),
        edge_cmap=colours.cmap,
        edge_vmin=colours.norm.vmin,
        edge_vmax=colours.norm.vmax,
        edge_threshold=1e-30,
        edge_kwargs={"linewidth": 1.2},
        display_mode=views,
        colorbar=False,
        axes=axes,
    )


def draw_brain_regions(
    axes: Axes, values: np.ndarray, regions: pd.DataFrame, colours: ScalarMappable, views: str = "ortho"
) -> None:
    from nilearn import plotting

    order = np.argsort(values)  # the largest are drawn last
    plotting.plot_markers(
        values[order],
        regions[XYZ].to_numpy(float)[order],
        node_size=6 + 50 * np.asarray(colours.norm(values[order])) ** 2,
        node_cmap=colours.cmap,
        node_vmin=colours.norm.vmin,
        node_vmax=colours.norm.vmax,
        alpha=0.9,
        display_mode=views,
        colorbar=False,
        axes=axes,
    )
