"""`action=permute`: does the model beat itself on permuted labels?"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from fmri_cli.actions.evaluate import Run
from fmri_cli.actions.sections import own_settings, resolve
from fmri_cli.actions.session import Session
from fmri_cli.core.errors import UserError
from fmri_cli.core.files import read_checked, write_checked, write_csv, write_json
from fmri_cli.core.settings import Settings
from fmri_cli.evaluation.chance import share_reaching
from fmri_cli.evaluation.metrics import METRICS
from fmri_cli.evaluation.refitting import Refitting
from fmri_cli.reporting.marks import marks_of
from fmri_cli.reporting.ownership import check_ours
from fmri_cli.reporting.tables import write_table
from fmri_cli.reporting.terminal import Terminal

_RECORD, _SCORES = "permute.json", "permutations.json"
_SECONDS_BETWEEN_SAVES = 2


class _Own(Settings):
    permutations: Annotated[int, Field(ge=1, le=100_000)]


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the folder of the tables. In a `sweep`, `out` is the folder's parent."""
    count, terminal = own_settings(config, _Own).permutations, Terminal()
    session = Session(terminal)
    experiment = session.experiment(OmegaConf.create(resolve(config) | {"baselines": []}))
    if experiment.tuning or experiment.protocol.name != "strict":
        raise UserError(
            "action=permute takes neither tune nor protocol=published. Sweep such a run with -m "
            'data.shuffle_labels=true "data.shuffle_seed=range(99)", and compare the runs.'
        )
    planned = Run.of(experiment, session, sweep=True)
    planned.introduce()
    test = Refitting(experiment.model, planned.cohort, experiment.scheme, planned.engine)
    out, model = experiment.general.out, experiment.model.name
    folder = (
        out if out and not sweep else planned.folder.path.with_name(f"permute-{model}-{test.identity[:10]}")
    )
    check_ours(folder, _RECORD, test.identity, ["chance.*", "permutations.*"])
    write_json(folder / _RECORD, {"identity": test.identity, "config": experiment.yaml})
    scores = _scores(test, count, folder / _SCORES, terminal)
    planned.engine.cache.trim()

    marks = marks_of({"simulated": planned.cohort.simulated, "shuffled_labels": experiment.shuffled})
    caption = f"{model} on {experiment.title(planned.cohort)}, against {count:,} permutations within sites."
    notes = [*marks, "Every permutation was refitted, on folds that ignore the true labels. p is one-sided."]
    table = _summary(scores)
    write_csv(folder / "permutations.csv", scores.reset_index(names="permutation"))
    write_table(
        folder, "chance", table.assign(note=" ".join(marks)), shown=table, caption=caption, notes=notes
    )
    terminal.show_table(caption, table, [*notes, f"Tables: {folder}"])
    return folder


def _scores(test: Refitting, count: int, path: Path, terminal: Terminal) -> pd.DataFrame:
    """A row for the true labels, and then one for each permutation."""
    saved = read_checked(path)
    rows = saved["scores"] if saved and saved["identity"] == test.identity else []
    missing, last_saved = range(len(rows), count + 1), time.monotonic()
    with terminal.task("Permutations", len(missing)) as advance:
        for number in missing:
            rows.append(
                [None if np.isnan(value) else value for value in test.scores(number, advance).tolist()]
            )
            if number == count or time.monotonic() > last_saved + _SECONDS_BETWEEN_SAVES:
                write_checked(path, {"identity": test.identity, "scores": rows})
                last_saved = time.monotonic()
    return pd.DataFrame(rows[: count + 1], columns=METRICS, dtype=float)


def _summary(scores: pd.DataFrame) -> pd.DataFrame:
    true, null = scores.iloc[0], scores.iloc[1:]
    p = [share_reaching(null[metric].to_numpy(), true[metric]) for metric in METRICS]
    columns = {"value": true, "permuted_mean": null.mean(), "permuted_95th": null.quantile(0.95), "p": p}
    return pd.DataFrame(columns).reset_index(names="metric")
