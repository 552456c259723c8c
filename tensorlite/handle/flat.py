"""`Tensor.flat`: the elements of any Tensor along one axis, without a copy of them all."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite.core.modes import current
from tensorlite.handle.attributes import note_effect
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.memory import is_scalar

if TYPE_CHECKING:
    from tensorlite.handle.tensor import Tensor


def _comparison(compare: Any) -> Any:
    return lambda self, other: compare(self.base.ravel(), other)


class Flat:
    """An iterator over the elements in C order, which can also be indexed like a vector."""

    def __init__(self, base: Tensor) -> None:
        self.base = base
        self.index = 0
        self._recorder = current().recorder

    def _reachable(self) -> list[Any]:
        """Return what `jit` has to watch."""
        return [self.base]

    @property
    def coords(self) -> tuple[int, ...]:
        """The position of the next element."""
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Flat:
        return self

    def __next__(self) -> Tensor:
        if current().recorder is not self._recorder:
            note_effect("advances an iterator")
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _located(self, index: Any) -> tuple[Tensor, Any]:
        """Return a view of the base, and the index into it that stands for a flat one."""
        base = self.base
        if base.ndim == 1:
            return base, index
        if base.flags.c_contiguous:
            return base.reshape(-1), index
        # A view without memory, which checks the index as a vector of this length would.
        FUNCTIONS[np.broadcast_to](FUNCTIONS[np.zeros_like](base, bool, shape=()), base.size)[index]
        index = index[0] if type(index) is tuple and len(index) == 1 else index
        if index is ... or isinstance(index, slice):
            index = np.arange(*(slice(None) if index is ... else index).indices(base.size))
        positions = FUNCTIONS[np.asarray](index, device=base.device)
        positions = positions.nonzero()[0] if positions.dtype.kind == "b" else positions.astype(np.intp)
        return base, FUNCTIONS[np.unravel_index](positions % base.size, base.shape)

    def __getitem__(self, index: Any) -> Tensor:
        vector, index = self._located(index)
        picked = vector[index]
        return picked if picked.base is None else picked.copy()

    def __setitem__(self, index: Any, values: Any) -> None:
        if is_scalar(self.base):
            raise TypeError("a scalar Tensor does not support item assignment")
        vector, index = self._located(index)
        if isinstance(values, Flat):
            values = values.copy()
        if not isinstance(values, int | float | complex):
            values = FUNCTIONS[np.asarray](values, vector.dtype, device=vector.device)
            if values.ndim and not values.size:
                return
            if values.ndim and (shape := vector[index].shape):
                values = FUNCTIONS[np.resize](values, shape)  # Too few are repeated, and too many cut off.
        vector[index] = values

    def copy(self) -> Tensor:
        """Return the elements as a new vector."""
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.base.ravel().__array__(dtype, copy)

    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(
        _comparison, (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
    )
