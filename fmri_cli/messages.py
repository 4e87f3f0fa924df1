"""From an exception to the sentence that a user reads. Imports nothing slow."""

import errno
import re

from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from fmri_cli.core.errors import UserError
from fmri_cli.hints import GROUPS, unknown_key, unknown_option

RESUME = "Finished fits are kept, and the same command carries on from them."
EXPLAINED = (UserError, OSError, MemoryError, HydraException, OmegaConfBaseException)
_EXTRAS = {"joblib": "joblib", "submitit": "slurm", "optuna": "optuna"}


def explain(error: BaseException) -> str:
    if not isinstance(error, EXPLAINED):
        return f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError):
        return f"The machine ran out of memory. {RESUME}"
    if isinstance(error, OSError) and not isinstance(error, HydraException):
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return f"No space is left to write {error.filename}. Free some. {RESUME}"
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read `{error.override}`. Write key=value, with no space around = or after a comma. "
            """Quote a value that has spaces or signs twice, with straight quotes: 'out="my runs (2)"'."""
        )
    return str(error) if isinstance(error, UserError) else _from_hydra(str(error))


def _from_hydra(text: str) -> str:
    if unknown := re.match(r"Could not override '(.*?)'", text):
        return unknown_key(unknown[1])
    if several := re.match(r"Ambiguous value for argument '(.*?)=(.*)'", text):
        key, values = several.groups()
        as_list = f", or write '{key}=[{values}]' if they are one list" * (key not in GROUPS)
        return f"{key}={values} is several values. Add -m for a run with each{as_list}."
    if plugin := re.search(
        rf"Could not (?:find|load) 'hydra/\w+/({'|'.join(_EXTRAS)})(_local|_slurm)?'", text
    ):
        return f"This needs an extra. In fmri-run's folder: pip install '.[{_EXTRAS[plugin[1]]}]'"
    if option := re.search(r"Could not find '(.*)/(.*?)'\s+Available options in .*\n((?:\t.*\n)+)", text):
        return unknown_option(option[1], option[2], option[3].split())
    return text.partition("\nConfig search path")[0].partition("\n    full_key")[0].strip()
