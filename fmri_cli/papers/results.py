"""The tables of results: scores, confusion matrices and paired tests, each as lines of four columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np

from fmri_cli.evaluation import metrics, paired
from fmri_cli.papers.declaration import COLUMNS, Column
from fmri_cli.papers.evidence import Evidence, Tested
from fmri_cli.papers.lines import Estimate, Line, literature, paper_texts
from fmri_cli.reporting import wording


def metric_name(metric: str) -> str:
    return wording.metric_name(metric, capital=True)


def score(tested: Tested, metric: str) -> Estimate:
    value, low, high = tested.scores[metric]
    return Estimate(value, low, high, tested.count)


def score_lines(evidence: Evidence) -> list[Line]:
    wanted = evidence.table.metrics
    lines = literature(evidence, [metric_name(metric) for metric in wanted])
    for row, tested in evidence.tested():
        texts = paper_texts(evidence.reported.values(row.names), len(wanted), row.own_recipe)
        for metric, text in zip(wanted, texts, strict=True):
            ours = {column: score(found, metric) for column, found in tested.items()}
            absent = "-" if tested else "no segments"
            lines.append(Line(evidence.labels(row), metric_name(metric), text, ours, tested, absent))
    return lines


def confusion_lines(evidence: Evidence) -> list[Line]:
    """Each cell as a share of its true class."""
    lines = []
    for row, tested in evidence.tested():
        shares = {column: _confusion(found) for column, found in tested.items()}
        for label, called in next(iter(shares.values()), {}):
            values = evidence.reported.values([*row.names, f"{label}>{called}"])
            ours = {column: found[label, called] for column, found in shares.items()}
            text = paper_texts(values, 1, row.own_recipe)[0]
            lines.append(Line(evidence.labels(row), f"{label} called {called}", text, ours, tested))
    return lines


def _confusion(tested: Tested) -> dict[tuple[str, str], Estimate]:
    """A cell is the accuracy that its class would have, if the cell's answer were the right one."""
    classes, sizes = tested.run.classes, tested.units["label"].value_counts()
    rows, cells = tested.arrays, {}
    for (truth, label), (answer, called) in product(enumerate(classes), repeat=2):
        cells[label, called] = Estimate(math.nan)
        if label in sizes:
            members = rows.take(rows.labels == truth)
            members = replace(members, labels=np.full_like(members.labels, answer))
            value, low, high = metrics.estimates(members, tested.uncertainty, ["accuracy"])[:, 0]
            cells[label, called] = Estimate(value, low, high, int(sizes[label]))
    return cells


def paired_difference(
    first: Tested, second: Tested, metric: str, test: paired.Test = "t"
) -> paired.Difference:
    both = (paired.Score([one.arrays], one.run.classes, first.uncertainty, metric) for one in (first, second))
    return paired.difference(next(both), next(both), test)


def comparison_lines(evidence: Evidence) -> list[Line]:
    """The first row against each other one. The FDR allows for the rows that are ours."""
    (_, ours), *others = evidence.tested()
    metric = evidence.table.metrics[0]
    quantities = (f"Gain in {wording.metric_name(metric)}", "p", "FDR")
    found: list[dict[Column, tuple[Estimate, ...]]] = [{} for _ in others]
    for column in COLUMNS:
        pairs = {
            index: paired_difference(ours[column], tested[column], metric, "wilcoxon")
            for index, (_, tested) in enumerate(others)
            if column in tested
        }
        rates = paired.adjust([gap.p for gap in pairs.values()], "fdr")
        for (index, gap), rate in zip(pairs.items(), rates, strict=True):
            p = Estimate(gap.p, n=ours[column].count, form="p")
            found[index][column] = (
                Estimate(gap.value, gap.low, gap.high, p.n, "signed"),
                p,
                replace(p, value=rate),
            )
    lines = literature(evidence, quantities)
    for (row, tested), estimates in zip(others, found, strict=True):
        texts = paper_texts(evidence.reported.values(row.names), len(quantities), row.own_recipe)
        for place, (quantity, text) in enumerate(zip(quantities, texts, strict=True)):
            cells: Mapping[Column, Estimate] = {column: three[place] for column, three in estimates.items()}
            lines.append(Line(evidence.labels(row), quantity, text, cells, tested))
    return lines
