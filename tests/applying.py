"""Running the actions that use a finished run, and writing new scans for them."""

import json
from pathlib import Path

import numpy as np

from fmri_cli.actions import explain as explain_action
from fmri_cli.actions import predict as predict_action
from fmri_cli.config import compose
from tests.helpers import cohort_of, read

HERE = ["device=cpu", "cache=cache"]
NEW = ["data=table", "data.path=new/sheet.csv"]


def predict(run, *overrides):
    return predict_action.run(compose(["action=predict", f"run={run}", *HERE, *overrides]))


def explain(run, *overrides):
    return explain_action.run(compose(["action=explain", f"run={run}", *HERE, *overrides]))


def predicted(run, *overrides):
    return read(predict(run, *overrides), "predictions.csv").set_index("person")


def notes(folder):
    (record,) = Path(folder).glob("*.json")
    return " ".join(json.loads(record.read_text())["notes"])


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
