"""`data=table`, and the checks that every source's series go through."""

import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from fmri_cli.actions import fetch
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data import series as series_module
from fmri_cli.data.loading import load_cohort
from fmri_cli.data.series import parse
from tests.helpers import cohort_of, no_cache, read, run
from tests.lab import TABLE, Lab
from tests.painting import painted_table

LINEAR = ["model=linear", "baselines=[]", "cv.folds=3"]


@pytest.fixture
def lab():
    return Lab()


def test_a_run_from_a_sheet(lab, no_figures):
    folder = run(*TABLE, *LINEAR)
    predictions = read(folder, "predictions.csv").sort_values("person")
    assert list(predictions["person"]) == list(lab.sheet["person"])
    assert list(predictions["label"]) == list(lab.sheet["label"])
    assert (predictions["label"] == predictions["predicted"]).mean() > 0.7


def test_a_messy_sheet_elsewhere_is_the_same_cohort(lab):
    clean = lab.load()
    lab.assert_read(clean)
    shutil.copytree("lab", "mes données/séries (1)")
    messy = lab.sheet.assign(path="se\u0301ries (1)\\" + lab.sheet["path"]).infer_objects()
    messy.loc[0, "label"] = " CONTROL "
    messy = messy.rename(columns={"person": "Subject ", "label": "Diagnosis", "motion": "Mean FD"})[::-1]
    content = "My study\n\n" + messy.to_csv(sep=";", decimal=",", index=False)
    Path("mes données/x.csv").write_text(content, "utf-8-sig", newline="\r\n")
    messy.to_excel("mes données/x.xlsx", index=False, startrow=2, startcol=1)
    for name in ("x.csv", "x.xlsx"):
        assert cohort_of("data=table", f"data.path='mes données/{name}'").fingerprint == clean.fingerprint


def test_columns_are_mapped_and_never_guessed_between(lab):
    clean = lab.load()
    lab.sheet = lab.sheet.rename(columns={"person": "code", "label": "dx"}).assign(group="x")
    with pytest.raises(UserError, match=r"has no column person.*data.columns.person"):
        lab.load()
    with pytest.raises(UserError, match=r"each of dx, group could be the label.*data.columns.label"):
        lab.load("data.columns.person=code")
    assert lab.load("data.columns.person=code", "data.columns.label=DX").fingerprint == clean.fingerprint


def test_codes_and_further_columns(lab):
    sexes = list(lab.sheet["sex"])
    lab.sheet["sex"] = lab.sheet["sex"].map({"male": 1, "female": 2})
    lab.sheet.loc[0, "age"] = -9999
    lab.sheet = lab.sheet.assign(iq=["n/a", *range(101, 112)], family=["01", "f2", "F2"] * 4, reason="pain")
    with pytest.raises(UserError, match=r"data.male=1 data.female=2"):
        lab.load()
    scans = lab.load("data.male=1", "data.female=2").scans
    assert list(scans["sex"]) == sexes
    assert list(scans["age"].isna()) == [True] + [False] * 11
    np.testing.assert_array_equal(scans["iq"], [np.nan, *range(101, 112)])
    assert set(scans["family"]) == {"01", "f2"}
    assert set(scans["sheet_reason"]) == {"pain"}


def test_a_column_named_like_one_of_the_runs_changes_nothing(lab):
    keys = [
        *TABLE,
        "model=linear",
        "features.segments.count=2",
        "protocol=published",
        "protocol.split=segment",
    ]

    def planned():
        lab.save()
        experiment = Experiment.of(compose([*keys, "cv.folds=3", "baselines=[]"]))
        return experiment.plan(experiment.cohort(no_cache(), Progress())).cohort.scans

    clean = planned()
    added = [name for name in clean if name not in (*lab.sheet, "scan", "tr")]
    lab.sheet = lab.sheet.assign(**dict.fromkeys([*added, "_row"], 3))
    found = planned()
    pd.testing.assert_frame_equal(found[clean.columns], clean)
    assert {"segment", "start", "owner"} < set(added)
    assert (found[[f"sheet_{name}" for name in added]] == 3).all(axis=None)


@pytest.mark.parametrize(
    ("labels", "overrides", "classes"),
    [
        (["ASD", "TD"], [], ("TD", "ASD")),
        ([1, 0], [], ("0", "1")),
        ([True, False], ["data.positive=true"], ("False", "True")),
        ([1, 2], ["data.positive=1"], ("2", "1")),
        (["SCHZ", "CONTROL", "ADHD"], [], ("CONTROL", "ADHD", "SCHZ")),
        (["SCHZ", "CONTROL", "ADHD"], ["data.classes=[adhd,control]"], ("CONTROL", "ADHD")),
        (["SCHZ", "CONTROL", "ADHD"], ["data.classes=[schz,adhd]"], ("SCHZ", "ADHD")),
    ],
)
def test_the_patients_are_the_last_class(lab, labels, overrides, classes):
    lab.sheet["label"] = labels * (12 // len(labels))
    cohort = lab.load(*overrides)
    assert cohort.classes == classes
    assert set(cohort.listed["reason"]) - {""} <= {"label not in data.classes"}
    assert len(cohort.scans) == 12 * len(classes) // len(labels)


def test_the_positive_class_is_not_guessed(lab):
    lab.sheet["label"] = [1, 2] * 6
    with pytest.raises(UserError, match=r"data.positive=1 or data.positive=2"):
        lab.load()
    with pytest.raises(UserError, match=r"data.positive names 3, but the labels .* are 1, 2"):
        lab.load("data.positive=3")


def test_a_sheet_without_labels_loads_only_where_none_are_needed(lab):
    del lab.sheet["label"]
    with pytest.raises(UserError, match=r"sheet.csv has no labels"):
        lab.load()
    source = Experiment.of(compose([*TABLE, *LINEAR])).source
    cohort = load_cohort(source, no_cache(), Progress(), need_labels=False)
    assert cohort.classes == () and cohort.scans["label"].isna().all()
    lab.assert_read(cohort)


def test_several_scans_of_a_person(lab):
    lab.sheet.loc[[0, 2], "person"] = ["Ann", "ANN"]
    lab.sheet.loc[5, "path"] = ""
    cohort = lab.load()
    assert list(cohort.scans.query("person == 'Ann'")["scan"]) == ["Ann_scan1", "Ann_scan2"]
    assert list(cohort.listed["reason"])[5] == "no file in the sheet"
    lab.sheet["scan"] = ["pre", "pre", "post", *["pre"] * 9]
    assert list(lab.load().scans.query("person == 'Ann'")["scan"]) == ["Ann_post", "Ann_pre"]


@pytest.mark.parametrize(
    ("row", "person", "message"),
    [(1, "000", "more than one label: 000"), (2, "0", "differ only in leading zeros.*row 2 has '000'")],
)
def test_unclear_people_are_refused(lab, row, person, message):
    lab.sheet.loc[row, "person"] = person
    with pytest.raises(UserError, match=f"sheet.csv.*{message}"):
        lab.load()


@pytest.mark.parametrize(
    ("save", "ending"),
    [
        (lambda path, series: np.savetxt(path, series.T), ".txt"),
        (lambda path, series: savemat(path, {"ts": series.T}), ".mat"),
        (lambda path, series: pd.DataFrame(series.T).add_prefix("brick_").to_csv(path), ".csv"),
    ],
)
def test_the_cohort_shows_that_rows_are_regions(lab, save, ending):
    lab.write(save, ending)
    lab.assert_read(lab.load())


def test_without_structure_the_orientation_needs_names_lengths_or_the_key(lab):
    random = np.random.default_rng(0)
    lab.series = list(random.normal(size=(12, 40, 8)))
    lab.write(lambda path, series: np.save(path, series.T), ".npy")
    with pytest.raises(UserError, match=r"data\.rows=regions if there are 8"):
        lab.load()
    lab.assert_read(lab.load("data.rows=regions"))
    np.save("lab/003.npy", lab.series[3].T[:-1])  # a lost region must not pass for a shorter scan
    with pytest.raises(UserError, match=r"data\.rows"):
        lab.load()

    lab.write(lambda path, series: pd.DataFrame(series).add_prefix("roi").T.to_csv(path), ".csv")
    lab.assert_read(cohort := lab.load())
    assert list(cohort.regions["own"]["name"]) == [f"roi{number}" for number in range(8)]
    lab.series = [random.normal(size=(30 + number % 3, 8)) for number in range(12)]
    lab.write(lambda path, series: np.save(path, series.T), ".npy")
    lab.assert_read(lab.load())


@pytest.mark.real_data
@pytest.mark.parametrize("turned", [False, True])
def test_real_scans_of_one_shape_show_their_orientation(real_data, lab, turned):
    files = sorted((real_data / "ABIDE_pcp/cpac/filt_noglobal").glob("NYU*aal.1D"))[:12]
    lab.series = [parse(file.read_bytes())[:116] for file in files]
    lab.write(lambda path, series: np.save(path, series.T if turned else series), ".npy")
    lab.assert_read(lab.load())


def test_all_bad_files_are_reported_at_once_or_excluded():
    lab = Lab(people=20)
    lab.write(lambda path, series: pd.DataFrame(series).add_prefix("roi").to_csv(path, index=False), ".csv")
    paths = [Path("lab", name) for name in lab.sheet["path"]]
    tables = list(map(pd.read_csv, paths))
    paths[0].write_bytes(paths[0].read_bytes()[:-30])
    tables[1].corr().to_csv(paths[1])
    tables[2].iloc[:, 1:].to_csv(paths[2], index=False)
    for path in paths[3:6]:
        path.unlink()
    paths[3].symlink_to("annex/gone")
    paths[5].mkdir()
    tables[6].iloc[:, ::-1].to_csv(paths[6], index=False)
    tables[7].T.to_csv(paths[7])
    tables[8].drop(4).reindex(range(60)).to_csv(paths[8], index=False, na_rep="n/a")
    causes = ["cut off", "connectivity", "7 regions, and most scans have 8", "link to annex/gone"]
    causes += ["No such file", "not a file", "roi7 where most scans have roi0", "swapped", "all of frame 5"]

    with pytest.raises(UserError, match=r"9 of the series files.*data.damaged=exclude") as raised:
        lab.load()
    cohort = lab.load("data.damaged=exclude")
    lines = str(raised.value).splitlines()[1:]
    for path, cause, line, reason in zip(paths, causes, lines, cohort.listed["reason"], strict=False):
        assert str(path) in line and cause in line
        assert reason.startswith("damaged file") and cause in reason
    assert list(cohort.scans["person"]) == list(lab.sheet["person"][9:])


def test_regions_without_data_are_dead(lab):
    for row, count in ((0, 1), (1, 2)):
        lab.series[row][:, :count] = np.nan
    lab.write(lambda path, series: np.savetxt(path, series.T), ".txt")
    cohort = lab.load()
    assert list(cohort.listed["dead_regions"][:3]) == [1, 2, 0]
    assert list(cohort.listed["reason"][:3]) == ["", "more than 20% of regions dead", ""]
    np.testing.assert_array_equal(cohort.series["own"][0], np.nan_to_num(lab.series[0]))


def test_limits_apply_once_the_orientation_is_known(lab):
    np.save("lab/000.npy", np.random.default_rng(0).normal(size=(5, 2001)))
    with pytest.raises(UserError, match=r"000.npy: it has 5 frames and 2,001 regions; the limits"):
        lab.load("data.rows=frames")


def test_a_scan_too_short_for_the_window_is_named(lab):
    np.save("lab/004.npy", lab.series[4][:10])
    with pytest.raises(UserError, match=r"004 \(10"):
        run(*TABLE, "model=gnn_lstm", "baselines=[]", "cv.folds=3")


def test_several_atlases(lab):
    for person, series in zip(lab.sheet["person"], lab.series, strict=True):
        np.save(f"lab/{person}_fine.npy", series)
        np.save(f"lab/{person}_coarse.npy", series[:, :6])
    with pytest.raises(UserError, match=r"must hold \{atlas\}"):
        lab.load("data.atlas=[fine,coarse]")
    lab.sheet["path"] = lab.sheet["person"] + "_{atlas}.npy"
    cohort = lab.load("data.atlas=[fine,coarse]", "data.rows=frames")
    assert {atlas: len(table) for atlas, table in cohort.regions.items()} == {"fine": 8, "coarse": 6}
    lab.assert_read(cohort)


def test_images_are_reduced_with_an_atlas(lab):
    labels = np.kron(np.arange(1, 9).reshape(2, 2, 2), np.ones((2, 2, 2))).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(labels, np.eye(4)), "atlas.nii.gz")

    def paint(path, series):
        image = nibabel.Nifti1Image(series.T[labels - 1], np.eye(4))
        image.header.set_zooms((1, 1, 1, 2.5))
        image.header.set_xyzt_units("mm", "sec")
        nibabel.save(image, path)

    lab.write(paint, ".nii.gz")
    lab.sheet.loc[0, "path"] = "000.npy"  # series and images may be mixed
    lab.sheet["TR"] = [1.0, 1.5, *[None] * 10]
    with pytest.raises(UserError, match=r"lists images, so set data.atlas"):
        lab.load()
    lab.assert_read(cohort := lab.load("data.atlas=atlas.nii.gz"))
    assert list(cohort.scans["tr"][:3]) == [1, 1.5, 2.5]
    assert list(cohort.regions["atlas"]["x"]) == [0.5] * 4 + [2.5] * 4


def test_fetch_warms_the_cache_for_a_run(lab, no_figures, monkeypatch):
    lab.write(np.savetxt, ".1D")
    fetch.run(compose(["action=fetch", *TABLE, *LINEAR, "cache=cache"]))
    assert not Path("outputs").exists()
    monkeypatch.setattr(series_module, "parse_matrix", None)
    monkeypatch.setattr("fmri_cli.data.table.read_sheet", None)
    assert len(read(run(*TABLE, *LINEAR), "predictions.csv")) == 12


def test_a_sample_is_balanced_spread_over_the_ids_and_all_that_is_read(lab):
    Path("lab/002.npy").unlink()
    cohort = lab.load("data.sample=5")
    assert list(cohort.scans["person"]) == ["000", "001", "006", "007"]
    assert set(cohort.listed["reason"]) == {"", "not in data.sample"}


def test_a_moved_sheet_and_an_atlas_of_another_size_are_pointed_out(lab, capsys):
    fetch.run(compose(["action=fetch", *TABLE, *LINEAR, "data.atlas=power264", "cache=cache"]))
    assert "power264 has 264 regions and the series have 8" in capsys.readouterr().out
    shutil.copy("lab/sheet.csv", "moved.csv")
    with pytest.raises(UserError, match=r"None of the files in moved.csv exists, such as 000.npy"):
        cohort_of("data=table", "data.path=moved.csv")


def test_a_warm_cohort_of_images_and_a_workbook_imports_no_reader():
    *_, atlas = painted_table(cohort_of("data.size=4", "data.regions=8"))
    pd.read_csv("scans.csv").to_excel("scans.xlsx", index=False)
    source = Experiment.of(compose(["data=table", "data.path=scans.xlsx", atlas, "baselines=[]"])).source
    load_cohort(source, Cache(Path("cache"), 1e9, Progress()), Progress())
    script = f"""
import sys
from pathlib import Path
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data import abide2, adhd200, bids, external, loading, rest_mdd, synthetic, table
source = table.Table.model_validate_json({source.model_dump_json()!r})
loading.load_cohort(source, Cache(Path("cache"), 1e9, Progress()), Progress())
print(*sys.modules)
"""
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    slow = {"torch", "nilearn", "nibabel", "scipy", "h5py", "requests", "openpyxl", "charset_normalizer"}
    assert not slow & set(imported.split())
