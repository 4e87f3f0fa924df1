"""What sheets and series files share as text."""

from charset_normalizer import from_bytes

ENCODINGS = ("utf_8", "utf_16", "cp1252")  # what spreadsheets save
MISSING = ("", "n/a", "na", "nan", "-nan", "#n/a", "<na>", "null")  # in lower case


def decode(content: bytes, encodings: tuple[str, ...] = ENCODINGS) -> str:
    """Empty if the content is not text. Valid UTF-8 is never taken for anything else."""
    readings = from_bytes(content, cp_isolation=list(encodings), threshold=10)
    return str(min(readings, key=lambda reading: reading.encoding != "utf_8", default=""))
