"""Splits are by person, balanced, and depend on the cohort and the cv keys alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from fmri_cli.core.errors import UserError
from fmri_cli.core.files import write_csv
from fmri_cli.evaluation.splits import Holdout, KFold, LeaveSiteOut, splits_table

SHARED = {"name": "cv", "repeats": 1, "seed": 0, "validation": 0.15, "group": None, "splits": None}


def people_of(size, sites=4, classes=2, seed=0):
    random = np.random.default_rng(seed)
    labels = np.r_[np.arange(3 * classes) % classes, random.integers(classes, size=size - 3 * classes)]
    columns = {
        "label": labels,
        "site": random.geometric(0.4, size) % sites,
        "family": random.integers(size // 2, size=size),
    }
    return pd.DataFrame(columns, index=[f"{number:04d}" for number in range(size)]).astype(str)


cohorts = st.builds(people_of, st.integers(20, 150), st.integers(1, 8), st.integers(2, 3), st.integers(0, 99))


def assert_partitions(splits, people):
    for split in splits:
        assert sorted(split.train + split.validation + split.test) == list(people.index)


@given(cohorts, st.integers(2, 12), st.integers(0, 99))
def test_kfold_tests_everybody_once_and_balances_label_and_site(people, folds, seed):
    splits = KFold(**SHARED | {"seed": seed}, folds=folds).split(people)
    assert_partitions(splits, people)
    tested = splits_table(splits).query("role == 'test'").join(people, on="person")
    assert sorted(tested["person"]) == list(people.index)
    for strata in (["label"], ["label", "site"]):
        counts = pd.crosstab([tested[column] for column in strata], tested["fold"])
        assert counts.shape[1] == folds
        assert np.ptp(counts.to_numpy(), axis=1).max() <= 1


@given(cohorts, st.floats(0.2, 0.5))
def test_holdout_takes_its_share_of_each_class(people, share):
    (split,) = Holdout(**SHARED, test=share).split(people)
    assert_partitions([split], people)
    for _, members in people.groupby("label"):
        tested = members.index.isin(split.test).sum()
        assert abs(tested - share * len(members)) <= 0.5 + 1e-9
        assert abs(members.index.isin(split.validation).sum() - 0.15 * (len(members) - tested)) <= 0.5 + 1e-9


@given(cohorts)
def test_families_stay_together(people):
    assume(people["label"].value_counts().min() > 7)
    splits = KFold(**SHARED | {"group": "family"}, folds=3).split(people)
    assert_partitions(splits, people)
    assert (
        splits_table(splits).join(people, on="person").groupby(["fold", "family"])["role"].nunique().max()
        == 1
    )


def test_leave_one_site_out():
    people = people_of(80)
    splits = LeaveSiteOut(**SHARED).split(people)
    assert_partitions(splits, people)
    assert [set(split.test) for split in splits] == [set(site.index) for _, site in people.groupby("site")]


def test_the_order_of_the_listing_does_not_matter_and_repeats_differ():
    people, scheme = people_of(50), KFold(**SHARED | {"repeats": 2}, folds=5)
    splits = scheme.split(people)
    assert scheme.split(people.sample(frac=1, random_state=0)) == splits
    assert KFold(**SHARED, folds=5).split(people) == splits[:5]
    assert {split.test for split in splits[:5]}.isdisjoint(split.test for split in splits[5:])


@pytest.mark.parametrize(
    ("scheme", "people", "message"),
    [
        (KFold(**SHARED, folds=21), people_of(20), "more than the cohort's 20 people"),
        (KFold(**SHARED | {"group": "kin"}, folds=2), people_of(20), "not a column"),
        (KFold(**SHARED, folds=2), people_of(20).assign(label=["a"] * 19 + ["b"]), "nobody labelled b"),
        (Holdout(**SHARED, test=0.001), people_of(20), "none of the 20 people"),
        (LeaveSiteOut(**SHARED), people_of(20, sites=1), "two sites"),
        (LeaveSiteOut(**SHARED | {"group": "family"}), people_of(60), "divides the cv.group"),
    ],
)
def test_impossible_splits_are_explained(scheme, people, message):
    with pytest.raises(UserError, match=message):
        scheme.split(people)


def test_saved_splits_are_reused_and_checked(tmp_path):
    people, path = people_of(30).rename({"0001": "=1+1", "0002": "NA"}).sort_index(), tmp_path / "splits.csv"
    splits = KFold(**SHARED | {"seed": 5}, folds=3).split(people)
    table, reuse = splits_table(splits), KFold(**SHARED | {"splits": path}, folds=10)
    write_csv(path, table)
    assert "'=1+1" in path.read_text()
    assert reuse.split(people) == splits
    for other in (people.iloc[1:], pd.concat([people, people.iloc[:1].set_axis(["new"])])):
        with pytest.raises(UserError, match="another cohort"):
            reuse.split(other)
    resaved = table.assign(person=table["person"].str.replace("^00", "", regex=True))  # as a spreadsheet does
    resaved.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert reuse.split(people) == splits
    write_csv(path, pd.concat([table, table.iloc[:1].assign(role="test")]))
    with pytest.raises(UserError, match="twice"):
        reuse.split(people)
