"""What sheets and series files share as text."""

from charset_normalizer import from_bytes

ENCODINGS = ("utf_8", "utf_16", "cp1252")  # what spreadsheets save
MISSING = ("", "n/a", "na", "nan", "-nan", "#n/a", "<na>", "null")  # in lower case


def decode(content: bytes, encodings: tuple[str, ...] = ENCODINGS) -> str:
    """Empty if the content is not text."""
    return str(from_bytes(content, cp_isolation=list(encodings), threshold=10).best() or "")
