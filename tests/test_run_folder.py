"""What a run writes, and when two commands are the same run."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from safetensors import safe_open

from fmri_cli.core.errors import UserError
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.reporting.folder import FILES
from fmri_cli.training.identity import model_files
from tests.helpers import ABIDE, QUICK, SMALL, FakeAbide, read, run

LINEAR = ["model=linear", "cv.folds=3", "baselines=[]"]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*") if path.is_file()}


def test_the_folder_has_every_file_and_a_second_run_touches_none():
    overrides = [*SMALL, "cv.folds=3", "cv.repeats=2", "train.epochs=2", "data.rescanned=0.5"]
    folder = run(*overrides)
    assert folder.parent == Path("outputs/synthetic")
    assert {path.name for path in folder.glob("[!.]*")} == {*FILES, "run.json", "fits"}
    columns = ["person", "site", "repeat", "fold", "label", "predicted", "p_control", "p_patient"]
    predictions, cohort = read(folder, "predictions.csv"), read(folder, "cohort.csv")
    assert (list(predictions), len(predictions)) == (columns, 60)
    assert list(read(folder, "baselines.csv")) == ["model", *columns]
    assert list(cohort)[:7] == ["person", "scan", "site", "label", "frames", "included", "reason"]
    assert len(read(folder, "units.csv")) == 2 * len(cohort) > 60
    metrics = read(folder, "metrics.csv")
    assert list(metrics) == ["model", "metric", "value", "low", "high"]
    assert list(metrics["model"].unique()) == ["gnn_lstm", "majority", "demographics", "linear"]
    assert tuple(metrics["metric"][:8]) == METRICS
    assert metrics["value"][0] == pytest.approx((predictions["label"] == predictions["predicted"]).mean())
    confusion = read(folder, "confusion.csv").set_index("label")
    assert confusion.loc["patient", "control"] == len(
        predictions.query("label == 'patient' and predicted == 'control'")
    )
    assert (len(read(folder, "folds.csv")), len(read(folder, "sites.csv"))) == (4 * 6, 4 * 3)
    record = json.loads((folder / "run.json").read_text())
    assert (record["format"], record["simulated"], record["finished"]) == (1, True, True)
    with safe_open(folder / "fits/gnn_lstm/repeat1-fold2.safetensors", "numpy") as tensors:
        assert {"model.head.weight", "standardise.connectivity.shift"} <= set(tensors.keys())

    before = stamps(folder)
    assert run(*overrides) == folder
    assert stamps(folder) == before
    (folder / "roc.png").unlink()
    run(*overrides)
    assert (folder / "roc.png").exists()
    assert stamps(folder / "fits").items() <= before.items()


@pytest.mark.usefixtures("no_figures")
class TestIdentity:
    def test_a_changed_file_is_a_new_run_and_moved_data_is_not(self):
        data = FakeAbide()
        first = run(*ABIDE, *LINEAR)
        shutil.copytree("data", "moved")
        assert run(*ABIDE, *LINEAR, "data.root=moved", "cache=elsewhere") == first
        path, status = data.path("50003"), data.path("50003").stat()
        text = path.read_text()
        path.write_text(text[:-5] + str(9 - int(text[-5])) + text[-4:])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # the same size and date
        assert run(*ABIDE, *LINEAR) != first

    def test_settings_that_count_make_a_new_run(self):
        changes = ["seed=0", "seed=1", "cv.seed=1", "connectivity=pearson", "train.lr=0.1", "model.hidden=3"]
        changes += ["train.precision=bf16", "features.graph.share=0.5", "data.shuffle_labels=true"]
        base = [*SMALL, *QUICK[1:], "cv=holdout", "train.precision=fp32"]
        assert len({run(*base, change) for change in changes}) == len(changes)

    def test_ignored_settings_are_reported_and_change_nothing(self, capsys):
        first = run(*SMALL, *LINEAR)
        assert "ignores" not in capsys.readouterr().out
        assert run(*SMALL, *LINEAR, "train.lr=0.5", "features.graph.k=3", "baselines=[majority]") == first
        assert "linear ignores features.graph.k, train.lr." in capsys.readouterr().out
        assert set(read(first, "metrics.csv")["model"]) == {"linear", "majority"}

    def test_overrides_never_reach_the_baselines(self):
        plain = run(*SMALL, *LINEAR)
        other = run(*SMALL, *LINEAR, "baselines=[linear]", "connectivity=pearson", "model.penalties=[5]")
        baseline = read(other, "baselines.csv")
        assert set(baseline.pop("model")) == {"linear_baseline"}
        assert baseline.equals(read(plain, "predictions.csv"))

    def test_an_edited_model_or_a_file_that_it_imports_is_a_new_run(self, monkeypatch, tmp_path):
        monkeypatch.syspath_prepend(tmp_path)
        Path("my_part.py").write_text("SCALE = 1\n")
        Path("my_model.py").write_text(
            "from fmri_cli.models.linear import Linear\n\n"
            "class Mine(Linear):\n    def forward(self, edges):\n        from my_part import SCALE\n"
            "        return SCALE * super().forward(edges=edges)\n"
        )
        overrides = [*SMALL, *LINEAR, "model._target_=my_model.Mine"]
        folders = [run(*overrides), run(*overrides)]
        for name in ("my_part.py", "my_model.py"):
            Path(name).write_text(Path(name).read_text() + "EDITED = True\n")
            folders.append(run(*overrides))
        assert folders[0] == folders[1]
        assert len(set(folders)) == 3
        assert {path.name for path in model_files(sys.modules["my_model"])} == {
            *("my_model.py", "my_part.py"),
            *(
                "linear.py",
                "ridge.py",
                "lanczos.py",
                "calibration.py",
                "base.py",
                "history.py",
                "__init__.py",
            ),
        }

    def test_a_folder_with_another_run_or_other_files_is_refused(self):
        before = stamps(run(*SMALL, *LINEAR, "out=2024"))
        with pytest.raises(UserError, match="holds a different run"):
            run(*SMALL, *LINEAR, "out=2024", "cv.seed=1")
        assert stamps(Path("2024")) == before
        Path("mine").mkdir()
        Path("mine/metrics.csv").write_text("precious")
        with pytest.raises(UserError, match=r"metrics\.csv"):
            run(*SMALL, *LINEAR, "out=mine")
        assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]

    @pytest.mark.parametrize("suffix", ["json", "safetensors"])
    def test_a_damaged_fit_is_made_again(self, suffix):
        folder = run(*SMALL, *LINEAR)
        expected, path = read(folder, "predictions.csv"), folder / f"fits/linear/repeat0-fold1.{suffix}"
        content = path.read_bytes()
        path.write_bytes(
            damaged := content.replace(b"0.", b"1.") if suffix == "json" else content[:-1] + b"x"
        )
        assert read(run(*SMALL, *LINEAR), "predictions.csv").equals(expected)
        assert path.read_bytes() != damaged


def test_a_site_with_one_class_has_no_auc():
    data = FakeAbide()
    data.table.loc[["50001", "50003"], "SITE_ID"] = "$controls^only$"
    data.save_table()
    folder = run(*ABIDE, "model=linear", "cv=site")
    sites = read(folder, "sites.csv").query("model == 'linear'").set_index("site")
    assert list(sites.index[sites["auc"].isna()]) == ["$controls^only$"]
    assert read(folder, "metrics.csv").query("model == 'linear'").notna().all(axis=None)


def test_figures_can_be_left_out_and_added_later():
    keys = [*SMALL, *LINEAR]
    folder = run(*keys, "figures=false")
    fits = {path: path.stat().st_mtime_ns for path in folder.glob("fits/*/*.json")}
    assert (folder / "metrics.csv").exists() and not [*folder.glob("*.p*"), *folder.glob("*.html")]
    assert run(*keys) == folder and (folder / "report.html").exists()
    assert run(*keys, "figures=false") == folder and (folder / "roc.pdf").exists()
    assert fits == {path: path.stat().st_mtime_ns for path in fits}
