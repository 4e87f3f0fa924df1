"""Runs a scikit-learn classifier on `edges`. Its state is skops' format, as a tensor of bytes: no pickle."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fmri_cli.core.errors import UserError, some
from fmri_cli.core.mistakes import explained
from fmri_cli.features.scans import TrainingScans
from fmri_cli.models.base import Estimator, Shapes
from fmri_cli.models.history import History

_HARMLESS = {"numpy.dtype", "builtins.slice", "collections.defaultdict", "collections.OrderedDict"}


def make_classifier(target: str, keys: dict[str, Any], seed: int) -> Any:
    """A new, unfitted classifier, with `seed` for every `random_state` that was left unset."""
    from sklearn.base import clone, is_classifier

    made = resolve_name(target)(**keys)
    if not (hasattr(made, "fit") and hasattr(made, "get_params")):
        raise UserError(f"{target} must return a scikit-learn classifier, not {type(made).__name__}.")
    classifier = clone(made)  # the folds must share nothing, even if the function returns one object
    if not any(hasattr(classifier, name) for name in ("predict_proba", "decision_function")):
        needs = (
            "has neither predict_proba nor decision_function" if is_classifier(made) else "is no classifier"
        )
        raise UserError(f"{target} {needs}, so it cannot rank people.")
    for part in _parts(classifier):
        if getattr(part, "random_state", 0) is None:
            part.random_state = seed
    return classifier


def _parts(value: Any) -> Iterator[Any]:
    """An estimator and all that it is made of: steps, splitters, and the candidates of a search."""
    yield value
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part)


def _fit_parameters(estimator: Any, weights: np.ndarray, people: np.ndarray) -> dict[str, np.ndarray]:
    """Weights for every step that takes them, and people as the groups of a search that splits by group."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        return {
            f"{step}__{name}": values
            for step, part in estimator.steps
            for name, values in _fit_parameters(part, weights, people).items()
        }
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        groups = {"groups": people} if "Group" in type(estimator.cv).__name__ else {}
        return groups | _fit_parameters(estimator.estimator, weights, people)
    weighted = np.ptp(weights) > 0 and has_fit_parameter(estimator, "sample_weight")
    return {"sample_weight": weights} if weighted else {}


class Scikit(Estimator):
    inputs = ("edges",)

    def __init__(self, shapes: Shapes, _target_: str, _seed_: int, **keys: Any) -> None:
        super().__init__()
        self.target, self.classes = _target_, shapes.classes
        self.classifier = make_classifier(_target_, keys, _seed_)
        self.saved = torch.zeros(0, dtype=torch.uint8)

    def fit(self, train: TrainingScans, labels: Tensor) -> History:
        from sklearn.base import clone
        from skops import io

        people = train.people.numpy(force=True)
        parameters = _fit_parameters(self.classifier, 1 / np.bincount(people)[people], people)
        edges, fitted = train.take("edges").flatten(1).numpy(force=True), clone(self.classifier)
        with explained(f"{self.target} could not be fitted"):
            fitted.fit(edges, labels.numpy(force=True), **parameters)
        try:  # test people are scored by what was saved, so a fit that would not load again fails now
            self.set_extra_state(torch.frombuffer(bytearray(io.dumps(fitted)), dtype=torch.uint8))
        except (TypeError, AttributeError) as error:
            raise UserError(
                f"{self.target} cannot be saved without pickle ({error}). "
                "Define its functions and classes at the top level of your file, and use no lambda."
            ) from None
        return History()

    def forward(self, edges: Tensor) -> Tensor:
        values = edges.flatten(1).numpy(force=True)
        if hasattr(self.classifier, "predict_proba"):
            scores = torch.tensor(self.classifier.predict_proba(values)).double().clamp_min(1e-300).log()
        else:
            scores = torch.tensor(self.classifier.decision_function(values)).double()
            if scores.ndim == 1:  # the margin of the second class over the first
                scores = torch.stack([torch.zeros_like(scores), scores], dim=1)
        if scores.shape != (len(edges), self.classes):
            raise UserError(
                f"{self.target} gave scores of shape {tuple(scores.shape)} "
                f"for {len(edges)} scans and {self.classes} classes."
            )
        return scores.to(edges.device)

    def get_extra_state(self) -> Tensor:
        return self.saved

    def set_extra_state(self, state: Tensor) -> None:
        """Loads only what the model's own code names, and types from the packages of its estimators."""
        from sklearn.base import clone
        from skops import io

        data, unfitted = state.numpy(force=True).tobytes(), clone(self.classifier)
        modules = [type(part).__module__ for part in _parts(unfitted) if hasattr(part, "fit")]
        packages = {name.partition(".")[0] for name in ("sklearn", self.target, *modules)}
        named = _HARMLESS | set(io.get_untrusted_types(data=io.dumps(unfitted)))
        types = io.get_untrusted_types(data=data)
        if foreign := [name for name in types if name not in named and not _belongs(name, packages)]:
            raise UserError(f"A fit of {self.target} holds {some(foreign)}, which is not safe to load.")
        self.classifier, self.saved = io.loads(data, trusted=types), state


def _belongs(name: str, packages: set[str]) -> bool:
    """Where a thing was defined counts, not which module imports it."""
    return name.partition(".")[0] in packages and resolve_name(name).__module__.partition(".")[0] in packages
