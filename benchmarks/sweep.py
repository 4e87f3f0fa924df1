"""A 12-point sweep of `model=linear` on the benchmark cohort, against one cold run."""

import pandas as pd

from benchmarks.harness import BENCHMARK_COHORT

OVERRIDES = ["model=linear", *BENCHMARK_COHORT]
# Every point has fits of its own, and the cache starts empty.
SWEEPS = {
    "3 kinds of connectivity x 4 penalties": [
        "connectivity=log,pearson,ledoit_wolf",
        "model.penalties=[0.1],[1],[10],[100]",
    ]
}
FULL_SWEEPS = {"12 sets of folds, each with its baselines": ["cv.seed=range(12)"]}


def linear(bench):
    one = bench.command(OVERRIDES, bench.scratch / "one", "one-cache")
    yield "one run, cold cache", f"{one.seconds:.1f} s; {one.peak_gb:.1f} GB"
    for number, (name, swept) in enumerate((SWEEPS | (FULL_SWEEPS if bench.full else {})).items()):
        record = bench.scratch / f"record{number}"
        sweep = bench.command(
            ["-m", *OVERRIDES, *swept, f"hydra.sweep.dir={record}"],
            bench.scratch / f"sweep{number}",
            f"sweep{number}-cache",
        )
        runs = pd.read_csv(record / "jobs.csv")["folder"].nunique()
        ratio = sweep.seconds / one.seconds
        yield name, f"{runs} runs in {sweep.seconds:.1f} s: {ratio:.1f}x one run; {sweep.peak_gb:.1f} GB"


BENCHMARKS = {"sweep.linear": linear}
