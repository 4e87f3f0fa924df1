"""`action=audit`."""

from pathlib import Path

import pytest

from fmri_cli.actions import audit
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from tests.helpers import SMALL, read


def run_audit(*overrides):
    return audit.run(compose(["action=audit", "device=cpu", "cache=cache", "cv.folds=3", *overrides]))


def test_a_segment_split_adds_points_without_any_diagnosis(capsys):
    overrides = ["model=linear", "data.size=40", "data.regions=24", "data.effect=0", "data.rescanned=0"]
    folder = run_audit(*overrides, "out=audit")
    table = read(folder, "audit.csv").set_index(["shortcut", "labels"])
    assert list(table.index.unique("shortcut")) == ["strict", "split by segment"]
    assert table.loc["strict", "leaked_people"].tolist() == [0, 0]
    leaky = table.loc["split by segment", "shuffled"]
    assert leaky["gain_low"] > 0.1
    assert leaky["leaked_people"] > 30
    assert leaky["strict"] < 0.7
    page = (folder / "audit.html").read_text()
    for reason in ("Nobody has a second scan", "equally large", "linear has no epochs", "not leak-free"):
        assert reason in page

    capsys.readouterr()
    run_audit(*overrides, "out=audit", "metric=auc_pooled")
    assert "0 fits to make" in capsys.readouterr().out
    with pytest.raises(UserError, match="did not make"):
        run_audit(*overrides, "out=audit", "cv.seed=1")


def test_two_kinds_of_split_are_not_taken_together_again():
    folder = run_audit(*SMALL, "model=linear", "data.rescanned=0.5", "cv.folds=2")
    shortcuts = read(folder, "audit.csv").query("labels == 'real'")["shortcut"]
    assert shortcuts.tolist() == ["strict", "split by scan", "split by segment"]


def test_every_shortcut_is_tried_on_a_network():
    Path("people.txt").write_text("\n".join(f"sim{n + 1:04d}" for n in range(30) if n % 2 == 0 or n < 16))
    overrides = [*SMALL, "model=mean_mlp", "train.epochs=1", "data.rescanned=0.5", "data.people=people.txt"]
    table = read(run_audit(*overrides, "cv.folds=2"), "audit.csv").query("labels == 'real'")
    leaked = dict(zip(table["shortcut"], table["leaked_people"] > 0, strict=True))
    assert leaked == {
        "strict": False,
        "split by scan": True,
        "split by segment": True,
        "balanced before the split": True,
        "stopped on the test fold": False,
        "all together": True,
    }
