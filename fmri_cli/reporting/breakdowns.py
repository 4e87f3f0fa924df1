"""A run's people in groups: results by site, sex and age, the cohort by diagnosis, and who was left out."""

import numpy as np
import pandas as pd

from fmri_cli.evaluation import metrics
from fmri_cli.evaluation.metrics import Uncertainty
from fmri_cli.reporting.pages import Bars, Block, Table
from fmri_cli.reporting.privacy import plain_reasons
from fmri_cli.reporting.runs import Run
from fmri_cli.reporting.tables import estimate
from fmri_cli.reporting.wording import metric_name

_MOST_SITES = 50
_DECISIONS = ("accuracy", "sensitivity", "specificity")
_LEAST_FOR_AN_INTERVAL = 5  # people of each class; fewer have too few different resamples


def subgroups(run: Run) -> list[Block]:
    people = run.people.loc[run.predictions["person"].unique()]
    sizes = people["site"].value_counts()
    sites = people["site"].where(people["site"].isin(sizes.index[:_MOST_SITES]), "(smaller sites)")
    blocks: list[Block] = []
    for name, groups in (("Site", sites), ("Sex", people["sex"]), ("Age", _age_bands(people["age"]))):
        blocks.append(_results(run, name, groups) if groups.notna().any() else f"{name} is not known.")
    return blocks


def _age_bands(ages: pd.Series) -> pd.Series:
    """Thirds of the people, cut at whole years."""
    if ages.isna().all():
        return ages
    cuts = sorted({cut for cut in ages.quantile([1 / 3, 2 / 3]).round() if ages.min() < cut <= ages.max()})
    if not cuts:
        return ages.map(lambda _: "all ages", na_action="ignore")
    middle = [f"{cuts[0]:g} to under {cuts[1]:g}"] if cuts[1:] else []
    names = [f"under {cuts[0]:g}", *middle, f"{cuts[-1]:g} and over"]
    return pd.cut(ages, [-np.inf, *cuts, np.inf], right=False, labels=names)


def _results(run: Run, heading: str, groups: pd.Series) -> Table:
    # Within folds, a small group has hardly any pairs. But folds that are sites must not be pooled.
    metric = "auc" if run.uncertainty.unit == "site" else "auc_pooled"
    everybody, classes = run.tested(run.model), run.classes
    codes, found = pd.factorize(groups.reindex(run.predictions["person"]), sort=True)
    rows, scores = [], []
    for code in sorted(set(codes), key=lambda code: code % (len(found) + 1)):  # the unknown, -1, come last
        tested = everybody.take(codes == code)
        sizes = np.bincount(
            tested.labels[np.unique(tested.person, return_index=True)[1]], minlength=len(classes)
        )
        value, *decisions = tested.measure(None, [metric, *_DECISIONS])[0]
        scores.append([value, np.nan, np.nan])
        if sizes.min() >= _LEAST_FOR_AN_INTERVAL:
            scores[-1] = list(metrics.estimates(tested, Uncertainty("person", 0), [metric])[:, 0])
        rows.append([found[code] if code >= 0 else "unknown", *sizes, *decisions, estimate(*scores[-1])])
    names = [metric_name(name, capital=True) for name in (*_DECISIONS, metric)]
    caption = (
        f"{run.model} by {heading.lower()}, with each class's number of people. Intervals resample people."
    )
    return Table(
        pd.DataFrame(rows, columns=[heading, *classes, *names]), caption, Bars("Against 0.5", scores, 0.5)
    )


def by_diagnosis(run: Run) -> Table:
    scans = run.cohort[run.cohort["included"]]
    parts = [scans[scans["label"] == name] for name in run.classes]
    table = pd.concat([_describe(part) for part in (*parts, scans)], axis=1).dropna(how="all").reset_index()
    return Table(
        table.set_axis(["", *run.classes, "All"], axis=1), "The people in the experiment, by diagnosis."
    )


def _describe(scans: pd.DataFrame) -> pd.Series:
    people = scans.sort_values("scan").drop_duplicates("person")
    ages, sexes = people["age"].dropna(), people["sex"].dropna()
    motion, frames = scans.groupby("person")["motion"].mean().dropna(), scans["frames"]
    female = (sexes == "female").sum()
    described = {
        "People": f"{len(people):,}",
        "Scans": f"{len(scans):,}",
        "Sites": str(people["site"].nunique()),
        "Female": f"{female:,} ({female / len(sexes):.0%})" if len(sexes) else None,
        "Sex unknown": f"{len(people) - len(sexes):,}" if len(sexes) < len(people) else None,
        "Age in years, mean (SD)": _mean(ages, 1),
        "Age range": f"{ages.min():.1f}-{ages.max():.1f}" if len(ages) else None,
        "Age unknown": f"{len(people) - len(ages):,}" if len(ages) < len(people) else None,
        "Motion in mm, mean (SD)": _mean(motion, 3),
        "Frames, median (range)": f"{frames.median():.0f} ({frames.min():.0f}-{frames.max():.0f})",
    }
    return pd.Series(described, dtype=object)


def _mean(values: pd.Series, digits: int) -> str | None:
    if values.empty:
        return None
    return f"{values.mean():.{digits}f}" + f" ({values.std():.{digits}f})" * (len(values) > 1)


def exclusions(run: Run) -> Table:
    cohort = run.cohort
    out = cohort[~cohort["included"]]
    reasons = plain_reasons(out["reason"])
    steps = [("Listed by the source", cohort, 1)]
    steps += [(f"Left out: {reason}", out[reasons == reason], -1) for reason in reasons.value_counts().index]
    rows, left = [], 0
    for step, scans, sign in steps:
        left += sign * len(scans)
        rows.append([step, len(scans), *((scans["label"] == name).sum() for name in run.classes), left])
    kept = cohort.loc[cohort["included"], "label"]
    rows.append(["Analysed", len(kept), *((kept == name).sum() for name in run.classes), left])
    table = pd.DataFrame(rows, columns=["Step", "Scans", *run.classes, "Remaining"])
    return Table(
        table, "The flow of exclusions, in scans. Each is counted under the first reason that applied."
    )
