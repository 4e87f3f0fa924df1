import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fmri_cli.actions import fetch
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.data.abide1 import PHENOTYPES
from fmri_cli.data.abide2 import COMPOSITE
from tests.helpers import ABIDE, NOWHERE, FakeAbide, cohort_of, read, run
from tests.releases import Bucket, abide_sheet, motion_mask, noise, ptseries, reasons, series_of, write_files

FIRST, SECOND = [50001, 50002, 50003, 50004, 50810], [29001, 29002, 29003, 29004, 29355]
STILL = np.full(80, 0.1)
OFFLINE = [
    "data=abide2",
    f"data.url={NOWHERE}",
    f"data.phenotypes_url={NOWHERE}",
    f"data.atlas_url={NOWHERE}",
]
OWN = [*OFFLINE, "data.path=own", "data.rows=frames"]
MASK = motion_mask(STILL)


def key(person, what="Gordon2014", session=None):
    release = 1 if person > 50000 and not session else 2
    subject = f"sub-{person:0{7 if release == 1 else 5}}"
    session = "ses-" + (session or ["KKI", "KKI1baseline"][release - 1])
    ending = "desc-filtered_motion_mask.mat"
    if what != "mask":
        ending = f"bold_atlas-{what}FreeSurferSubcortical_desc-filtered_timeseries.ptseries.nii"
    folder = f"data/Projects/{['ABIDE', 'ABIDE2'][release - 1]}/Derivatives/DCAN/{subject}/{session}/func"
    return f"{folder}/{subject}_{session}_task-rest_{ending}"


def second_sheet():
    sheet = abide_sheet(SECOND, "ABIDEII-KKI_1", "AGE_AT_SCAN ").assign(NOTE="Ritalin®, médicament")
    return sheet.to_csv(index=False).encode("latin-1")


@pytest.fixture
def bucket():
    files = {
        COMPOSITE: second_sheet(),
        f"data/Projects/ABIDE_Initiative/{PHENOTYPES}": abide_sheet(FIRST, "KKI").to_csv().encode(),
    }
    for person in FIRST + SECOND:
        files[key(person)] = ptseries(noise(person, 80))
        files[key(person, "HCP2016")] = ptseries(noise(person, 80, 8))
        files[key(person, "mask")] = MASK
        files[key(person).replace("ptseries", "dtseries")] = b"never asked for"
    served = Bucket(files)
    served.keys = ["data=abide2", f"data.url={served.url}", f"data.phenotypes_url={served.url}/{COMPOSITE}"]
    yield served
    served.close()


def test_downloads_only_what_is_needed_and_then_works_offline(bucket):
    Path("ids.txt").write_text("29001\n29002\n")
    assert list(cohort_of(*bucket.keys, "data.people=ids.txt").people.index) == ["29001", "29002"]
    wanted = {"/" + key(person, what) for person in (29001, 29002) for what in ("Gordon2014", "mask")}
    assert {path for path in bucket.requests if "?" not in path} == {f"/{COMPOSITE}", *wanted}
    bucket.requests.clear()
    cohort = cohort_of(*bucket.keys)
    assert len(bucket.requests) == 6
    assert cohort_of(*OFFLINE).fingerprint == cohort.fingerprint
    assert cohort.people["label"].tolist() == ["autism", "control", "autism", "control", "autism"]
    assert cohort.scans.loc[0, ["age", "sex", "tr"]].tolist() == [12.5, "male", 2]
    assert cohort.regions["gordon"]["name"].tolist() == [f"parcel_{number}" for number in range(6)]
    np.testing.assert_array_equal(series_of(cohort, "29003_KKI1baseline"), noise(29003, 80))


def test_censoring(bucket):
    moved = STILL.copy()
    moved[[3, 40]] = 0.25, 0.45
    bucket.files[key(29001, "mask")] = motion_mask(moved)
    bucket.files[key(29002, "mask")] = motion_mask(np.where(np.arange(80) < 21, 0.3, 0.1))
    del bucket.files[key(29003, "mask")]
    cohort = cohort_of(*bucket.keys, "data.atlas=[gordon,hcp]")
    assert reasons(cohort)["29002_KKI1baseline"] == "under 2 minutes left"
    assert reasons(cohort)["29003_KKI1baseline"] == "no motion mask, and data.censor is set"
    assert cohort.scans.loc[0, "motion"] == pytest.approx(moved.mean())
    np.testing.assert_array_equal(cohort.series["hcp"][0], np.delete(noise(29001, 80, 8), [3, 40], axis=0))
    assert cohort_of(*bucket.keys, "data.censor=0.29").scans["frames"].tolist() == [79, 80, 80]
    assert cohort_of(*bucket.keys, "data.censor=null").scans["frames"].tolist() == [80] * 5


def test_oddities_of_the_release(bucket):
    files = bucket.files
    for person, session in ((29001, "KKI1followup1"), (50002, "UCLALongbaseline"), (29999, None)):
        files[key(person, session=session)] = ptseries(noise(person + 10**6, 80))
        files[key(person, "mask", session)] = MASK
    del files[key(29004)]
    files[key(29003)] = ptseries(noise(0, 80) * np.float32([np.nan, 1, 1, 1, 1, 1]))
    cohort = cohort_of(*bucket.keys)
    assert {scan: reason for scan, reason in reasons(cohort).items() if reason} == {
        "29004": "no series",
        "29999_KKI1baseline": "not in the phenotype table",
        "50002_UCLALongbaseline": "a longitudinal site's rescan of somebody in ABIDE I",
    }
    assert cohort.scans["person"].tolist() == ["29001", "29001", "29002", "29003", "29355"]
    assert cohort.people.loc["29003", "dead_regions"] == 1
    pooled = cohort_of(*bucket.keys, "data.release=[1,2]")
    assert pooled.scans["person"].tolist() == ["29001", "29001", "29002", "29003", *map(str, FIRST)]


def test_bad_files_stop_the_run_or_are_left_out(bucket):
    scattered = noise(0, 80)
    scattered[5, 2] = np.nan
    bucket.files |= {key(29001): ptseries(scattered), key(29002): ptseries(noise(1, 79))}
    with pytest.raises(UserError, match=r"(?s)29001.*missing values.*29002.*79 frames.*mask has 80"):
        cohort_of(*bucket.keys)
    next(Path("data").rglob("sub-29003*.mat")).write_bytes(MASK[:500])
    with pytest.raises(UserError, match=r"sub-29003.*mask\.mat: it is not a whole"):
        cohort_of(*OFFLINE)
    assert list(cohort_of(*OFFLINE, "data.damaged=exclude").people.index) == ["29004", "29355"]


def test_a_listing_that_fails_part_way_is_not_kept(bucket, monkeypatch):
    monkeypatch.setattr("fmri_cli.data.download.PAUSES", ())
    page = bucket.page
    bucket.page = lambda query, size: b"<html>Busy</html>" if len(query) > 2 else page(query, size)
    with pytest.raises(UserError, match=r"DCAN/ could not be listed.*action=fetch"):
        cohort_of(*bucket.keys)
    bucket.page = lambda query, size: page({"prefix": query["prefix"]}, size)
    with pytest.raises(UserError, match="does not go on to the next page"):
        cohort_of(*bucket.keys)
    bucket.page = page
    assert len(cohort_of(*bucket.keys).people) == 5


def test_fetch_then_train_on_the_first_release_and_test_on_the_second(bucket, no_figures):
    external = ["data.release=1", "data.atlas=hcp", "cv=external", "cv.test_data=abide2", "baselines=[]"]
    fetch.run(compose(["action=fetch", *bucket.keys, *external]))
    folder = run(*OFFLINE, *external, "model=majority")
    roles = read(folder, "splits.csv").set_index("person")["role"]
    assert list(roles.index[roles == "test"]) == ["29001", "29002", "29003", "29004"]
    assert sorted(roles.index[roles != "test"]) == list(map(str, FIRST))
    reason = read(folder, "cohort.csv").set_index("person").loc["29355", "reason"]
    assert reason == "also in the training cohort (test cohort)"


def test_dcan_files_downloaded_by_hand(bucket):
    write_files("own", {name: content for name, content in bucket.files.items() if "DCAN" in name})
    for release in (1, 2):
        expected = cohort_of(*bucket.keys, f"data.release={release}").fingerprint
        assert cohort_of(*OWN, f"data.release={release}").fingerprint == expected


def write_own(name, people=SECOND, seed=0):
    write_files("data/abide2", {COMPOSITE: second_sheet()})
    for person in people:
        (path := Path("own", name.format(person))).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, noise(person + seed, 30 + person % 3))


@pytest.mark.parametrize(
    "name", ["KKI_1_00{}_rois_aal.1D", "{}/session_1/rest_1/aal.txt", "sub-{}_ses-1.tsv"]
)
def test_own_series(name):
    write_own(name)
    write_own(name.replace("_1/a", "_2/a").replace("ses-1", "ses-2"), [29001], seed=99)
    Path("own/README.txt").write_text("Extracted in 2024")
    cohort = cohort_of(*OWN)
    assert list(cohort.people.index) == list(map(str, SECOND))
    assert len(cohort.scans) == 5 + ("KKI" not in name)
    np.testing.assert_array_equal(cohort.series["own"][-1], noise(29355, 30))


@pytest.mark.parametrize("names", [("{}_aal.1D", "{}_ez.1D"), ("a/{}_aal.1D", "b/{}_aal.1D")])
def test_two_kinds_of_own_series_are_never_taken_for_runs(names):
    write_own(names[0])
    write_own(names[1], seed=99)
    with pytest.raises(UserError, match=r"several kinds of file.*data\.pattern"):
        cohort_of(*OWN)
    assert len(cohort_of(*OWN, f"data.pattern='{names[0].format('*')}'").scans) == 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["data.atlas=aal"], "not in the DCAN release, which has gordon"),
        (["data.censor=0.255"], "steps of 0.01"),
        (["data.path=nowhere"], "not a folder with series files"),
        ([], f"(?s)data.phenotypes_url.*data/abide2/{COMPOSITE}"),
    ],
)
def test_mistakes_are_explained(keys, message, monkeypatch):
    monkeypatch.setattr("fmri_cli.data.download.PAUSES", ())
    with pytest.raises(UserError, match=message):
        cohort_of(*OFFLINE, *keys)


def test_abide1_dosenbach_loses_its_stray_voxel_and_gains_networks():
    data = FakeAbide(people=4)
    for person in data.ids:
        data.write(person, noise(int(person), regions=161), "dosenbach160")
    cohort = cohort_of(*ABIDE, "data.atlas=dosenbach160")
    np.testing.assert_array_equal(cohort.series["dosenbach160"][0], noise(50001, regions=161)[:, :160])
    assert cohort.regions["dosenbach160"]["network"].value_counts()["default"] == 34


@pytest.mark.real_data
def test_the_real_phenotype_table(real_data):
    write_own("{}.txt", [29006, 29007, 29011, 29013])
    shutil.copyfile(real_data / "abide2" / COMPOSITE, Path("data/abide2", COMPOSITE))
    listed = cohort_of(*OWN).listed
    assert listed["label"].value_counts().to_dict() == {"control": 593, "autism": 521}
    assert listed["site"].nunique() == 19
    assert listed["age"].notna().all()


@pytest.mark.real_data
@pytest.mark.parametrize(("atlas", "count"), [("cc200", 200), ("ho", 111)])
def test_abide1_regions_have_centres(real_data, atlas, count):
    pd.Series([50003, 50030]).to_csv("ids.txt", index=False, header=False)
    keys = [f"data.root={real_data}", "data.strategy=nofilt_noglobal", "data.max_motion=null"]
    regions = cohort_of(*ABIDE, *keys, f"data.atlas={atlas}", "data.people=ids.txt").regions[atlas]
    assert regions[["x", "y", "z"]].dropna().shape == (count, 3)
