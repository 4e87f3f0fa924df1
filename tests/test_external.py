import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data.external import join
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.source import EXTERNAL, Listing, Source
from fmri_cli.evaluation.splits import External
from tests.helpers import ABIDE, SMALL, FakeAbide, command, no_cache, read, run, score
from tests.releases import noise

SECOND = ["cv=external", "cv.test_data=table", "cv.test_data.rows=frames", "cv.test_data.path=b.csv"]
TABLES = ["data=table", "data.path=a.csv", "data.rows=frames", *SECOND]
LINEAR = ["model=linear", "baselines=[]"]


def write_table(name, people, seeds, labels=("control", "autism"), header="", regions=6, **columns):
    for seed in seeds:
        np.savetxt(f"{name}{seed}.txt", noise(seed, 30, regions), header=header, comments="")
    table = {"person": people, "label": [labels[seed % 2] for seed in seeds]}
    pd.DataFrame(table | {"path": [f"{name}{seed}.txt" for seed in seeds], **columns}).to_csv(
        f"{name}.csv", index=False
    )


def experiment_of(*keys):
    return Experiment.of(compose([*keys, "baselines=[]"]))


def joint(*keys):
    return experiment_of(*keys).cohort(no_cache(), Progress())


def people_to_test(cohort):
    return list(cohort.people.index[cohort.people[EXTERNAL]])


def test_a_run_tests_the_second_cohort_and_resamples_its_people(no_figures):
    keys = [*SMALL, *LINEAR, "data.effect=1.5", "cv=external", "cv.test_data.seed=1", "cv.repeats=2"]
    folder = run(*keys, "cv.test_data.size=20")
    assert read(folder, "predictions.csv").groupby("repeat").size().tolist() == [20, 20]
    assert json.loads((folder / "run.json").read_text())["intervals"] == "bootstrap over people"
    assert score(folder) > 0.85
    saved = Experiment.of(OmegaConf.load(folder / "config.yaml"))
    assert (saved.test_source.size, saved.test_source.regions) == (20, 7)
    assert run(*keys, "cv.test_data.size=20", f"cv.splits={folder}") == folder


def test_the_test_cohort_does_not_move_the_model(no_figures):
    keys = [*SMALL, *LINEAR, "connectivity=tangent", "cv=external", "cv.test_data.seed=1"]
    few, more = (read(run(*keys, f"cv.test_data.size={size}"), "predictions.csv") for size in (6, 20))
    np.testing.assert_allclose(few["p_patient"], more["p_patient"][:6], atol=1e-5)


def test_keys_are_typed_on_the_command_line_as_they_are_for_data():
    write_table("a", list("abcdef"), range(6))
    write_table("données", list("uvwx"), range(10, 14))
    status, output, errors = command(*TABLES[:-1], "cv.test_data.path=données.csv", "action=fetch")
    assert (status, errors) == (0, "")
    assert "6 people" in output and "4 people" in output


def test_treatment_carries_over_and_identity_does_not():
    keys = ["data=abide2", "data.release=1", "data.censor=0.3", "data.people=x.txt", "data.path=one"]
    test = experiment_of(*keys, "cv=external", "cv.test_data.min_minutes=4").test_source
    assert (test.release, test.censor, test.min_minutes, test.people, test.path) == ((2,), 0.3, 4, None, None)
    test = experiment_of(
        *TABLES, "data.columns.label=dx", "cv.test_data.columns.age=years", "data.tr=2"
    ).test_source
    assert (test.columns.label, test.columns.age, test.tr) == ("dx", "years", None)
    test = experiment_of(*ABIDE, "data.root=here", "data.shuffle_labels=true", *SECOND).test_source
    assert (test.root, test.shuffle_labels, test.max_motion) == (Path("here"), True, None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([], "needs a test cohort other than the training one"),
        (["cv.test_data.sise=3"], r"no setting cv\.test_data\.sise"),
        (["cv.test_data.size=1"], r"cv\.test_data\.size=1 is not possible"),
        (["cv.test_data.regions=8"], r"simulated \(7 regions\).*simulated \(8 regions\)"),
        (["cv.test_data.classes=3"], "classes are control, patient, and"),
        (["cv.test_data.size=20"], "left to test: 20 x also in the training cohort"),
        (["cv.test_data.frames=5"], "In the test cohort.*not 5 frames long"),
    ],
)
def test_mistakes_are_explained(keys, message):
    with pytest.raises(UserError, match=message):
        joint(*SMALL, "cv=external", *keys)


def test_ids_and_identical_series_keep_people_out_of_the_test():
    write_table("a", ["sub-01", "sub-02", "sub-03", "sub-04"], range(4))
    people = ["1", "copy", "copy", "new1", "new2"]
    write_table("b", people, [10, 1, 11, 12, 13], labels=("Control", "AUTISM"))
    cohort = joint(*TABLES)
    assert people_to_test(cohort) == ["new1", "new2"]
    assert cohort.people.loc[["new1", "new2"], "label"].tolist() == ["control", "autism"]
    assert people_to_test(joint(*TABLES, "cv.shared_ids=false")) == ["1", "new1", "new2"]


def test_ids_that_contradict_each_other_need_a_decision():
    write_table("a", list("1234"), range(4))
    write_table("b", list("2378"), range(10, 14))
    with pytest.raises(UserError, match=r"share 2 ids, but give another label for 2, 3.*cv\.shared_ids"):
        joint(*TABLES)
    assert people_to_test(joint(*TABLES, "cv.shared_ids=true")) == ["7", "8"]
    assert people_to_test(joint(*TABLES, "cv.shared_ids=false")) == ["test:2", "test:3", "test:7", "test:8"]


def test_what_is_known_of_abide_holds_for_any_source_and_either_way_round():
    sites = ["UCLA_1", "UCLA_1", "PITT", "KKI", "NYU", "NYU"]
    write_table("a", ["51201", "51202", "50003", "50810", "a", "b"], range(6), site=sites)
    sites = ["ABIDEII-UCLA_Long", "ABIDEII-UPSM_Long", "ABIDEII-KKI_1", "ABIDEII-UCLA_1", "ABIDEII-UCLA_1"]
    write_table("b", ["sub-0051201", "renamed", "29355", "x", "y"], range(10, 15), site=sites)
    assert people_to_test(joint(*TABLES, "cv.shared_ids=false")) == ["x", "y"]
    swapped = ["data.path=b.csv", "cv.test_data.path=a.csv", "cv.shared_ids=false"]
    assert people_to_test(joint(*TABLES, *swapped)) == ["51202", "a", "b"]


def test_relatives_of_training_people_are_not_tested():
    write_table("a", list("abcd"), range(4), family=["x", "x", "y", None])
    write_table("b", list("efgh"), range(10, 14), family=["x", "z", None, "z"])
    assert people_to_test(joint(*TABLES, "cv.group=family")) == ["f", "g", "h"]
    experiment = experiment_of(*TABLES, "cv.group=family", "cv.shared_ids=false", "cv.validation=0")
    (split,) = experiment.scheme.split(experiment.cohort(no_cache(), Progress()).people)
    assert split.test == tuple("efgh")


def test_regions_must_agree():
    write_table("a", list("abcd"), range(4), header="A B C D E F")
    write_table("b", list("efgh"), range(10, 14), header="A B D C E F")
    for keys in ([], ["data.atlas=mine"]):
        with pytest.raises(UserError, match="Region 3 is C in one and D in the other"):
            joint(*TABLES, *keys)
    write_table("b", list("efgh"), range(10, 14))
    assert joint(*TABLES).regions["own"]["name"].tolist() == list("ABCDEF")
    with pytest.raises(UserError, match=r"aal \(6 regions\).*ez \(6 regions\)"):
        joint(*TABLES, "data.atlas=aal", "cv.test_data.atlas=ez")


def test_two_different_sources():
    FakeAbide(people=6)
    write_table("b", ["sub-0050001", "x", "y"], [10, 11, 12], regions=7)
    assert people_to_test(joint(*ABIDE, *SECOND)) == ["x", "y"]


def test_saved_splits_must_test_the_second_cohort():
    experiment = experiment_of(*SMALL, "cv=external", "cv.test_data.seed=1", "cv.splits=splits.csv")
    people = experiment.cohort(no_cache(), Progress()).people
    roles = np.where(people[EXTERNAL], "train", "test")
    pd.DataFrame({"repeat": 0, "fold": 0, "person": people.index, "role": roles}).to_csv("splits.csv")
    with pytest.raises(UserError, match="does not test exactly"):
        experiment.scheme.split(people)


class Drawn(Source):
    """Scans as pairs of a person's number and a series' number. A series of 20 or more is too short."""

    pairs: list[tuple[int, int]]

    def listing(self, progress):
        rows = [(str(person), f"s{row}", "ab"[person % 2]) for row, (person, _) in enumerate(self.pairs)]
        scans = pd.DataFrame(rows, columns=["person", "scan", "label"])
        scans = scans.assign(site="one", age=np.nan, sex=None, motion=np.nan, reason="")
        series = {f"s{row}": content(*pair) for row, pair in enumerate(self.pairs)}
        return Listing(scans, ("a", "b"), {"own": series})


def content(person, series):
    return noise([series, person % 2], 9 if 20 <= series < 100 else 10)


@cache
def shared_keys():
    data = compose([]).data
    return {key: data[key] for key in Source.model_fields} | {"frames": 10}


def drawn(pairs):
    return load_cohort(Drawn(**shared_keys(), pairs=pairs), no_cache(), Progress())


PAIRS = st.lists(st.tuples(st.integers(1, 12), st.integers(15, 23)), max_size=12)


@settings(max_examples=25)
@given(PAIRS, PAIRS, st.booleans(), st.integers(0, 99))
def test_exactly_the_people_linked_to_training_are_kept_from_the_test(first, second, shared_ids, seed):
    first, second = first + [(n, n) for n in range(100, 106)], [*second, (200, 200), (201, 201)]
    train, test = drawn(first), drawn(second)
    cohort = join(train, test, shared_ids, None, False)

    def tokens(side, person, series):
        return {("id", shared_ids or side, person), ("series", series, person % 2)}

    scans = [tokens("train", *pair) for pair in first] + [tokens("test", *pair) for pair in second]
    tainted = {("id", shared_ids or "train", int(person)) for person in train.people.index}
    for _ in scans:
        tainted = tainted.union(*(scan for scan in scans if scan & tainted))
    expected = [p for p in test.people.index if ("id", shared_ids or "test", int(p)) not in tainted]

    scheme = External(
        name="x", repeats=2, seed=seed, validation=0.3, group=None, splits=None, shared_ids=True
    )
    for split in scheme.split(cohort.people.sample(frac=1, random_state=seed)):
        assert [person.removeprefix("test:") for person in split.test] == expected
        assert sorted(split.train + split.validation) == list(train.people.index)
        assert not set(split.test) & set(train.people.index)
    assert cohort.scans["scan"].is_unique
    for row, series in zip(cohort.scans.to_dict("records"), cohort.series["own"], strict=True):
        pair = (second if row[EXTERNAL] else first)[int(row["scan"].rpartition("s")[2])]
        np.testing.assert_array_equal(series, content(*pair))
