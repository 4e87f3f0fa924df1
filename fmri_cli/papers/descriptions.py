"""The tables that describe: cohorts, folds, sites, settings, and the models' sizes and times."""

from collections.abc import Iterator

import pandas as pd

from fmri_cli.papers.evidence import HEADINGS, NOT_AVAILABLE, Evidence
from fmri_cli.papers.lines import Estimate, paper_texts
from fmri_cli.papers.results import metric_name, paired_difference, score
from fmri_cli.reporting.tables import p_value, typed

_SETTINGS = ("machine.", "connectivity", "features.", "model.", "train.", "cv.", "protocol.")


def cohort(evidence: Evidence) -> pd.DataFrame:
    records = []
    for row, runs in zip(evidence.rows, evidence.runs, strict=True):
        run = runs["strict"].run
        scans = run.cohort[run.cohort["included"]]
        for name in reversed(run.classes):
            people, scanned = paper_texts(evidence.reported.values([*row.names, f"class={name}"]), 2)
            ours = scans[scans["label"] == name]
            counts = {"People, paper": people, "People, ours": ours["person"].nunique()}
            counts |= {
                "Scans, paper": scanned,
                "Scans, ours": len(ours),
                "Sites, ours": ours["site"].nunique(),
            }
            records.append({**evidence.labels(row), "Class": name, **counts})
    table = pd.DataFrame(records)
    return table.drop(columns=[name for name in table if (table[name] == NOT_AVAILABLE).all()])


def folds(evidence: Evidence) -> pd.DataFrame:
    """How many of each class each fold tests."""
    records = []
    for row, tested in evidence.tested():
        counts = {
            HEADINGS[column]: found.table.groupby(["repeat", "fold", "label"]).size()
            for column, found in tested.items()
        }
        for (repeat, fold, name), sizes in pd.DataFrame(counts).fillna(0).astype(int).iterrows():
            place = {"Repeat": repeat, "Fold": int(fold), "Class": name, "Paper": NOT_AVAILABLE}
            records.append({**evidence.labels(row), **place, **sizes})
    table = pd.DataFrame(records)
    return table if table["Repeat"].any() else table.drop(columns="Repeat")


def sites(evidence: Evidence) -> pd.DataFrame:
    run = evidence.runs[0]["strict"].run

    def describe(site: str, people: pd.DataFrame) -> dict[str, object]:
        counts = {f"Labelled {name}": (people["label"] == name).sum() for name in reversed(run.classes)}
        counts |= {sex.capitalize(): (people["sex"] == sex).sum() for sex in ("male", "female")}
        ages = {"Youngest": round(people["age"].min(), 1), "Oldest": round(people["age"].max(), 1)}
        return {"Site": site, "Paper": NOT_AVAILABLE, **counts, **ages}

    table = pd.DataFrame([describe(*group) for group in (*run.people.groupby("site"), ("All", run.people))])
    return table.astype({"Youngest": "string", "Oldest": "string"})


def settings(evidence: Evidence) -> pd.DataFrame:
    """Each row's settings, in a column, beside those that the paper gives."""
    keys = [key for start in _SETTINGS for c in evidence.configs for key in c if key.startswith(start)]
    stated = evidence.reported.rows
    keys = [
        key
        for key in dict.fromkeys([*keys, *stated])
        if key in stated or ("_target_" not in key and any(c.get(key) is not None for c in evidence.configs))
    ]
    table = {"Setting": keys, "Paper": [paper_texts(stated.get(key, ()), 1)[0] for key in keys]}
    for row, config in zip(evidence.rows, evidence.configs, strict=True):
        table[", ".join(row.labels.values())] = [
            "-" if config.get(k) is None else typed(config[k]) for k in keys
        ]
    return pd.DataFrame(table)


def sizes(evidence: Evidence) -> pd.DataFrame:
    return pd.DataFrame(_sizes(evidence))


def _sizes(evidence: Evidence) -> Iterator[dict[str, object]]:
    """Each model against the first, on the same strict folds."""
    found, percent = list(evidence.tested()), evidence.paper.percent
    first, metric = found[0][1]["strict"], evidence.table.metrics[-1]
    for index, ((row, tested), runs) in enumerate(zip(found, evidence.runs, strict=True)):
        run, parameters = runs["strict"].run, runs["strict"].parameters
        fits = len(run.splits[["repeat", "fold"]].drop_duplicates())
        record: dict[str, object] = {
            **evidence.labels(row),
            "Parameters": "-" if parameters is None else str(parameters),
            "Fits": fits,
            "Seconds a fit": f"{run.facts['timings']['fit_seconds'][run.model] / fits:.2f}",
            "Device": run.facts["device"],
        }
        record |= {metric_name(m): score(tested["strict"], m).text(percent) for m in evidence.table.metrics}
        gap = paired_difference(tested["strict"], first, metric)
        gain = Estimate(gap.value, gap.low, gap.high, first.count, "signed").text(percent)
        against = {f"{metric_name(metric)} less the first row's": gain, "p": p_value(gap.p)}
        yield record | (against if index else dict.fromkeys(against, "-"))
