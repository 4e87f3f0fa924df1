"""`action=fetch`: download and read all that the same overrides need, so that they then run offline."""

from omegaconf import DictConfig

from fmri_cli.actions.experiment import Experiment
from fmri_cli.data.loading import load_cohort
from fmri_cli.features.volumes import Volumes
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.reporting.wording import counted


def run(config: DictConfig, *, sweep: bool = False) -> None:
    terminal, experiment = Terminal(), Experiment.of(config)
    general = experiment.general
    recipes = (experiment.model, *experiment.baselines)
    makers = (maker for recipe in recipes for maker in recipe.features.makers(recipe.inputs).values())
    of_images = [maker for maker in makers if isinstance(maker, Volumes)]
    size = 0
    with general.open_cache(terminal) as cache:
        for source in experiment.sources:
            cohort = load_cohort(source, cache, terminal, need_labels=False)
            size += sum(scan.nbytes for series in cohort.series.values() for scan in series)
            size += sum(volumes.fetch(cohort) for volumes in of_images)
            scans, people = (
                counted(len(cohort.scans), "scan"),
                counted(len(cohort.people), "person", "people"),
            )
            terminal.note(f"{source.name}: {scans} of {people} checked and ready.")
        # Last, because a run can do without these: if their server fails, the series are already there.
        for source in experiment.sources:
            source.fetch_extras(terminal)
    if size > general.cache_gb * 1e9:
        terminal.note(f"The scans take {size / 1e9:.2g} GB. Raise cache_gb, or each run reads some again.")
    terminal.note(f"The same overrides now run without a network. The cache is {general.cache_folder}.")
