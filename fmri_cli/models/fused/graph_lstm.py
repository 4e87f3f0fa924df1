"""GNN-LSTM's recurrences, one window at a time and over the edges alone.

R = B N rows, one for each region of each scan; d hidden units. States and gates are held transposed,
`(d, R)`, so that each gate is one run of memory. The matrix products turn them at no cost.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fmri_cli.models.layers import GraphConv, as_floats
from fmri_cli.models.neighbours import Edges

aten = torch.ops.aten
_ZERO, _MINUS_ONE = torch.tensor(0.0), torch.tensor(-1.0)


def last_states(
    convolution: GraphConv, cells: Sequence[Any], connectivity: Tensor, gcn_graph: Tensor
) -> list[Tensor]:
    """The last p states `(B, N, d)` of the p-th `GraphCell`, for each p. `Â` must be symmetric."""
    scans, windows, regions, _ = connectivity.shape
    hidden, self_term = cells[0].gates.out_features // 4, convolution.self_term
    masks = [cell.dropout.draw(windows, scans * regions, hidden) for cell in cells]
    weights = [cell.convolution.project.weight * cell.dropout.gain for cell in cells]
    steps: list[list[tuple[Tensor, Tensor]]] = [[] for _ in cells]
    for window, (nodes, graph) in enumerate(zip(connectivity.unbind(1), gcn_graph.unbind(1), strict=True)):
        edges = Edges(graph)
        joined = _Convolution.apply(nodes.flatten(0, 1), convolution.project.weight, edges, self_term)
        inputs = joined.chunk(len(cells), dim=1)
        for index, (cell, mask, own) in enumerate(zip(cells, masks, inputs, strict=True)):
            convolved = memory = None  # they are zero until the chain has had a step
            if window > index:
                state, memory = steps[index].pop(0)
                if mask is not None:
                    state = state * as_floats(mask[window].T)
                convolved = _Convolution.apply(state.T, weights[index], edges, self_term)
            steps[index].append(_Gates.apply(own, convolved, memory, cell.gates.weight, cell.gates.bias))
    return [state.T.unflatten(0, (scans, regions)) for last in steps for state, _ in last]


class _Convolution(torch.autograd.Function):
    """`GraphConv`, from `(R, inputs)` to `(R, outputs)`."""

    @staticmethod
    def forward(context: Any, nodes: Tensor, weight: Tensor, edges: Edges, self_term: bool) -> Tensor:
        mixed = (edges.weigh_halves if self_term else edges.weigh)(nodes @ weight.T)
        context.edges, context.self_term = edges, self_term
        context.save_for_backward(nodes, weight, mixed.relu_())
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        nodes, weight, mixed = context.saved_tensors
        of_mixed = aten.threshold_backward(gradient, mixed, 0)
        of_projected = context.edges.weigh(of_mixed)
        if context.self_term:
            of_projected = torch.cat([of_projected, of_mixed], dim=1)
        of_nodes = (weight.T @ of_projected.T).T if context.needs_input_grad[0] else None
        return of_nodes, of_projected.T @ nodes, None, None


class _Gates(torch.autograd.Function):
    """From `G(X_t)` and `G(H_(t-p))` `(R, d)`, and `C_(t-p)` `(d, R)`, to `H_t` and `C_t` `(d, R)`."""

    @staticmethod
    def forward(
        context: Any,
        inputs: Tensor,
        state: Tensor | None,
        before: Tensor | None,
        weight: Tensor,
        bias: Tensor,
    ) -> tuple[Tensor, Tensor]:
        both = inputs if state is None else torch.cat([inputs, state], dim=1)
        gates = torch.addmm(bias.unsqueeze(1), weight[:, : both.shape[1]], both.T).view(4, -1, len(both))
        gates[:3].sigmoid_()
        i, f, o, u = gates.unbind()
        doubled = torch.addcmul(_ZERO, i, u.relu_(), value=2)
        memory = _tanh_of_half_(doubled if before is None else doubled.addcmul_(f, before, value=2))
        squashed = _tanh_of_half_(memory + memory)
        context.save_for_backward(both, weight, gates, before, memory, squashed)
        return o * squashed, memory

    @staticmethod
    def backward(context: Any, of_state: Tensor, of_memory: Tensor) -> tuple[Tensor | None, ...]:
        both, weight, gates, before, memory, squashed = context.saved_tensors
        i, f, o, u = gates.unbind()
        of_gates = torch.empty_like(gates)
        (of_i, of_f, of_o, of_u), of_sigmoids = of_gates.unbind(), of_gates[:3]
        torch.mul(of_state, squashed, out=of_o)
        total = aten.tanh_backward(o * of_state, squashed).add_(of_memory)
        aten.tanh_backward.grad_input(total, memory, grad_input=total)
        torch.mul(total, u, out=of_i)
        torch.mul(total, _ZERO if before is None else before, out=of_f)
        aten.sigmoid_backward.grad_input(of_sigmoids, gates[:3], grad_input=of_sigmoids)
        aten.threshold_backward.grad_input(torch.mul(total, i, out=of_u), u, 0, grad_input=of_u)
        of_gates = of_gates.flatten(0, 1)
        of_both, of_weight = of_gates.T @ weight[:, : both.shape[1]], of_gates @ both
        if before is None:
            return of_both, None, None, torch.nn.functional.pad(of_weight, (0, len(memory))), of_gates.sum(1)
        return *of_both.chunk(2, dim=1), total.mul_(f), of_weight, of_gates.sum(1)


def _tanh_of_half_(values: Tensor) -> Tensor:
    """In place. On many CPUs, torch's `tanh` takes three times as long as its `sigmoid`."""
    return torch.add(_MINUS_ONE, values.sigmoid_(), alpha=2, out=values)
