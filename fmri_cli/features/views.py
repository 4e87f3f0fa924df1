"""Two views of a scan, over the E edges of all the cohort's atlases, one upper triangle after another.

| Name        | Shape per scan |                                                                       |
|-------------|----------------|-----------------------------------------------------------------------|
| `slow`      | `(E,)`         | log connectivity of the series, smoothed in time                      |
| `asymmetry` | `(E,)`         | how much stronger a connection is while the global signal is high     |
| `live`      | `(E,)`         | False where either region is dead; both views are zero there          |
| `age_sex`   | `(2,)`         | years, and 1 for male; NaN where unknown, or without `age_and_sex`    |
"""

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from fmri_cli.core.cache import Arrays, Cache
from fmri_cli.core.errors import UserError, some
from fmri_cli.core.hashing import code_version, digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.data.limits import MIN_FRAMES
from fmri_cli.features.batching import spread
from fmri_cli.features.connectivity import functions_of_pearson, upper_triangle, z_score
from fmri_cli.features.scans import Batch, Rows, store_rows

NAMES = ("slow", "asymmetry", "live", "age_sex")
_CODE_VERSION = code_version("features/views.py", "features/connectivity.py", "features/spd.py")


class Views(Settings):
    smoothing: PositiveInt  # frames in the moving average
    shrinkage: PositiveFloat  # the multiple of the identity that is added to the correlation matrix
    age_and_sex: bool

    def check(self, cohort: Cohort) -> None:
        """Refuse a cohort that cannot give these inputs."""
        scans = cohort.scans
        needed = self.smoothing + MIN_FRAMES - 2
        if len(short := scans.loc[scans["frames"] < needed, "scan"].unique()):
            raise UserError(
                f"features.views.smoothing={self.smoothing} needs {needed} frames, "
                f"which these scans or their segments do not have: {some(short)}."
            )
        if self.age_and_sex and self._age_and_sex(cohort).isnan().all():
            raise UserError("features.views.age_and_sex is on, but neither is known for any scan.")

    def fingerprint(self, cohort: Cohort) -> str:
        """Nothing is read that the cohort's own fingerprint leaves out."""
        return ""

    def compute(
        self, cohort: Cohort, device: torch.device, cache: Cache, progress: Progress
    ) -> dict[str, Rows]:
        """On the CPU whatever the device: the work is small eigendecompositions, which are slow on CUDA."""
        version = digest(_CODE_VERSION, torch.__version__, self.smoothing, self.shrinkage)

        def of_atlas(series: np.ndarray) -> Arrays:
            def make() -> Arrays:
                return {name: edges.numpy() for name, edges in self.of(torch.tensor(series)).items()}

            return cache.get(digest(version, series), make)

        def of_scan(row: int) -> Arrays:
            atlases = [of_atlas(scans[row]) for scans in cohort.series.values()]
            return {name: np.concatenate([atlas[name] for atlas in atlases]) for name in atlases[0]}

        tensors: Batch = {"age_sex": self._age_and_sex(cohort)}
        total = len(cohort.scans)
        with progress.task("Views", total) as advance:
            for row, arrays in enumerate(spread(of_scan, range(total), torch.device("cpu"))):
                for name, edges in arrays.items():
                    store_rows(tensors, name, [row], torch.from_numpy(edges)[None], total)
                advance(1)
        return dict(tensors)

    def of(self, series: Tensor) -> Batch:
        """The edges of one scan in one atlas, `(frames, regions)`. One eigendecomposition serves both."""
        series = z_score(series)
        smoothed = z_score(series.unfold(0, self.smoothing, 1).mean(-1))
        function = functions_of_pearson(smoothed)
        whitened = series @ function(lambda values: (values + self.shrinkage).rsqrt())
        level = z_score(series.mean(1, keepdim=True)).tanh()  # bounded, so that a spike does not rule
        matrices = {
            "slow": function(lambda values: (values + self.shrinkage).log()),
            "asymmetry": (whitened * (level - level.mean())).T @ whitened / len(series),
        }
        alive = smoothed.any(0)
        live = upper_triangle(alive.unsqueeze(1) & alive)
        # Half precision (three digits) is far finer than an edge's sampling error.
        return {name: (upper_triangle(m) * live).half() for name, m in matrices.items()} | {"live": live}

    def _age_and_sex(self, cohort: Cohort) -> Tensor:
        columns = cohort.scans.reindex(columns=["age", "sex"])
        columns["sex"] = columns["sex"].map({"female": 0, "male": 1})
        values = torch.tensor(columns.astype("float32").to_numpy())
        return values if self.age_and_sex else torch.full_like(values, torch.nan)


def edge_slices(cohort: Cohort) -> dict[str, slice]:
    """Where each atlas lies in a view. Within it, edges are in the order of `numpy.triu_indices`."""
    slices, start = {}, 0
    for atlas, scans in cohort.series.items():
        regions = scans[0].shape[1]
        slices[atlas] = slice(start, start := start + regions * (regions - 1) // 2)
    return slices
