from fmri_cli.api import Run, UserError, compare, load_run, run

__version__: str
__all__ = ["Run", "UserError", "compare", "load_run", "run"]
