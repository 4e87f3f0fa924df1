"""Torch's fused Adam step, without `torch.optim.Optimizer`, which imports the compiler for over a second."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    """`torch.optim.Adam` or `AdamW` with `fused=True`, and capturable on a GPU."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: Tensor, weight_decay: float, kind: Literal["adam", "adamw"]
    ) -> None:
        self._parameters = list(parameters)
        self._lr, self._weight_decay, self._decoupled = lr, weight_decay, kind == "adamw"
        self._states: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}  # both moments, and the step

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        used = [parameter for parameter in self._parameters if parameter.grad is not None]
        for new in (parameter for parameter in used if parameter not in self._states):
            self._states[new] = torch.zeros_like(new), torch.zeros_like(new), self._lr.new_zeros(())
        means, squares, steps = ([self._states[parameter][part] for parameter in used] for part in range(3))
        adam(
            used,
            [parameter.grad for parameter in used],  # type: ignore[misc]
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=self._lr.is_cuda,
            decoupled_weight_decay=self._decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self._lr,
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def reset(self) -> None:
        """Back to before the first step, in place."""
        for state in self._states.values():
            for values in state:
                values.zero_()
