"""`data=bids` on series from XCP-D, giga_connectome, HALFpipe and C-PAC."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.data.bids_files import BidsFile
from fmri_cli.data.loading import load_cohort
from tests.derivatives import BIDS, PEOPLE, SPACE, load, noise, participants, stem, write, xcp_d
from tests.painting import IDS, blocks, save


@pytest.fixture
def folder():
    participants()
    return [xcp_d(person) for person in PEOPLE]


def only(cohort):
    (series,) = cohort.series.values()
    return series


def reasons(cohort):
    return cohort.listed[~cohort.listed["included"]].set_index("scan")["reason"].to_dict()


def test_xcp_d_gives_series_motion_repetition_time_and_networks(folder):
    write(f"{stem('01')}_{SPACE}_desc-denoised_bold.json", {"RepetitionTime": 0.8})
    write(f"{stem('01')}_motion.tsv", pd.DataFrame({"framewise_displacement": [0] + [0.25] * 29, "rot_x": 1}))
    write(f"{stem('01')}_{SPACE}_seg-4S_stat-pearsoncorrelation_relmat.tsv", "Node\n")
    write(f"{stem('01')}_{SPACE}_seg-4S_den-91k_stat-mean_timeseries.ptseries.nii.gz", "not read")
    uncovered = noise("02")
    uncovered[:, 3] = np.nan
    xcp_d("02", values=uncovered)
    cohort = load("data.tr=2")
    assert list(cohort.scans["scan"]) == [f"sub-{person}_task-rest" for person in PEOPLE]
    assert list(cohort.scans["tr"]) == [0.8, 2, 2, 2]
    assert cohort.scans["motion"][0] == 0.25
    assert cohort.classes == ("control", "patient")
    assert list(cohort.regions["4S"]["network"][:2]) == ["Vis", "Default"]
    np.testing.assert_allclose(only(cohort)[1], np.nan_to_num(uncovered), rtol=1e-6)
    assert list(cohort.scans["dead_regions"]) == [0, 1, 0, 0]


def test_interpolated_frames_are_dropped_and_censored_series_are_kept(folder):
    flags = np.isin(np.arange(30), (3, 4, 20))
    for person in PEOPLE[:2]:
        write(f"{stem(person)}_outliers.tsv", pd.DataFrame({"framewise_displacement": flags * 1}))
        xcp_d(person, values=noise(person) if person == "01" else noise(person)[~flags])
    for person, series in zip(PEOPLE[:2], only(load()), strict=False):
        np.testing.assert_allclose(series, noise(person)[~flags], rtol=1e-6)
    xcp_d("02", values=noise("02")[:20])
    with pytest.raises(UserError, match=r"sub-02.*20 frames.*has 30 and keeps 27"):
        load()


def test_the_atlas_that_xcp_d_saved_gives_centres(folder):
    names = [f"LH_{('Vis', 'Default')[column % 2]}_{column}" for column in range(8)]
    write(
        "out/atlases/atlas-4S/atlas-4S_dseg.tsv",
        pd.DataFrame({"index": IDS, "label": names, "network_label": "N"}),
    )
    save(f"out/atlases/atlas-4S/atlas-4S_{SPACE}_dseg.nii.gz", blocks())
    assert list(load().regions["4S"].loc[0]) == ["2", "LH_Vis_0", "N", 10, -8, -6]


def test_c_pac_series_come_before_its_images():
    participants()
    for person in PEOPLE:
        for reg in ("36Parameter", "aCompCor"):
            rows = [
                ",".join(f"Mean_{n}" for n in IDS),
                *(",".join(map(str, row)) for row in noise(person, reg)),
            ]
            write(
                f"{stem(person)}_atlas-AAL_{SPACE}_reg-{reg}_desc-Mean_timeseries.1D",
                "#" + "\n".join(rows) + "\n",
            )
        write(f"{stem(person)}_atlas-PNAS_{SPACE}_reg-aCompCor_desc-SpatReg_timeseries.1D", "not read")
        write(f"{stem(person)}_{SPACE}_reg-aCompCor_desc-preproc_bold.nii.gz", "not read")
        write(f"{stem(person)}_{SPACE}_reg-aCompCor_desc-preproc_bold.json", {"RepetitionTime": 1.4})
        write(f"{stem(person)}_desc-FDPower_motion.1D", "0\n0.1\n0.3\n")
        write(f"{stem(person)}_desc-FDJenkinson_motion.1D", "0\n9\n9\n")
    with pytest.raises(UserError, match=r"data.strategy=36Parameter \(4 files\), data.strategy=aCompCor"):
        load()
    cohort = load("data.strategy=acompcor")
    np.testing.assert_allclose(only(cohort)[2], noise("03", "aCompCor"), rtol=1e-6)
    np.testing.assert_allclose(cohort.scans[["motion", "tr"]], [[0.2, 1.4]] * 4)


def test_every_open_choice_is_listed_at_once(folder):
    for person in PEOPLE:
        xcp_d(person, atlas="Gordon")
        xcp_d(person, rest="task-nback")
    with pytest.raises(
        UserError, match=r"data.task=nback \(4 files\), data.task=rest \(8 .*\n.*data.atlas=Gordon"
    ):
        load()
    with pytest.raises(UserError, match=r"fits data.task=movie. There is: data.task=nback"):
        load("data.task=movie")
    assert len(load("data.task=[rest,nback]", "data.atlas=4S").scans) == 8
    assert len(load("data.task=nback").scans) == 4


def test_several_atlases_keep_their_order_and_need_every_file(folder):
    for person in PEOPLE[:3]:
        xcp_d(person, atlas="Gordon")
    cohort = load("data.atlas=[Gordon,4S]")
    assert list(cohort.series) == ["Gordon", "4S"]
    assert reasons(cohort) == {"sub-04_task-rest": "no series in Gordon"}


def test_sessions_and_runs_are_scans_of_one_person_and_echoes_are_a_choice():
    rows = [
        (int(p), f"ses-0{s}", "patient" if int(p) % 2 else "control", 10 + s) for p in PEOPLE for s in (1, 2)
    ]
    write(
        "out/participants.tsv", pd.DataFrame(rows, columns=["participant_id", "session_id", "group", "age"])
    )
    for person in PEOPLE:
        for rest in ("ses-01_task-rest_run-1", "ses-01_task-rest_run-2", "ses-02_task-rest"):
            xcp_d(person, rest=f"{rest}_echo-1")
            xcp_d(person, rest=f"{rest}_echo-2")
    with pytest.raises(UserError, match=r"data.match=echo-1 \(12 files\)"):
        load()
    cohort = load("data.match=echo-2")
    assert list(cohort.people.index) == [f"sub-{person}" for person in PEOPLE]
    assert list(cohort.scans["age"][:3]) == [11, 11, 12]
    assert len(load("data.match=echo-2", "data.session=2").scans) == 4
    with pytest.raises(UserError, match="are the same scan"):
        load("data.match=[echo-1,echo-2]")


def test_joined_runs_do_not_count_twice(folder):
    for rest in ("task-rest_dir-AP_run-1", "task-rest_dir-PA_run-2"):
        xcp_d("01", rest=rest)
    assert reasons(load()) == {"sub-01_task-rest": "joins runs that are also listed"}


def test_two_pipelines_are_a_choice_and_the_raw_dataset_has_the_sheet():
    participants("étude 1/participants.tsv")
    for person in PEOPLE:
        xcp_d(person, folder="étude 1/derivatives/xcp_d")
        xcp_d(person, folder="étude 1/derivatives/xcp_d_old")
    with pytest.raises(UserError, match=r"data.path=.*xcp_d\n.*xcp_d_old"):
        load("data.path='étude 1'")
    assert len(load("data.path='étude 1/derivatives/xcp_d'").people) == 4


def test_a_sheet_as_a_spreadsheet_saves_it_gives_the_same_cohort(folder):
    clean = load().fingerprint
    rows = "".join(f" {int(p)} ;{('Patient', 'control ')[int(p) % 2]}\r\n" for p in PEOPLE).replace("P", "p")
    write("mine.csv", f"\ufeffOur study\r\n\r\nSubject;Outcome\r\n{rows}{rows}")
    assert load("data.participants=mine.csv", "data.columns.label=outcome").fingerprint == clean
    with pytest.raises(UserError, match=r"mine.csv, where data.columns.label names no column.*no labels"):
        load("data.participants=mine.csv")


def test_people_on_one_side_only_are_listed(folder):
    participants(people=("01", "02", "03", "09"))
    assert reasons(load()) == {
        "sub-04_task-rest": "not in the participants sheet",
        "sub-09": "no matching file in the folder",
    }


def test_problems_with_the_sheet_name_their_cause(folder):
    participants(people=("01", "01", "02"))
    with pytest.raises(UserError, match="differing rows for sub-01"):
        load()
    participants(people=("A", "B"))
    with pytest.raises(UserError, match="none of the people in the folder: it has sub-A"):
        load()
    Path("out/participants.tsv").unlink()
    with pytest.raises(UserError, match=r"data\.participants"):
        load()
    with pytest.raises(UserError, match="holds no series"):
        load(f"data.path={write('raw/sub-01/func/sub-01_task-rest_bold.nii.gz', '').parents[2]}")


def test_all_bad_files_are_reported_at_once(folder):
    people = (*PEOPLE, "05", "06")
    participants(people=people)
    paths = [xcp_d(person) for person in people]
    paths[0].unlink()
    paths[0].symlink_to("../.git/annex/gone")
    write(str(paths[1]).replace(".tsv", ".json"), '{"RepetitionTime": 2')
    write(str(paths[2]).replace(".tsv", ".json"), {"RepetitionTime": 2000})
    write(f"{stem('04')}_motion.tsv", "rot_x\tframewise_displacement\n1\t0\n2")
    with pytest.raises(
        UserError, match=r"(?s)4 of.*datalad get.*timeseries.json.*2000.*sub-04_task-rest_motion"
    ):
        load()
    assert list(load("data.damaged=exclude").people.index) == ["sub-05", "sub-06"]


def test_linked_folders_are_followed_once(folder):
    shutil.move("out/sub-04", "elsewhere")
    Path("out/sub-04").symlink_to("../elsewhere")
    Path("out/sub-01/loop").symlink_to("..")
    assert len(load().scans) == 4


_label = st.from_regex(r"[A-Za-z0-9]{1,8}", fullmatch=True)


@given(st.dictionaries(st.sampled_from(["ses", "task", "run", "space", "atlas", "desc"]), _label), _label)
def test_names_give_back_their_entities(entities, person):
    entities = {"sub": person} | entities
    name = "_".join(f"{key}-{label}" for key, label in entities.items())
    file = BidsFile.of(Path(), f"{name}_timeseries.ptseries.nii.gz")
    assert (file.entities, file.suffix, file.ending) == (entities, "timeseries", "ptseries.nii.gz")


def twice(source, first):
    """A sample's files, and the same reversed in time under another id, so that there are two classes."""
    shutil.copytree(source, "out", copy_function=shutil.copyfile)
    Path("out").chmod(0o755)
    for path in Path("out").glob("*_timeseries.tsv"):
        header, *rows = path.read_text().splitlines(keepends=True)
        write(path.with_name(path.name.replace(f"sub-{first}", "sub-99")), "".join([header, *rows[::-1]]))
    participants(people=(first, "99"))


@pytest.mark.real_data
def test_real_xcp_d(real_data):
    twice(real_data / "samples/xcp_d", "01")
    cohort = load()
    assert only(cohort)[0].shape == (100, 19)
    assert only(cohort)[0][0, 0] == np.float32(-0.014440583996474743)
    assert cohort.regions["HCP"]["name"][0] == "CEREBELLUM_LEFT"


@pytest.mark.real_data
def test_real_giga_connectome(real_data):
    twice(real_data / "samples/giga_connectome", "1")
    cohort = load()
    assert [series.shape for series in only(cohort)[:2]] == [(180, 100), (181, 100)]
    assert only(cohort)[1][0, 0] == np.float32(0.22117914)
    assert list(cohort.scans.loc[0, ["tr", "motion"]]) == [2, 0.03]


@pytest.mark.real_data
def test_real_halfpipe(real_data):
    samples = real_data / "samples"
    write("two.tsv", "participant_id\tgroup\nsub-10159\tcontrol\nsub-10171\tpatient\n")
    keys = [f"data.path={samples}/halfpipe", "data.participants=two.tsv"]
    with pytest.raises(UserError, match=r"data.strategy=corrMatrix1 \(1 file\), data.strategy=corrMatrix2"):
        load(*keys)
    cohort = load(
        *keys,
        "data.strategy=[corrMatrix1,corrMatrix2]",
        f"data.atlas_names={samples}/halfpipe/atlas-Schaefer2018Combined_dseg.tsv",
    )
    assert only(cohort)[0].shape == (152, 434)
    assert list(cohort.scans["dead_regions"]) == [28, 28]
    np.testing.assert_allclose(cohort.scans[["tr", "motion"]], [[2, 0.1621], [2, 0.3424]], atol=1e-4)
    assert cohort.regions["schaefer400"]["network"][0] == "VisCent"


@pytest.mark.real_data
def test_real_participants_sheets(real_data):
    for name, keys, sizes in (
        ("ds002748", [], {"depr": 51, "control": 21}),
        ("ds000030", ["data.classes=[CONTROL,SCHZ]"], {"CONTROL": 130, "SCHZ": 50}),
    ):
        sheet = real_data / "samples/participants" / name / "participants.tsv"
        for person in pd.read_csv(sheet, sep="\t")["participant_id"]:
            xcp_d(person.removeprefix("sub-"), folder=name)
        people = load(f"data.path={name}", f"data.participants={sheet}", *keys).people
        assert people["label"].value_counts().to_dict() == sizes
        assert people[["age", "sex"]].notna().all(axis=None)


def test_cached_sidecars_and_sheets_follow_their_files():
    participants()
    series = [xcp_d(person) for person in PEOPLE]
    source, cache = (
        Experiment.of(compose([*BIDS, "baselines=[]"])).source,
        Cache(Path("cache"), 1e9, Progress()),
    )

    def first():
        return list(load_cohort(source, cache, Progress()).scans.loc[0, ["label", "frames", "tr"]].fillna(0))

    assert first() == ["control", 30, 0]
    write(f"{stem('01')}_outliers.tsv", pd.DataFrame({"framewise_displacement": np.eye(30)[3]}))
    write(series[0].with_suffix(".json"), {"RepetitionTime": 2})
    assert first() == first() == ["control", 29, 2]
    write(series[0].with_suffix(".json"), {"RepetitionTime": 0.8})
    participants(people=(*PEOPLE[::-1], "05"))
    assert first() == ["patient", 29, 0.8]
