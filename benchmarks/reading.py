"""Reading series: against nilearn's reader, and from 1,000 to 10,000 scans."""

import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import BENCHMARK_COHORT, timed
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data.loading import load_cohort
from fmri_cli.training.backend import choose_device
from fmri_cli.training.engine import Engine

SIZES = (1_000, 10_000)
REGIONS, FRAMES = 200, 150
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


def scale(bench):
    """Simulated scans as text files, through `data=table`. Every figure starts from an empty cache."""
    sizes = SIZES if bench.full else SIZES[:1]
    folder, cache = bench.scratch / "scale", bench.scratch / "scale-cache"
    sheet, first = _write_scans(folder, max(sizes)), None
    for size in sizes:
        path = folder / f"{size}.csv"
        sheet.head(size).to_csv(path, index=False)
        overrides = ["model=linear", "data=table", f"data.path={path}", "baselines=[]"]
        stages = _time_stages(overrides, cache, bench.device)
        first = first or stages
        for stage, seconds in stages.items():
            ratio = f": {seconds / first[stage]:.1f}x that of {sizes[0]:,}" * (size != sizes[0])
            yield f"{size:,} scans, {stage}", f"{seconds:.1f} s{ratio}"
        run = bench.command(overrides, bench.scratch / f"scale-{size}", cache.name)
        shutil.rmtree(cache)
        yield f"{size:,} scans, whole command, 10 fits", f"{run.seconds:.0f} s, peak {run.peak_gb:.1f} GB"
    shutil.rmtree(folder)


def memory(bench):
    """GNN-LSTM's windows are the largest input that any model has. Two fits run at once."""
    if bench.full:
        cohort = ["data.size=10000", "data.regions=116", "data.length=150", "data.rescanned=0"]
        overrides = ["model=gnn_lstm", *cohort, "cv.folds=2", "train.epochs=1", "baselines=[]", "cache_gb=0"]
        run = bench.command(overrides, bench.scratch / "memory", "no-cache")
        yield "10,000 scans, an epoch of gnn_lstm", f"{run.seconds:.0f} s, peak {run.peak_gb:.1f} GB"


def _time_stages(overrides, folder, device):
    experiment, cache = Experiment.of(compose(overrides)), Cache(folder, 20e9, Progress())
    engine = Engine(choose_device(device), cache, Progress())
    reading, cohort = timed(lambda: load_cohort(experiment.source, cache, Progress()))
    # Reading one value back waits for a GPU to finish.
    features, _ = timed(lambda: engine.inputs(experiment.model, cohort).tensors["edges"][-1, -1].item())
    shutil.rmtree(folder)
    return {"reading": reading, "per-scan features": features}


def _write_scans(folder, count):
    """Returns the sheet. The simulation gives the regions a structure, and the labels a signal."""
    keys = [f"data.size={count}", f"data.regions={REGIONS}", f"data.length={FRAMES}", "data.rescanned=0"]
    listing = Experiment.of(compose([*keys, "baselines=[]"])).source.listing(Progress())
    folder.mkdir()
    for scan, series in listing.series["simulated"].items():
        table = pa.table({f"region_{number + 1}": values for number, values in enumerate(series.T.round(4))})
        pyarrow.csv.write_csv(table, folder / f"{scan}.csv")
    return listing.scans.drop(columns="reason").assign(path=lambda t: t["scan"] + ".csv")


BENCHMARKS = {"reading.abide": abide, "reading.scale": scale, "reading.memory": memory}
