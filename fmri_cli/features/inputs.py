"""The inputs that a model can ask for, each computed from one scan alone.

| Name           | Shape per scan    |                                                       |
|----------------|-------------------|-------------------------------------------------------|
| `connectivity` | `([W,] N, N)`     | W windows, if `features.windows` is set; N regions    |
| `edges`        | `([W,] N(N-1)/2)` | its upper triangle                                    |
| `graph`        | `([W,] N, N)`     | weighted adjacency, without self-loops                |
| `gcn_graph`    | `([W,] N, N)`     | the same with self-loops, normalised as in a GCN      |
| `series`       | `(T, N)`          | z-scored, and padded with zeros to the longest scan   |
| `frames`       | `()`              | the scan's own length                                 |
| `demographics` | `(columns,)`      | site, age, sex and motion, encoded in each fold       |

`views.py` and `volumes.py` make further inputs. With `features.segments`, "scan" means a segment of one.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.features import covariates, views, volumes
from fmri_cli.features.batching import home_for, piece_size, spread
from fmri_cli.features.connectivity import KINDS, Kind, fisher_z, upper_triangle, z_score
from fmri_cli.features.graphs import Graph, gcn_normalise
from fmri_cli.features.scans import Batch, Rows, ScanInputs, store_rows
from fmri_cli.features.segments import Segments
from fmri_cli.features.views import Views
from fmri_cli.features.volumes import Volumes
from fmri_cli.features.windows import Windows

GRAPHS = ("graph", "gcn_graph")
MATRICES = ("connectivity", "edges", *GRAPHS)
INPUTS = (*MATRICES, "series", "frames", "demographics", *views.NAMES, *volumes.NAMES)
_NOT_PER_SCAN = dict.fromkeys(["standardise", "segments"])
_CACHED_FROM = 64  # regions
_CODE_VERSION = code_version("features/*.py")


class Features(Settings):
    connectivity: str
    fisher_z: bool
    standardise: bool
    windows: Windows | None
    graph: Graph
    segments: Segments
    views: Views | None
    volumes: Volumes | None

    @field_validator("connectivity")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in KINDS:
            raise ValueError(f"choose from {', '.join(KINDS)}")
        return name

    @property
    def kind(self) -> Kind:
        return KINDS[self.connectivity]

    def makers(self, names: Sequence[str]) -> dict[str, Views | Volumes]:
        """The sections that make their own inputs, and are asked for one."""
        found = {}
        for section, made in (("views", views.NAMES), ("volumes", volumes.NAMES)):
            if asked := [name for name in names if name in made]:
                if (maker := getattr(self, section)) is None:
                    raise UserError(f"The input {asked[0]} needs the settings features.{section}.")
                found[section] = maker
        return found

    def used_by(self, names: Sequence[str]) -> dict[str, Any]:
        """The settings that make a difference to these inputs."""
        sections = {*self.makers(names), *["segments"] * self.segments.active}
        return self.model_dump(include=sections) | self._used_by_matrices(names)

    def _used_by_matrices(self, names: Sequence[str]) -> dict[str, Any]:
        if not set(names) & set(MATRICES):
            return {}
        used = self.model_dump(exclude={"segments", "views", "volumes"})
        if not self.kind.correlation:
            del used["fisher_z"]
        if not set(names) & set(GRAPHS):
            del used["graph"]
        else:
            del used["graph"]["k" if self.graph.rule == "top" else "share"]
        if self.windows and self.windows.step:
            del used["windows"]["count"]
        return used

    def check(self, names: Sequence[str], cohort: Cohort) -> None:
        for maker in self.makers(names).values():
            maker.check(cohort)
        if self.windows and set(names) & set(MATRICES):
            scans = cohort.scans["scan"]
            frames = dict(zip(scans, cohort.scans["frames"], strict=True))
            self.windows.check(frames, dict(zip(scans, _repetition_times(cohort), strict=True)))

    def per_scan(self, cohort: Cohort) -> list["Features"]:
        """These settings for each scan, with windows in its own frames."""
        if not (self.windows and self.windows.in_seconds):
            return [self] * len(cohort.scans)
        self.check(MATRICES, cohort)
        trs = _repetition_times(cohort)
        at = {tr: self.model_copy(update={"windows": self.windows.in_frames(tr)}) for tr in set(trs)}
        return [at[tr] for tr in trs]


def _repetition_times(cohort: Cohort) -> list[float]:
    return cohort.scans.reindex(columns=["tr"])["tr"].astype("float64").tolist()


def compute_inputs(
    cohort: Cohort,
    names: Sequence[str],
    features: Features,
    device: torch.device,
    cache: Cache,
    progress: Progress,
) -> ScanInputs:
    """The named inputs for every scan, from the cohort's first atlas. They stay on `device` if they fit."""
    series = next(iter(cohort.series.values()))
    tensors: dict[str, Rows] = {}
    if matrices := [name for name in names if name in MATRICES]:
        tensors |= _matrix_inputs(series, matrices, features.per_scan(cohort), device, cache, progress)
    if "series" in names:
        tensors["series"] = _padded_series(series, device)
    if "frames" in names:
        tensors["frames"] = torch.tensor([len(scan) for scan in series], device=device)
    if "demographics" in names:
        tensors["demographics"] = covariates.per_scan(cohort.scans, covariates.DEMOGRAPHICS).to(device)
    for maker in features.makers(names).values():
        for name, made in maker.compute(cohort, device, cache, progress).items():
            tensors[name] = made if made.device == device else made.to(home_for(made.nbytes, device))
    return ScanInputs(tensors, device)


def _padded_series(series: Sequence[np.ndarray], device: torch.device) -> Tensor:
    longest = max(map(len, series))
    whole: Batch = {}
    for rows in _alike([len(scan) for scan in series], longest * series[0].shape[1], device):
        scored = z_score(_stack(series, rows, device))
        padded = torch.nn.functional.pad(scored, (0, 0, 0, longest - scored.shape[1]))
        store_rows(whole, "series", rows, padded, len(series))
    return whole["series"]


def matrices_of(series: Tensor, names: Sequence[str], features: Features) -> Batch:
    """The connectivity and graph inputs of scans of one length, `(scans, frames, regions)`."""
    kind = features.kind
    series = series if kind.raw_scale else z_score(series)
    matrices = kind.per_scan(features.windows.cut(series) if features.windows else series)
    if features.fisher_z and kind.correlation:
        matrices = fisher_z(matrices)
    graph = features.graph.build(matrices) if set(names) & set(GRAPHS) else matrices
    make = {
        "connectivity": lambda: matrices,
        "edges": lambda: matrices if kind.fitted else upper_triangle(matrices),
        "graph": lambda: graph,
        "gcn_graph": lambda: gcn_normalise(graph),
    }
    # Windows are the one large input. Half precision (to 0.0005) is far finer than their sampling error.
    compact = features.windows and not (kind.raw_scale or kind.fitted)
    return {name: make[name]().half() if compact else make[name]() for name in names}


def _matrix_inputs(
    series: Sequence[np.ndarray],
    names: Sequence[str],
    features: Sequence[Features],
    device: torch.device,
    cache: Cache,
    progress: Progress,
) -> Batch:
    """`features` has one entry per scan. They differ only where windows are given in seconds."""
    versions = {
        own: digest(_CODE_VERSION, torch.__version__, names, own.used_by(names) | _NOT_PER_SCAN)
        for own in set(features)
    }

    def compute(rows: list[int]) -> Batch:
        return matrices_of(_stack(series, rows, device), names, features[rows[0]])

    def cached(rows: list[int]) -> Batch:
        key = digest(versions[features[rows[0]]], series[rows[0]])
        arrays = cache.get(key, lambda: {name: values.numpy() for name, values in compute(rows).items()})
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    regions = series[0].shape[1]
    if device.type == "cpu" and regions >= _CACHED_FROM and (features[0].kind.costly or features[0].windows):
        # Scan by scan, so that a result is the same to the last bit whichever others were in the cache.
        pieces, function = [[row] for row in range(len(series))], cached
    else:
        # These are computed sooner than they would be read from the cache.
        windows = len(features[0].windows.place(len(series[0]))[0]) if features[0].windows else 1
        shapes = [(len(scan), own) for scan, own in zip(series, features, strict=True)]
        size = regions * max(windows * regions, 2 * len(series[0]))
        pieces, function = _alike(shapes, size, device), compute
    tensors: Batch = {}
    with progress.task(f"Connectivity ({features[0].connectivity})", len(series)) as advance:
        for rows, result in zip(pieces, spread(function, pieces, device), strict=True):
            for name, values in result.items():
                store_rows(tensors, name, rows, values, len(series))
            advance(len(rows))
    return tensors


def _alike(shapes: Sequence[Hashable], values_per_scan: int, device: torch.device) -> list[list[int]]:
    """Pieces of rows that can be computed together."""
    of_shape = defaultdict(list)
    for row, shape in enumerate(shapes):
        of_shape[shape].append(row)
    size = piece_size(values_per_scan, device)
    return [rows[start : start + size] for rows in of_shape.values() for start in range(0, len(rows), size)]


def _stack(series: Sequence[np.ndarray], rows: list[int], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack([series[row] for row in rows])).to(device)
