"""Runs an ordinary PyTorch Geometric model on the dense inputs: a node's features are its connectivity."""

import inspect
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from torch import Tensor, nn

from fmri_cli.core.errors import UserError
from fmri_cli.models.base import Shapes
from fmri_cli.models.whole_scan import count_regions

SIZES = ("regions", "classes")  # as a value in the YAML file, each stands for the cohort's number
# Of each row, the first name that a constructor has is given that size, unless the YAML file sets it.
_USUAL_NAMES = (
    ("regions", ("num_node_features", "num_features", "in_channels", "in_features", "input_dim", "in_dim")),
    ("regions", ("num_nodes", "num_regions")),
    ("classes", ("num_classes", "n_classes", "out_channels", "out_features", "output_dim", "out_dim")),
)
_PARTS = ("x", "edge_index", "edge_weight", "edge_attr", "batch", "ptr", "num_graphs", "batch_size")


def _forward_parameters(model: type[nn.Module]) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(model.forward).parameters.values())[1:]
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def is_sparse(model: type[nn.Module]) -> bool:
    """Whether `forward` takes an edge list, or what its name or annotation shows to be a `Batch`."""
    parameters = _forward_parameters(model)
    return any(parameter.name == "edge_index" for parameter in parameters) or any(
        first.name in ("data", "batch") or any(kind in str(first.annotation) for kind in ("Data", "Batch"))
        for first in parameters[:1]
    )


def usual_sizes(model: type[nn.Module]) -> dict[str, str]:
    """The constructor's arguments that depend on the cohort, each with one of `SIZES`."""
    has = inspect.signature(model).parameters
    return {found[0]: size for size, names in _USUAL_NAMES if (found := [n for n in names if n in has])}


class SparseGraph(nn.Module):
    inputs = ("connectivity", "graph")
    eager = True  # the number of edges differs from batch to batch

    def __init__(self, shapes: Shapes, _target_: str, **keys: Any) -> None:
        super().__init__()
        kind, regions = resolve_name(_target_), count_regions(shapes)
        sizes: Mapping[Any, int] = dict(zip(SIZES, (regions, shapes.classes), strict=True))
        self.network = kind(**{key: sizes[value] if value in SIZES else value for key, value in keys.items()})
        parameters = _forward_parameters(kind)
        self.parts = [p.name for p in parameters if p.name in _PARTS]
        if "edge_index" not in self.parts:
            self.parts, parameters = [], parameters[1:]
        if unknown := [p.name for p in parameters if p.default is p.empty and p.name not in self.parts]:
            raise UserError(
                f"{_target_}.forward asks for {', '.join(unknown)}. "
                f"A graph model takes one Batch, or any of: {', '.join(_PARTS)}."
            )

    def forward(self, connectivity: Tensor, graph: Tensor) -> Any:
        from torch_geometric.data import Batch, Data

        edges, present = graph.nonzero(), graph != 0
        counts = present.sum((1, 2)).tolist()
        scans = zip(connectivity, edges[:, 1:].T.split(counts, 1), graph[present].split(counts), strict=True)
        batch = Batch.from_data_list(
            [Data(x, index, weight.unsqueeze(1), edge_weight=weight) for x, index, weight in scans]
        )
        if not self.parts:
            return self.network(batch)
        return self.network(**{name: getattr(batch, name) for name in self.parts})
