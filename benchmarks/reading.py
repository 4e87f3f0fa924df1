"""Reading ABIDE I against nilearn's reader, and the memory that 10,000 scans' windows take."""

import os
import shutil

import numpy as np

from benchmarks.harness import BENCHMARK_COHORT, timed
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data.loading import load_cohort

REPEATS = 3


def abide(bench):
    """The benchmark cohort's 1,035 files. Cold is an empty cache; both sides find the files in memory."""
    from nilearn.datasets import fetch_abide_pcp

    source = Experiment.of(compose([*BENCHMARK_COHORT, "model=linear", "baselines=[]"])).source
    folder = bench.scratch / "reading-cache"

    def ours():
        return load_cohort(source, Cache(folder, 20e9, Progress()), Progress())

    def peer():
        options = {"derivatives": ["rois_cc200"], "quality_checked": False, "url": source.url, "verbose": 0}
        return fetch_abide_pcp(data_dir=source.root, **options)

    cohort, seconds = ours(), []  # it fails first if a file is missing, and it fills the system's file cache
    for _ in range(REPEATS):
        shutil.rmtree(folder)
        os.sync()
        peer_seconds, theirs = timed(peer)
        seconds.append((peer_seconds, timed(ours)[0], timed(ours)[0]))
    by_scan = dict(zip(theirs.phenotypic["FILE_ID"], theirs.rois_cc200, strict=True))
    for scan, series in zip(cohort.scans["scan"], cohort.series["cc200"], strict=True):
        np.testing.assert_array_equal(series, by_scan[scan].astype(np.float32))
    peer_seconds, cold, warm = np.median(seconds, axis=0)
    yield f"nilearn's fetch_abide_pcp, {len(by_scan):,} files", f"{peer_seconds:.2f} s"
    yield "fmri-run, cold cache", f"{cold:.2f} s: {peer_seconds / cold:.1f}x, the same values"
    yield "fmri-run, warm cache", f"{warm:.2f} s"


def memory(bench):
    """GNN-LSTM's windows are the largest input that any model has. Two fits run at once."""
    if bench.full:
        cohort = ["data.size=10000", "data.regions=116", "data.length=150", "data.rescanned=0"]
        overrides = ["model=gnn_lstm", *cohort, "cv.folds=2", "train.epochs=1", "baselines=[]", "cache_gb=0"]
        run = bench.command(overrides, bench.scratch / "memory", "no-cache")
        yield "10,000 scans, an epoch of gnn_lstm", f"{run.seconds:.0f} s, peak {run.peak_gb:.1f} GB"


BENCHMARKS = {"reading.abide": abide, "reading.memory": memory}
