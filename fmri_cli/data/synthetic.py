"""A simulated cohort, for trying the tool and for tests. It says nothing about any disorder."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, PositiveInt

from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Seed
from fmri_cli.data.limits import MIN_FRAMES
from fmri_cli.data.source import Listing, Source
from fmri_cli.data.synthetic_images import BlockAtlas, Painted

NETWORKS = 4


class Synthetic(Source):
    """Regions belong to four networks. In patients, the first network is coupled to another one.

    Sites and people each add connectivity of their own, so a person can be recognised from a scan.
    """

    size: Annotated[int, Field(ge=4, le=100_000)]
    regions: Annotated[int, Field(ge=NETWORKS, le=2_000)]
    sites: PositiveInt
    classes: Annotated[int, Field(ge=2, le=NETWORKS)]
    length: Annotated[int, Field(ge=MIN_FRAMES, le=10_000)]
    effect: NonNegativeFloat
    rescanned: Annotated[float, Field(ge=0, le=1)]
    seed: Seed

    def listing(self, progress: Progress) -> Listing:
        patients = ["patient"] if self.classes == 2 else [f"patient_{c}" for c in "abc"[: self.classes - 1]]
        classes = ("control", *patients)
        site_loadings = np.random.default_rng(self.seed).normal(0, 0.15, (self.sites, NETWORKS, self.regions))
        rows, series = [], {}
        for number in range(self.size):
            random = np.random.default_rng([self.seed, 1, number])
            label, site = number % self.classes, int(random.integers(self.sites))
            loadings = self._loadings(label) + site_loadings[site]
            loadings += random.normal(0, 0.25, loadings.shape)
            person = {
                "person": f"sim{number + 1:04d}",
                "site": f"site{site + 1}",
                "label": classes[label],
                "age": round(random.uniform(8, 40), 1),
                "sex": str(random.choice(["female", "male"])),
                "reason": "",
            }
            for run in range(1 + (random.random() < self.rescanned)):
                scan = f"{person['person']}_run{run + 1}"
                frames = self.length + self.length * site // (2 * self.sites) + int(random.integers(4))
                series[scan] = _simulate(loadings, frames, random)
                rows.append(person | {"scan": scan, "motion": round(random.lognormal(-2.3, 0.4), 3)})
        atlas = BlockAtlas(self.regions)
        return Listing(
            pd.DataFrame(rows),
            classes,
            {"simulated": series},
            simulated=True,
            images={scan: Painted(scan, values, atlas) for scan, values in series.items()},
            image_atlas=lambda: atlas,
        )

    def _loadings(self, label: int) -> np.ndarray:
        """How strongly each network's signal drives each region, `(networks, regions)`."""
        network = np.arange(self.regions) * NETWORKS // self.regions
        loadings = np.eye(NETWORKS)[:, network]
        if label:
            loadings[0, network == label] = self.effect
        return loadings


def _simulate(loadings: np.ndarray, frames: int, random: np.random.Generator) -> np.ndarray:
    signals = random.normal(size=(frames + 1, NETWORKS)) @ loadings
    signals += random.normal(size=signals.shape)
    return (signals[1:] + 0.5 * signals[:-1]).astype(np.float32)  # neighbouring frames are correlated
