"""Iterators over the elements of arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorlite.core.sizes import broadcast_shapes
from tensorlite.core.value import layout_of
from tensorlite.handle.flat import Flat
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import as_order
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.shapes import broadcast_arrays, transpose

__all__ = ["broadcast", "flatiter", "ndenumerate", "ndindex", "nditer"]

flatiter, ndindex = Flat, np.ndindex
_ITERATOR_FLAGS = {"multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok", "buffered"}


def ndenumerate(arr: ArrayLike) -> Iterator[tuple[tuple[int, ...], Tensor]]:
    """Return an iterator over the index and the value of each element."""
    arr = as_tensor(arr)
    return ((index, arr[index]) for index in np.ndindex(arr.shape))


class broadcast:
    """Arrays broadcast together: their common shape, and an iterator over tuples of their elements."""

    def __init__(self, *arrays: ArrayLike) -> None:
        self.iters = tuple([array.flat for array in broadcast_arrays(*as_tensors(*arrays))])
        self.shape = broadcast_shapes(*(each.base.shape for each in self.iters))
        self.ndim = self.nd = len(self.shape)
        self.size = math.prod(self.shape)
        self.numiter = len(arrays)

    def _reachable(self) -> Sequence[Any]:
        """Return what `jit` has to watch."""
        return self.iters

    @property
    def index(self) -> int:
        """The flat position of the next tuple."""
        return self.iters[0].index if self.iters else 0

    def __iter__(self) -> broadcast:
        return self

    def __next__(self) -> tuple[Tensor, ...]:
        if not self.iters:
            raise StopIteration
        return tuple([next(each) for each in self.iters])

    def reset(self) -> None:
        """Start the iteration again."""
        for each in self.iters:
            each.index = 0


class nditer:
    """An iterator over 0-d views of the elements of one array, or of several broadcast together.

    It has NumPy's indices and orders, but not its outer loops, casts or allocation of outputs.
    """

    def __init__(
        self,
        op: Any,
        flags: Sequence[str] | None = None,
        op_flags: Any = None,
        op_dtypes: None = None,
        order: str = "K",
        casting: str = "safe",
        op_axes: None = None,
        itershape: None = None,
        buffersize: int = 0,
    ) -> None:
        if not (op_dtypes is op_axes is itershape is None):
            raise NotImplementedError("nditer takes no op_dtypes, op_axes or itershape for Tensors")
        if unknown := set(flags or ()) - _ITERATOR_FLAGS:
            raise NotImplementedError(f"nditer has no flag {unknown.pop()!r} for Tensors; loop over tl.ndindex(shape)")
        self.operands = tuple(as_tensors(*op if isinstance(op, list | tuple) else [op]))
        self._arrays = broadcast_arrays(*self.operands)
        first, order = self._arrays[0], as_order(order, "K")
        self.shape, self.ndim, self.itersize = first.shape, first.ndim, first.size
        self._index_order: Any = "F" if "f_index" in (flags or ()) else "C"
        is_fortran = order == "F" or (order in "AK" and all(array.flags.fnc for array in self._arrays))
        self._axes = list(range(self.ndim)[:: -1 if is_fortran else 1])
        if order == "K" and len(self._arrays) == 1:
            self._axes = layout_of(value_of(first)).order
        self._cursor = transpose(first, self._axes).flat
        self._has_started = False

    def _reachable(self) -> Sequence[Any]:
        """Return what `jit` has to watch."""
        return self._arrays

    @property
    def finished(self) -> bool:
        """Whether the iteration has passed the last element."""
        return self._cursor.index >= self.itersize

    @property
    def multi_index(self) -> tuple[int, ...]:
        """The position of the current element."""
        found = dict(zip(self._axes, self._cursor.coords, strict=True))
        return tuple([found[axis] for axis in range(self.ndim)])

    @property
    def index(self) -> int:
        """The flat position of the current element."""
        return int(np.ravel_multi_index(self.multi_index, self.shape, order=self._index_order))

    @property
    def value(self) -> Any:
        """The current element, or a tuple of them for several arrays."""
        return self[0] if len(self._arrays) == 1 else tuple([self[each] for each in range(len(self._arrays))])

    def __getitem__(self, operand: int) -> Tensor:
        return self._arrays[operand][(*self.multi_index, ...)]

    def __setitem__(self, operand: int, value: ArrayLike) -> None:
        self._arrays[operand][self.multi_index] = value

    def iternext(self) -> bool:
        """Move on, and say whether there is an element there."""
        next(self._cursor, None)
        return not self.finished

    def reset(self) -> None:
        """Start the iteration again."""
        self._cursor.index, self._has_started = 0, False

    def __iter__(self) -> nditer:
        return self

    def __next__(self) -> Any:
        if self._has_started:
            self.iternext()
        self._has_started = True
        if self.finished:
            raise StopIteration
        return self.value

    def __enter__(self) -> nditer:
        return self

    def __exit__(self, *error: object) -> None:
        """Do nothing, since every write has gone straight to its array."""
