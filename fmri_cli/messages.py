"""From an exception to the sentence that a user reads. Imports nothing slow."""

import errno
import re

from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from fmri_cli.core.errors import UserError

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
    text = str(error)
    if isinstance(error, UserError):
        return text
    if unknown := re.match(r"Could not override '(.*?)'", text):
        return f"There is no setting {unknown[1]} here. Add `--cfg job` to a command to list its settings."
    if plugin := re.search(
        rf"Could not (?:find|load) 'hydra/\w+/({'|'.join(_EXTRAS)})(_local|_slurm)?'", text
    ):
        return f"This needs an extra. In fmri-run's folder: pip install '.[{_EXTRAS[plugin[1]]}]'"
    if option := re.search(r"Could not find '(.*)/(.*?)'\s+Available options in .*\n((?:\t.*\n)+)", text):
        return f"There is no {option[1]}={option[2]}. Choose from {', '.join(option[3].split())}."
    return text.partition("\nConfig search path")[0].partition("\n    full_key")[0].strip()
