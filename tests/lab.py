"""A user's own cohort on disk."""

from pathlib import Path

import numpy as np

from tests.helpers import NOWHERE, cohort_of

TABLE = ["data=table", "data.path=lab/sheet.csv", f"data.atlas_url={NOWHERE}"]


class Lab:
    """Simulated scans of one length, in `.npy` files beside their sheet."""

    def __init__(self, people=12, regions=8):
        keys = [f"data.size={people}", f"data.regions={regions}", "data.rescanned=0", "data.effect=1"]
        cohort = cohort_of(*keys)
        self.series = [scan[:60] for scan in cohort.series["simulated"]]
        self.sheet = cohort.scans[["label", "site", "age", "sex", "motion"]].astype(object)
        self.sheet["person"] = [f"{number:03d}" for number in range(people)]
        Path("lab").mkdir()
        self.write(lambda path, series: np.save(path, series), ".npy")

    def write(self, save, ending):
        self.sheet["path"] = self.sheet["person"] + ending
        for name, series in zip(self.sheet["path"], self.series, strict=True):
            save(Path("lab", name), series)
        self.save()

    def save(self):
        self.sheet.to_csv("lab/sheet.csv", index=False)

    def load(self, *overrides):
        self.save()
        return cohort_of(*TABLE, *overrides)

    def assert_read(self, cohort):
        for found, true in zip(next(iter(cohort.series.values())), self.series, strict=True):
            np.testing.assert_allclose(found, true, atol=1e-5)
