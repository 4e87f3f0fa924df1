"""The leaderboard: ranks, paired differences and tests against chance, as tidy tables."""

from collections import defaultdict
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.evaluation import chance
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.reporting.comparing.board import Board, Gap, Options
from fmri_cli.reporting.comparing.entries import Entry, groups_of
from fmri_cli.reporting.comparing.pairing import Advice, advise
from fmri_cli.reporting.comparing.search import Found

_PAIR_COLUMNS = ["group", "first", "second", "metric", "difference", "low", "high", "p", "test", "p_adjusted"]


@dataclass(frozen=True)
class Comparison:
    boards: list[Board]
    found: Found
    options: Options

    @classmethod
    def of(cls, found: Found, options: Options) -> "Comparison":
        if not found.runs and not found.outside:
            lines = [
                f"\n  {p.state}: {p.path}. {p.cause}" + f" Log: {p.log}" * bool(p.log) for p in found.problems
            ]
            raise UserError(
                f"No finished run or predictions.csv is under {some(found.paths)}.{''.join(lines)}"
            )
        boards = [
            Board(number, group, sorted(group.entries, key=lambda e: _order(e, options.metric)), options)
            for number, group in enumerate(groups_of(found), 1)
        ]
        if options.against and not any(board.named for board in boards):
            names = some(dict.fromkeys(entry.name for board in boards for entry in board.entries), 12)
            raise UserError(f"against={options.against} is none of the rows: {names}.")
        return cls(boards, found, options)

    @property
    def best(self) -> Entry:
        """The first group's top row that is no baseline."""
        return next(entry for entry in self.boards[0].entries if entry.kind != "baseline")

    @cached_property
    def advice(self) -> dict[int, Advice]:
        """For each group after the first, what would pair it with that."""
        first = self.boards[0].group
        return {b.number: advise(b.group, first) for b in self.boards[1:]}

    @cached_property
    def selected(self) -> set[Entry]:
        """The best of several: within a group, and among one model's with the same dataset and cv keys."""
        contests = defaultdict(list)
        for board in self.boards:
            for entry in (entry for entry in board.entries if entry.kind != "baseline"):
                contests[str(board.number)].append(entry)
                if (run := board.group.run) and not run.facts["shuffled_labels"]:
                    contests[str((run.data, run.config["cv"], run.strict, entry.model))].append(entry)
        return {
            min(rows, key=lambda e: _order(e, self.options.metric)) for rows in contests.values() if rows[1:]
        }

    @cached_property
    def refitted(self) -> dict[Entry, dict[str, float]]:
        """Runs of one setting on shuffled labels are a permutation test with refitting, for the true one."""
        real, null = {}, defaultdict(list)
        for board in self.boards:
            for entry in (entry for entry in board.entries if entry.kind == "run"):
                key = str((entry.model, {k: v for k, v in entry.settings.items() if ".shuffle_" not in k}))
                if entry.runs[0].facts["shuffled_labels"]:
                    null[key].append(entry.scores[self.options.metric][0])
                else:
                    real[entry] = key
        return {
            entry: {
                "p_refitted": chance.share_reaching(
                    np.array(null[key]), entry.scores[self.options.metric][0]
                ),
                "shuffled_runs": len(null[key]),
            }
            for entry, key in real.items()
            if key in null
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """`comparison.csv`: one row for each entry."""
        return pd.DataFrame(self._row(board, entry) for board in self.boards for entry in board.entries)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """`pairs.csv`: one row for each pair that was tested."""
        rows = [
            (
                board.number,
                first.name,
                second.name,
                self.options.metric,
                *astuple(gap),
                " ".join(board.group.marks),
            )
            for board in self.boards
            for (first, second), gap in board.pairs.items()
        ]
        return pd.DataFrame(rows, columns=[*_PAIR_COLUMNS, "note"])

    @cached_property
    def problems(self) -> pd.DataFrame:
        """`problems.csv`: what failed, is unfinished or cannot be read."""
        rows = [(str(p.path), p.state, p.cause, str(p.log or "")) for p in self.found.problems]
        return pd.DataFrame(rows, columns=["path", "state", "cause", "log"])

    def _row(self, board: Board, entry: Entry) -> dict[str, Any]:
        metric, group, advice = self.options.metric, board.group, self.advice.get(board.number)
        # The reference differs from itself by nothing.
        gap = board.pairs.get((entry, board.reference), Gap(0.0, 0.0, 0.0, 1.0, "", 1.0))
        paired = {
            "against": board.reference.name,
            "difference": gap.value,
            "difference_low": gap.low,
            "difference_high": gap.high,
            "p": gap.p,
            "p_adjusted": gap.p_adjusted,
        }
        paths = [entry.outside.path] if entry.outside else [run.path for run in entry.runs]
        return {
            "group": board.number,
            "rank": board.entries.index(entry) + 1,
            "name": entry.name,
            "model": entry.model,
            "kind": entry.kind,
            "seeds": len(paths),
            "metric": metric,
            **dict(zip(("value", "low", "high"), entry.scores[metric], strict=True)),
            "selected": entry in self.selected,
            **(paired if len(board.entries) > 1 else dict.fromkeys(paired, np.nan)),
            **board.chance.get(entry, {}),
            **self.refitted.get(entry, {}),
            **{name: entry.scores[name][0] for name in METRICS if name != "precision"},  # often undefined
            "data": group.title,
            "protocol": "published" if not group.strict else "unchecked" if entry.outside else "strict",
            "note": " ".join([*group.marks, *([advice.text] if advice else [])]),
            "path": "; ".join(map(str, paths)),
        }


def _order(entry: Entry, metric: str) -> float:
    """Best first. An undefined score comes last."""
    value = entry.scores[metric][0]
    return np.inf if np.isnan(value) else -value
