"""From a config's values to the recipes of its model and baselines."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from hydra.errors import HydraException
from pydantic import Field
from yaml import YAMLError

from fmri_cli.actions.sections import resolve, target
from fmri_cli.config import own_folders, stock_config
from fmri_cli.core.errors import UserError
from fmri_cli.core.settings import Settings, flatten, parse
from fmri_cli.features.correction import Correction
from fmri_cli.features.inputs import Features
from fmri_cli.own_configs import fault_in
from fmri_cli.training.arguments import SEED, model_and_arguments
from fmri_cli.training.identity import forget_edited, model_code
from fmri_cli.training.recipe import Recipe, Training

Name = Annotated[str, Field(pattern=r"^\w[\w-]*$")]  # it names a folder
Stock = Callable[[str], Recipe]


class _Named(Settings):
    name: Name


def recipe_of(values: Mapping[str, Any]) -> Recipe:
    forget_edited()
    found, keys = target(values, "model")
    name = parse(_Named, {"name": keys.pop("name")} if "name" in keys else {}, "model").name
    model, arguments = model_and_arguments(found, values["model"]["_target_"], keys, values["seed"])
    features = parse(Features, {**values["features"], "connectivity": values["connectivity"]}, "features")
    train = parse(Training, values["train"], "train")
    correction = parse(Correction, {key: values[key] for key in Correction.model_fields})
    recipe = Recipe(name, model, arguments, features, correction, train, values["seed"])
    model_code(recipe)  # now, while the files are as they were imported
    return recipe


def stock_recipe(name: str) -> Recipe:
    """The recipe of `model=<name>` alone."""
    return recipe_of(resolve(stock_config(name)))


def baseline_of(name: str, model: Recipe, stock: Stock, *, tuned: bool) -> Recipe | None:
    """A baseline is composed afresh, and shares only the model's corrections. None if it is the model."""
    try:
        baseline = stock(name)
    except (HydraException, YAMLError, UnicodeDecodeError):
        fault = fault_in(own_folders(), [f"model/{name}"])
        raise UserError(
            fault or f"baselines names {name}, which is not a model. For none, write 'baselines=[]'."
        ) from None
    except UserError as error:
        raise UserError(f"In the baseline {name}: {error}") from None
    # Its file's name, since a copied file may still hold another model's, and their fits would mix.
    baseline = replace(baseline, name=name, correction=model.correction)
    if baseline.name != model.name:
        return baseline
    same = (baseline.model, baseline.settings()) == (model.model, model.settings())
    return None if same and not tuned else replace(baseline, name=f"{baseline.name}_baseline")


def ignored_keys(model: Recipe, stock: Stock) -> tuple[str, ...]:
    """The keys that differ from their defaults, yet are not among the model's settings."""

    def everything(recipe: Recipe) -> dict[str, Any]:
        sections = {"features": recipe.features.model_dump(), "train": recipe.train.model_dump()}
        sections["model"] = dict(recipe.arguments)
        return dict(flatten(sections | recipe.correction.model_dump() | {"seed": recipe.seed}))

    try:
        defaults = everything(stock(model.name))
    except (HydraException, YAMLError, UnicodeDecodeError, UserError):  # it is not named like its file
        defaults = everything(stock("majority"))
    used = {*dict(flatten(model.settings())), *["seed"] * (SEED in model.arguments)}
    changed = [
        key for key, value in everything(model).items() if value != defaults.get(key) and key not in used
    ]
    return tuple(key.replace("features.connectivity", "connectivity") for key in changed)
