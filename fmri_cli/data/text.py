"""What sheets and series files share as text."""

import unicodedata

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save
MISSING = ("", "n/a", "na", "nan", "-nan", "#n/a", "<na>", "null")  # in lower case


def fold(text: str) -> str:
    """Text without the differences of letter case, spacing and accent encoding that nobody means."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def decode(content: bytes) -> str:
    """Empty if the content is not text. Valid UTF-8 is never taken for anything else."""
    from charset_normalizer import from_bytes

    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10)
    return str(min(readings, key=lambda reading: reading.encoding != "utf_8", default=""))
