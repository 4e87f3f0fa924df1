"""For models that read one connectivity matrix per scan."""

from fmri_cli.core.errors import UserError
from fmri_cli.models.base import Shapes


def count_regions(shapes: Shapes, name: str = "connectivity") -> int:
    """The size of the input `name`, which must not be cut into windows."""
    if len(shapes.inputs[name]) != 2:
        raise UserError("This model reads one matrix per scan, not windows. Set features.windows=null.")
    return shapes.inputs[name][0]
