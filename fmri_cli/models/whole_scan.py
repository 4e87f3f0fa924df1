"""For models that read one connectivity matrix per scan."""

from fmri_cli.core.errors import UserError
from fmri_cli.models.base import Shapes


def count_regions(shapes: Shapes) -> int:
    """The size of `connectivity`, which must not be cut into windows."""
    if len(shapes.inputs["connectivity"]) != 2:
        raise UserError("This model reads one matrix per scan, not windows. Set features.windows=null.")
    return shapes.inputs["connectivity"][0]
