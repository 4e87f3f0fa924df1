"""Loading each source, cold and warm, beside the usual script and beside just reading the files."""

import os
import shutil
from functools import partial

import numpy as np

from benchmarks import source_files as built
from benchmarks.harness import timed
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data.loading import load_cohort

# The scans in the quick and the full form.
SOURCES = {
    built.table_csv: (100, 1000),
    built.table_1d: (100, 1000),
    built.table_npy: (100, 1000),
    built.table_mat: (100, 1000),
    built.table_nifti: (2, 20),
    built.bids_series: (100, 1000),
    built.bids_fmriprep: (2, 20),
    built.abide2: (50, 1000),
    built.rest_mdd: (30, 1000),
    built.adhd200_nyu: (100, 1000),
}
# Short series, so that listing and bookkeeping are all that is left to time.
SMALL = {
    "table": partial(built.table_csv, frames=20, regions=8),
    "bids": partial(built.bids_series, frames=20, regions=8),
    "rest_mdd": partial(built.rest_mdd, frames=3),
}
REPEATS = 3


def formats(bench):
    """Cold is an empty cache. Every side finds the files in the system's memory, and its imports done."""
    for build, sizes in SOURCES.items():
        folder = _folder(bench)
        cohort = build(folder / "files", count := sizes[bench.full])
        load, files = _loader(cohort.keys, folder), [p for p in (folder / "files").rglob("*") if p.is_file()]
        (series,), seconds = load().series.values(), []
        for _ in range(REPEATS if bench.full else 1):
            shutil.rmtree(folder / "cache", ignore_errors=True)
            os.sync()
            limit, _ = timed(lambda files=files: sum(len(path.read_bytes()) for path in files))
            usual, expected = timed(cohort.read)
            seconds.append((limit, usual, timed(load)[0], timed(load)[0]))
        for ours, theirs in zip(series, expected, strict=True):  # denoised series differ in their means
            assert np.abs(theirs - ours - (theirs - ours).mean(axis=0)).max() < 0.01
        limit, usual, cold, warm = np.median(seconds, axis=0)
        yield (
            f"{build.__name__}, {count:,} scans",
            f"cold {cold:.2f} s ({usual / cold:.1f}x), warm {warm:.3f} s ({usual / warm:.1f}x); "
            f"{cohort.usual} {usual:.2f} s; the bytes {limit:.3f} s",
        )


def growth(bench):
    """The time for a scan must not grow with the cohort."""
    for count in (1_000, 10_000) if bench.full else (100, 1_000):
        for name, build in {"synthetic": None, **SMALL}.items():
            folder = _folder(bench)
            load = _loader(build(folder / "files", count).keys if build else [f"data.size={count}"], folder)
            cold, warm = (1e3 * timed(load)[0] / count for _ in range(2))
            yield f"{name}, {count:,} short scans", f"cold {cold:.2f} ms a scan, warm {warm:.2f} ms"


def _folder(bench):
    shutil.rmtree(folder := bench.scratch / "source", ignore_errors=True)
    (folder / "files").mkdir(parents=True)
    return folder


def _loader(keys, folder):
    source = Experiment.of(compose([*keys, f"data.root={folder / 'none'}", "baselines=[]"])).source
    return lambda: load_cohort(source, Cache(folder / "cache", 20e9, Progress()), Progress())


BENCHMARKS = {"sources.formats": formats, "sources.growth": growth}
