"""What `action=inspect` prints."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fmri_cli.core.errors import some
from fmri_cli.evaluation.confounding import PREDICTORS
from fmri_cli.reporting.inspection import Inspection, region_title
from fmri_cli.reporting.tables import estimate
from fmri_cli.reporting.terminal import Terminal

_ROWS_SHOWN = 40


def show_inspection(inspection: Inspection, terminal: Terminal) -> None:
    for caption, table in (("By site", inspection.sites), ("By class", inspection.classes)):
        shown = _for_reading(table.nlargest(_ROWS_SHOWN, "people").sort_index())
        more = len(table) - len(shown)
        terminal.show_table(caption, shown, [f"and {more} smaller ones"] * bool(more))
    terminal.note("\n".join(["", *_findings(inspection)]))


def _findings(inspection: Inspection) -> Iterator[str]:
    counts = inspection.sites[[f"n_{name}" for name in inspection.cohort.classes]]
    if lopsided := list(inspection.sites.loc[(counts > 0).sum(axis=1) == 1, "site"]):
        yield f"Sites with one class only: {some(lopsided)}."
    groups = [" = ".join(scans) for _, scans in inspection.duplicates.groupby("group")["scan"]]
    yield f"Identical series: {some(groups, separator='; ') or 'none among the scans read'}."
    worst = [f"{region_title(row)} in {row['scans']}" for _, row in inspection.dead_regions.iterrows()]
    yield f"Dead regions, and in how many included scans: {some(worst, 3, '; ') or 'none'}."
    yield f"Predicting the label without the brain ({inspection.method}):"
    for name in PREDICTORS:
        yield f"  {name} alone: {_verdict(inspection, name)}"


def _verdict(inspection: Inspection, predictor: str) -> str:
    found = inspection.confounds[inspection.confounds["predictor"] == predictor].set_index("metric")
    if found.empty:
        values = inspection.people[predictor].nunique()
        return {0: "unknown", 1: "the same for everybody"}.get(values, "not measured")
    auc, accuracy = found.loc["auc", ["value", "low", "high"]], found.loc["balanced_accuracy", "value"]
    return f"AUC {estimate(*auc)}, balanced accuracy {accuracy:.3f}" + ", above chance" * int(
        auc["low"] > 0.5
    )


def _for_reading(table: pd.DataFrame) -> pd.DataFrame:
    def cells(template: str, *columns: str) -> list[str]:
        rows = table[list(columns)].astype("float64").to_numpy()
        return ["" if np.isnan(row[0]) else template.format(*row).replace(" (nan)", "") for row in rows]

    def span(name: str) -> list[str]:
        return [
            "-".join(dict.fromkeys(c.split("-"))) for c in cells("{:g}-{:g}", f"{name}_min", f"{name}_max")
        ]

    sexed = table["female"] + table["male"]
    shown = {
        "female": [
            f"{n / total:.0%}" if total else "" for n, total in zip(table["female"], sexed, strict=True)
        ],
        "age (SD)": cells("{:.1f} ({:.1f})", "age_mean", "age_std"),
        "motion mm (SD)": cells("{:.2f} ({:.2f})", "motion_mean", "motion_std"),
        "frames": span("frames"),
        "TR s": span("tr"),
    }
    counts = table.filter(regex=r"^(site|label|people|n_.*)$").rename(columns=lambda c: c.removeprefix("n_"))
    known = pd.DataFrame({name: values for name, values in shown.items() if any(values)}, index=table.index)
    return pd.concat([counts, known, table["scans_left_out"].rename("scans left out")], axis=1)
