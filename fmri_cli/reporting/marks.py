"""What a table, figure or page must say so that its numbers are not taken for more than they are."""

from collections.abc import Mapping
from typing import Any

SIMULATED = "Simulated data: these scores check the software, and say nothing about any disorder."
SHUFFLED = "Shuffled labels: this is a null control."
SELECTED = (
    "A score picked as the best of several on the test folds is too high, and is marked as selected. "
    "Only tuning inside the training folds (the tune key) is unbiased."
)


def published(leaked: int) -> str:
    were = "person was" if leaked == 1 else "people were"
    return f"Published protocol, not leak-free: {leaked:,} test {were} also in training."


def marks_of(facts: Mapping[str, Any]) -> list[str]:
    """The sentences for a run with this `run.json`."""
    marks = [published(facts["leaked_people"])] if facts.get("protocol", "strict") != "strict" else []
    return (
        marks + [SHUFFLED] * bool(facts.get("shuffled_labels")) + [SIMULATED] * bool(facts.get("simulated"))
    )
