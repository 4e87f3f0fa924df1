"""Getting fits: find those that are missing, make them on the device, save each at once."""

import math
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pydantic_core import to_jsonable_python

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.memory import Memory
from fmri_cli.core.progress import Advance, Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.splits import Split
from fmri_cli.features.inputs import GRAPHS, compute_inputs
from fmri_cli.features.scans import ScanInputs
from fmri_cli.models.base import Shapes
from fmri_cli.training import cpu, cuda, trial
from fmri_cli.training.backend import Backend, can_compile, choose_precision, is_out_of_memory
from fmri_cli.training.identity import recipe_identity
from fmri_cli.training.job import Fit, Job
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.store import fit_path, load_fit, save_fit

# Input values that a repeat's training must be able to read before compiling repays its own time.
# On the CPU, whose time goes into matrix products, it never has.
_COMPILE_FROM = 3e11
_READ_BY_INPUTS = ["scan", "digest", "site", "age", "sex", "motion", "tr"]


@dataclass(frozen=True)
class Order:
    """A fit that some run needs, and where that run keeps it."""

    job: Job
    units: Cohort
    inputs: str  # `Engine.inputs_key`
    identity: str
    folder: Path
    folds: int  # of its cross-validation, however many are missing

    @property
    def path(self) -> Path:
        return fit_path(self.folder, self.job.split)

    def saved(self) -> Fit | None:
        return load_fit(self.path, self.identity)

    def save(self, fit: Fit) -> None:
        save_fit(self.folder, fit, self.identity, self.job.recipe)


@dataclass(frozen=True)
class Kept:
    """What engines share, so that later runs in a process reuse the work of earlier ones."""

    inputs: Memory = field(default_factory=Memory)
    on_gpu: Memory = field(default_factory=Memory)  # only the last inputs: the fits need the room
    places: dict[str, Path] = field(default_factory=dict)  # of fits, by identity
    # Identities as first found: a file that is edited during a sweep is not the code that is running.
    recipes: dict[tuple[type, str, str], str] = field(default_factory=dict)


@dataclass(frozen=True)
class Engine:
    device: torch.device
    cache: Cache
    progress: Progress
    kept: Kept = field(default_factory=Kept)
    auto_precision: str = "auto"  # another machine's, when planning work for it

    def precision(self, recipe: Recipe) -> str:
        asked = self.auto_precision if recipe.train.precision == "auto" else recipe.train.precision
        return choose_precision(asked, self.device) if recipe.is_network else "fp32"

    def identity(self, recipe: Recipe, cohort: Cohort) -> str:
        precision, known = self.precision(recipe), self.kept.recipes
        if (key := (recipe.model, repr(recipe.settings()), precision)) not in known:
            known[key] = recipe_identity(recipe, precision)
        return digest(known[key], cohort.fingerprint, *self._further_data(recipe, cohort))

    def check(self, recipe: Recipe, cohort: Cohort) -> None:
        """Refuse settings that do not suit this cohort, by building the network for its first scan."""
        cohort = recipe.units(cohort)
        recipe.features.check(recipe.inputs, cohort)
        recipe.covariates(cohort.scans)
        if recipe.is_network:
            first = cohort.take([0])
            inputs = compute_inputs(
                first, recipe.inputs, recipe.features, torch.device("cpu"), self.cache, Progress()
            )
            trial.build(recipe, Shapes.of(len(cohort.classes), inputs.tensors))

    def note_uncorrected(self, recipe: Recipe) -> None:
        if recipe.correction.used_by(recipe.inputs) and (others := set(recipe.inputs) & {*GRAPHS, "series"}):
            self.progress.note(
                f"confounds and harmonize correct {recipe.name}'s connectivity, "
                f"but not its other inputs: {', '.join(sorted(others))}."
            )

    def orders(self, recipe: Recipe, cohort: Cohort, splits: Sequence[Split], folder: Path) -> list[Order]:
        """One for each split, to be kept in `folder`."""
        common, units = self.identity(recipe, cohort), recipe.units(cohort)
        folds, inputs = len({split.fold for split in splits}), self.inputs_key(recipe, units)
        jobs = [Job.of(recipe, units, split) for split in splits]
        return [Order(job, units, inputs, digest(common, vars(job.split)), folder, folds) for job in jobs]

    def obtain(self, orders: Sequence[Order]) -> list[Fit]:
        """The orders' fits, without their tensors. The first that fails stops the others."""
        with closing(self.attempt(orders)) as attempts:
            fits = {index: _or_raise(fit) for index, fit in attempts}
        return [fits[index] for index in range(len(orders))]

    def attempt(self, orders: Sequence[Order]) -> Generator[cpu.Attempt, None, None]:
        """Find or make each order's fit, and save it. Those with the same inputs run side by side."""
        missing: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        found = 0
        for index, order in enumerate(orders):
            if fit := order.saved() or self._copy(order):
                self.kept.places[order.identity] = order.path
                found += 1
                yield index, replace(fit, state={})
            else:
                missing[order.inputs][order.identity].append(index)
        if found and missing:
            self.progress.note(f"{_names(orders)}: {found} of {len(orders)} fits were finished earlier.")
        notes = set()
        for alike in missing.values():
            wanted = list(alike.values())
            for position, made in self._make([orders[indices[0]] for indices in wanted]):
                for index in wanted[position]:
                    if isinstance(made, Fit):
                        orders[index].save(made)
                        self.kept.places[orders[index].identity] = orders[index].path
                        notes.add(made.note)
                    yield index, replace(made, state={}) if isinstance(made, Fit) else made
        for note in sorted(notes - {""}):
            self.progress.note(note)

    def inputs_key(self, recipe: Recipe, cohort: Cohort) -> str:
        """The same wherever the per-scan inputs are. Labels make no difference to them."""
        settings = recipe.features.used_by(recipe.inputs) | {"standardise": None, "segments": None}
        cohort = recipe.units(cohort)
        return digest(
            str(self.device),
            recipe.inputs,
            to_jsonable_python(settings),
            list(cohort.series),
            cohort.scans.filter(_READ_BY_INPUTS).to_csv(),
            *self._further_data(recipe, cohort),
        )

    def inputs(self, recipe: Recipe, cohort: Cohort) -> ScanInputs:
        cohort = recipe.units(cohort)

        def make() -> ScanInputs:
            inputs = compute_inputs(
                cohort, recipe.inputs, recipe.features, self.device, self.cache, self.progress
            )
            covariates = recipe.covariates(cohort.scans)
            return ScanInputs(
                inputs.tensors | {name: v.to(self.device) for name, v in covariates.items()}, self.device
            )

        def size(inputs: ScanInputs) -> int:
            gram = 0 if recipe.is_network else 4 * len(cohort.scans) ** 2
            return gram + sum(values.nbytes for values in inputs.tensors.values())

        memory = self.kept.inputs if self.device.type == "cpu" else self.kept.on_gpu
        return memory.get(self.inputs_key(recipe, cohort), make, size)

    def run(self, jobs: Sequence[Job], inputs: ScanInputs, folds: int, advance: Advance) -> Iterator[Fit]:
        """Make these fits of one recipe, and yield each as it finishes."""
        return (_or_raise(fit) for _, fit in self._run(jobs, inputs, folds, advance))

    def _run(
        self, jobs: Sequence[Job], inputs: ScanInputs, folds: int, advance: Advance
    ) -> Iterator[cpu.Attempt]:
        recipe = jobs[0].recipe
        if not recipe.is_network:
            return cpu.run_estimators(jobs, inputs, Backend(self.device), advance)
        how = (self.device, self.precision(recipe), self._compiles(recipe, inputs, folds))
        if self.device.type == "cuda":
            return cuda.run(jobs, inputs, cuda.GraphBackend(*how), advance)
        return cpu.run(jobs, inputs, Backend(*how), advance, folds)

    def _make(self, orders: Sequence[Order]) -> Iterator[cpu.Attempt]:
        """These orders have the same inputs. Those that also compute in the same way share one queue."""
        try:
            inputs = self.inputs(orders[0].job.recipe, orders[0].units)
            queues = defaultdict(list)
            for index, order in enumerate(orders):
                recipe, folds = order.job.recipe, order.folds
                queues[
                    folds, recipe.is_network, self.precision(recipe), self._compiles(recipe, inputs, folds)
                ].append(index)
            with self.progress.task(f"Fitting {_names(orders)}", len(orders)) as advance:
                for (folds, *_), queue in queues.items():
                    for position, fit in self._run([orders[i].job for i in queue], inputs, folds, advance):
                        yield queue[position], fit
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self.device.type == "cpu":
                raise MemoryError from None
            raise UserError(
                f"The GPU's memory does not hold one fit of {_names(orders)}. "
                "Free the GPU, lower train.batch_size, or use device=cpu. Finished fits are kept."
            ) from None

    def _copy(self, order: Order) -> Fit | None:
        """The same fit from an earlier run's folder, as a baseline's often is."""
        place = self.kept.places.get(order.identity)
        if fit := place and load_fit(place, order.identity):
            order.save(fit)
        return fit or None

    def _further_data(self, recipe: Recipe, cohort: Cohort) -> list[Any]:
        """What this recipe reads beyond the columns and series that every cohort has."""
        covariates = [values.numpy() for values in recipe.covariates(cohort.scans).values()]
        others = [maker.fingerprint(cohort) for maker in recipe.features.makers(recipe.inputs).values()]
        return [others, *covariates]

    def _compiles(self, recipe: Recipe, inputs: ScanInputs, folds: int) -> bool:
        """Decided on the whole plan, so that a resumed run computes as the first one did."""
        if recipe.train.compile != "auto":
            return recipe.train.compile
        work = (
            folds * recipe.train.epochs * sum(math.prod(values.shape) for values in inputs.tensors.values())
        )
        return self.device.type == "cuda" and work > _COMPILE_FROM and can_compile()


def _or_raise(fit: Fit | UserError) -> Fit:
    if isinstance(fit, UserError):
        raise fit
    return fit


def _names(orders: Sequence[Order]) -> str:
    return ", ".join(dict.fromkeys(order.job.recipe.name for order in orders))
