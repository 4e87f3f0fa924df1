"""Layers shared by the models."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """`nn.Dropout`, several times faster on the CPU, where torch draws a random number for every value.

    Here one 64-bit draw decides four values, so the rate is rounded to a multiple of 1/65,536.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        bits = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: input.numel()].view(input.shape).float()
        keep = draws.ge_(round(self.p * 2**16) - 2**15).mul_(1 / (1 - self.p))
        return input * keep.to(input.dtype)


def tanh(values: Tensor) -> Tensor:
    """On many CPUs, torch's `tanh` takes three times as long as its `sigmoid`."""
    return _SigmoidTanh.apply(values) if values.is_cpu and values.dtype == torch.float32 else values.tanh()


class _SigmoidTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, values: Tensor) -> Tensor:
        result = (2 * values).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context, gradient: Tensor) -> Tensor:  # type: ignore[no-untyped-def]
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class GraphConv(nn.Module):
    """`relu(Â Z W)`, plus `Z W_self` inside the ReLU if `self_term` is set."""

    def __init__(self, inputs: int, outputs: int, self_term: bool) -> None:
        super().__init__()
        self.self_term = self_term
        self.project = nn.Linear(inputs, (1 + self_term) * outputs, bias=False)  # W and W_self in one product

    def forward(self, nodes: Tensor, graph: Tensor) -> Tensor:
        """From `Z` `(..., N, inputs)` and `Â` `(..., N, N)` to `(..., N, outputs)`."""
        projected, flat_graph = self.project(nodes).flatten(0, -3), graph.flatten(0, -3)
        if self.self_term:
            neighbours, own = projected.chunk(2, dim=-1)
            mixed = torch.baddbmm(own, flat_graph, neighbours)
        else:
            mixed = flat_graph @ projected
        return mixed.relu_().view(*nodes.shape[:-1], -1)


def zero_head(inputs: int, classes: int) -> nn.Linear:
    """A last layer whose weights start at zero: a few hundred people could not train random ones away."""
    head = nn.Linear(inputs, classes)
    nn.init.zeros_(head.weight)
    return head
