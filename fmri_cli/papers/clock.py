"""Progress over a whole reproduction, with an estimate of the time that is left."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fmri_cli.core.progress import Advance, Progress

_SETTLED_SECONDS = 10


class Clock(Progress):
    """Passes progress on, and times the fits. Work is counted by model, in epochs times training rows."""

    def __init__(self, terminal: Progress) -> None:
        self._terminal = terminal
        self._said: set[str] = set()
        self._left: Counter[str] = Counter()
        self._done: Counter[str] = Counter()
        self._seconds: dict[str, float] = {}
        self._current, self._estimated = 0, False

    def note(self, text: str) -> None:
        """Hundreds of runs have the same things to say."""
        if text not in self._said:
            self._said.add(text)
            self._terminal.note(text)

    def expect(self, model: str, work: int) -> None:
        self._left[model] += work

    @contextmanager
    def run(self, title: str, model: str, work: int) -> Iterator[None]:
        self._current, start = work, time.monotonic()
        if title:
            self._terminal.note(title + f" (about {duration(self._seconds_left())} left)" * bool(self._done))
        try:
            yield
        finally:
            self._left[model] -= work
        if work:
            self._done[model] += work
            self._seconds[model] = self._seconds.get(model, 0) + time.monotonic() - start
            if not self._estimated:
                self._estimate(self._seconds[model] + self._seconds_left())

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Advance]:
        """A first run can take hours, so the first estimate does not wait for its end."""
        start, done = time.monotonic(), 0.0
        with self._terminal.task(title, total) as shown:

            def advance(amount: float) -> None:
                nonlocal done
                shown(amount)
                done, seconds = done + amount, time.monotonic() - start
                due = title.startswith("Fitting") and seconds > _SETTLED_SECONDS and not self._estimated
                if due and done * self._current:
                    self._estimate(seconds * total / (done * self._current) * self._left.total())

            yield advance

    def _seconds_left(self) -> float:
        """A model that has not run yet is taken to cost what the others did."""
        usual = sum(self._seconds.values()) / max(self._done.total(), 1)
        rates = {model: seconds / self._done[model] for model, seconds in self._seconds.items()}
        return sum(work * rates.get(model, usual) for model, work in self._left.items())

    def _estimate(self, seconds: float) -> None:
        self._estimated = True
        self._terminal.note(
            f"Estimated time: about {duration(seconds)}, if all fits cost what the first do. "
            "Early stopping shortens it."
        )


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
