"""Tuning, permutation tests, compare, explain, audit and the quick papers, as whole commands.

Each stands beside a script of `usual_analyses.py` on the same scans and folds, or beside its runs by hand.
"""

import shlex
import subprocess
import sys

import numpy as np
import pandas as pd

from benchmarks.compare import vary
from benchmarks.harness import timed

LINEAR = ["model=linear", "connectivity=pearson"]
COSTS = ["0.1", "1", "10"]
PAPERS = ["paper_gnn_lstm", "paper_ensemble", "paper_skip_vote", "paper_volume"]


def _on_cohort(bench, *overrides):
    """In full it is as large as ABIDE I's default one. On the small one, starting up is much of the time."""
    size, regions = (884, 116) if bench.full else (400, 64)
    cohort = [f"data.size={size}", f"data.regions={regions}", "data.sites=8", "data.effect=0.15"]
    return [*overrides, "baselines=[]", *cohort, "data.rescanned=0"]


def tune(bench):
    overrides = _on_cohort(bench, "model=svm", "tune.metric=auc", f"tune.model.C=[{','.join(COSTS)}]")
    ours = bench.command(overrides, bench.scratch / "tune", "tune-cache")
    seconds, auc = _usual("tune", _for_the_script(bench), *COSTS)
    yield "3 values, 10 x 5 folds, against GridSearchCV", _ratio(ours.seconds, seconds)
    yield "AUC", f"ours {ours.score('auc')}, scikit-learn's {auc}"


def permute(bench):
    count = 99 if bench.full else 59
    overrides = _on_cohort(bench, "action=permute", *LINEAR, f"permutations={count}")
    ours = bench.command(overrides, bench.scratch / "permuted", "permute-cache")
    seconds, p = _usual("permute", _for_the_script(bench), count)
    yield f"{count} times, against permutation_test_score", _ratio(ours.seconds, seconds)
    found = pd.read_csv(ours.out / "chance.csv", index_col="metric")["p"]
    yield "p", f"ours {found['auc']:.3f}, scikit-learn's {p}"


def compare(bench):
    for count, permutations in [(2, 0), (20, 1000)] + [(20, 0), (200, 0)] * bench.full:
        runs = bench.scratch / f"compare{count}"
        if not runs.exists():
            vary(_linear_run(bench), runs, count)
        overrides = ["action=compare", f"runs={runs}", f"permutations={permutations}"]
        ours = bench.command(overrides, bench.scratch / "compared", "analyses")
        seconds, _ = _usual("compare", runs, permutations)
        yield f"{count} runs, {permutations} permutations, against a script", _ratio(ours.seconds, seconds)


def explain(bench):
    folder = _for_the_script(bench)
    _usual("fit", folder)
    overrides = ["action=explain", f"run={_linear_run(bench)}"]
    ours = bench.command(overrides, bench.scratch / "explained", "analyses")
    yield "linear, against nilearn and scikit-learn", _ratio(ours.seconds, _usual("explain", folder)[0])


def audit(bench):
    """By hand, each of its runs is a command. The cheapest is timed, with the cache already filled."""
    if not bench.full:
        return
    cohort = [*LINEAR, "baselines=[]", "data.size=121"]  # unequal classes, so that upsampling is tried
    ours = bench.command(["action=audit", *cohort], bench.scratch / "audit", "audit-cache")
    runs = len(list((ours.out / "runs").iterdir()))
    one = bench.command(cohort, bench.scratch / "by-hand", "audit-cache")
    yield f"{runs} runs, against one by hand times {runs}", _ratio(ours.seconds, runs * one.seconds)


def papers(bench):
    """The same for `make paper-... QUICK=1 DATA=synthetic`, whose last listed run stands for all."""
    for paper in PAPERS * bench.full:
        overrides = ["action=reproduce", f"experiment={paper}", "quick=true", "data=synthetic"]
        ours = bench.command(overrides, bench.scratch / paper, paper)
        commands = pd.read_csv(ours.out / "quick-synthetic" / "runs.csv")["command"]
        words = shlex.split(commands.iloc[-1])[1:]
        kept = [word for word in words if not word.startswith(("cache=", "device="))]
        one = bench.command(kept, bench.scratch / f"{paper}-by-hand", paper)
        yield (
            f"{paper}, against one run times {len(commands)}",
            _ratio(ours.seconds, len(commands) * one.seconds),
        )


def _linear_run(bench):
    if not (folder := bench.scratch / "analysed").exists():
        bench.command(_on_cohort(bench, *LINEAR), folder, "analyses")
    return folder


def _for_the_script(bench):
    """A folder with the cohort and our folds, which the script gets for nothing."""
    _, cohort, splits, _ = bench.load(_on_cohort(bench, *LINEAR))
    (series,), folds = cohort.series.values(), np.empty(len(cohort.scans), int)
    for split in splits:
        folds[cohort.rows(split.test)] = split.fold
    (folder := bench.scratch / "script").mkdir(exist_ok=True)
    np.savez(
        folder / "cohort.npz",
        frames=np.concatenate(series),
        ends=np.cumsum([len(scan) for scan in series]),
        labels=cohort.labels,
        sites=pd.factorize(cohort.scans["site"])[0],
        folds=folds,
    )
    return folder


def _usual(*arguments):
    command = [sys.executable, "-m", "benchmarks.usual_analyses", *map(str, arguments)]
    return timed(lambda: subprocess.check_output(command, text=True).strip())


def _ratio(ours, theirs):
    return f"{ours:.1f} s against {theirs:.1f} s: {theirs / ours:.1f}x"


BENCHMARKS = {f"analyses.{f.__name__}": f for f in (tune, permute, compare, explain, audit, papers)}
