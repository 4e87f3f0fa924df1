"""Small cohorts, ways to run the product, and a loopback mirror."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd

from fmri_cli.actions import evaluate
from fmri_cli.actions.experiment import Experiment
from fmri_cli.actions.recipes import stock_recipe
from fmri_cli.config import CONF, compose
from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.data.abide1 import PHENOTYPES
from fmri_cli.data.loading import load_cohort
from fmri_cli.features.inputs import Features
from fmri_cli.training.backend import choose_device
from fmri_cli.training.engine import Engine

ROOT = Path(__file__).resolve().parents[1]
NOWHERE = "http://127.0.0.1:9"
ABIDE = ["data=abide1", f"data.url={NOWHERE}"]
SMALL = ["data.size=30", "data.regions=7", "data.length=50"]
QUICK = ["cv.folds=3", "train.epochs=2", "baselines=[]"]


def options(group):
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def _with_defaults(overrides):
    """The last value of a key wins."""
    by_key = {override.partition("=")[0]: override for override in ("device=cpu", "cache=cache", *overrides)}
    return list(by_key.values())


def run(*overrides):
    """Run in this process. Returns the run's folder."""
    return evaluate.run(compose(_with_defaults(overrides)))


def start(*overrides, **popen):
    command = [sys.executable, "-m", "fmri_cli", *_with_defaults(overrides)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


def command(*overrides, **popen):
    """Run as a user would. Returns the exit status, the output and the errors."""
    process = start(*overrides, **popen)
    output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def features_of(**keys):
    return Features(**stock_recipe("majority").features.model_dump() | keys)


def no_cache():
    return Cache(Path("no-cache"), 0, Progress())


def cohort_of(*overrides):
    return load_cohort(Experiment.of(compose([*overrides, "baselines=[]"])).source, no_cache(), Progress())


def prepare(*overrides):
    """The recipe, cohort, splits and engine of a run."""
    experiment = Experiment.of(compose(_with_defaults([*overrides, "baselines=[]"])))
    cohort = load_cohort(experiment.source, no_cache(), Progress())
    engine = Engine(choose_device(experiment.general.device), no_cache(), Progress())
    return experiment.model, cohort, experiment.scheme.split(cohort.people), engine


def read(folder, name):
    return pd.read_csv(Path(folder) / name, dtype={"person": str})


def score(folder, metric="auc_pooled"):
    table = read(folder, "metrics.csv")
    return table.loc[table["metric"] == metric, "value"].iloc[0]


class FakeAbide:
    """A simulated cohort, written in ABIDE I's layout."""

    def __init__(self, root="data", people=24, regions=7):
        self.root = Path(root)
        cohort = cohort_of(
            f"data.size={people}", f"data.regions={regions}", "data.length=50", "data.rescanned=0"
        )
        scans = cohort.scans
        self.ids = [str(50001 + number) for number in range(people)]
        self.table = pd.DataFrame(
            {
                "SUB_ID": self.ids,
                "SITE_ID": scans["site"],
                "FILE_ID": [f"Sim_00{person}" for person in self.ids],
                "DX_GROUP": 2 - cohort.labels,
                "AGE_AT_SCAN": scans["age"],
                "SEX": scans["sex"].map({"male": 1, "female": 2}),
                "func_mean_fd": scans["motion"].clip(upper=0.19),
            }
        ).set_index("SUB_ID")
        self.path(self.ids[0]).parent.mkdir(parents=True)
        self.save_table()
        for person, series in zip(self.ids, cohort.series["simulated"], strict=True):
            self.write(person, series)

    def path(self, person, atlas="aal"):
        return self.root / "ABIDE_pcp/cpac/filt_noglobal" / f"Sim_00{person}_rois_{atlas}.1D"

    def series(self, person):
        return np.loadtxt(self.path(person))

    def write(self, person, series, atlas="aal"):
        header = "\t".join(f"#{region}" for region in range(series.shape[1]))
        np.savetxt(self.path(person, atlas), series, "%.6f", "\t", header=header, comments="")

    def save_table(self):
        self.table.to_csv(self.root / "ABIDE_pcp" / PHENOTYPES)


class Mirror:
    """Serves a folder in nilearn's layout at the release's addresses. `faults[name]` lists failures."""

    def __init__(self, root):
        self.requests, self.faults = [], {}
        mirror = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                parts = self.path.strip("/").split("/")
                path = Path(root, "ABIDE_pcp", *parts[1:-2], parts[-1])
                mirror.requests.append(path.name)
                fault = (mirror.faults.get(path.name) or [None]).pop(0)
                if isinstance(fault, int) or not path.exists():
                    self.send_error(fault or 404)
                    return
                content = b"<html>Please log in</html>" if fault == "page" else path.read_bytes()
                self.send_response(200)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(
                    content[: content.rindex(b"\n", 0, len(content) // 2) + 1] if fault == "cut" else content
                )

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
