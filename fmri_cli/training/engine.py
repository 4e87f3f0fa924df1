"""Cross-validating one recipe: find the fits that are missing, make them on the device, save each at once."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from fmri_cli.core.cache import Cache
from fmri_cli.core.errors import UserError
from fmri_cli.core.hashing import digest
from fmri_cli.core.progress import Advance, Progress
from fmri_cli.data.cohort import Cohort
from fmri_cli.evaluation.splits import Split
from fmri_cli.features.inputs import GRAPHS, compute_inputs
from fmri_cli.features.scans import ScanInputs
from fmri_cli.models.base import Shapes
from fmri_cli.training import cpu, cuda
from fmri_cli.training.backend import Backend, can_compile, choose_precision, is_out_of_memory
from fmri_cli.training.identity import recipe_identity
from fmri_cli.training.job import Fit, Job
from fmri_cli.training.recipe import Recipe
from fmri_cli.training.store import fit_path, load_fit, save_fit

# Input values that a repeat's training must be able to read before compiling repays its own time.
# On the CPU, whose time goes into matrix products, it never has.
_COMPILE_FROM = 3e11


@dataclass(frozen=True)
class Engine:
    device: torch.device
    cache: Cache
    progress: Progress

    def precision(self, recipe: Recipe) -> str:
        return choose_precision(recipe.train.precision, self.device) if recipe.is_network else "fp32"

    def identity(self, recipe: Recipe, cohort: Cohort) -> str:
        covariates = [values.numpy() for values in recipe.covariates(cohort.scans).values()]
        others = [maker.fingerprint(cohort) for maker in recipe.features.makers(recipe.inputs).values()]
        return digest(
            recipe_identity(recipe, self.precision(recipe)), cohort.fingerprint, others, *covariates
        )

    def check(self, recipe: Recipe, cohort: Cohort) -> None:
        """Refuse settings that do not suit this cohort, by building the network for its first scan."""
        cohort = recipe.units(cohort)
        recipe.features.check(recipe.inputs, cohort)
        if recipe.covariates(cohort.scans) and (others := set(recipe.inputs) & {*GRAPHS, "series"}):
            self.progress.note(
                f"confounds and harmonize correct {recipe.name}'s connectivity, "
                f"but not its other inputs: {', '.join(sorted(others))}."
            )
        if recipe.is_network:
            series = {atlas: scans[:1] for atlas, scans in cohort.series.items()}
            first = replace(cohort, scans=cohort.scans[:1], series=series)
            inputs = compute_inputs(
                first, recipe.inputs, recipe.features, torch.device("cpu"), self.cache, Progress()
            )
            recipe.build(Shapes.of(len(cohort.classes), inputs.tensors))

    def cross_validate(
        self, recipe: Recipe, cohort: Cohort, splits: Sequence[Split], folder: Path
    ) -> list[Fit]:
        """One fit per split, without its tensors, which stay in `folder`. Fits already there are reused."""
        common, cohort = self.identity(recipe, cohort), recipe.units(cohort)
        jobs = {(split.repeat, split.fold): Job.of(recipe, cohort, split) for split in splits}
        identities = {key: digest(common, asdict(job.split)) for key, job in jobs.items()}
        fits = {}
        for key, job in jobs.items():
            if fit := load_fit(fit_path(folder, job.split), identities[key]):
                fits[key] = replace(fit, state={})
        if missing := [job for key, job in jobs.items() if key not in fits]:
            if fits:
                self.progress.note(f"{recipe.name}: {len(fits)} of {len(jobs)} fits were finished earlier.")
            for fit in self._make(missing, cohort, folds=len({split.fold for split in splits})):
                key = (fit.split.repeat, fit.split.fold)
                save_fit(folder, fit, identities[key], recipe)
                fits[key] = replace(fit, state={})
        for note in sorted({fit.note for fit in fits.values()} - {""}):
            self.progress.note(note)
        return [fits[key] for key in jobs]

    def inputs(self, recipe: Recipe, cohort: Cohort) -> ScanInputs:
        cohort = recipe.units(cohort)
        inputs = compute_inputs(
            cohort, recipe.inputs, recipe.features, self.device, self.cache, self.progress
        )
        covariates = {
            name: values.to(self.device) for name, values in recipe.covariates(cohort.scans).items()
        }
        return ScanInputs(inputs.tensors | covariates, self.device)

    def run(self, jobs: Sequence[Job], inputs: ScanInputs, folds: int, advance: Advance) -> Iterator[Fit]:
        """Make these fits of one recipe, and yield each as it finishes."""
        recipe = jobs[0].recipe
        if not recipe.is_network:
            return cpu.run_estimators(jobs, inputs, Backend(self.device), advance)
        how = (self.device, self.precision(recipe), self._compiles(recipe, inputs, folds))
        if self.device.type == "cuda":
            return cuda.run(jobs, inputs, cuda.GraphBackend(*how), advance)
        return cpu.run(jobs, inputs, Backend(*how), advance, folds)

    def _make(self, jobs: Sequence[Job], cohort: Cohort, folds: int) -> Iterator[Fit]:
        recipe = jobs[0].recipe
        try:
            inputs = self.inputs(recipe, cohort)
            with self.progress.task(f"Fitting {recipe.name}", len(jobs)) as advance:
                yield from self.run(jobs, inputs, folds, advance)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if self.device.type == "cpu":
                raise MemoryError from None
            raise UserError(
                f"The GPU's memory does not hold one fit of {recipe.name}. "
                "Free the GPU, lower train.batch_size, or use device=cpu. Finished fits are kept."
            ) from None

    def _compiles(self, recipe: Recipe, inputs: ScanInputs, folds: int) -> bool:
        """Decided on the whole plan, so that a resumed run computes as the first one did."""
        if recipe.train.compile != "auto":
            return recipe.train.compile
        work = (
            folds * recipe.train.epochs * sum(math.prod(values.shape) for values in inputs.tensors.values())
        )
        return self.device.type == "cuda" and work > _COMPILE_FROM and can_compile()
