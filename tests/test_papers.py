"""`action=reproduce`: the four papers on a tiny simulated cohort, and what every reproduction must do."""

import html
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from omegaconf import OmegaConf

from fmri_cli.actions.paper_commands import Commands
from fmri_cli.actions.reproduce import Request, reproduce
from fmri_cli.actions.sections import own_settings
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.core.progress import Progress
from fmri_cli.papers import clock
from fmri_cli.papers.declaration import COLUMNS
from fmri_cli.reporting.runs import load_run
from tests.helpers import NOWHERE, ROOT, FakeAbide, command, options

TINY = [
    "quick=true",
    "data=synthetic",
    "data.size=24",
    "data.regions=8",
    "data.sites=1",
    "data.rescanned=0.4",
]
SMALLER = {
    "paper_gnn_lstm": ["data.length=64", "model.hidden=2", "train.batch_size=32"],
    "paper_ensemble": ["data.length=20", "data.size=21", "features.graph.k=3"],
    "paper_skip_vote": [
        "data.length=30",
        "features.segments.count=7",
        "train.batch_size=64",
        "data.sample=null",
    ],
    "paper_volume": ["data.length=40", "data.rescanned=0", "features.volumes.size=4", "model.regions=5"],
}


def arguments(paper, *overrides):
    given = ("action=reproduce", f"experiment={paper}", "device=cpu", "cache=cache", *overrides)
    return list({override.partition("=")[0]: override for override in given}.values())


def make(paper, *overrides):
    typed = arguments(paper, *overrides)
    return reproduce(compose(typed), typed)


def tiny(paper, *overrides):
    return make(paper, *TINY, *SMALLER[paper], *overrides)


def commands_of(paper, *overrides):
    typed = arguments(paper, *overrides)
    request = own_settings(compose(typed), Request)
    return Commands(request.paper, request.quick, typed)


def read(folder, name):
    return pd.read_csv(folder / f"{name}.csv", dtype={"paper": str}, keep_default_na=False, na_values=[""])


def run_of(folder, line, column):
    return load_run(folder.parent / "runs" / line[f"{column}_run"])


def check_whole(name):
    """Make all of a paper, and check what holds for each of its tables."""
    folder, paper = tiny(name), commands_of(name).paper
    assert folder.parent == Path("outputs/papers", name.removeprefix("paper_"))
    page = html.unescape((folder / "index.html").read_text())
    assert "not asked for" not in page
    for key, table in paper.tables.items():
        assert page.count(table.title) >= 2
        if table.kind == "analysis":
            assert list((folder / key).glob("*.png")) or "Skipped" in page.rpartition(table.title)[2][:80]
        if table.kind in ("text", "analysis"):
            continue
        assert (folder / f"{key}.pdf").exists() == (table.figure or table.kind == "roc")
        for text in ((folder / f"{key}.{suffix}").read_text() for suffix in ("csv", "md", "tex")):
            assert "QUICK" in text and "data.size=2" in text
            assert table.kind == "settings" or ("DATA: synthetic" in text and "Simulated" in text)
            assert table.kind not in ("scores", "confusion", "tests") or "also in training" in text
        if table.kind == "scores":
            check_scores(folder, key, paper)
    return folder


def check_scores(folder, key, paper):
    lines, reported = read(folder, key), paper.reported.get(key)
    ours = lines[lines["strict_run"].notna()]
    assert (ours["strict_n"] > 0).all()
    accuracy = ours.query("quantity == 'Accuracy'")
    assert accuracy["strict"].between(accuracy["strict_low"], accuracy["strict_high"]).all()
    if reported:  # each of the paper's numbers has found its cell, and nothing else stands in that column
        numbers = {value for row in (reported.rows | reported.others).values() for value in row if value}
        assert set(lines["paper"].dropna()) - {"not available"} == numbers
        assert lines.dropna(subset="paper")["paper_source"].str.contains("doi:").all()
    line = ours.dropna(subset="published_run").iloc[-1]
    runs = {column: run_of(folder, line, column) for column in COLUMNS}
    assert [(run.strict, run.facts["shuffled_labels"]) for run in runs.values()] == [
        (False, False),
        (True, False),
        (False, True),
    ]
    for other in ("strict", "shuffled"):
        differing = {k for k, v in runs[other].settings.items() if v != runs["published"].settings[k]}
        assert differing <= {"protocol.name", "data.shuffle_labels"}


def test_every_paper_has_a_preset_and_is_tested():
    assert options("paper") == sorted(SMALLER) and set(SMALLER) <= set(options("experiment"))


def test_gnn_lstm():
    folder = check_whole("paper_gnn_lstm")
    ablation = read(folder, "table5").set_index(["model", "quantity"])
    line = ablation.loc["GNN-LSTM (pool)", "Sensitivity"]
    run = run_of(folder, line, "strict")
    assert line["paper"] == "0.7647" and (run.settings["model.skip"], run.settings["model.pool"]) == (1, "dg")
    assert line[["strict", "strict_low", "strict_high"]].tolist() == pytest.approx(run.score("sensitivity"))
    assert line["strict_n"] == len(run.predictions)
    assert line["strict_run"] == read(folder, "fig12").query("model == 'P = 1'")["strict_run"].iloc[0]

    ours = ablation.loc["Our defaults", "Accuracy"]
    defaults = run_of(folder, ours, "strict")
    assert pd.isna(ours["published"]) and defaults.settings["connectivity"] == "log"
    assert defaults.facts["split_fingerprint"] == run.facts["split_fingerprint"]
    assert (
        "| Kang 2023 (Pearson, dynamic) | Sensitivity | NA | not reimplemented |"
        in (folder / "table3.md").read_text()
    )
    assert list((folder / "fig6").glob("*.png")) and list((folder / "fig7_11").glob("*.png"))
    assert not list(run.path.glob("*.png")) and run.facts["baselines"] == []


def test_ensemble():
    folder = check_whole("paper_ensemble")
    lines = read(folder, "fig5").query("quantity == 'Accuracy'").set_index("sampling")
    up, down = lines.loc["upsampled"], lines.loc["downsampled"]
    assert (up["paper"], down["paper"]) == ("71.18", "70.24")
    assert up["published_n"] > up["strict_n"] == down["strict_n"] > down["published_n"]
    run = run_of(folder, up, "published")
    assert up["published_leaked_people"] == run.facts["leaked_people"]
    assert up["published"] == pytest.approx(100 * (run.units["label"] == run.units["predicted"]).mean())


def test_skip_vote():
    folder = check_whole("paper_skip_vote")
    lines = read(folder, "splits").query("model == 'SVM' and scored == 'voted'").set_index("split")
    leaked = lines["published_leaked_people"]
    assert 24 >= leaked["by segment"] > leaked["by scan"] > leaked["by person"] == 0
    assert lines["strict_run"].nunique() == 1

    modes = read(folder, "table2").query("quantity == 'Accuracy' and task == 'ADHD vs control'")
    augmented, baseline = modes.iloc[0], modes.iloc[1]
    scans = run_of(folder, baseline, "published").units
    first = scans[scans["scan"].str.endswith("run1")]
    assert augmented["published_n"] == len(scans) > baseline["published_n"] == 24
    assert baseline["published"] == pytest.approx(100 * (first["label"] == first["predicted"]).mean())

    confusion = read(folder, "table7").query(
        "task == 'Three classes' and model == 'SVM' and split == 'by scan'"
    )
    segments = run_of(folder, confusion.iloc[0], "strict").units.query("level == 'segment'")
    expected = pd.crosstab(segments["label"], segments["predicted"], normalize="index").stack()
    assert len(confusion) == 9 and confusion["strict"].sum() == pytest.approx(300)
    for (label, called), share in expected.items():
        assert confusion.set_index("quantity")["strict"][f"{label} called {called}"] == pytest.approx(
            100 * share
        )


def test_the_balanced_task_thins_the_test_folds_only_as_published():
    folds = read(tiny("paper_skip_vote", "tables=table1", "data.size=25", "data.rescanned=0"), "table1")
    sizes = folds.query("Task == 'ADHD vs control, balanced'").groupby("Class")
    assert sizes["Ours, its protocol"].sum().tolist() == [12, 12]
    assert sizes["Ours, strict"].sum().tolist() == [13, 12]


def test_volume():
    folder = check_whole("paper_volume")
    tests = read(folder, "table6").set_index(["model", "quantity"])
    scores = read(folder, "table5").query("quantity == 'Accuracy'").set_index("model")["strict"]
    stand_in = "CNN-LSTM-GCN (stand-in)"
    assert tests["strict"][stand_in, "Gain in accuracy"] == pytest.approx(
        scores["Volume model"] - scores[stand_in]
    )
    assert 0.5 <= tests["strict"][stand_in, "p"] <= tests["strict"][stand_in, "FDR"] <= 1  # two folds
    assert tests["paper"]["ASD-DiagNet", "p"] == "4.1e-5" and pd.isna(tests["strict"]["ASD-DiagNet", "p"])
    assert read(folder, "table2").iloc[-1][["Site", "Labelled patient"]].tolist() == ["All", 8]  # QUICK
    assert "no numerical match" in (folder / "table5.tex").read_text()


def test_a_second_command_makes_only_what_is_missing(capsys):
    chosen = "tables=[table2,TABLE3]"
    tiny("paper_skip_vote", chosen, "dry_run=true")
    assert (
        "need 18 fits in 9 runs: 0 are finished" in capsys.readouterr().out and not Path("outputs").exists()
    )
    folder = tiny("paper_skip_vote", chosen)
    said, before = capsys.readouterr().out, (folder / "table2.csv").read_bytes()
    assert said.index("need 18 fits") < said.index("Estimated time")
    fits = sorted(folder.parent.glob("runs/*/fits/svm/*.json"))
    fits.pop().unlink()
    stamps = [fit.stat().st_mtime_ns for fit in fits]
    tiny("paper_skip_vote", chosen)
    assert "17 are finished, and 1 are to be made" in capsys.readouterr().out
    assert (
        stamps == [fit.stat().st_mtime_ns for fit in fits] and before == (folder / "table2.csv").read_bytes()
    )


def test_a_missing_dataset_skips_its_tables_only_and_an_added_model_gets_the_same_folds():
    FakeAbide()
    status, said, errors = command(
        *arguments("paper_gnn_lstm", "quick=true", "data.frames=null", "features.windows.step=null"),
        *("tables=[sizes,table4]", "extra=edge_mlp", f"data.url={NOWHERE}", "+data.path=absent"),
        *("+data.phenotypes=absent.csv", "--config-dir", str(ROOT / "examples")),
    )
    assert status == 1 and "1 of 2 tables and figures were skipped" in errors, errors
    assert "table4: " in errors and "absent" in errors and "need 3 fits" in said
    (folder,) = Path("outputs/papers/gnn_lstm").glob("quick-changed-*")
    assert "Skipped." in (folder / "index.html").read_text() and not (folder / "table4.csv").exists()
    sizes = read(folder, "sizes").set_index("Model")
    runs = {run.model: run for run in map(load_run, (folder.parent / "runs").iterdir())}
    hidden = runs["edge_mlp"].settings["model.hidden"]
    assert hidden != 8  # QUICK leaves a user's model its own size
    assert sizes["Parameters"]["edge_mlp (added)"] == (21 + 1) * hidden + (hidden + 1) * 2
    assert sizes["Seconds a fit"].max() > 0 and not sizes["marks"].str.contains("DATA").any()
    assert runs["edge_mlp"].facts["split_fingerprint"] == runs["gnn_lstm"].facts["split_fingerprint"]


def test_missing_data_says_how_to_get_it():
    with pytest.raises(UserError, match=r"(?s)table2: There is no ADHD200.*Register"):
        make("paper_skip_vote", "tables=[table2,settings]")
    assert "Register" in Path("outputs/papers/skip_vote/index.html").read_text()
    assert Path("outputs/papers/skip_vote/settings.md").exists()
    with pytest.raises(UserError, match=r"\+data.path=<the sheet>"):
        make("paper_volume", "tables=abide2")
    with pytest.raises(UserError, match="There is no ADHD200"):
        make("paper_skip_vote", "tables=table2", "dry_run=true")


@pytest.mark.real_data
def test_substitute_data_is_marked_in_each_row(real_data):
    folder = make("paper_skip_vote", "tables=cohort", f"data.root={real_data}")
    assert (folder / "cohort.md").read_text().count("the Athena series (substitute) |") == 3
    assert read(folder, "cohort")[["People, paper", "People, ours"]].sum().tolist() == [176, 186]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("tables=[table99]", "tables names table99. Choose from cohort"),
        ("model=svm", "extra=svm adds one"),
        ("protocol=published", "a column for either protocol"),
        ("+train.epoch=3", "No run of these tables has the setting train.epoch"),
        ("paper.tables.table2.using=[statik]", "table table2 names statik"),
        ("out=mine", "did not make .table2.tex"),
    ],
)
def test_mistakes_are_named(override, message):
    Path("mine").mkdir()
    Path("mine/table2.tex").write_text("my own")
    with pytest.raises(UserError, match=message):
        make("paper_skip_vote", "tables=table2", override)


@pytest.mark.parametrize("paper", SMALLER)
def test_quick_reads_few_people_in_every_run(paper):
    commands = commands_of(paper, "quick=true")
    rows = commands.paper.rows(commands.paper.tables["sizes"])
    samples = {commands.config(commands.of(row, "strict")).data.sample for row in rows}
    assert len(samples) == 1 and samples.pop() <= (16 if paper == "paper_volume" else 120)


def test_a_paper_must_be_named():
    with pytest.raises(UserError, match="set experiment to one of paper_ensemble"):
        reproduce(compose(["action=reproduce"]), ["action=reproduce"])


def test_typed_settings_reach_every_run_but_never_falsify_a_row():
    commands = commands_of("paper_skip_vote", "model.filters=3", "train.epochs=4", "cv.folds=3")
    rows = commands.paper.rows(commands.paper.tables["table5"])[::2]
    configs = [commands.config(commands.of(row, "strict")) for row in rows]
    assert [config.model.filters for config in configs] == [32, 64, 128, 3, 3, 3]
    assert {(config.train.epochs, config.cv.folds) for config in configs} == {(4, 3)}
    assert commands.variant.marks == [
        "Changed from the declared settings: model.filters=3 train.epochs=4 cv.folds=3."
    ]


@pytest.mark.parametrize(("paper", "table"), [("paper_gnn_lstm", "fig13"), ("paper_ensemble", "supplement4")])
def test_a_listed_command_composes_to_its_run(paper, table):
    commands = commands_of(paper, "cache='null'", "confounds=[age,sex]", "data.root='/my data/é,1'")
    for row in commands.paper.rows(commands.paper.tables[table])[-6:][::5]:
        found = commands.of(row, row.columns("scores")[-1])
        typed = compose(shlex.split(str(found)))
        assert OmegaConf.to_container(typed) == OmegaConf.to_container(commands.config(found))


def test_the_estimate_does_not_wait_for_the_first_run(monkeypatch):
    said, now = [], [0.0]
    monkeypatch.setattr(clock.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(Progress, "note", lambda _, text: said.append(text))
    timer = clock.Clock(Progress())
    timer.expect("net", 100)
    timer.expect("net", 300)
    with timer.run("first", "net", 100), timer.task("Fitting net", 2) as advance:
        now[0] = 30
        advance(0.2)  # a fortieth of all the work
        assert said[-1].startswith("Estimated time: about 20 min")
        now[0] = 120
    with timer.run("second", "net", 300):
        assert said[-1] == "second (about 6 min left)"


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_targets_are_thin_calls(monkeypatch):
    monkeypatch.setenv("DATA", "/scratch")
    monkeypatch.delenv("MAKEFLAGS", raising=False)

    def calls(*words):
        printed = subprocess.check_output(["make", "--dry-run", "INSTALLED=", *words], cwd=ROOT, text=True)
        return [shlex.split(line)[1:] for line in printed.splitlines() if "fmri-run " in line]

    assert sorted(calls("papers", "QUICK=0")) == [
        ["action=reproduce", f"experiment={n}"] for n in sorted(SMALLER)
    ]
    (call,) = calls("paper-volume", "QUICK=1", "DATA=synthetic", "EXTRA=a,b", "TABLES=ecc", "ARGS=seed=1")
    assert call[2:] == ["quick=true", "data=synthetic", "extra=[a,b]", "tables=[ecc]", "seed=1"]
