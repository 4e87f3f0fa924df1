"""Errors that the user can fix."""

from collections.abc import Iterable


class UserError(Exception):
    """Shown as a message, without a traceback."""


def some(names: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    if len(texts) > limit:
        texts[limit:] = [f"and {len(texts) - limit} more"]
    return separator.join(texts)
