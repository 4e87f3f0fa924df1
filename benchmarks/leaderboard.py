"""Run every model on the same folds, and write the table that docs/results.md shows. It resumes."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch

from fmri_cli.actions.compare import compare_folders
from fmri_cli.config import CONF
from fmri_cli.core.parallel import cores
from fmri_cli.reporting import tables
from fmri_cli.reporting.runs import load_run
from fmri_cli.training.backend import choose_device, describe

FOLDER = Path("outputs/leaderboard")
NEEDS_IMAGES = {"volume_ecc": "it reads 4D images, a very large download"}
NEEDS_GPU = {"skip_vote": "its segments make it slow without a GPU"}


def main(arguments):
    """`arguments` are overrides for all runs. `model=a,b` replaces the list of models."""
    typed = dict(argument.partition("=")[::2] for argument in arguments)
    device = choose_device(typed.get("device", "auto"))
    left_out = {} if "model" in typed else NEEDS_IMAGES | (NEEDS_GPU if device.type == "cpu" else {})
    models = [path.stem for path in sorted((CONF / "model").glob("*.yaml")) if path.stem not in left_out]
    keys = {"data": "abide1", "model": ",".join(models), "baselines": "[]", "out": FOLDER / "runs"} | typed
    keys["hydra.sweep.dir"] = FOLDER / "sweep"
    command = [sys.executable, "-m", "fmri_cli", "-m", *(f"{key}={value}" for key, value in keys.items())]
    (FOLDER / "sweep/jobs.csv").unlink(missing_ok=True)
    status = subprocess.run(command).returncode
    if not (FOLDER / "sweep/jobs.csv").exists():
        return status
    jobs = pd.read_csv(FOLDER / "sweep/jobs.csv")
    failed = jobs[jobs["status"] != "finished"]
    left_out |= dict(zip(failed["overrides"].str.extract(r"model=(\w+)")[0], failed["error"], strict=True))
    runs = [load_run(folder) for folder in jobs.drop(failed.index)["folder"]]
    if runs:
        table, notes = _table(runs), [f"Not run: {name} ({why})." for name, why in left_out.items()]
        caption = f"{runs[0].data}, {runs[0].facts['people']:,} people. {describe(device)}, {cores()} cores"
        caption += f", torch {torch.__version__}. 95% intervals; p is adjusted for all pairs."
        tables.write_table(FOLDER, "leaderboard", table, caption=caption, notes=[*runs[0].marks, *notes])
        print((FOLDER / "leaderboard.md").read_text())
    return status


def _table(runs):
    ranked = compare_folders([run.path for run in runs], FOLDER / "sweep").table
    by_model = {run.model: run for run in runs}
    return pd.DataFrame(
        {
            "Model": row.model,
            "AUC": tables.estimate(*by_model[row.model].score("auc")),
            "Pooled AUC": by_model[row.model].score("auc_pooled")[0],
            "Accuracy": tables.estimate(*by_model[row.model].score("accuracy")),
            "AUC against the best": tables.estimate(
                row.difference, row.difference_low, row.difference_high, signed=True
            )
            * (row.rank > 1),
            "p": tables.p_value(row.p_adjusted) * (row.rank > 1),
            "Seconds a fit": f"{_seconds_a_fit(by_model[row.model]):.1f}",
        }
        for row in ranked.itertuples()
    )


def _seconds_a_fit(run):
    """Not the run's own time: a sweep trains several runs' folds side by side."""
    return run.facts["timings"]["fit_seconds"][run.model] / (run.folds["model"] == run.model).sum()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
