"""What the benchmarks share: cohorts, timers, and whole commands with their peak memory."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data.loading import load_cohort
from fmri_cli.training.backend import choose_device
from fmri_cli.training.engine import Engine

# Benchmarks time the files that are there, and never a download.
DEFAULT_COHORT = ["data=abide1", "data.url=http://127.0.0.1:9"]
BENCHMARK_COHORT = [
    *DEFAULT_COHORT,
    "data.strategy=nofilt_noglobal",
    "data.atlas=cc200",
    "data.max_motion=null",
]


@dataclass(frozen=True)
class Bench:
    folder: Path  # kept between calls, so that long runs resume
    scratch: Path  # empty at the start
    device: str
    full: bool

    def load(self, overrides):
        """The experiment, its cohort, its splits and an engine, in this process."""
        experiment = Experiment.of(compose(overrides))
        cache = Cache(self.scratch / "own-cache", 20e9, Progress())
        cohort = load_cohort(experiment.source, cache, Progress())
        engine = Engine(choose_device(self.device), cache, Progress())
        return experiment, cohort, experiment.scheme.split(cohort.people), engine

    def command(self, overrides, out, cache):
        """Run `fmri-run` as a user would."""
        arguments = [*overrides, f"out={out}", f"cache={self.scratch / cache}", f"device={self.device}"]
        cold_compiler = {"TORCHINDUCTOR_CACHE_DIR": str(self.scratch / cache / "inductor")}
        return measure([sys.executable, "-m", "fmri_cli", *arguments], out, cold_compiler)


def measure(arguments, out, environment=None):
    """Run a program that writes to `out`. Its memory is sampled once a second."""
    peak, ended = 0, threading.Event()

    def sample():
        nonlocal peak
        while not ended.wait(1):
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                peak = max(peak, sum(map(_memory, [parent, *parent.children(recursive=True)])))

    start = time.perf_counter()
    process = subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | (environment or {})
    )
    threading.Thread(target=sample, daemon=True).start()
    output = process.communicate()[0]
    ended.set()
    if process.returncode:
        raise SystemExit(f"{output.decode()}{' '.join(map(str, arguments))} failed")
    return Command(time.perf_counter() - start, peak / 1e9, Path(out))


def _memory(process):
    """Pages shared between processes count once."""
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


@dataclass(frozen=True)
class Command:
    seconds: float
    peak_gb: float
    out: Path

    def score(self, metric="auc_pooled"):
        row = pd.read_csv(self.out / "metrics.csv").query("metric == @metric").iloc[0]
        return f"{row.value:.3f} ({row.low:.3f}-{row.high:.3f})"


def timed(function):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result
