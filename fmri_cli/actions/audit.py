"""`action=audit`: start from the strict protocol, and turn on one shortcut at a time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from pydantic import Field

from fmri_cli.actions.evaluate import Run
from fmri_cli.actions.sections import own_settings, resolve
from fmri_cli.actions.session import Session
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import ONE_OR_LIST, Settings, UserPath
from fmri_cli.evaluation.metrics import Metric
from fmri_cli.evaluation.protocol import Protocol
from fmri_cli.reporting.audit import Audit, Pair, check_folder
from fmri_cli.reporting.runs import load_run
from fmri_cli.reporting.terminal import Terminal


class _Own(Settings):
    metric: Metric
    out: UserPath | None
    segments: Annotated[tuple[Annotated[int, Field(ge=2)], ...], ONE_OR_LIST]


@dataclass(frozen=True)
class _Step:
    switches: Mapping[str, Any]  # of the protocol
    settings: Mapping[str, Any]  # that the shortcut needs; its strict reference gets them too


def run(config: DictConfig, *, sweep: bool = False) -> Path:
    """Returns the audit's folder. In a `sweep`, `out` is the folder's parent."""
    own, terminal, values = own_settings(config, _Own), Terminal(), resolve(config)
    session = Session(terminal)

    made: dict[str, Run] = {}  # many shortcuts have the same strict reference

    def planned(step: _Step, shuffled: bool = False, out: Path | None = None) -> Run:
        if (key := repr((step, shuffled, out))) not in made:
            changed = OmegaConf.create(values | {"baselines": [], "out": out and str(out / "runs")})
            changed.protocol = {"name": "published" if step.switches else "strict", **step.switches}
            for name, value in {**step.settings, "data.shuffle_labels": shuffled}.items():
                OmegaConf.update(changed, name, value)
            made[key] = Run.of(session.experiment(changed), session, sweep=True)
        return made[key]

    strict = planned(_Step({}, {}))
    strict.introduce()
    session.progress = Progress()  # dozens of runs would each tell of themselves
    steps, untried = _steps(_shortcuts(strict, own.segments), planned)

    experiment, identity = strict.experiment, digest(strict.folder.identity, own.segments)
    parent = own.out or Path("outputs", experiment.source.name)
    folder = parent if own.out and not sweep else parent / f"audit-{experiment.model.name}-{identity[:10]}"
    check_folder(folder, identity)
    pairs = [
        (step, shuffled, planned(step, shuffled, folder), planned(_Step({}, step.settings), shuffled, folder))
        for step in steps
        for shuffled in (False, True)
    ]
    runs = {run.folder.path: run for pair in pairs for run in pair[2:]}
    terminal.note(f"Auditing: {len(runs)} runs, {sum(run.missing() for run in runs.values())} fits to make.")
    with terminal.task("Runs", len(runs)) as advance:
        for run in runs.values():
            run.complete(figures=False)
            advance(1)

    found = {path: load_run(path) for path in runs}
    compared = [
        Pair(_name(step), step.settings, shuffled, found[taken.folder.path], found[fair.folder.path])
        for step, shuffled, taken, fair in pairs
    ]
    audit = Audit(
        f"{experiment.model.name} on {experiment.title(strict.cohort)}", own.metric, compared, untried
    )
    audit.write(folder, identity)
    terminal.show_table(audit.caption, audit.shown, [*audit.notes, f"Tables and figures: {folder}"])
    return folder


def _steps(
    shortcuts: Iterable[tuple[str, Sequence[_Step] | str]], check: Callable[[_Step], object]
) -> tuple[list[_Step], list[str]]:
    """Strict, each shortcut that can be taken, and all together. And why the others cannot."""
    steps, untried = [_Step({}, {})], []
    for what, ways in shortcuts:
        why = ways if isinstance(ways, str) else ""
        for step in () if isinstance(ways, str) else ways:
            try:
                check(step)
            except UserError as error:
                why = str(error)
            else:
                steps.append(step)
                break
        else:
            untried.append(f"Not tried: {what}. {why}")
    # A segment split includes a scan split, and comes later.
    together = _Step(_merged(step.switches for step in steps), _merged(step.settings for step in steps))
    return steps + [together] * (together not in steps), untried


def _shortcuts(strict: Run, counts: Sequence[int]) -> Iterator[tuple[str, Sequence[_Step] | str]]:
    """Each shortcut, with the ways to take it in order of preference, or with why it would change nothing."""
    cohort, model = strict.cohort, strict.experiment.model
    rescanned = len(cohort.scans) > len(cohort.people)
    yield "a split by scan", [_Step({"split": "scan"}, {})] if rescanned else "Nobody has a second scan."
    cuts = [{}] if model.features.segments.active else [{"features.segments.count": n} for n in counts]
    yield "a split by segment", [_Step({"split": "segment"}, cut) for cut in cuts] or "segments is empty."
    unequal = cohort.people["label"].value_counts().nunique() > 1
    upsample = _Step({"balance_first": True}, {} if model.train.balance == "up" else {"train.balance": "up"})
    yield "upsampling before the split", [upsample] if unequal else "The classes are equally large."
    stop = _Step({"stop_on_test": True}, {} if model.train.monitor else {"train.monitor": "accuracy"})
    yield "stopping on the test fold", [stop] if model.is_network else f"{model.name} has no epochs."


def _merged(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    return {key: value for mapping in mappings for key, value in mapping.items()}


def _name(step: _Step) -> str:
    shortcuts = Protocol(name="published", **step.switches).shortcuts
    return "all together" if len(shortcuts) > 1 else "".join(shortcuts) or "strict"
