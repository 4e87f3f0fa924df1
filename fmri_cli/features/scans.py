"""Per-scan inputs, and the view of them that anything which learns is given."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from fmri_cli.features.batching import home_for, large_empty, piece_size, spread

Batch = dict[str, Tensor]
R = TypeVar("R")
Tensors = TypeVar("Tensors", bound=tuple[Tensor, ...])
_GRAM_BLOCK = 256
_REMEMBERED_BYTES = 100e6


class Rows(Protocol):
    """What a tensor is to `ScanInputs`. An input whose rows overlap can be this, and store each part once."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def device(self) -> torch.device: ...

    @property
    def nbytes(self) -> int: ...

    def index_select(self, dim: int, index: Tensor, /) -> Tensor: ...

    def to(self, device: torch.device, /) -> "Rows": ...


def store_rows(tensors: Batch, name: str, rows: Tensor | list[int], values: Tensor, total: int) -> None:
    """Put `values` at these rows of `tensors[name]`, which is made on first use, wherever there is room."""
    if name not in tensors:
        home = home_for(total * values[0].nbytes, values.device)
        tensors[name] = large_empty((total, *values.shape[1:]), values.dtype, home)
    whole = tensors[name]
    whole[torch.as_tensor(rows, device=whole.device)] = values.to(whole.device)


class ScanInputs:
    """Named tensors with one row per scan, and a fold's transforms of them.

    No row of `tensors` depends on a label or on another scan's content. Those that are not on `device` are
    streamed to it, batch by batch.
    """

    def __init__(self, tensors: Mapping[str, Rows], device: torch.device | None = None) -> None:
        self.tensors: dict[str, Any] = dict(tensors)
        self.device = device or next(iter(tensors.values())).device
        self._pending: dict[str, Callable[[Tensor], Tensor]] = {}
        self._shared: ScanInputs | None = None
        self._grams: dict[str, Tensor] = {}
        self._remembered: dict[Hashable, Any] = {}
        self._lock = threading.Lock()

    @property
    def streamed(self) -> bool:
        return any(values.device.type != self.device.type for values in self.tensors.values())

    def batch(self, names: Iterable[str], rows: Tensor) -> Batch:
        return {name: self.take(name, rows) for name in names}

    def take(self, name: str, rows: Tensor) -> Tensor:
        if name in self._pending:
            return self._pending[name](rows)
        whole = self.tensors[name]
        values = whole.index_select(0, rows.to(whole.device)).to(self.device)
        return values.float() if values.dtype == torch.float16 else values

    def pieces(self, name: str, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(piece_size(max(1, math.prod(self.tensors[name].shape[1:])), self.device))

    def derive(self, name: str, of_rows: Callable[[Tensor], Tensor], *, now: bool) -> "ScanInputs":
        """A fold's view, in which `name` comes from `of_rows`: for all scans `now`, or for each batch."""
        view = ScanInputs(self.tensors, self.device)
        view._shared, view._pending = self._shared or self, self._pending | {name: of_rows}
        if now:
            view.tensors[name] = self._of_all_rows(name, view._pending.pop(name))
        return view

    def _of_all_rows(self, name: str, of_rows: Callable[[Tensor], Tensor]) -> Tensor:
        scans = self.tensors[name].shape[0]
        pieces = self.pieces(name, torch.arange(scans, device=self.device))
        whole: Batch = {}
        for rows, values in zip(pieces, spread(of_rows, pieces, self.device), strict=True):
            store_rows(whole, name, rows, values, scans)
        return whole[name]

    def gram(self, name: str) -> Tensor:
        """The scans' dot products. An entry depends on two scans only, so all folds share the matrix."""
        owner = self._owner(name)
        with owner._lock:
            if name not in owner._grams:
                owner._grams[name] = _gram(self.tensors[name].flatten(1), self.device)
            return owner._grams[name]

    def remembered(self, name: str, key: Hashable, make: Callable[[], Tensors]) -> Tensors:
        """What `make` computes from the input `name`, kept for later runs while there is room."""
        owner = self._owner(name)
        if (name, key) in owner._remembered:
            return owner._remembered[name, key]
        made = make()
        with owner._lock:
            if (
                sum(t.nbytes for kept in (made, *owner._remembered.values()) for t in kept)
                < _REMEMBERED_BYTES
            ):
                owner._remembered[name, key] = made
        return made

    def _owner(self, name: str) -> "ScanInputs":
        """The inputs of all folds, unless this fold has transformed `name`."""
        assert name not in self._pending
        shared = self._shared
        return shared if shared is not None and shared.tensors[name] is self.tensors[name] else self


def _gram(values: Tensor, device: torch.device) -> Tensor:
    def product_of(pair: tuple[slice, slice]) -> Tensor:
        first, second = (values[block].to(device).float() for block in pair)
        return first @ second.T

    gram = large_empty((len(values), len(values)), torch.float32, device)
    blocks = [slice(start, start + _GRAM_BLOCK) for start in range(0, len(values), _GRAM_BLOCK)]
    pairs = [(a, b) for index, a in enumerate(blocks) for b in blocks[index:]]
    for (a, b), product in zip(pairs, spread(product_of, pairs, device), strict=True):
        gram[a, b], gram[b, a] = product, product.T
    return gram


class TrainingScans:
    """The scans of one fold's training people. There is no way from here to anybody else's, or to a label."""

    def __init__(self, inputs: ScanInputs, rows: Tensor, people: Tensor) -> None:
        self._inputs = inputs
        self._rows = rows
        self.people = people  # (scans,) a number from 0 for each scan's person
        self.weights = person_weights(people)

    def take(self, name: str) -> Tensor:
        return self._inputs.take(name, self._rows)

    def has(self, name: str) -> bool:
        return name in self._inputs.tensors

    def by_person(self, rows: Tensor) -> Tensor:
        """From a row for each scan to each person's mean."""
        if bool((self.people == torch.arange(len(rows), device=rows.device)).all()):  # one scan each
            return rows
        sums = rows.new_zeros(int(self.people.max()) + 1, rows.shape[1])
        return sums.index_add_(0, self.people, rows).div_(self.people.bincount().unsqueeze(1))

    def labels_of_people(self, labels: Tensor) -> Tensor:
        """From one label per scan to one per person."""
        return labels.new_empty(int(self.people.max()) + 1).scatter_(0, self.people, labels)

    def gram(self, name: str) -> Tensor:
        whole, rows = self._inputs.gram(name), self._rows
        own = large_empty((len(rows), len(rows)), whole.dtype, whole.device)
        size = piece_size(len(whole), whole.device)
        for some, place in zip(rows.split(size), own.split(size), strict=True):
            torch.gather(whole.index_select(0, some), 1, rows.expand(len(some), -1), out=place)
        return own

    def remembered(self, name: str, what: str, make: Callable[[], Tensors]) -> Tensors:
        """`make()`, which may read only the input `name`. Fits on these very rows and people share it."""
        key = (what, *(values.numpy(force=True).tobytes() for values in (self._rows, self.people)))
        return self._inputs.remembered(name, key, make)

    def map(self, name: str, function: Callable[[Tensor, Tensor], R]) -> Iterator[R]:
        """Call `function(values, positions)` on pieces of the scans, on every core."""
        pieces = self._inputs.pieces(name, torch.arange(len(self._rows), device=self._rows.device))
        return spread(
            lambda at: function(self._inputs.take(name, self._rows[at]), at), pieces, self._rows.device
        )

    def mean(self, name: str, function: Callable[[Tensor], Tensor] = lambda values: values) -> Tensor:
        """The mean of `function(values)` over scans, in float64, with every person weighing the same."""

        def weighted_sum(values: Tensor, positions: Tensor) -> Tensor:
            mapped = function(values)
            return torch.tensordot(self.weights[positions].to(mapped.dtype), mapped, dims=1).double()

        return sum(self.map(name, weighted_sum), start=self.weights.new_zeros(()))


def person_weights(people: Tensor) -> Tensor:
    """Weights for scans that add up to 1, and to the same amount for every person."""
    weights = 1 / people.bincount()[people].double()
    return weights / weights.sum()
