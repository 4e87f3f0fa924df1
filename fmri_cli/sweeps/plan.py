"""Checking a sweep's jobs before any of them runs."""

from dataclasses import dataclass
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from fmri_cli.actions.evaluate import Run
from fmri_cli.actions.session import Session
from fmri_cli.sweeps.record import Overrides

_PRECISIONS = ("bf16", "fp32")


@dataclass(frozen=True)
class Job:
    number: int
    overrides: Overrides
    parent: Path  # of its run's folder
    config: DictConfig | None = None  # with Hydra's own section
    run: Run | None = None  # of a valid job with `action=evaluate`
    missing: frozenset[str] = frozenset()
    finished: bool = False
    inputs: str = ""  # the same for jobs whose models read the same
    error: Exception | None = None


@dataclass(frozen=True)
class Planner:
    config: DictConfig  # the sweep's own
    loader: ConfigLoader
    session: Session
    elsewhere: bool  # whether other processes will make the fits, perhaps on other hardware

    def check(self, number: int, overrides: Overrides) -> Job:
        parent = _parent(self.config)
        try:
            config = self.loader.load_sweep_config(self.config, list(overrides))
            with open_dict(config):
                config.hydra.job.id = config.hydra.job.num = number
            HydraConfig.instance().set_config(config)
            parent = _parent(config)
            if config.action != "evaluate":
                return Job(number, overrides, parent, config)
            run, missing = self._furthest(
                OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            )
            inputs = run.engine.inputs_key(run.experiment.model, run.plan.cohort)
            return Job(
                number,
                overrides,
                parent,
                config,
                run,
                missing,
                not missing and run.folder.is_finished(run.experiment.yaml, run.experiment.general.figures),
                inputs,
            )
        except Exception as error:
            return Job(number, overrides, parent, error=error)

    def _furthest(self, config: DictConfig) -> tuple[Run, frozenset[str]]:
        """A run's folder depends on its precision, which only the machine that trains it knows."""
        experiment = self.session.experiment(config)
        guesses = _PRECISIONS[: 1 + experiment.model.is_network] if self.elsewhere else [None]
        runs = [Run.of(experiment, self.session, sweep=True, elsewhere=guess) for guess in guesses]
        begun = [run for run in runs if run.folder.path.exists()] or runs[:1]
        return min(((run, frozenset(run.missing_fits())) for run in begun), key=lambda pair: len(pair[1]))


def _parent(config: DictConfig) -> Path:
    out, data = (
        OmegaConf.select(config, key, throw_on_resolution_failure=False) for key in ("out", "data.name")
    )
    return Path(str(out)).expanduser() if out else Path("outputs", data or "")
