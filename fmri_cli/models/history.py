"""How a fit went. Apart from `base.py`, so that drawing it needs no torch."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class History:
    """Curves over epochs or over a tuned value, and the point that was kept."""

    axis: str = ""
    steps: list[float] = field(default_factory=list)
    curves: dict[str, list[Any]] = field(default_factory=dict)
    chosen: float | None = None
    stages: dict[str, int] = field(default_factory=dict)  # each one's first step, if there are several
