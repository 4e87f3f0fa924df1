"""The `volumes` input."""

import torch

from fmri_cli.core.cache import Cache
from fmri_cli.core.progress import Progress
from fmri_cli.core.settings import Settings
from fmri_cli.data.cohort import Cohort
from fmri_cli.features.scans import Rows

NAMES: tuple[str, ...] = ()


class Volumes(Settings):
    def check(self, cohort: Cohort) -> None:
        """Refuse a cohort that cannot give this input."""

    def fingerprint(self, cohort: Cohort) -> str:
        """A hash of whatever is read besides the cohort's series."""
        return ""

    def compute(
        self, cohort: Cohort, device: torch.device, cache: Cache, progress: Progress
    ) -> dict[str, Rows]:
        return {}
