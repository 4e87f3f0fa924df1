"""Whole commands beside the usual script, one axis at a time, from a cold cache and then a warm one.

The cohorts are simulated, written as text files like ABIDE's, and read through `data=table`. The limit is
the time to start Python with torch and pandas, read the files' bytes, and do the matrix products that the
connectivity and the people's Gram matrix need, at the machine's best rate.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import torch

from benchmarks import peers
from benchmarks.harness import measure, timed
from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.progress import Progress
from fmri_cli.features.connectivity import KINDS

FRAMES, SEED, EPOCHS = 150, 8, 5


@dataclass(frozen=True)
class Case:
    scans: int = 1000
    regions: int = 116
    model: str = "linear"
    kind: str | None = "ledoit_wolf"  # nilearn's default; None leaves it to the model
    keys: tuple[str, ...] = ()
    script: tuple[str, ...] | None = ()  # the script's model, kind and epochs if not ours; None for no peer
    slow: bool = False  # only in the full benchmark


def _against_ml4fmri(model):
    name, keys = peers.MODELS[model]
    keys = (*keys, *peers.AS_THE_PEER, "cv.folds=2", f"train.epochs={EPOCHS}")
    return Case(model=model, kind=None, keys=keys, script=(name, "", str(EPOCHS)), slow=True)


def _alone(model, *keys, scans=1000):
    """Their own benchmarks time these models' steps beside the usual loop's."""
    keys = (*keys, "cv.folds=2", "train.epochs=1")
    return Case(scans, model=model, kind=None, keys=keys, script=None, slow=True)


AXES = {
    "scans": {"100": Case(100), "1k": Case(), "10k": Case(10_000, slow=True)},
    "regions": {regions: Case(regions=regions, slow=regions > 39) for regions in (39, 200, 400)},
    "large": {"10k": Case(10_000, 200, kind="log", script=None, slow=True)},
    "kinds": {kind: Case(kind=kind, slow=kind != "log") for kind in KINDS if kind != Case.kind},
    "models": {
        **{model: Case(model=model, kind=None, slow=True) for model in ("majority", "demographics")},
        "svm": Case(model="svm", slow=True),
        "multiview": Case(model="multiview", kind=None, script=("linear", "log"), slow=True),
        **{model: _against_ml4fmri(model) for model in peers.MODELS},
        **{model: _alone(model) for model in ("gnn_lstm", "lstm", "gnn_ensemble", "gcn", "gat", "sage")},
        "skip_vote": _alone("skip_vote", scans=20),
        "volume_ecc": _alone("volume_ecc", scans=20),
    },
}


def compare(case, bench):
    if case.slow and not bench.full:
        return
    # Short commands are at the mercy of whatever else the machine does, so each side's best try counts.
    tries = [list(_try(case, bench)) for _ in range(3 if bench.full and not case.slow else 1)]
    for state, pairs in zip(("cold", "warm"), zip(*tries, strict=True), strict=True):
        ours, peer = (side[0] and min(side) for side in zip(*pairs, strict=True))
        figure = ours[1] + (f"; peer {peer[1]}: {peer[0] / ours[0]:.1f}x" if peer else "")
        yield f"{case.scans:,} scans, {case.regions} regions, {state}", figure
    if case.model == "linear":
        yield (
            "the limit, cold",
            f"{_limit(case, write_cohort(bench.scratch, case.scans, case.regions)):.1f} s",
        )


def _try(case, bench):
    """Our figures and the peer's, from a cold cache and then from a warm one."""
    (folder := bench.scratch / "wide").mkdir()
    if case.model == "volume_ecc":  # the simulated cohort has images
        sheet, data = None, _simulated(case.scans, case.regions)
    else:
        sheet = write_cohort(bench.scratch, case.scans, case.regions)
        data = ["data=table", f"data.path={sheet}"]
    keys = [f"model={case.model}", *[f"connectivity={case.kind}"] * bool(case.kind), "baselines=[]"]
    for state in ("cold", "warm"):
        os.sync()
        ours = bench.command(dict.fromkeys([*keys, *data, *case.keys]), folder / state, folder / "cache")
        peer = None if case.script is None else _script(case, bench, sheet, folder / f"peer-{state}")
        yield _figures(ours), peer and _figures(peer)
    shutil.rmtree(folder)


def _script(case, bench, sheet, out):
    """numpy's and scipy's threads compete, so scikit-learn is a quarter faster without them."""
    model, kind, *epochs = case.script or (case.model, case.kind or "")
    script = Path(__file__).with_name("usual_script.py")
    arguments = [sys.executable, script, sheet, model, kind, out, out.with_name("peer-cache"), *epochs]
    environment = {"PYTHONPATH": str(peers.install(bench))} if epochs else {"OPENBLAS_NUM_THREADS": "1"}
    return measure(arguments, out, environment | {"MPLBACKEND": "agg"})


def _figures(command):
    auc = pd.read_csv(command.out / "metrics.csv").set_index("metric")["value"]["auc_pooled"]
    return command.seconds, f"{command.seconds:.1f} s, {command.peak_gb:.1f} GB, AUC {auc:.3f}"


def _limit(case, sheet):
    start = measure([sys.executable, "-c", "import os, pandas, torch; os._exit(0)"], sheet).seconds
    reading = timed(lambda: [len(path.read_bytes()) for path in sheet.parent.iterdir()])[0]
    square = torch.randn(2000, 2000)
    rate = 2 * len(square) ** 3 / min(timed(lambda: square @ square)[0] for _ in range(3))
    operations = case.scans * case.regions**2 * (2 * FRAMES + case.scans / 2)
    return start + reading + operations / rate


def _simulated(scans, regions):
    keys = {"size": scans, "regions": regions, "length": FRAMES, "seed": SEED, "effect": 0.1}
    return [f"data.{key}={value}" for key, value in (keys | {"rescanned": 0}).items()]


@cache
def write_cohort(scratch, scans, regions):
    """Returns the sheet's path."""
    listing = Experiment.of(compose([*_simulated(scans, regions), "baselines=[]"])).source.listing(Progress())
    folder = scratch / f"cohort-{scans}-{regions}"
    folder.mkdir()
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    for scan, series in listing.series["simulated"].items():
        table = pa.table({str(number): values for number, values in enumerate(series[:FRAMES].T.round(4))})
        pyarrow.csv.write_csv(table, folder / f"{scan}.1D", options)
    sheet = listing.scans.drop(columns="reason").assign(path=lambda table: table["scan"] + ".1D")
    sheet.to_csv(folder / "participants.csv", index=False)
    return folder / "participants.csv"


BENCHMARKS = {
    f"wide.{axis}.{name}": partial(compare, case)
    for axis, cases in AXES.items()
    for name, case in cases.items()
}
