"""What a table, figure or page must say so that its numbers are not taken for more than they are."""

from collections.abc import Mapping, Sequence
from typing import Any

SIMULATED = "Simulated data: these scores check the software, and say nothing about any disorder."
SHUFFLED = "Shuffled labels: this is a null control."
SELECTED = (
    "A score picked as the best of several on the test folds is too high, and is marked as selected. "
    "Only tuning inside the training folds (the tune key) is unbiased."
)


def published(leaked: int, shortcuts: Sequence[str] = ()) -> str:
    were = "person was" if leaked == 1 else "people were"
    taken = f" ({', '.join(shortcuts)})" * bool(shortcuts)
    return f"Published protocol{taken}, not leak-free: {leaked:,} test {were} also in training."


def marks_of(facts: Mapping[str, Any]) -> list[str]:
    """The sentences for a run with this `run.json`."""
    strict = facts.get("protocol", "strict") == "strict"
    marks = [] if strict else [published(facts["leaked_people"], facts.get("shortcuts", ()))]
    return (
        marks + [SHUFFLED] * bool(facts.get("shuffled_labels")) + [SIMULATED] * bool(facts.get("simulated"))
    )


def figure_title(subject: str, marks: Sequence[str]) -> str:
    """A title with the marks, as briefly as they can be put."""
    subject += " (simulated data)" * (SIMULATED in marks) + " with shuffled labels" * (SHUFFLED in marks)
    return "\n".join([subject, *(mark for mark in marks if mark not in (SIMULATED, SHUFFLED))])
