"""Exceptions in a user's own code, as messages that name the line."""

import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fmri_cli.core.errors import UserError

PACKAGE = Path(__file__).resolve().parents[1]
_LIBRARIES = tuple(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))


def in_library(path: Path) -> bool:
    return "site-packages" in path.parts or any(map(path.is_relative_to, _LIBRARIES))


@contextmanager
def explained(what_failed: str) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise UserError(f"{what_failed}. {_describe(error)}") from error


def _describe(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        places, why = [(error.filename, error.lineno, error.text)], error.msg
    else:
        places = [(f.filename, f.lineno, f.line) for f in traceback.extract_tb(error.__traceback__)]
        why = str(error)
    text = f"{type(error).__name__}: {why}"
    for file, number, line in reversed(places):
        path = Path(file or "").resolve()
        if path.is_file() and not (in_library(path) or path.is_relative_to(PACKAGE)):
            return f"{text}\n  {file}, line {number}: {(line or '').strip()}"
    return text
