"""Running the actions that use a finished run, and writing new scans for them."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from omegaconf import OmegaConf

from fmri_cli.actions import explain as explain_action
from fmri_cli.actions import predict as predict_action
from fmri_cli.config import compose
from fmri_cli.training import identity
from tests.helpers import cohort_of, read

HERE = ["device=cpu", "cache=cache"]
NEW = ["data=table", "data.path=new/sheet.csv"]


_composed = cache(compose)


def _config(action, run, overrides):
    """Composing takes longer than these actions, so each source is composed once."""
    source = [key for key in overrides if key.startswith("data=")]
    keys = OmegaConf.from_dotlist([f"run={run}", *(key for key in overrides if key not in source)])
    return OmegaConf.merge(_composed((f"action={action}", *HERE, *source)), keys)


def predict(run, *overrides):
    return predict_action.run(_config("predict", run, overrides))


def explain(run, *overrides):
    return explain_action.run(_config("explain", run, overrides))


def upgrade(monkeypatch):
    """From now on the package's source has another hash."""
    monkeypatch.setattr(identity, "code_version", lambda *_: "a later release")


def predicted(run, *overrides):
    return read(predict(run, *overrides), "predictions.csv").set_index("person")


def notes(folder):
    (record,) = Path(folder).glob("*.json")
    return " ".join(json.loads(record.read_text())["notes"])


@cache
def simulated(*overrides):
    """A sheet of simulated scans under new ids, and their series."""
    cohort = cohort_of(*overrides)
    sheet = cohort.scans[["person", "label", "site", "age", "sex", "motion"]]
    return sheet.assign(person=sheet["person"].str.replace("sim", "new")), cohort.series["simulated"]


def write(sheet, series, folder="new"):
    Path(folder).mkdir(exist_ok=True)
    names = [f"{row:03d}.csv" for row in range(len(sheet))]
    for name, values in zip(names, series, strict=True):
        np.savetxt(Path(folder, name), values, "%.6f", ",")
    sheet.assign(path=names).to_csv(Path(folder, "sheet.csv"), index=False)
