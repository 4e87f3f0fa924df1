"""A comparison for reading: its answer, its tables and the notes under them."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fmri_cli.evaluation.paired import Difference
from fmri_cli.reporting.comparing.board import Board
from fmri_cli.reporting.comparing.comparison import Comparison
from fmri_cli.reporting.comparing.entries import Entry
from fmri_cli.reporting.marks import SELECTED
from fmri_cli.reporting.tables import estimate, p_value
from fmri_cli.reporting.wording import ALPHA, counted, listed, metric_name, scored, verdict

_CORRECTIONS = {"holm": "Holm's method", "fdr": "the false discovery rate"}


@dataclass(frozen=True)
class Shown:
    title: str
    table: pd.DataFrame
    notes: list[str]


def label(comparison: Comparison, entry: Entry) -> str:
    tags = {
        "selected": entry in comparison.selected,
        f"{len(entry.runs)} seeds": len(entry.runs) > 1,
        "baseline": entry.kind == "baseline" and not entry.name.endswith("_baseline"),
        "other tool": entry.kind == "outside",
    }
    words = ", ".join(tag for tag, holds in tags.items() if holds)
    return entry.name + f" ({words})" * bool(words)


def leaderboard(comparison: Comparison, board: Board, folder: Path = Path()) -> Shown:
    """`folder` is where the notes say that lists of people are."""
    metric, entries = comparison.options.metric, board.entries
    other = "auc" if metric == "accuracy" else "accuracy"
    columns: dict[str, list] = {
        "Rank": list(range(1, len(entries) + 1)),
        "Model": [label(comparison, entry) for entry in entries],
        metric_name(metric, capital=True): [estimate(*entry.scores[metric]) for entry in entries],
        metric_name(other, capital=True): [entry.scores[other][0] for entry in entries],
    }
    if board.pairs:
        gaps = [board.pairs.get((entry, board.reference)) for entry in entries]
        columns["Difference"] = [
            estimate(g.value, g.low, g.high, signed=True) if g else "reference" for g in gaps
        ]
        columns["p"] = [p_value(gap.p_adjusted) if gap else "" for gap in gaps]
    if board.chance:
        columns["p (chance)"] = [p_value(board.chance[entry]["p_chance_adjusted"]) for entry in entries]
    if any(refitted := [comparison.refitted.get(entry) for entry in entries]):
        columns["p (refitted)"] = [p_value(found["p_refitted"]) if found else "" for found in refitted]
    title = f"Group {board.number}: " * (len(comparison.boards) > 1) + f"{board.group.title}."
    return Shown(title, pd.DataFrame(columns), _notes(comparison, board, folder))


def _notes(comparison: Comparison, board: Board, folder: Path) -> list[str]:
    options, entries = comparison.options, board.entries
    notes = [*board.group.marks, f"95% intervals are by {board.group.uncertainty.description}."]
    how = _CORRECTIONS.get(options.adjustment)
    if board.pairs:
        adjusted = f"adjusted for {board.adjusted_for} by {how}" if how else "not adjusted"
        test = board.pairs[next(iter(board.pairs))].method
        notes.append(f"Differences are paired, and p is two-sided ({test}), {adjusted}.")
        if options.against and not board.named:
            notes.append("This group has no row that against names, so its best row is the reference.")
    if board.chance:
        notes.append(
            f"p (chance): the tested people's labels were permuted within each site {options.permutations:,} "
            f"times, with the predictions fixed and nothing refitted{f'; adjusted by {how}' if how else ''}."
        )
    if any(entry in comparison.refitted for entry in entries):
        notes.append("p (refitted): against the same setting's runs on shuffled labels, not adjusted.")
    if any(len(entry.runs) > 1 for entry in entries):
        notes.append("A row of several seeds has the means of their scores and bounds.")
    if outside := [entry.outside for entry in entries if entry.outside]:
        notes.append("How another tool kept test people out of training is not checked.")
        if hard := [one.name for one in outside if not one.has_probabilities]:
            notes.append(f"{listed(hard)} gave no probabilities, so its AUC is that of its decisions.")
    if comparison.selected.intersection(entries):
        notes.append(SELECTED)
    if advice := comparison.advice.get(board.number):
        notes.append(advice.text.replace("data.people=", f"data.people={folder}/", bool(folder.parts)))
    return notes


def answer(comparison: Comparison) -> str:
    board, best, metric = comparison.boards[0], comparison.best, comparison.options.metric
    rivals = [entry for entry in board.entries if entry is not best and entry.kind != "baseline"]
    text = f"{best.name} scores {scored(metric, *best.scores[metric])}"
    text += f", the best of {len(rivals) + 1} on the same folds" * bool(rivals)
    leads = {entry: gap for entry in board.entries if (gap := board.lead(best, entry))}
    # The simple models count as baselines also where they are runs of their own.
    simple = {name for entry in board.entries for run in entry.runs for name in run.facts["baselines"]}
    baselines = [e for e in leads if e.kind == "baseline" or (e.name in simple and e.name != best.model)]
    others = [entry for entry in leads if entry not in baselines]
    named: dict[str, Difference] = {entry.name: leads[entry] for entry in baselines + others[:1]}
    text += f", and {verdict(named)}." if named else ". Nothing else was tested against it on these folds."
    if len(others) > 1:
        beaten = sum(leads[entry].p < ALPHA and leads[entry].value > 0 for entry in others[1:])
        text += f" It beats {beaten} of the other {counted(len(others) - 1, 'row')}."
    if best in comparison.selected:
        text += " It was selected on the test folds, so its score is too high."
    return text if board.group.strict else f"Under a protocol that is not leak-free, {text}"
