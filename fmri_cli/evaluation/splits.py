"""Who is trained on, validated on and tested. Depends on the cohort and the `cv` keys, and nothing else."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.files import unescape
from fmri_cli.core.settings import Rate, Seed, Settings, UserPath
from fmri_cli.data.people import match_ids
from fmri_cli.data.sheets import read_sheet
from fmri_cli.data.source import EXTERNAL

ROLES = ("train", "validation", "test")
_MAX_SPLIT_ROWS = 5_000_000


@dataclass(frozen=True)
class Split:
    """Three disjoint, sorted sets of person ids."""

    repeat: int
    fold: int
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]


class Scheme(Settings, ABC):
    """The `cv` keys that every scheme shares."""

    name: str
    repeats: Annotated[int, Field(ge=1, le=1000)]
    seed: Seed
    validation: Rate
    group: str | None
    splits: UserPath | None

    def split(self, people: pd.DataFrame) -> list[Split]:
        """Split `people`: one row per person, indexed by id, with `label` and `site`."""
        people = people.sort_index()
        people = people.filter(["label", "site", EXTERNAL]).assign(group=self._groups(people))
        splits = _read_splits(self.splits, people) if self.splits else list(self._draw(people))
        _check(splits, people)
        return splits

    @abstractmethod
    def _test_folds(self, people: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
        """The fold in which each person is tested, or -1 for none."""

    def _draw(self, people: pd.DataFrame) -> Iterator[Split]:
        ids, codes = people.index.to_numpy(object), _codes(people)
        for repeat in range(self.repeats):
            folds = self._test_folds(people, np.random.default_rng([self.seed, repeat]))
            for fold in range(folds.max() + 1):
                rest = np.flatnonzero(folds != fold)
                random = np.random.default_rng([self.seed, repeat, fold + 1])
                held = np.zeros(len(rest), dtype=bool)
                if self.validation:
                    held = _deal(codes[rest], [1 - self.validation, self.validation], random) == 1
                roles = (rest[~held], rest[held], folds == fold)
                yield Split(repeat, fold, *(tuple(ids[rows].tolist()) for rows in roles))

    def _groups(self, people: pd.DataFrame) -> np.ndarray:
        """A number shared by the people who must stay together. Those with no value stand alone."""
        alone = np.arange(len(people))
        if self.group in (None, "person"):
            return alone
        if self.group not in people:
            raise UserError(
                f"cv.group={self.group} is not a column of this dataset: {some(people.columns, 15)}."
            )
        codes = pd.factorize(people[self.group])[0]
        return np.where(codes < 0, alone, len(people) + codes)


class KFold(Scheme):
    folds: Annotated[int, Field(ge=2)]

    def _test_folds(self, people: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
        if self.folds > (units := people["group"].nunique()):
            what = f"groups by {self.group}" if self.group else "people"
            raise UserError(f"cv.folds={self.folds} is more than the cohort's {units} {what}.")
        return _deal(_codes(people), [1.0] * self.folds, random)


class Holdout(Scheme):
    test: Annotated[float, Field(gt=0, lt=1)]

    def _test_folds(self, people: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
        folds = _deal(_codes(people), [1 - self.test, self.test], random) - 1
        if folds.max() < 0:
            raise UserError(f"cv.test={self.test} leaves none of the {len(people)} people to test.")
        return folds


class LeaveSiteOut(Scheme):
    def _test_folds(self, people: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
        if people["site"].nunique() < 2:
            raise UserError("cv=site needs at least two sites, and this cohort has one.")
        return pd.factorize(people["site"], sort=True)[0]


class External(Scheme):
    """Tests the second cohort of `data.external.join`. Repeats differ only in who is held for validation."""

    shared_ids: Literal["auto"] | bool

    def split(self, people: pd.DataFrame) -> list[Split]:
        splits = super().split(people)
        outside = set(people.index[people[EXTERNAL]])
        if any(set(split.test) != outside for split in splits):
            raise UserError(f"cv.splits: {self.splits} does not test exactly the people of cv.test_data.")
        return splits

    def _test_folds(self, people: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
        return np.where(people[EXTERNAL], 0, -1)

    def _groups(self, people: pd.DataFrame) -> np.ndarray:
        """Joining left relatives out of the test, so a value that both cohorts still use is two groups."""
        return 2 * super()._groups(people) + people[EXTERNAL].to_numpy(int)


def _codes(people: pd.DataFrame) -> np.ndarray:
    """Each person's label, site and group as numbers, `(people, 3)`."""
    return np.stack([pd.factorize(people[name], sort=True)[0] for name in ("label", "site", "group")], 1)


def _deal(codes: np.ndarray, shares: Sequence[float], random: np.random.Generator) -> np.ndarray:
    """Deal groups of people into parts of the given shares, balanced by label first and then by site.

    Groups come largest first, then by label and site. Each goes to the part that is furthest behind in its
    label (the Sainte-Laguë rule); ties go to the part with the fewest from its site, then to the smallest.
    """
    labels, (present, sites) = codes[:, 0], np.unique(codes[:, 1], return_inverse=True)
    sites = random.permutation(len(present))[sites]
    groups = pd.factorize(codes[:, 2])[0]
    _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
    order = random.permutation(len(first))
    order = order[np.lexsort((sites[first[order]], labels[first[order]], -sizes[order]))]

    # Each step depends on the last, and for a handful of parts lists are ten times as fast as arrays.
    parts = range(len(shares))
    totals = [0] * len(parts)
    counts: dict[object, list[int]] = defaultdict(lambda: [0] * len(parts))
    turns = np.argsort(order)[groups]
    rows = np.argsort(turns, kind="stable")
    strata = zip(labels[rows].tolist(), sites[rows].tolist(), strict=True)
    tallies = ((counts[stratum[0]], counts[stratum]) for stratum in strata)
    lucks, dealt = random.random((len(order), len(parts))), []
    for size, luck in zip(sizes[order].tolist(), lucks.tolist(), strict=True):
        members = list(islice(tallies, size))
        of_label, of_site = members[0] if size == 1 else np.mean(members, axis=0).tolist()
        load = [(count + 0.5) / share for count, share in zip(of_label, shares, strict=True)]
        part = min(zip(load, of_site, totals, luck, parts, strict=True))[-1]
        for of_label, of_site in members:
            of_label[part] += 1
            of_site[part] += 1
        totals[part] += size
        dealt.append(part)
    return np.array(dealt, dtype=int)[turns]


def _check(splits: Sequence[Split], people: pd.DataFrame) -> None:
    labels, groups = (people[name].to_dict() for name in ("label", "group"))
    classes = set(labels.values())
    for split in splits:
        where = f"Fold {split.fold} of repeat {split.repeat}"
        if not split.test:
            raise UserError(f"{where} has nobody to test. Use fewer folds.")
        if absent := sorted(classes.difference(map(labels.get, split.train))):
            raise UserError(
                f"{where} has nobody labelled {absent[0]} to train on: the class is too small for it."
            )
        met = set(map(groups.get, split.train + split.validation))
        if divided := [person for person in split.test if groups[person] in met]:
            raise UserError(f"{where} divides the cv.group of {some(divided)} between training and test.")


def splits_table(splits: Sequence[Split]) -> pd.DataFrame:
    keys = pd.DataFrame(
        [(s.repeat, s.fold, role) for s in splits for role in ROLES], columns=["repeat", "fold", "role"]
    )
    members = [getattr(split, role) for split in splits for role in ROLES]
    table = keys.take(keys.index.repeat(list(map(len, members)))).reset_index(drop=True)
    table.insert(2, "person", list(chain.from_iterable(members)))
    return table


def _read_splits(path: Path, people: pd.DataFrame) -> list[Split]:
    path = path / "splits.csv" if path.is_dir() else path
    where = f"cv.splits: {path}"
    sheet = read_sheet(path, ("repeat", "fold", "person", "role"), most_rows=_MAX_SPLIT_ROWS)
    table = pd.DataFrame({name: sheet.ids(name) for name in ("person", "role")})
    table["role"] = table["role"].str.lower()
    sheet.refuse(table["role"], ~table["role"].isin(ROLES), f"must be one of {some(ROLES)}")
    for name in ("repeat", "fold"):
        table[name] = sheet.numbers(sheet.require(name))
        sheet.refuse(sheet.text(name), (table[name] % 1 != 0) | (table[name] < 0), "must be a whole number")
    ids = unescape(table[["person"]])["person"]
    advice = "Use that run's data keys, or fix the cohort with data.people."
    try:
        table["person"] = ids.map(match_ids(ids.unique(), people.index, where))
    except UserError as error:
        raise UserError(f"{error} It was made for another cohort. {advice}") from None
    if absent := sorted(set(people.index) - set(table["person"])):
        raise UserError(f"{where} was made for another cohort: it lacks {some(absent)}. {advice}")
    tested = table[table["role"] == "test"]
    twice = {
        *table.loc[table.duplicated(["repeat", "fold", "person"]), "person"],
        *tested.loc[tested.duplicated(["repeat", "person"]), "person"],
    }
    if twice:
        raise UserError(
            f"{where} lists people twice in one fold, or tests them twice: {some(sorted(twice))}."
        )
    return [
        Split(
            int(repeat),
            int(fold),
            *(tuple(sorted(rows.loc[rows["role"] == role, "person"])) for role in ROLES),
        )
        for (repeat, fold), rows in table.groupby(["repeat", "fold"])
    ]
