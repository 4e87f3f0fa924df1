import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from fmri_cli.core.errors import UserError
from fmri_cli.data.rest_mdd import WORKBOOK
from tests.helpers import cohort_of
from tests.releases import noise, reasons, series_of

MDD = ["data=rest_mdd", "data.min_site=2", "data.atlas_url=http://127.0.0.1:9"]
FOLDER = Path("data/études/REST-meta-MDD-Phase1-Sharing")
# id: first episode, on medication
PATIENTS = {
    "S1-1-0001": (1, -1),
    "S1-1-0002": (1, 2),
    "S1-1-0003": (-1, 1),
    "S1-1-0004": (-1, "[]"),
    "S1-1-0005": (1, 1),
    "S1-1-0006": (1, -9999),
    "S19-1-0001": (1, -1),
    "S19-1-0002": (None, None),
    "S2-1-0001": (1, -1),
}
CONTROLS = ["S1-2-0001", "S1-2-0002", "S1-2-0003", "S19-2-0001", "S19-2-0002", "S2-2-0001", "S2-2-0002"]


def signals(person):
    return noise(list(person.encode()), 10, 1568 if person.startswith("S19") else 1833)


def path_of(person, folder="ROISignals_FunImgARCWF"):
    return FOLDER / "Results" / folder / f"ROISignals_{person}.mat"


def write(person, values, **where):
    path_of(person, **where).parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path_of(person, **where), {"ROISignals": values.astype(float)})


def motion_file(person):
    return FOLDER / "RealignParameter" / person / f"FD_Jenkinson_{person}.txt"


def write_workbook(patients=PATIENTS):
    columns = ["If first episode?", "On medication?"]
    mdd = pd.DataFrame(list(patients.values()), columns=columns).assign(ID=list(patients), Sex=2, Age=30)
    controls = pd.DataFrame(
        {"ID": CONTROLS, "Sex": [1, 0, "[]", 1, 1, 1, 1], "Age": [0, -9999, 40, 70, 40, 40, 40]}
    )
    with pd.ExcelWriter(FOLDER / WORKBOOK) as book:
        mdd.to_excel(book, sheet_name="MDD", index=False)
        controls.to_excel(book, sheet_name="Controls", index=False)


@pytest.fixture(autouse=True)
def _release(_isolated):
    for person in [*PATIENTS, *CONTROLS, "S4-1-0001"]:
        write(person, signals(person))
        motion_file(person).parent.mkdir(parents=True)
        motion_file(person).write_text("   0.0000000e+00\r\n   1.0000000e-01\r\n   2.0000000e-01\r\n")
    write_workbook()


def test_the_workbook_and_the_default_rules():
    cohort = cohort_of(*MDD)
    small = "its site has fewer than data.min_site=2 people of a class"
    assert {scan: reason for scan, reason in reasons(cohort).items() if reason} == {
        "S4-1-0001": "site S4 repeats S14",
        **dict.fromkeys(["S2-1-0001", "S2-2-0001", "S2-2-0002"], small),
    }
    assert cohort.classes == ("control", "depression")
    people = cohort.people.loc[["S1-1-0001", *CONTROLS[:3]]]
    assert people["label"].tolist() == ["depression", "control", "control", "control"]
    assert people["sex"].fillna("").tolist() == ["female", "male", "", ""]
    np.testing.assert_allclose(people[["age", "motion"]].T, [[30, np.nan, np.nan, 40], [0.1] * 4])
    assert cohort.regions["dosenbach160"]["network"].nunique() == 6


def test_column_blocks_in_both_widths():
    blocks = {"aal": (1, 116), "ho112": (117, 228), "ho_cortical": (117, 212), "ho_subcortical": (213, 228)}
    blocks |= {"cc200": (229, 428), "zalesky980": (429, 1408), "dosenbach160": (1409, 1568)}
    cohort = cohort_of(*MDD, f"data.atlas=[{','.join(blocks)}]")
    for atlas, (first, last) in blocks.items():
        for person in ("S1-1-0001", "S19-2-0001"):
            np.testing.assert_array_equal(
                series_of(cohort, person, atlas), signals(person)[:, first - 1 : last]
            )
    power = cohort_of(*MDD, "data.atlas=power264")
    np.testing.assert_array_equal(series_of(power, "S1-1-0001"), signals("S1-1-0001")[:, 1569:])
    assert reasons(power)["S19-2-0001"] == "its file has no power264 columns"


@pytest.mark.parametrize(
    ("task", "subgroups", "sizes"),
    [
        ("fedn_vs_control", "site_matched", {"control": 3, "first_episode": 2}),
        ("fedn_vs_control", "pooled", {"control": 5, "first_episode": 3}),
        ("recurrent_vs_control", "site_matched", {"control": 3, "recurrent": 2}),
        ("fedn_vs_recurrent", "pooled", {"recurrent": 2, "first_episode": 3}),
    ],
)
def test_tasks(task, subgroups, sizes):
    cohort = cohort_of(*MDD, f"data.task={task}", f"data.subgroups={subgroups}")
    assert (cohort.classes, cohort.people["label"].value_counts().to_dict()) == (tuple(sizes), sizes)


@pytest.mark.parametrize("rule", ["motion", "people", "ages"])
def test_a_site_is_counted_after_the_other_rules(rule):
    assert "S19" in set(cohort_of(*MDD).people["site"])
    if rule == "motion":
        motion_file("S19-2-0001").write_text("0.2\n0.3\n")
    Path("ids.txt").write_text("\n".join({*PATIENTS, *CONTROLS, "S4-1-0001"} - {"S19-2-0001"}))
    keys = {"motion": [], "people": ["data.people=ids.txt"], "ages": ["data.ages=[18,65]", "data.min_site=1"]}
    cohort = cohort_of(*MDD, *keys[rule])
    assert ("S19-2-0001" in cohort.people.index, "S19-1-0001" in cohort.people.index) == (
        False,
        rule == "ages",
    )


def test_duplicated_scans():
    write("S1-1-0002", signals("S1-1-0001"))
    write("S1-2-0001", signals("S1-1-0003"))
    found = reasons(cohort_of(*MDD))
    assert (found["S1-1-0001"], found["S1-1-0002"]) == ("", "same series as S1-1-0001")
    assert found["S1-1-0003"] == found["S1-2-0001"] == "shares a series with a person who has another label"


def test_global_signal_regression_and_a_workbook_one_level_up():
    for person in [*PATIENTS, *CONTROLS]:
        write(person, -signals(person), folder="ROISignals_FunImgARglobalCWF")
    (FOLDER / WORKBOOK).rename(FOLDER.parent / WORKBOOK)
    cohort = cohort_of(*MDD, "data.strategy=global", "data.atlas=aal", f"data.path='{FOLDER}'")
    np.testing.assert_array_equal(series_of(cohort, "S1-1-0001"), -signals("S1-1-0001")[:, :116])


def test_only_faults_in_what_is_used_count():
    elsewhere = signals("S1-1-0001")
    elsewhere[3, 0] = np.nan
    write("S1-1-0001", elsewhere)
    write("S1-1-0002", signals("S1-1-0002")[:, :1700])
    path_of("S1-1-0003").write_bytes(path_of("S1-1-0003").read_bytes()[:5000])
    with pytest.raises(
        UserError, match=r"(?s)^2 of.*0002\.mat: it has 1700 columns.*0003\.mat: it is cut off"
    ):
        cohort_of(*MDD)
    motion_file("S1-1-0004").write_text("")
    with pytest.raises(UserError, match=r"FD_Jenkinson_S1-1-0004\.txt: it is not one column"):
        cohort_of(*MDD)
    found = reasons(cohort_of(*MDD, "data.damaged=exclude"))
    assert [scan[-1] for scan, reason in found.items() if reason.startswith("damaged")] == ["2", "3", "4"]


def test_a_control_on_the_patients_sheet_is_refused():
    write_workbook(PATIENTS | {"S1-2-0009": (1, 1)})
    with pytest.raises(UserError, match=r"on MDD must be like S1-1-0001, but row 11 has 'S1-2-0009'"):
        cohort_of(*MDD)


def test_missing_parts_are_explained():
    shutil.rmtree(FOLDER / "RealignParameter")
    with pytest.raises(UserError, match=r"RealignParameter.*data\.max_motion=null"):
        cohort_of(*MDD)
    assert len(cohort_of(*MDD, "data.max_motion=null").people) == 13
    (FOLDER / WORKBOOK).unlink()
    with pytest.raises(UserError, match=f"There is no {WORKBOOK}"):
        cohort_of(*MDD)
    shutil.rmtree("data")
    with pytest.raises(UserError, match=r"(?s)Apply at .*scidb.*Phase1-Sharing\.zip.*data/rest_mdd"):
        cohort_of(*MDD)
