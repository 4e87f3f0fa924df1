"""Segments, votes, balancing, and the published protocol's shortcuts."""

import json

import numpy as np
import pandas as pd
import pytest

from fmri_cli.core.errors import UserError
from fmri_cli.evaluation.predictions import by_level
from fmri_cli.features.segments import Segments
from fmri_cli.training.job import Job
from fmri_cli.training.store import load_fit
from tests.helpers import QUICK, SMALL, cohort_of, prepare, read, run, score

pytestmark = pytest.mark.usefixtures("no_figures")
THREE = ("control", "inattentive", "combined")
LINEAR = ["model=linear", "cv.folds=4", "baselines=[]", "data.sites=1", "data.shuffle_labels=true"]


def segments(**keys):
    return Segments(**{"count": None, "length": None, "step": None, "vote": "mean"} | keys)


def facts(folder):
    return json.loads((folder / "run.json").read_bytes())


@pytest.fixture
def unbalanced(tmp_path):
    """Keeps 60 controls and 15 patients of the simulated cohort."""
    people = [f"sim{number + 1:04d}" for number in range(120) if number % 2 == 0 or number < 30]
    (tmp_path / "people.txt").write_text("\n".join(people))
    return "data.people=people.txt"


@pytest.mark.parametrize(
    ("frames", "count", "length", "step"), [(176, 7, 44, 22), (172, 7, 42, 21), (176, 5, 58, 29)]
)
def test_segments_overlap_by_half(frames, count, length, step):
    assert segments(count=count).place(frames) == (range(0, count * step, step), length)


def test_clips_are_the_frames_of_their_scan():
    cohort = cohort_of(*SMALL)
    clips = segments(length=10, step=7).cut(cohort)
    whole = dict(zip(cohort.scans["scan"], cohort.series["simulated"], strict=True))
    for row, series in zip(clips.scans.itertuples(), clips.series["simulated"], strict=True):
        np.testing.assert_array_equal(series, whole[row.scan][7 * row.segment :][:10])
    assert len(clips.scans) == sum((len(series) - 10) // 7 + 1 for series in whole.values())
    with pytest.raises(UserError, match=r"length=60 needs more frames than these scans have: sim"):
        segments(length=60).cut(cohort)


def voted(rows, vote):
    table = pd.DataFrame(rows, columns=[f"p_{name}" for name in THREE]).rename_axis("segment").reset_index()
    table = table.assign(person="a", scan="a", site="", label="control", repeat=0, fold=0)
    levels = by_level(table, THREE, vote)
    assert levels["person"].filter(like="p_").sum(axis=1).item() == pytest.approx(1)
    assert levels["scan"]["predicted"].item() == levels["person"]["predicted"].item()
    return levels["scan"]["predicted"].item()


def test_votes():
    sure, first, second = [1, 0, 0], [0.3, 0.4, 0.3], [0.3, 0.1, 0.6]
    assert voted([sure] * 3 + [first] * 4, "mean") == "control"
    assert voted([sure] * 3 + [first] * 4, "majority") == "inattentive"
    split = [sure] * 3 + [first] * 2 + [second] * 2
    assert voted(split, "majority") == "control"
    assert voted(split, "two_round") == "combined"  # the tie goes to the higher mean probability
    assert voted([sure] * 4 + [first] * 3, "two_round") == "control"


@pytest.mark.parametrize(("balance", "larger"), [("up", True), ("down", False)])
def test_strict_balancing_resamples_training_people_only(balance, larger, unbalanced):
    recipe, cohort, splits, _ = prepare(unbalanced, f"train.balance={balance}")
    job, sizes = Job.of(recipe, cohort, splits[0]), cohort.people.loc[list(splits[0].train), "label"]
    per_class = pd.Series(job.train.people).groupby(job.train.labels).nunique()
    assert set(per_class) == {sizes.value_counts().max() if larger else sizes.value_counts().min()}
    assert set(job.train.rows) <= set(cohort.rows(splits[0].train))
    assert list(job.validation.rows) == list(cohort.rows(splits[0].validation))


def test_an_epoch_draws_as_many_clips_of_everybody():
    recipe, cohort, splits, _ = prepare(*SMALL, "features.segments.length=20", "train.draws=3")
    job = Job.of(recipe, recipe.units(cohort), splits[0])
    order = job.epoch_order(np.random.default_rng(0))
    assert len(order) == job.epoch_size
    assert set(np.bincount(job.train.people[order])) == {3}


def test_segments_of_one_person_stay_together_under_strict():
    folder = run(*LINEAR, "features.segments.count=7", "features.segments.vote=majority")
    units = read(folder, "units.csv")
    assert units.groupby("person")["fold"].nunique().max() == 1
    assert (units["level"] == "segment").sum() == 7 * (units["level"] == "scan").sum()
    assert set(read(folder, "unit_metrics.csv")["level"]) == {"segment", "scan"}
    assert facts(folder)["leaked_people"] == 0
    assert score(folder) < 0.65


def test_a_segment_split_scores_without_any_diagnosis_and_says_so():
    published = ["protocol=published", "protocol.split=segment", "features.segments.count=7"]
    folder = run(*LINEAR, *published, "data.size=60", "data.regions=24", "baselines=[demographics]")
    assert score(folder) > 0.85
    assert (facts(folder)["shortcuts"], facts(folder)["leaked_people"]) == (["split by segment"], 60)
    assert read(folder, "predictions.csv")["fold"].isna().all()
    assert len(read(folder, "folds.csv")) == 2 * 4
    assert read(folder, "metrics.csv")[["low", "high"]].notna().all(axis=None)
    for name in ("metrics", "predictions", "folds", "sites", "confusion", "units"):
        assert "60 test people were also in training" in (folder / f"{name}.csv").read_text()


def test_upsampling_before_the_split_puts_copies_on_both_sides(unbalanced):
    folder = run(
        *LINEAR,
        unbalanced,
        "protocol=published",
        "protocol.split=person",
        "train.balance=up",
        "data.regions=30",
    )
    splits = read(folder, "splits.csv")
    assert splits["unit"].nunique() == 120
    roles = splits.assign(test=splits["role"] == "test").groupby(["fold", "person"])["test"].nunique()
    assert facts(folder)["leaked_people"] == len({person for _, person in roles[roles > 1].index}) > 10
    assert len(read(folder, "predictions.csv")) == 75
    assert score(folder) > 0.8


def test_stopping_on_the_test_fold():
    published = [*SMALL, *QUICK, "protocol=published", "protocol.split=person"]
    folder = run(*published)
    split = load_fit(folder / "fits/gnn_lstm/repeat0-fold0.json").split
    assert split.validation == split.test
    assert len(split.train) + len(split.test) == 30
    assert facts(folder)["shortcuts"] == ["stopped on the test fold"]
    unwatched = run(*published, "train.monitor=null")
    assert facts(unwatched)["shortcuts"] == []
    assert load_fit(unwatched / "fits/gnn_lstm/repeat0-fold0.json").split.train == split.train


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["+protocol.split=scan"], "only protocol=published takes shortcuts"),
        (["protocol=published", "protocol.split=segment"], "needs segments"),
        (["features.segments.count=3", "features.segments.length=9"], "set count or length"),
    ],
)
def test_impossible_protocols_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        run(*SMALL, *LINEAR, *overrides)
