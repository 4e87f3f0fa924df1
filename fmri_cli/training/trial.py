"""A first try of a user's own model, so that a mistake in it is a message and not a wrong loss."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.core.mistakes import explained
from fmri_cli.models.base import Shapes
from fmri_cli.training.backend import is_out_of_memory
from fmri_cli.training.identity import model_modules
from fmri_cli.training.job import Job
from fmri_cli.training.network import Feed
from fmri_cli.training.recipe import Recipe


def build(recipe: Recipe, shapes: Shapes) -> nn.Module:
    if not _is_own(recipe):
        return recipe.build(shapes)
    with _explained(f"{recipe.name} could not be built for inputs of shapes {dict(shapes.inputs)}"):
        return recipe.build(shapes)


def try_out(model: nn.Module, job: Job, feed: Feed) -> None:
    """Check a network's output for a few scans. This also gives lazy layers their sizes."""
    recipe, classes = job.recipe, job.classes
    if not (_is_own(recipe) and recipe.is_network):
        return
    batch = feed.batch(feed.tensor(job.train.rows[: classes + 1]))  # not square, or a transpose would pass
    shapes = {name: tuple(values.shape) for name, values in batch.items()}
    with _explained(f"{recipe.name} failed on a batch of shapes {shapes}"), torch.no_grad():
        output = model.eval()(**batch)
    model.train()
    scans = len(next(iter(batch.values())))
    parts = list(output) if isinstance(output, tuple | list) else [output]
    found = [tuple(part.shape) if isinstance(part, Tensor) else type(part).__name__ for part in parts]
    logits = (scans, classes)
    if not (found == [logits] and isinstance(output, Tensor)) and found not in (
        [logits, (scans,)],
        [logits, ()],
    ):
        raise UserError(
            f"{recipe.name}'s forward returned {' and '.join(map(str, found))} for {scans} scans. It must "
            f"return logits of shape {logits}, a row for each scan and a column for each class, "
            f"or those and an extra loss of shape {(scans,)}."
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError(
            f"{recipe.name} has no parameters to train. Keep lists of layers in an nn.ModuleList."
        )


def _is_own(recipe: Recipe) -> bool:
    return any(name.partition(".")[0] != "fmri_cli" for name in model_modules(recipe))


@contextmanager
def _explained(what_failed: str) -> Iterator[None]:
    """The runners deal with a lack of memory."""
    try:
        with explained(what_failed):
            yield
    except UserError as error:
        if isinstance(error.__cause__, RuntimeError) and is_out_of_memory(error.__cause__):
            raise error.__cause__ from None
        raise
