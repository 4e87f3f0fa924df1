"""Figures and tables that set the classes side by side. None shows a person's id."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_csv
from fmri_cli.evaluation.groups import PERMUTATIONS, Groups, compare_groups
from fmri_cli.reporting import region_plots as plots
from fmri_cli.reporting.derived import caption, marked
from fmri_cli.reporting.figures import STYLE, save_figure
from fmri_cli.reporting.runs import Run

LEVEL = 0.05
TEST = f"{PERMUTATIONS} permutations within sites, corrected"
_EXAMPLES = 3
_LEAST_SUBGROUP = 3
Grid = Sequence[Mapping[str, np.ndarray]]  # rows of panels, by title


@dataclass(frozen=True)
class GroupFigures:
    run: Run
    people: pd.DataFrame  # `person`, `label`, `site`, `age` and `sex` of each row of the values
    regions: pd.DataFrame
    folder: Path
    name: str
    mark: str

    def __post_init__(self) -> None:
        if absent := set(self.run.classes) - set(self.people["label"]):
            raise UserError(f"No held-out person is labelled {', '.join(sorted(absent))}.")

    @property
    def headings(self) -> list[str]:
        sizes = self.people.drop_duplicates("person")["label"].value_counts()
        return [f"{name} (n = {sizes[name]})" for name in self.run.classes]

    def compare(self, values: np.ndarray, people: pd.DataFrame | None = None, **keys: Callable) -> Groups:
        people = self.people if people is None else people
        labels = pd.Index(self.run.classes).get_indexer(people["label"])
        return compare_groups(values, labels, people["site"].to_numpy(), **keys)

    def chords(self, edges: np.ndarray, count: int) -> list[Path]:
        groups = self.compare(edges)
        means, gaps = ({t: plots.strongest(v, count) for t, v in p.items()} for p in self._panels(groups))
        # The same regions in the same places, or the classes could not be compared by eye.
        draw = partial(plots.draw_chords, around=np.abs(list(means.values())).sum(axis=0))
        return [
            *self._grid("", f"The {count} strongest correlations", [means], draw, "Correlation", (5.6, 6)),
            *self._grid(
                "_difference",
                f"The {count} largest differences",
                [gaps],
                plots.draw_chords,
                "Difference in correlation",
                (6.4, 6.8),
            ),
            self.table("", self._ends(), groups),
        ]

    def matrices(self, edges: np.ndarray) -> list[Path]:
        groups, overall = self.compare(edges), self.compare(np.abs(edges).mean(axis=1, keepdims=True))
        means, gaps = self._panels(groups)
        what = "Learned connectivity of held-out people"
        sizes = ", ".join(f"{n} {v:.3f}" for n, v in zip(self.run.classes, overall.values[:, 0], strict=True))
        strength = f"{what}. Mean size: {sizes} (p = {overall.p_values.min():.3f})"
        return [
            *self._grid("", strength, [means], plots.draw_matrix, "Connectivity", (4.8, 5.4)),
            *self._grid("_difference", what, [gaps], plots.draw_matrix, "Difference", (5.6, 6.2)),
            self.table("", self._ends(), groups),
        ]

    def region_maps(self, values: np.ndarray, label: str) -> list[Path]:
        """By class, and within it by sex and by age, where those are known."""
        ages = self.people["age"].astype(float)
        middle = np.round(ages.dropna().median())
        subgroups = {"": True} | {f", {sex}": self.people["sex"].isin([sex]) for sex in ("female", "male")}
        subgroups |= {f", under {middle:g}": ages < middle, f", {middle:g} or older": ages >= middle}
        grid = []
        for name in self.run.classes:
            rows = {
                name + words: np.asarray(of & (self.people["label"] == name))
                for words, of in subgroups.items()
            }
            grid.append(
                {
                    f"{t} (n={at.sum()})": values[at].mean(0)
                    for t, at in rows.items()
                    if at.sum() >= _LEAST_SUBGROUP or t == name
                }
            )
        draw = partial(plots.draw_brain_regions, views="z")
        return [
            *self._grid("", "Means of held-out people", grid, draw, label, (2.2, 2.6), plots.size_colours),
            self.table("", pd.DataFrame({"region": plots.names_of(self.regions)}), self.compare(values)),
        ]

    def connectomes(self, edges: np.ndarray, count: int) -> list[Path]:
        means, few, random = {}, [], np.random.default_rng(0)
        for name, heading in zip(self.run.classes, self.headings, strict=True):
            own = edges[(self.people["label"] == name).to_numpy()]
            means[heading] = plots.strongest(own.mean(axis=0), count)
            drawn = enumerate(random.permutation(own)[:_EXAMPLES], 1)
            few.append({f"{name}, person {number}": plots.strongest(one, count) for number, one in drawn})
        what, draw = f"The {count} strongest learned connections", partial(plots.draw_brain_edges, views="z")
        return [
            *self._grid("", f"{what}: means of held-out people", [means], draw, "Connectivity", (3, 3.4)),
            *self._grid(
                "_people", f"{what} of random held-out people", few, draw, "Connectivity", (2.2, 2.8)
            ),
        ]

    def table(self, suffix: str, items: pd.DataFrame, groups: Groups) -> Path:
        classes = self.run.classes
        columns = {f"mean_{name}": values for name, values in zip(classes, groups.values, strict=True)}
        columns |= {f"p_corrected_{name}": p for name, p in zip(classes[1:], groups.p_values, strict=True)}
        return self.write(suffix, items.assign(**columns))

    def write(self, suffix: str, table: pd.DataFrame) -> Path:
        path = self.folder / f"{self.name}{suffix}.csv"
        write_csv(path, marked(table.assign(mark=self.mark) if self.mark else table, self.run))
        return path

    def heading(self, what: str) -> str:
        return f"{what}\n" + "; ".join(filter(None, (caption(self.run), self.mark)))

    def save(self, figure: Figure, suffix: str, what: str) -> list[Path]:
        save_figure(figure, self.heading(what), self.folder, self.name + suffix)
        return [self.folder / f"{self.name}{suffix}.{kind}" for kind in ("png", "pdf")]

    def _panels(self, groups: Groups) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        first, *others = self.run.classes
        gaps = {
            f"{name} minus {first}: {(p < LEVEL).sum()} of {len(p):,} differ at p < {LEVEL} ({TEST})": gap
            for name, gap, p in zip(others, groups.differences, groups.p_values, strict=True)
        }
        return dict(zip(self.headings, groups.values, strict=True)), gaps

    def _ends(self) -> pd.DataFrame:
        names, (first, second) = np.array(plots.names_of(self.regions)), np.triu_indices(len(self.regions), 1)
        return pd.DataFrame({"region_a": names[first], "region_b": names[second]})

    def _grid(
        self,
        suffix: str,
        what: str,
        grid: Grid,
        draw: Callable[..., None],
        label: str,
        size: tuple[float, float],
        scale: Callable[[np.ndarray], ScalarMappable] = plots.signed_colours,
    ) -> list[Path]:
        columns = max(map(len, grid))
        colours = scale(np.array([values for row in grid for values in row.values()]))
        with matplotlib.rc_context(STYLE):
            figure = Figure((max(5, size[0] * columns), size[1] * len(grid) + 1.2), layout="constrained")
            cells, panels = figure.subplots(len(grid), columns, squeeze=False), []
            for row, of_row in zip(grid, cells, strict=True):
                for axes in of_row[len(row) :]:
                    axes.set_axis_off()
                for axes, (text, values) in zip(of_row, row.items(), strict=False):
                    plots.title(axes, text, round(12 * size[0]))
                    panels.append((axes, values))
            plots.colour_bar(figure, colours, cells.ravel(), label)
            if getattr(draw, "func", draw) in (plots.draw_brain_edges, plots.draw_brain_regions):
                plots.settle(figure, self.heading(what))
            for axes, values in panels:
                draw(axes, values, self.regions, colours)
            return self.save(figure, suffix, what)
