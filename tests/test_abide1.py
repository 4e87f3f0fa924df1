"""ABIDE I: the cohort's rules, and downloading from a loopback mirror."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from fmri_cli.core.errors import UserError
from fmri_cli.data import download
from tests.helpers import ABIDE, FakeAbide, cohort_of
from tests.offline.sitecustomize import is_loopback


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0, 0, 0))


def reasons(cohort):
    return cohort.listed[~cohort.listed["included"]].set_index("person")["reason"].to_dict()


def test_the_suite_allows_loopback_only():
    assert [is_loopback(host) for host in ("127.0.0.1", "::1", "localhost", "192.0.2.1", "example.org")] == [
        *[True] * 3,
        *[False] * 2,
    ]


def test_every_scan_is_listed_with_its_reason():
    data = FakeAbide()
    data.table.loc["50001", "FILE_ID"] = "no_filename"
    data.table.loc[["50002", "50003"], "func_mean_fd"] = [0.2, np.nan]
    data.table.loc["50004", "DX_GROUP"] = -9999
    data.save_table()
    data.path("50002").unlink()  # excluded, so not needed
    data.write("50005", data.series("50005") * [0, 0, 1, 1, 1, 1, 1])
    data.write("50006", data.series("50006") * [0, 1, 1, 1, 1, 1, 1] + 3)
    cohort = cohort_of(*ABIDE)
    assert len(cohort.listed) == 24
    assert reasons(cohort) == {
        "50001": "not in the preprocessed release",
        "50002": "motion of 0.2 mm or more",
        "50003": "motion unknown, and data.max_motion is set",
        "50004": "no label",
        "50005": "more than 20% of regions dead",
    }
    assert cohort.people.loc["50006", "dead_regions"] == 1
    assert list(cohort.scans["frames"]) == [len(data.series(person)) for person in cohort.scans["person"]]


def test_dead_regions_count_in_every_atlas():
    data = FakeAbide()
    for person in data.ids:
        data.write(person, data.series(person)[:, :4] * [person != "50002", 1, 1, 1], "ho")
    assert list(reasons(cohort_of(*ABIDE, "data.atlas=[aal,ho]"))) == ["50002"]


def test_identical_series_are_one_person():
    data = FakeAbide()
    shutil.copy(data.path("50001"), data.path("50003"))  # same label
    shutil.copy(data.path("50005"), data.path("50006"))  # other label
    conflict = "shares a series with a person who has another label"
    assert reasons(cohort_of(*ABIDE)) == {
        "50003": "same series as Sim_0050001",
        "50005": conflict,
        "50006": conflict,
    }


def test_people_and_frames_fix_the_cohort():
    data = FakeAbide()
    Path("ids.txt").write_bytes(b"\xef\xbb\xbf0050001\r\n 50002 \r\n\r\n50003\r\n")
    assert list(cohort_of(*ABIDE, "data.people=ids.txt").people.index) == data.ids[:3]
    Path("ids.txt").write_text("50001\n77\n")
    with pytest.raises(UserError, match="77"):
        cohort_of(*ABIDE, "data.people=ids.txt")
    for person in data.ids[:4]:
        data.write(person, data.series(person)[:45])
    assert list(cohort_of(*ABIDE, "data.frames=45").people.index) == data.ids[:4]
    with pytest.raises(UserError, match="24 x not 44 frames long"):
        cohort_of(*ABIDE, "data.frames=44")


def test_shuffling_permutes_people_within_sites():
    true, shuffled = cohort_of(), cohort_of("data.shuffle_labels=true")
    assert shuffled.scans.groupby("person")["label"].nunique().max() == 1
    assert 0.3 < (shuffled.people["label"] != true.people["label"]).mean() < 0.7
    assert (
        shuffled.people.groupby(["site", "label"])
        .size()
        .equals(true.people.groupby(["site", "label"]).size())
    )


def test_all_damaged_files_are_reported_at_once():
    data = FakeAbide()
    data.path("50001").write_bytes(data.path("50001").read_bytes()[:-25])
    data.path("50002").write_bytes(b"")
    data.write("50003", data.series("50003")[:, :6])
    data.write("50004", np.where(data.series("50004") > 2, np.inf, data.series("50004")))
    with pytest.raises(UserError) as error:
        cohort_of(*ABIDE)
    assert [person for person in data.ids if data.path(person).name in str(error.value)] == data.ids[:4]


def test_only_missing_files_are_downloaded(serve):
    remote = FakeAbide("remote")
    mirror = serve(remote.root)
    cohort = cohort_of("data=abide1", f"data.url={mirror.url}")
    assert cohort.fingerprint == cohort_of(*ABIDE, "data.root=remote").fingerprint
    assert len(mirror.requests) == 25
    mirror.requests.clear()
    next(Path("data").rglob("*50007*")).unlink()
    cohort_of("data=abide1", f"data.url={mirror.url}/")
    assert mirror.requests == [remote.path("50007").name]


def test_passing_failures_are_retried(serve):
    remote = FakeAbide("remote")
    mirror = serve(remote.root)
    mirror.faults = {remote.path("50002").name: [503, "cut", "page"], remote.path("50009").name: [429]}
    assert (
        cohort_of("data=abide1", f"data.url={mirror.url}").fingerprint
        == cohort_of(*ABIDE, "data.root=remote").fingerprint
    )


@pytest.mark.parametrize("fault", [404, 500, "cut", "page"])
def test_a_failed_download_stops_the_run_and_leaves_no_part(fault, serve):
    remote = FakeAbide("remote")
    mirror, name = serve(remote.root), remote.path("50002").name
    mirror.faults = {name: [fault] * 10}
    with pytest.raises(UserError, match=f"(?s)1 of the 24 files.*{name}"):
        cohort_of("data=abide1", f"data.url={mirror.url}")
    found = {path.name for path in Path("data/ABIDE_pcp/cpac/filt_noglobal").iterdir()}
    assert found == {remote.path(person).name for person in remote.ids} - {name}


def test_offline_with_nothing_it_names_the_table_and_the_series():
    with pytest.raises(UserError, match=r"(?s)-> \S+/ABIDE_pcp/Phenotypic.*filt_noglobal/<FILE_ID>_rois_aal"):
        cohort_of(*ABIDE)


def test_offline_it_says_what_to_get_and_where_to_put_it(monkeypatch):
    data = FakeAbide(people=60)
    shutil.rmtree(data.path("50001").parent)
    tries = []
    monkeypatch.setattr(download.time, "sleep", tries.append)
    with pytest.raises(UserError, match="60 of the 60 files") as error:
        cohort_of(*ABIDE)
    assert "/Outputs/cpac/filt_noglobal/rois_aal/Sim_0050001_rois_aal.1D" in str(error.value)
    assert str(data.path("50001")) in str(error.value)
    assert len(tries) <= 4 * download.CONNECTIONS + 1  # not four tries for each file


@pytest.mark.real_data
def test_the_real_default_cohort_from_a_mirror(real_data, serve):
    mirror = serve(real_data)
    cohort = cohort_of("data=abide1", f"data.url={mirror.url}")
    assert len(mirror.requests) == 1 + 884
    read = cohort.listed[cohort.listed["frames"].notna()]
    assert (len(cohort.listed), len(read), (read["label"] == "autism").sum()) == (1112, 884, 408)
    assert ((read["dead_regions"] > 0).sum(), read["dead_regions"].max()) == (68, 65)
    assert len(cohort.people) == (read["dead_regions"] <= 0.2 * 116).sum()
    assert (cohort.scans["frames"].min(), cohort.scans["frames"].max()) == (78, 316)


@pytest.mark.real_data
def test_the_real_duplicate_counts_once(real_data):
    everybody = ["data.strategy=nofilt_noglobal", "data.atlas=ho", "data.max_motion=null", "data.max_dead=1"]
    cohort = cohort_of(*ABIDE, f"data.root={real_data}", *everybody)
    assert len(cohort.people) == 1034
    assert reasons(cohort)["50286"] == "same series as UM_1_0050279"
