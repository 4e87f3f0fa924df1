"""Many runs in one process, which share whatever they have in common.

session = Session()
folders = [evaluate.run(config, sweep=True, session=session) for config in configs]
"""

from dataclasses import dataclass
from functools import cache

from omegaconf import DictConfig
from pydantic_core import to_jsonable_python

from fmri_cli.actions.experiment import Experiment
from fmri_cli.actions.recipes import stock_recipe
from fmri_cli.core.hashing import digest
from fmri_cli.core.memory import Memory
from fmri_cli.core.progress import Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.protocol import Plan
from fmri_cli.reporting.terminal import Terminal
from fmri_cli.training.engine import Kept

_PLANS_BYTES = 2e8
_BYTES_PER_SPLIT_ROW = 100


@dataclass(frozen=True)
class _Loaded:
    cohort: Cohort
    plans: Memory  # they hold the cohort, so they go when it goes


class Session:
    """Keeps cohorts, splits, per-scan inputs and Gram matrices within `memory_gb`, and knows where fits are.

    It takes data and config files to stay as they are while it lasts.
    """

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or Terminal()
        self.kept = Kept()
        self._cohorts = Memory()
        self._stock = cache(stock_recipe)

    def experiment(self, config: DictConfig) -> Experiment:
        return Experiment.of(config, self._stock)

    def cohort(self, experiment: Experiment) -> Cohort:
        return self._load(experiment).cohort

    def plan(self, experiment: Experiment) -> Plan:
        loaded, protocol = self._load(experiment), experiment.protocol
        key = (
            experiment.scheme,
            protocol,
            protocol.split == "segment" and experiment.model.features.segments,
            protocol.balance_first and experiment.balance,
        )
        return loaded.plans.get(
            key, lambda: experiment.plan(loaded.cohort), lambda plan: _BYTES_PER_SPLIT_ROW * len(plan.table)
        )

    def _load(self, experiment: Experiment) -> _Loaded:
        self._cohorts.limit_bytes = self.kept.inputs.limit_bytes = experiment.general.memory_gb * 1e9 / 2

        def load() -> _Loaded:
            with experiment.general.open_cache(self.progress) as files:
                return _Loaded(experiment.cohort(files, self.progress), Memory(_PLANS_BYTES))

        def size(loaded: _Loaded) -> int:
            return sum(scan.nbytes for scans in loaded.cohort.series.values() for scan in scans)

        return self._cohorts.get(cohort_key(experiment), load, size)


def cohort_key(experiment: Experiment) -> str:
    sources = [(repr(type(source)), source.model_dump()) for source in experiment.sources]
    joining = (
        experiment.scheme.model_dump(include={"shared_ids", "group"}) if experiment.test_source else None
    )
    return digest(to_jsonable_python(sources), joining)
