"""How long work reports on itself, without knowing who is listening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[float], None]


class Progress:
    """Says nothing. The terminal overrides both methods."""

    def note(self, text: str) -> None:
        """Tell the user one thing."""

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Advance]:
        """Give a function that adds to the amount done."""
        yield lambda amount: None
