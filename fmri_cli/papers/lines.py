"""The four columns: the paper's number, ours under its protocol, ours strict, and shuffled labels."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fmri_cli.papers.declaration import COLUMNS, Column
from fmri_cli.papers.evidence import HEADINGS, NOT_AVAILABLE, Evidence, Tested


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float = math.nan
    high: float = math.nan
    n: int = 0
    form: str = ""  # `signed` for a difference, `p` for a p-value

    def text(self, percent: bool) -> str:
        if math.isnan(self.value):
            return "undefined"
        if self.form == "p":
            return f"{self.value:.2g}"
        sign, joint = ("+z", " to ") if self.form == "signed" else ("", "-")
        value, low, high = (f"{v:{sign}.{1 if percent else 3}f}" for v in self.scaled(percent))
        return value + f" ({low}{joint}{high})" * (not math.isnan(self.low)) + f", n={self.n}"

    def scaled(self, percent: bool) -> tuple[float, float, float]:
        """In the paper's unit."""
        scale = 100 if percent and self.form != "p" else 1
        return scale * self.value, scale * self.low, scale * self.high


@dataclass(frozen=True)
class Line:
    """One quantity of one row."""

    labels: Mapping[str, str]
    quantity: str
    paper: str
    ours: Mapping[Column, Estimate] = field(default_factory=dict)
    tested: Mapping[Column, Tested] = field(default_factory=dict)
    absent: str = "-"  # what a column without a run says

    @property
    def number(self) -> float:
        """The paper's value, if it is one number."""
        found = re.fullmatch(r"(\d+\.?\d*)( \(.*\))?", self.paper)
        return float(found[1]) if found else math.nan


def paper_texts(values: Sequence[str | None], count: int, ours_only: bool = False) -> list[str]:
    padded = [*values, *[None] * count][:count]
    return ["-"] * count if ours_only else [value or NOT_AVAILABLE for value in padded]


def literature(evidence: Evidence, quantities: Sequence[str]) -> list[Line]:
    """The methods that the paper lists and we do not run."""
    empty = dict.fromkeys(evidence.axes, "")
    axis = "Model" if "Model" in empty else next(iter(empty), "Model")
    return [
        Line(empty | {axis: name}, quantity, text, absent="not reimplemented")
        for name, values in evidence.reported.others.items()
        for quantity, text in zip(quantities, paper_texts(values, len(quantities)), strict=True)
    ]


def frames(evidence: Evidence, lines: Sequence[Line]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The lines as numbers, and for reading."""
    full = pd.DataFrame([_numbers(evidence, line) for line in lines])
    counts = [name for name in full if name.endswith(("_n", "_leaked_people"))]
    return full.astype(dict.fromkeys(counts, "Int64")), pd.DataFrame([_shown(evidence, x) for x in lines])


def _numbers(evidence: Evidence, line: Line) -> dict[str, object]:
    record: dict[str, object] = {axis.lower(): text for axis, text in line.labels.items()}
    record |= {"quantity": line.quantity, "paper": "" if line.paper == "-" else line.paper}
    record["paper_source"] = evidence.citation if line.paper != "-" else ""
    for column in COLUMNS:
        found = line.ours.get(column)
        numbers = (*found.scaled(evidence.paper.percent), found.n) if found else [math.nan] * 4
        record |= dict(zip([column + end for end in ("", "_low", "_high", "_n")], numbers, strict=True))
    for column in COLUMNS:
        tested = line.tested.get(column)
        record[f"{column}_run"] = tested.run.path.name if tested else ""
        if column != "strict":
            record[f"{column}_leaked_people"] = tested.run.facts["leaked_people"] if tested else math.nan
    return record


def _shown(evidence: Evidence, line: Line) -> dict[str, object]:
    record: dict[str, object] = {**line.labels, "Quantity": line.quantity, "Paper": line.paper}
    for column in COLUMNS:
        found = line.ours.get(column)
        record[HEADINGS[column]] = found.text(evidence.paper.percent) if found else line.absent
    leaked = [line.tested[c].run.facts["leaked_people"] for c in line.tested if c != "strict"]
    record["Test people in training"] = " / ".join(map(str, dict.fromkeys(leaked)))
    if evidence.paper.floor and evidence.table.kind == "scores":
        record["Largest class"] = _floor(line, evidence.paper.percent) if line.quantity == "Accuracy" else ""
    if evidence.data_label:
        record["Data"] = evidence.data_label if line.tested else ""
    return record


def _floor(line: Line, percent: bool) -> str:
    """What always answering the largest class scores: in each column, if they differ."""
    shares = [np.bincount(t.arrays.labels).max() / len(t.table) for t in line.tested.values()]
    texts = [f"{100 * share:.1f}" if percent else f"{share:.3f}" for share in shares]
    return " / ".join(texts if len(set(texts)) > 1 else texts[:1])
