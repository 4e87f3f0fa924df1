"""What `action=inspect` finds, as tidy tables. They feed its files, its figures and the terminal."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.core.files import write_bytes, write_csv, write_json
from fmri_cli.core.hashing import digest
from fmri_cli.data.cohort import Cohort
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.privacy import plain_reasons
from fmri_cli.reporting.results import COHORT_COLUMNS

RECORD = "inspection.json"
FIGURES = ("sites", "exclusions", "dead_regions", "confounds")


def people_of(cohort: Cohort) -> pd.DataFrame:
    """One row per person. Motion is the mean over their scans."""
    scans = cohort.scans.astype({"age": "float64", "motion": "float64"})
    return (
        scans.drop_duplicates("person")
        .set_index("person")
        .assign(motion=scans.groupby("person")["motion"].mean())
    )


@dataclass(frozen=True)
class Inspection:
    cohort: Cohort
    title: str
    confounds: pd.DataFrame  # `predictor, metric, value, low, high`
    method: str  # how the confounds were cross-validated, or why they were not

    @cached_property
    def people(self) -> pd.DataFrame:
        return people_of(self.cohort)

    @cached_property
    def sites(self) -> pd.DataFrame:
        return self._describe("site")

    @cached_property
    def classes(self) -> pd.DataFrame:
        table = self._describe("label").set_index("label").loc[list(self.cohort.classes)].reset_index()
        return table.drop(columns=[f"n_{name}" for name in self.cohort.classes])

    @cached_property
    def exclusions(self) -> pd.DataFrame:
        """Scans left out, by reason, site and label."""
        out = self.cohort.listed[~self.cohort.listed["included"]]
        reason = plain_reasons(out["reason"])
        counts = out.assign(reason=reason).groupby(["reason", "site", "label"], dropna=False).size()
        return counts.reset_index(name="scans")

    @cached_property
    def duplicates(self) -> pd.DataFrame:
        """Scans with identical series share a `group`."""
        read = self.cohort.listed[self.cohort.listed["dead_share"] < 1]
        copies = read[read["digest"].duplicated(keep=False)].sort_values("scan")
        copies = copies.assign(group=pd.factorize(copies["digest"])[0] + 1, person=copies["listed_as"])
        columns = ["group", "person", "scan", "site", "label", "included", "reason"]
        return copies.sort_values(["group", "scan"])[columns]

    @cached_property
    def dead_regions(self) -> pd.DataFrame:
        """The regions that are dead in any included scan, worst first."""
        tables = []
        for atlas, series in self.cohort.series.items():
            counts = np.sum([(scan == scan[0]).all(axis=0) for scan in series], axis=0)
            known = self.cohort.regions.get(atlas)
            names = pd.DataFrame() if known is None else known.reset_index(drop=True)
            table = names.reindex(index=range(len(counts)), columns=["id", "name"])
            table.insert(0, "column", table.index + 1)
            tables.append(table.assign(atlas=atlas, scans=counts, share=counts / len(series))[counts > 0])
        table = pd.concat(tables).sort_values("scans", ascending=False, kind="stable")
        return table[["atlas", "column", "id", "name", "scans", "share"]].round(4)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {
            "cohort.csv": self.cohort.listed[COHORT_COLUMNS],
            "sites.csv": self.sites,
            "classes.csv": self.classes,
            "exclusions.csv": self.exclusions,
            "duplicates.csv": self.duplicates,
            "dead_regions.csv": self.dead_regions,
            "confounds.csv": self.confounds,
        }

    @cached_property
    def identity(self) -> str:
        return digest(self.title, self.method, [t.to_csv(index=False) for t in self.tables().values()])

    def write(self, folder: Path, config: str) -> None:
        """Write the tables and figures, unless they are there. Nothing else's files are overwritten."""
        figures = [f"{name}.{suffix}" for name in FIGURES for suffix in ("png", "pdf")]
        files = ["config.yaml", *self.tables(), *figures]
        check_ours(folder, RECORD, self.identity, files)
        if all((folder / name).exists() for name in files):
            return
        from fmri_cli.reporting.inspection_figures import write_figures  # matplotlib takes a while to import

        record = {"identity": self.identity, "data": self.title, "data_fingerprint": self.cohort.fingerprint}
        write_json(folder / RECORD, record | {"confounds": self.method})  # first, as it marks the folder
        write_bytes(folder / "config.yaml", config.encode())
        for name, table in self.tables().items():
            write_csv(folder / name, table)
        write_figures(self, folder)

    def _describe(self, by: str) -> pd.DataFrame:
        """Age, sex and motion are over people; lengths and repetition times over scans."""
        listed, people = self.cohort.listed, self.people
        scans = self.cohort.scans.reindex(columns=[by, "frames", "tr", "dead_regions"])
        of_people, of_scans = people.groupby(by), scans.astype({"tr": "float64"}).groupby(by)

        def count(table: pd.DataFrame, which: pd.Series) -> pd.Series:
            return which.fillna(False).astype(int).groupby(table[by]).sum()

        counts = {
            "people": of_people.size(),
            **{f"n_{name}": count(people, people["label"] == name) for name in self.cohort.classes},
            **{sex: count(people, people["sex"] == sex) for sex in ("female", "male")},
            "scans": of_scans.size(),
            "scans_left_out": count(listed, ~listed["included"]),
            "scans_with_dead_regions": count(scans, scans["dead_regions"] > 0),
        }
        spreads = [
            of_people["age"].agg(["mean", "std", "min", "max"]).add_prefix("age_"),
            of_people["motion"].agg(["mean", "std", "median", "max"]).add_prefix("motion_"),
            of_scans["frames"].agg(["min", "median", "max"]).add_prefix("frames_"),
            of_scans["tr"].agg(["min", "max"]).add_prefix("tr_"),
        ]
        table = pd.DataFrame(counts).fillna(0).astype(int).join(spreads).sort_index()
        return table.rename_axis(by).reset_index().round(4)


def region_title(row: pd.Series) -> str:
    if pd.notna(row["name"]) and row["name"]:
        return str(row["name"])
    return f"{row['atlas']} " + (f"region {row['id']}" if pd.notna(row["id"]) else f"column {row['column']}")
