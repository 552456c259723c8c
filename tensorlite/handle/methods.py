"""The methods of an ndarray that call the function of the same name."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite.core.value import Value
from tensorlite.handle.attributes import Attributes
from tensorlite.handle.dispatch import FUNCTIONS, call
from tensorlite.handle.fast_path import attempt_write
from tensorlite.handle.indexing import store
from tensorlite.handle.memory import Handle, value_of

if TYPE_CHECKING:
    from tensorlite.handle.tensor import Tensor

ArrayLike = Any
"""A Tensor, an ndarray, a number, or nested lists of them."""
Axis = int | Sequence[int] | None


class Methods(Attributes):
    """The part of Tensor that `ops/` carries out."""

    __slots__ = ()

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes exchanged."""
        return FUNCTIONS[np.matrix_transpose](self)

    @property
    def real(self) -> Tensor:
        """A view of the real parts."""
        return FUNCTIONS[np.real](self)

    @real.setter
    def real(self, values: ArrayLike) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts, or zeros."""
        return FUNCTIONS[np.imag](self)

    @imag.setter
    def imag(self, values: ArrayLike) -> None:
        self.imag[...] = values

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
        """Return the elements in another shape, as a view where that is possible."""
        return FUNCTIONS[np.reshape](self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self, *axes: Any) -> Tensor:
        """Return a view with the axes in this order, or reversed."""
        return call(FUNCTIONS[np.transpose], (self, axes[0] if len(axes) == 1 else axes or None), {})

    def flatten(self, order: str = "C") -> Tensor:
        """Return a copy with the elements along one axis."""
        if not isinstance(order, str):
            raise TypeError("flatten() takes an order, as in NumPy: for flatten(1) write reshape(x.shape[0], -1)")
        return self.ravel(order).copy()

    def sum(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the sum along `axis`, as `tl.sum` does."""
        return _along(np.sum, self, axis, args, kwargs)

    def prod(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the product along `axis`, as `tl.prod` does."""
        return _along(np.prod, self, axis, args, kwargs)

    def mean(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the mean along `axis`, as `tl.mean` does."""
        return _along(np.mean, self, axis, args, kwargs)

    def var(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the variance along `axis`, as `tl.var` does."""
        return _along(np.var, self, axis, args, kwargs)

    def std(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the standard deviation along `axis`, as `tl.std` does."""
        return _along(np.std, self, axis, args, kwargs)

    def max(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the largest element along `axis`, as `tl.max` does."""
        return _along(np.max, self, axis, args, kwargs)

    def min(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the smallest element along `axis`, as `tl.min` does."""
        return _along(np.min, self, axis, args, kwargs)

    def argmax(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the position of the largest element along `axis`, as `tl.argmax` does."""
        return _along(np.argmax, self, axis, args, kwargs)

    def argmin(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the position of the smallest element along `axis`, as `tl.argmin` does."""
        return _along(np.argmin, self, axis, args, kwargs)

    def any(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return whether any element is true along `axis`, as `tl.any` does."""
        return _along(np.any, self, axis, args, kwargs)

    def all(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return whether all elements are true along `axis`, as `tl.all` does."""
        return _along(np.all, self, axis, args, kwargs)

    def cumsum(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the running sum along `axis`, as `tl.cumsum` does."""
        return _along(np.cumsum, self, axis, args, kwargs)

    def cumprod(self, axis: Axis = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the running product along `axis`, as `tl.cumprod` does."""
        return _along(np.cumprod, self, axis, args, kwargs)

    def squeeze(self, axis: Axis = None, **kwargs: Any) -> Tensor:
        """Return a view without axes of length 1."""
        return _along(np.squeeze, self, axis, (), kwargs)

    def swapaxes(self, axis1: int, axis2: int) -> Tensor:
        """Return a view with two axes exchanged."""
        return call(FUNCTIONS[np.swapaxes], (self, axis1, axis2), {})

    def ravel(self, order: str = "C") -> Tensor:
        """Return the elements along one axis, as a view where that is possible."""
        return FUNCTIONS[np.ravel](self, order)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Tensor:
        """Repeat each element."""
        return call(FUNCTIONS[np.repeat], (self, repeats, axis), {})

    def take(self, indices: ArrayLike, axis: int | None = None, *args: Any, **kwargs: Any) -> Tensor:
        """Return the elements at `indices` along `axis`."""
        return call(FUNCTIONS[np.take], (self, indices, axis, *args), kwargs)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """Return a read-only view of a diagonal."""
        return FUNCTIONS[np.diagonal](self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Tensor:
        """Return the sum of a diagonal."""
        return FUNCTIONS[np.trace](self, offset, axis1, axis2, dtype, out)

    def dot(self, other: ArrayLike, out: Tensor | None = None) -> Tensor:
        """Return the dot product, as `tl.dot` does."""
        return FUNCTIONS[np.dot](self, other, out)

    def clip(self, min: ArrayLike = None, max: ArrayLike = None, out: Tensor | None = None, **kwargs: Any) -> Tensor:
        """Limit the elements to a range."""
        return FUNCTIONS[np.clip](self, min, max, out, **kwargs)

    def round(self, decimals: int = 0, out: Tensor | None = None) -> Tensor:
        """Round to a number of decimals, with halves going to the even neighbour."""
        return FUNCTIONS[np.round](self, decimals, out)

    def conj(self) -> Tensor:
        """Return the complex conjugate, which for real numbers is this very Tensor."""
        return FUNCTIONS[np.conjugate if self.dtype.kind == "c" else np.real](self)

    def nonzero(self) -> tuple[Tensor, ...]:
        """Return the indices of the elements that are not zero."""
        return FUNCTIONS[np.nonzero](self)

    def argsort(self, axis: int | None = -1, *args: Any, **kwargs: Any) -> Tensor:
        """Return the indices that would sort along `axis`, as `tl.argsort` does."""
        return call(FUNCTIONS[np.argsort], (self, axis, *args), kwargs)

    def argpartition(self, kth: Any, axis: int | None = -1, *args: Any, **kwargs: Any) -> Tensor:
        """Return the indices that would partition along `axis`, as `tl.argpartition` does."""
        return call(FUNCTIONS[np.argpartition], (self, kth, axis, *args), kwargs)

    def searchsorted(self, v: ArrayLike, side: str = "left", sorter: ArrayLike = None) -> Tensor:
        """Return where `v` would go among these sorted elements."""
        return FUNCTIONS[np.searchsorted](self, v, side, sorter)

    def choose(self, *choices: ArrayLike, out: Any = None, mode: str = "raise") -> Tensor:
        """Return, at each position, the element of the choice that this Tensor names."""
        return FUNCTIONS[np.choose](self, choices[0] if len(choices) == 1 else choices, out, mode)

    def compress(self, condition: ArrayLike, axis: int | None = None, out: Any = None) -> Tensor:
        """Return the slices along `axis` where `condition` holds."""
        return FUNCTIONS[np.compress](condition, self, axis, out)

    conjugate = conj

    # In place

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort along `axis`, in place."""
        if kwargs or not attempt_write(self, np.ndarray.sort, (axis, *args)):
            store(self, ..., call(FUNCTIONS[np.sort], (self, operator.index(axis), *args), kwargs))

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Put the `kth` smallest element in its sorted place, with none larger before it and none smaller after."""
        store(self, ..., call(FUNCTIONS[np.partition], (self, kth, operator.index(axis), *args), kwargs))

    def put(self, indices: ArrayLike, values: ArrayLike, mode: str = "raise") -> None:
        """Write `values` at these flat positions."""
        FUNCTIONS[np.put](self, indices, values, mode)

    def resize(self, *new_shape: Any, refcheck: bool = True) -> None:
        """Change the shape in place, dropping elements from the end of memory or adding zeros there."""
        if not new_shape or new_shape[0] is None:
            return
        shape, order = new_shape[0] if len(new_shape) == 1 else new_shape, "F" if self.flags.fnc else "C"

        def resized() -> Value:
            result = FUNCTIONS[np.zeros_like](self, shape=shape, order=order)
            result.ravel(order)[: self.size] = self.ravel(order)[: result.size]
            return value_of(result)

        self._become(resized, "resize", "x = tl.resize(x, shape)")


def _along(function: Any, tensor: Handle, axis: Axis, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    ours = FUNCTIONS[function]
    return call(ours, (tensor, axis, *args), kwargs) if args or kwargs or axis is not None else ours(tensor)
