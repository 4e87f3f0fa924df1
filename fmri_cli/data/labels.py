"""From a sheet's own labels to the classes of an experiment."""

import re
from collections.abc import Sequence

import pandas as pd

from fmri_cli.core.errors import UserError, some
from fmri_cli.data.text import fold

_NEGATIVE = re.compile(
    r"((healthy|normal|typical)[ _-]?)?(controls?|ctrls?|ctr|ctl|con)|healthy|normal|neurotypical|typical"
    r"|typically[ _-]developing|hcs?|nc|cn|td|tdc|tc|0|no|none|false|negative"
)
_POSITIVE = re.compile(r"patients?|cases?")


def choose_classes(
    scans: pd.DataFrame, classes: Sequence[str] | None, positive: str | None, where: str
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Apply `data.classes` and `data.positive`: the scans with a `reason` for other labels, and the classes.

    Controls come first and the positive class last. Which of two classes is positive is never guessed,
    as it would swap sensitivity and specificity.
    """
    found = {fold(label): label for label in scans["label"].dropna().unique()}
    if not found:
        return scans, ()

    def spelled(name: str, key: str) -> str:
        if fold(name) not in found:
            raise UserError(f"{key} names {name}, but the labels in {where} are {some(found.values(), 20)}.")
        return str(found[fold(name)])

    chosen = [spelled(name, "data.classes") for name in classes or sorted(found)]
    chosen = list(dict.fromkeys(chosen))
    last = spelled(positive, "data.positive") if positive else None
    if last and last not in chosen:
        raise UserError(f"data.positive={positive} is not among data.classes.")

    def rank(name: str) -> tuple[bool, bool, bool]:
        return name == last, not _NEGATIVE.fullmatch(fold(name)), bool(_POSITIVE.fullmatch(fold(name)))

    if len(chosen) == 2 and not classes and rank(chosen[0]) == rank(chosen[1]):
        raise UserError(
            f"{where} has the labels {chosen[0]} and {chosen[1]}. Say which one the patients have: "
            f"data.positive={chosen[0]} or data.positive={chosen[1]}."
        )
    other = scans["label"].notna() & ~scans["label"].isin(chosen) & (scans["reason"] == "")
    reason = scans["reason"].mask(other, "label not in data.classes")
    return scans.assign(reason=reason), tuple(sorted(chosen, key=rank))
