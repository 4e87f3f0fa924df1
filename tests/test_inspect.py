"""`action=inspect`."""

from pathlib import Path

import numpy as np
import pytest

from fmri_cli.actions import inspect
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from tests.derivatives import BIDS, PEOPLE, participants, xcp_d
from tests.helpers import ABIDE, FakeAbide, read, run


def look(*overrides):
    return inspect.run(compose(["action=inspect", "cache=cache", *overrides]))


def auc(folder):
    return read(folder, "confounds.csv").query("metric == 'auc'").set_index("predictor")


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr("fmri_cli.reporting.inspection_figures.write_figures", lambda *_: None)


def test_tables_figures_and_summary_show_what_was_planted(capsys):
    fake = FakeAbide(people=40)
    first, second, third, moved = fake.ids[0], fake.ids[2], fake.ids[4], fake.ids[5]
    fake.write(second, fake.series(first))
    fake.write(third, fake.series(third) * (np.arange(7) != 3))
    fake.table["SITE_ID"] = np.where(fake.table["DX_GROUP"] == 1, "clinic", "$campus$")
    fake.table.loc[moved, "func_mean_fd"] = 0.9
    fake.save_table()
    folder = look(*ABIDE)

    sites = read(folder, "sites.csv").set_index("site")
    assert list(sites.loc["clinic", ["people", "n_autism", "n_control", "scans_left_out"]]) == [19, 19, 0, 1]
    ages = fake.table.drop(moved).query("SITE_ID == 'clinic'")["AGE_AT_SCAN"]
    assert sites.loc["clinic", "age_mean"] == pytest.approx(ages.mean(), abs=1e-4)
    assert read(folder, "exclusions.csv").to_numpy().tolist() == [
        ["motion of 0.2 mm or more", "clinic", "autism", 1],
        ["same series as another scan", "$campus$", "control", 1],
    ]
    assert list(read(folder, "duplicates.csv")["person"]) == [first, second]
    assert read(folder, "dead_regions.csv")[["column", "scans"]].to_numpy().tolist() == [[4, 1]]
    assert auc(folder).loc["site", "value"] == 1
    output = capsys.readouterr().out
    assert "Sites with one class only: $campus$, clinic." in output
    assert "site alone: AUC 1.000" in output
    assert len(list(folder.glob("*.png"))) == len(list(folder.glob("*.pdf"))) == 4
    assert not list(Path().rglob("fits"))

    drawn = (folder / "sites.png").stat().st_mtime_ns
    assert look(*ABIDE) == folder
    assert (folder / "sites.png").stat().st_mtime_ns == drawn


def test_motion_that_gives_the_label_away_is_found_under_any_cv(undrawn):
    fake = FakeAbide(people=40)
    fake.table["func_mean_fd"] = 0.2 - 0.08 * fake.table["DX_GROUP"] + np.linspace(0, 0.05, 40)
    fake.save_table()
    assert auc(look(*ABIDE, "cv=site")).loc["motion", "low"] > 0.9


def test_sex_and_age_that_give_the_label_away_are_found_though_some_are_unknown(undrawn):
    fake = FakeAbide(people=40)
    fake.table["SEX"] = fake.table["DX_GROUP"]
    fake.table["AGE_AT_SCAN"] = 10 * fake.table["DX_GROUP"] + np.linspace(0, 5, 40)
    fake.table.loc[fake.ids[:2], ["SEX", "AGE_AT_SCAN"]] = -9999
    fake.save_table()
    assert (auc(look(*ABIDE)).loc[["sex", "age"], "value"] > 0.9).all()


def test_many_small_sites_that_mean_nothing_score_at_chance(undrawn):
    found = auc(
        look("data.size=600", "data.sites=60", "data.regions=4", "data.length=5", "data.rescanned=0.5")
    )
    assert (found["low"] < 0.5).all()
    np.testing.assert_allclose(found["value"], 0.5, atol=0.07)


def test_a_cohort_without_site_age_sex_or_motion(capsys):
    participants()
    for person in PEOPLE:
        xcp_d(person)
    assert auc(look(*BIDS)).empty
    assert (
        "site alone: the same for everybody\n  sex alone: unknown\n  age alone: unknown"
        in capsys.readouterr().out
    )


def test_three_classes_with_one_of_a_single_person(undrawn, capsys):
    folder = look("data.size=5", "data.classes=3")
    assert list(read(folder, "classes.csv")["people"]) == [2, 2, 1]
    assert "a class has only one person" in capsys.readouterr().out


def test_no_other_results_are_overwritten(undrawn, no_figures):
    run("model=majority", "baselines=[]", "out=run")
    before = Path("run/sites.csv").read_bytes()
    look("out=look")
    for overrides in (["out=run"], ["out=look", "data.size=50"]):
        with pytest.raises(UserError, match="Choose another out"):
            look(*overrides)
    assert Path("run/sites.csv").read_bytes() == before


@pytest.mark.real_data
def test_abide_1(real_data, undrawn):
    folder = look(*ABIDE, f"data.root={real_data}", "data.max_dead=1")
    assert list(read(folder, "classes.csv")["people"]) == [476, 408]
    assert read(folder, "sites.csv")["scans_with_dead_regions"].sum() == 68
    assert read(folder, "duplicates.csv").empty
