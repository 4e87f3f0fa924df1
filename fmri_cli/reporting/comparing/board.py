"""One group's tests: its pairs of rows, and each row against chance."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from math import comb
from typing import Annotated, Literal

from pydantic import Field

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.settings import Settings
from fmri_cli.evaluation import chance
from fmri_cli.evaluation.metrics import Metric
from fmri_cli.evaluation.paired import Correction, Difference, Score, Test, adjust, difference
from fmri_cli.reporting.comparing.entries import Entry, Group
from fmri_cli.reporting.wording import counted

_ALL_PAIRS_UP_TO = 20


class Options(Settings):
    metric: Metric
    against: str | None
    test: Test
    correction: Correction | Literal["auto"]
    permutations: Annotated[int, Field(ge=0, le=100_000)]

    @property
    def adjustment(self) -> Correction:
        if self.correction != "auto":
            return self.correction
        return "fdr" if self.test == "wilcoxon" else "holm"


@dataclass(frozen=True)
class Gap(Difference):
    p_adjusted: float


@dataclass(frozen=True)
class Family:
    """Tests whose p-values are adjusted together, as `size` of them."""

    pairs: list[tuple[Entry, Entry]]
    size: int
    noun: str


@dataclass(frozen=True)
class Board:
    """One group, with its entries from best to worst."""

    number: int
    group: Group
    entries: list[Entry]
    options: Options

    @cached_property
    def named(self) -> Entry | None:
        """The row that `against` names: by its name, its run's folder or, if that is enough, its model."""
        wanted = self.options.against
        for names in (lambda e: [e.name], _folder_names, lambda e: [e.model.removesuffix("_baseline")]):
            if len(found := [entry for entry in self.entries if wanted in names(entry)]) > 1:
                choices = some((f"'{entry.name}'" for entry in found), 8)
                raise UserError(
                    f"against={wanted} fits several rows. Name a run's folder, or one of {choices}."
                )
            if found:
                return found[0]
        return None

    @property
    def reference(self) -> Entry:
        return self.named or self.entries[0]

    @cached_property
    def families(self) -> list[Family]:
        """The pairs to test, each as a row and what is taken from it.

        The best row was picked by looking at all pairs, so those count even where they are too many to list.
        The pairs with a baseline then count apart, or a large sweep could never be shown to beat one.
        """
        rows, runs = len(self.entries), sum(entry.kind != "baseline" for entry in self.entries)
        pairs = [(entry, self.reference) for entry in self.entries if entry is not self.reference]
        if self.named:
            return [Family(pairs, len(pairs), "pair")]
        if rows <= _ALL_PAIRS_UP_TO:
            return [Family([(b, a) for a, b in combinations(self.entries, 2)], comb(rows, 2), "pair")]
        among_runs = [pair for pair in pairs if "baseline" not in (pair[0].kind, pair[1].kind)]
        others = [pair for pair in pairs if pair not in among_runs]
        both = [
            Family(among_runs, comb(runs, 2), "run pair"),
            Family(others, comb(rows, 2) - comb(runs, 2), "baseline pair"),
        ]
        return [family for family in both if family.pairs]

    @property
    def adjusted_for(self) -> str:
        return " and, apart, ".join(counted(family.size, family.noun) for family in self.families)

    def lead(self, first: Entry, second: Entry) -> Difference | None:
        """`first` minus `second` with the adjusted p-value, if that pair was tested."""
        if gap := self.pairs.get((second, first)):
            return Difference(-gap.value, -gap.high, -gap.low, gap.p_adjusted, gap.method)
        return (gap := self.pairs.get((first, second))) and replace(gap, p=gap.p_adjusted)

    @cached_property
    def pairs(self) -> dict[tuple[Entry, Entry], Gap]:
        """First minus second."""
        group, options, gaps = self.group, self.options, {}
        scores = {e: Score(e.seeds, group.classes, group.uncertainty, options.metric) for e in self.entries}
        for family in self.families:
            found = [
                difference(scores[first], scores[second], options.test) for first, second in family.pairs
            ]
            adjusted = adjust(
                [gap.p for gap in found] + [1.0] * (family.size - len(found)), options.adjustment
            )
            for pair, gap, p in zip(family.pairs, found, adjusted, strict=False):
                gaps[pair] = Gap(**vars(gap), p_adjusted=p)
        return gaps

    @cached_property
    def chance(self) -> dict[Entry, dict[str, float]]:
        if not (count := self.options.permutations):
            return {}
        p = chance.permutation_test([entry.seeds for entry in self.entries], self.options.metric, count)
        rows = zip(self.entries, p, adjust(p, self.options.adjustment), strict=True)
        return {entry: {"p_chance": raw, "p_chance_adjusted": adjusted} for entry, raw, adjusted in rows}


def _folder_names(entry: Entry) -> list[str]:
    paths = [run.path for run in entry.runs if entry.kind == "run"]
    return [text for path in paths for text in (path.name, str(path))]
