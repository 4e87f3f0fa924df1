"""Derivatives folders, named and laid out as each pipeline writes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from tests.helpers import NOWHERE, cohort_of
from tests.painting import AFFINE, blocks, paint, save

PEOPLE = ("01", "02", "03", "04")
SPACE = "space-MNI152NLin2009cAsym"
BIDS = ["data=bids", "data.path=out", f"data.atlas_url={NOWHERE}"]
AXES = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]


def load(*overrides):
    return cohort_of(*{o.partition("=")[0]: o for o in (*BIDS, *overrides)}.values())


def noise(*seed, frames=30, regions=8):
    return (
        np.random.default_rng(list("".join(map(str, seed)).encode())).normal(size=(frames, regions)).round(5)
    )


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(sep="\t", index=False, na_rep="n/a")
    Path(path).write_bytes((json.dumps(content) if isinstance(content, dict) else content).encode())
    return Path(path)


def stem(person, folder="out", rest="task-rest"):
    return f"{folder}/sub-{person}/func/sub-{person}_{rest}"


def participants(path="out/participants.tsv", people=PEOPLE):
    groups = [("control", "patient")[number % 2] for number in range(len(people))]
    return write(path, pd.DataFrame({"participant_id": [f"sub-{p}" for p in people], "group": groups}))


def xcp_d(person, atlas="4S", rest="task-rest", values=None, folder="out"):
    values = noise(person, atlas, rest) if values is None else values
    names = [f"LH_{('Vis', 'Default')[column % 2]}_{column}" for column in range(values.shape[1])]
    path = f"{stem(person, folder, rest)}_{SPACE}_seg-{atlas}_stat-mean_timeseries.tsv"
    return write(path, pd.DataFrame(values, columns=names))


def confounds(person, frames=150):
    """fMRIPrep's columns for the `simple` and `scrubbing` strategies. Nothing in them is censored."""
    table = pd.DataFrame(noise(person, "confounds", frames=frames, regions=9))
    table.columns = [*AXES, "csf", "white_matter", "global_signal"]
    table = table.join(table.diff().add_suffix("_derivative1"))
    table = table.join((table**2).add_suffix("_power2"))
    steady = np.r_[np.nan, np.ones(frames - 1)]
    drift = np.cos(np.pi * (np.arange(frames) + 0.5) / frames)
    return table.assign(framewise_displacement=0.1 * steady, std_dvars=steady, cosine00=drift)


def fmriprep(person, series, table, tr=2.0, labels=None, affine=AFFINE, space=SPACE, spread=0.0):
    labels = blocks() if labels is None else labels
    image = save(
        f"{stem(person)}_{space}_desc-preproc_bold.nii.gz", paint(labels, 1000 + series, spread), affine
    )
    save(f"{stem(person)}_{space}_desc-brain_mask.nii.gz", (labels > 0).astype(np.uint8), affine)
    write(f"{stem(person)}_{space}_desc-preproc_bold.json", {"RepetitionTime": tr})
    write(f"{stem(person)}_desc-confounds_timeseries.tsv", table)
    return image
