"""The leaderboard, on runs that are made once for the whole file."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import fmri_cli
from fmri_cli.core.errors import UserError
from fmri_cli.reporting.comparing.output import FILES
from fmri_cli.reporting.runs import load_run
from tests.helpers import read, run

BASE = [
    "model=linear",
    "data.size=48",
    "data.regions=7",
    "data.length=50",
    "cv.folds=4",
    "baselines=[majority]",
]
RUNS = {
    "same/log": [],
    "same/log-again": ["seed=1"],
    "same/pearson": ["connectivity=pearson"],
    "other/splits": ["cv.seed=1"],
    "other/people": ["data.size=40"],
    "other/shuffled": ["data.shuffle_labels=true"],
    "other/published": ["protocol=published"],
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fmri_cli.reporting.figures.write_figures", lambda *_: None)
        patch.setattr("fmri_cli.reporting.report.write_report", lambda *_: None)
        for name, keys in RUNS.items():
            run(*BASE, *keys, f"out={root / name}", f"cache={root / '.cache'}")
    return root


@pytest.fixture(autouse=True)
def _no_page(monkeypatch):
    monkeypatch.setattr("fmri_cli.reporting.comparing.page.write_figure_and_page", lambda *_: None)


def compare(*places, **keys):
    return fmri_cli.compare(list(places), out="out", **keys)


def test_the_command_writes_every_file_without_torch(runs):
    script = "import sys; from fmri_cli.cli import main; main(); assert 'torch' not in sys.modules"
    keys = ["action=compare", f"runs={runs}", "out=out", "permutations=99"]
    done = subprocess.run([sys.executable, "-c", script, *keys], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(Path("out", name).exists() for name in FILES)
    leaked = json.loads((runs / "other/published/run.json").read_text())["leaked_people"]
    texts = [Path("out", name).read_text() for name in FILES if name[-3:] not in ("png", "pdf")]
    for text in (done.stdout, *texts[:-1]):
        assert leaked > 1 and f"{leaked} test people were also in training" in text
    assert "nothing refitted" in done.stdout


def test_seeds_share_a_row_and_the_best_is_marked(runs):
    table = compare(runs / "same").set_index("name")
    assert sorted(table.index) == ["linear connectivity=log", "linear connectivity=pearson", "majority"]
    assert table.loc["linear connectivity=log", "seeds"] == 2
    assert list(table["selected"]) == [True, False, False] and table["value"].is_monotonic_decreasing
    pearson = fmri_cli.load_run(runs / "same/pearson").score()
    assert tuple(table.loc["linear connectivity=pearson", ["value", "low", "high"]]) == pearson
    assert list(table["difference"]) == pytest.approx(list(table["value"] - table["value"].max()))
    assert table.notna().all(axis=None)
    pairs = read("out", "pairs.csv")
    assert len(pairs) == 3 and pairs["p_adjusted"].min() == pytest.approx(3 * pairs["p"].min())
    assert not compare(runs / "same/log")["selected"].any()


def test_against_names_the_reference(runs):
    table = compare(runs / "same", against="majority", metric="accuracy")
    assert set(table["against"]) == {"majority"} and len(read("out", "pairs.csv")) == 2
    assert list(table["difference"]) == pytest.approx(list(table["accuracy"] - 0.5))
    assert set(compare(runs / "same", against="pearson")["against"]) == {"linear connectivity=pearson"}
    for keys, message in [
        ({"against": "linear"}, "fits several rows"),
        ({"against": "svm"}, "none of the rows"),
        ({"metric": "roc"}, "'accuracy', 'balanced_accuracy'"),
    ]:
        with pytest.raises(UserError, match=message):
            compare(runs / "same", **keys)


@pytest.mark.usefixtures("no_figures")
def test_other_splits_stand_apart_and_the_advice_pairs_them(runs):
    table = compare(runs).query("kind == 'run'")
    rows = {Path(row.path).name: row for row in table.itertuples()}
    assert table["group"].nunique() == 5 and rows["published"].group == 5
    assert "again with cv.seed=0." in rows["splits"].note and "Shuffled" in rows["shuffled"].note
    assert table["p_refitted"].notna().sum() == 1
    (people,) = Path("out").glob("people-*.csv")
    assert f"data.people={people.name}" in rows["people"].note
    again = run(*BASE, f"data.people={people}")
    assert set(compare(again, runs / "other/people")["group"]) == {1}


def test_a_large_sweep_counts_its_pairs_with_baselines_apart(runs):
    for number in range(21):
        shutil.copytree(runs / "same/log", f"many/{number}", ignore=shutil.ignore_patterns("fits"))
    table = compare("many")
    assert table["name"].is_unique and list(table["p"][:21]) == [1] * 21
    assert table["p_adjusted"].iloc[-1] == pytest.approx(min(1, 21 * table["p"].iloc[-1]))


@pytest.mark.usefixtures("no_figures")
def test_runs_without_a_result_are_listed_with_their_logs(runs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("fmri_cli.reporting.results.Results.tables", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(*BASE, "out=all/failed")
    with pytest.raises(UserError, match=r"(?s)No finished run.*ZeroDivisionError.*error\.log"):
        compare("all")
    good, cut, stopped = (
        shutil.copytree(runs / "same/log", Path("all", n)) for n in ("good", "cut", "stopped")
    )
    (cut / "predictions.csv").write_text((good / "predictions.csv").read_text()[:900])
    (stopped / "run.json").write_text(
        (good / "run.json").read_text().replace('"finished": true', '"finished": false')
    )
    Path("all/1.log").write_text("killed")
    Path("all/1.failed.json").write_text(
        json.dumps({"overrides": ["seed=3"], "error": "Killed", "log": "1.log"})
    )
    assert set(compare("all")["path"]) == {"all/good"}
    assert read("out", "problems.csv").fillna("")[["path", "state", "log"]].to_numpy().tolist() == [
        ["all/1.failed.json", "failed", "all/1.log"],
        ["all/cut", "unreadable", ""],
        ["all/failed", "failed", "all/failed/error.log"],
        ["all/stopped", "unfinished", ""],
    ]
    assert "Traceback" in Path("all/failed/error.log").read_text()
    assert "error" not in fmri_cli.load_run(run(*BASE, "out=all/failed")).facts
    assert not Path("all/failed/error.log").exists()


def test_nothing_else_is_overwritten(runs):
    with pytest.raises(UserError, match=r"run\.json"):
        fmri_cli.compare(runs / "same", out=runs / "same/log")
    with pytest.raises(UserError, match="does not exist"):
        compare("nowhere")


@pytest.fixture
def theirs(runs):
    """A run's predictions as another tool would write them."""
    ours = fmri_cli.load_run(runs / "same/log").predictions
    columns = {"Subject": ours["person"].str.upper(), "y_true": 1 * (ours["label"] == "patient")}
    table = pd.DataFrame(columns | {"Fold": "F" + (4 - ours["fold"]).astype(str), "prob": ours["p_patient"]})
    return table.sample(frac=1, random_state=0)


def test_another_tools_predictions_join_the_runs_with_their_folds(runs, theirs):
    Path("=tool_1").mkdir()
    theirs.to_csv("=tool_1/predictions.csv", index=False, sep=";", decimal=",")
    row = compare(runs / "same/log", "=tool_1").set_index("name").loc["=tool_1"]
    assert (row["value"], row["low"], row["high"]) == pytest.approx(
        fmri_cli.load_run(runs / "same/log").score()
    )
    assert (row["group"], row["difference"], row["p"], row["protocol"]) == (1, 0, 1, "unchecked")
    assert ",'=tool_1," in Path("out/comparison.csv").read_text()
    assert r"=tool\_1" in Path("out/comparison.tex").read_text()
    shutil.copy(runs / "other/published/predictions.csv", "leaky.csv")
    assert compare(runs / "same/log", "leaky.csv").iloc[-1][["group", "protocol"]].tolist() == [
        2,
        "published",
    ]


def test_predictions_on_other_terms_are_not_paired(runs, theirs):
    changed = {
        "its folds differ": theirs.assign(Fold=range(48)).eval("Fold = Fold % 4"),
        "it has no fold column": theirs.drop(columns="Fold"),
        "it tests other people": theirs[1:],
        "its labels differ": theirs.assign(y_true=theirs["y_true"].map({0: "patient", 1: "control"})),
    }
    for cause, table in changed.items():
        table.to_csv("tool.csv", index=False)
        row = compare(runs / "same/log", "tool.csv").iloc[-1]
        assert row["group"] == 2 and cause in row["note"]


def test_bad_predictions_are_refused_by_their_cause(theirs):
    changed = {
        "must not be listed twice": pd.concat([theirs, theirs[:1]]),
        "from 0 to 1": theirs.assign(prob=100 * theirs["prob"]),
        "whose probability is prob": theirs.assign(y_true=2 - theirs["y_true"]),
        "needs a column such as p_1": theirs.drop(columns="prob"),
        "must be 1": theirs.assign(p_0=0.9, p_1=0.9),
        "two or more classes": theirs.assign(y_true=1),
    }
    for message, table in changed.items():
        table.to_csv("tool.csv", index=False)
        with pytest.raises(UserError, match=message):
            compare("tool.csv")


def test_the_parent_of_some_runs_is_told_from_a_run(runs):
    with pytest.raises(UserError, match=r"no run.json. Did you mean .*same"):
        load_run(runs / "same")
