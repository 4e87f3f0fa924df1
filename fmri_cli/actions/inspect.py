"""`action=inspect`: describe a cohort before anything is trained on it."""

from pathlib import Path

import pandas as pd
from omegaconf import DictConfig

from fmri_cli.actions.experiment import Experiment
from fmri_cli.config import compose
from fmri_cli.core.errors import UserError
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.confounding import predictability
from fmri_cli.evaluation.splits import KFold, Scheme
from fmri_cli.reporting.inspection import Inspection, people_of
from fmri_cli.reporting.inspection_terminal import show_inspection
from fmri_cli.reporting.terminal import Terminal


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the folder of tables and figures. In a `sweep`, `out` is the folder's parent."""
    terminal, experiment = Terminal(), Experiment.of(config)
    general = experiment.general
    with general.open_cache(terminal) as cache:
        cohort = experiment.cohort(cache, terminal)
    title = experiment.title(cohort)
    terminal.show_cohort(cohort, title)
    inspection = Inspection(cohort, title, *_confounds(cohort, experiment.scheme))
    show_inspection(inspection, terminal)
    parent = general.out or Path("outputs", experiment.source.name)
    folder = parent if general.out and not sweep else parent / f"inspect-{inspection.identity[:10]}"
    inspection.write(folder, experiment.yaml)
    terminal.note(f"Tables and figures: {folder}")
    return folder


def _confounds(cohort: Cohort, scheme: Scheme) -> tuple[pd.DataFrame, str]:
    """Always by k-fold: a site that is never trained on cannot show what site gives away."""
    people = people_of(cohort)
    asked = scheme.folds if isinstance(scheme, KFold) else compose(["cv=kfold"]).cv.folds
    folds = min(asked, int(people["label"].value_counts().min()))  # so that every fold has an AUC
    if folds < 2:
        return predictability(people, cohort.classes, []), "not possible: a class has only one person"
    group = None if scheme.group == "site" else scheme.group
    keys: dict = {"repeats": scheme.repeats, "seed": scheme.seed, "group": group}
    # Folds balanced by site would copy each site's chance imbalance into every test fold, and score it.
    blind = people.assign(site="")
    try:
        splits = KFold(name="kfold", folds=folds, validation=0, splits=None, **keys).split(blind)
    except UserError as error:
        return predictability(people, cohort.classes, []), f"not possible: {error}"
    method = f"{folds}-fold cross-validation by {group or 'person'}"
    method += f", {scheme.repeats} times" * (scheme.repeats > 1)
    return predictability(people, cohort.classes, splits), method
