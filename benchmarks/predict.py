"""Predicting one scan, as a whole command with a cold cache. The aim is under 8 s."""

import numpy as np

from benchmarks.harness import BENCHMARK_COHORT, DEFAULT_COHORT
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.progress import Progress

# How well a fit was trained does not change what it costs to apply, so the network gets few people and steps.
_BRIEF = ["train.epochs=1", "baselines=[]"]
_PEOPLE = 40


def one_scan(bench):
    for model, data in (("linear", BENCHMARK_COHORT), ("gnn_lstm", DEFAULT_COHORT)):
        overrides = [f"model={model}", *data, *_BRIEF]
        if not (bench.full and model == "linear"):
            listed = Experiment.of(compose(overrides)).source.listing(Progress()).scans.query("motion < 0.2")
            people = bench.scratch / "people.txt"
            people.write_text("\n".join(listed.groupby("label").head(_PEOPLE // 2)["person"]))
            overrides.append(f"data.people={people}")
        _, cohort, _, _ = bench.load(overrides)
        run = bench.command(overrides, bench.scratch / f"predict-{model}", "own-cache")

        # Reversed, it is a scan that the run does not know, so that all ten fits are applied.
        (atlas, scans), scan = next(iter(cohort.series.items())), bench.scratch / "scan.1D"
        np.savetxt(scan, scans[0][::-1], "%.6f", "\t")
        keys = ["action=predict", f"run={run.out}", f"scan={scan}"]
        applied = bench.command(keys, bench.scratch / f"predicted-{model}", f"predict-{model}-cache")
        yield f"{model} on {atlas}, 10 fits", f"{applied.seconds:.1f} s (aim: under 8)"


BENCHMARKS = {"predict.one_scan": one_scan}
