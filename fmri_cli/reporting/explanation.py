"""Each fold's maps of importance, as tables of edges and regions with their stability."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fmri_cli.data.regions import XYZ
from fmri_cli.evaluation.stability import across_folds
from fmri_cli.reporting.derived import has_places
from fmri_cli.reporting.runs import Run

FILES = (
    "edges.csv",
    "regions.csv",
    "stability.csv",
    "matrix*.p??",
    "chords*.p??",
    "brain*.p??",
    "regions*.p??",
)
_SHOWN = 5


@dataclass(frozen=True)
class View:
    atlas: str
    kind: str = ""  # of connectivity, where a model reads several

    def __str__(self) -> str:
        return f"{self.atlas} {self.kind}".strip()


@dataclass(frozen=True)
class Maps:
    """Of one fit. A contrast is a class against the first one."""

    people: int
    edges: Mapping[View, np.ndarray]  # (contrasts, edges)
    regions: Mapping[View, np.ndarray]  # (contrasts, regions), where there are no edges
    pool_scores: Mapping[View, np.ndarray]  # (regions,)


@dataclass(frozen=True)
class Finding:
    """For one view and one class. The tables are in the atlas's order."""

    view: View
    label: str
    edges: pd.DataFrame | None
    regions: pd.DataFrame
    stability: pd.DataFrame


@dataclass(frozen=True)
class Explanation:
    run: Run
    method: str
    atlases: Mapping[str, pd.DataFrame]
    maps: Sequence[Maps]
    top: int

    @cached_property
    def findings(self) -> list[Finding]:
        views = dict.fromkeys(view for maps in self.maps for view in (*maps.edges, *maps.regions))
        return [self._finding(view, at) for view in views for at in range(len(self.run.classes) - 1)]

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for name in ("edges", "regions", "stability"):
            parts = {(str(f.view), f.label): getattr(f, name) for f in self.findings}
            if parts := {key: _ranked(table) for key, table in parts.items() if table is not None}:
                tables[f"{name}.csv"] = pd.concat(parts, names=["view", "class"]).reset_index(level=[0, 1])
        return tables

    def summary(self) -> Iterator[str]:
        for finding in self.findings:
            yield f"\n{finding.label} against {self.run.classes[0]} in {finding.view}, by {self.method}:"
            for row in _ranked(finding.regions if finding.edges is None else finding.edges)[
                :_SHOWN
            ].itertuples():
                name = row.name if finding.edges is None else f"{row.name_a} - {row.name_b}"
                stable = f" (among the top in {row.in_top:.0%} of the folds)" * (len(self.maps) > 1)
                yield f"  {row.importance:+10.3g}  {name}{stable}"
            whole = finding.stability.iloc[0]
            if whole["folds"] > 1:
                yield (
                    f"Two folds' maps correlate at {whole['correlation']:.2f}, and share "
                    f"{whole['top_shared']:.0%} of their top {whole['top']} {whole['of']} "
                    f"(by chance: {whole['top_shared_by_chance']:.1%})."
                )

    def notes(self) -> Iterator[str]:
        auc, low, high = self.run.score("auc")
        if not low > 0.5:
            yield f"The run's AUC is {auc:.2f} ({low:.2f}-{high:.2f}), so these maps may show only noise."
        if any(not finding.regions["importance"].any() for finding in self.findings):
            yield "The model's output does not respond to these inputs, or gives them no gradient."
        if unplaced := {str(f.view.atlas) for f in self.findings if not has_places(f.regions)}:
            yield f"Nothing is drawn on a brain for {', '.join(sorted(unplaced))}: no coordinates are known."
        yield "The maps show what the model follows, which may be site or motion as much as the disorder."

    def _finding(self, view: View, contrast: int) -> Finding:
        maps = [one for one in self.maps if view in one.edges or view in one.regions]
        people, regions = np.array([one.people for one in maps]), self.atlases[view.atlas]
        regions = regions.assign(name=regions.get("name", regions["id"]).fillna(regions["id"]))
        regions = regions.filter(["id", "name", "network", *XYZ])
        edges, stability = None, {}
        if view in maps[0].edges:
            values, ends = (
                np.array([one.edges[view][contrast] for one in maps]),
                np.triu_indices(len(regions), 1),
            )
            edges, stability["edges"] = across_folds(values, people, min(self.top, values.shape[1]))
            sides = (
                regions[["id", "name"]].iloc[at].add_suffix(s)
                for at, s in zip(ends, ("_a", "_b"), strict=True)
            )
            edges = pd.concat([*(side.reset_index(drop=True) for side in sides), edges], axis=1)
            # The mean of each fold's sizes would favour noisy regions, so folds take the mean's signs.
            signed = _by_region(values * np.sign(edges["importance"].to_numpy()), len(regions))
            values = _by_region(np.abs(values), len(regions))
        else:
            signed = values = np.array([one.regions[view][contrast] for one in maps])
        top = max(1, len(regions) // 10)
        table, stability["regions"] = across_folds(values, people, top)
        regions = regions.join([across_folds(signed, people, top)[0][["importance", "sd"]], table["in_top"]])
        if scores := [one for one in maps if view in one.pool_scores]:
            values, people = (
                np.array([o.pool_scores[view] for o in scores]),
                np.array([o.people for o in scores]),
            )
            table, stability["pool scores"] = across_folds(values, people, top)
            regions = regions.assign(pool_score=table["importance"], pool_score_sd=table["sd"])
        whole = pd.DataFrame([{"of": name, **found} for name, found in stability.items()])
        return Finding(view, self.run.classes[contrast + 1], edges, regions, whole)


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    if "importance" not in table:
        return table
    return table.sort_values("importance", key=np.abs, ascending=False, kind="stable")


def _by_region(edges: np.ndarray, regions: int) -> np.ndarray:
    """From `(folds, edges)` to the mean over each region's edges."""
    ends = np.triu_indices(regions, 1)
    return np.array([sum(np.bincount(at, row, regions) for at in ends) for row in edges]) / (regions - 1)
