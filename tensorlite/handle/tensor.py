"""The Tensor class: NumPy's ndarray interface, with gradients and devices."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import GenericAlias
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import Device, device_and_dtype
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.fast_apply import apply_binary, apply_unary
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import Size
from tensorlite.core.value import PRIVATE, Value
from tensorlite.handle import fast_path, gradients, indexing
from tensorlite.handle.conversions import Conversions
from tensorlite.handle.dispatch import FUNCTIONS, call
from tensorlite.handle.flat import Flat
from tensorlite.handle.host_access import peek
from tensorlite.handle.inplace import write_result
from tensorlite.handle.memory import Cut, Handle, Root, Step, View, follow, is_leaf, is_scalar, link, root_of, value_of
from tensorlite.handle.methods import ArrayLike, Axis, Methods
from tensorlite.handle.operands import as_value, leading, operand
from tensorlite.handle.shuffling import save_swapped_row
from tensorlite.handle.torch_hints import TENSOR_METHODS, lacking
from tensorlite.primitives import pointwise as P
from tensorlite.primitives import shapes
from tensorlite.primitives.indexing import gather

__all__ = ["ArrayLike", "Axis", "Tensor", "linked", "view_of", "wrap", "wrap_array"]

Operator = Callable[["Tensor", ArrayLike], "Tensor"]

_new = object.__new__
_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _other(other: Any, mine: Value) -> Any:
    """Return an operator's other operand, or NotImplemented for an object that is not array-like."""
    if isinstance(other, list | tuple | range | int | float | complex | Size) or (
        hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None
    ):
        return operand(other, mine.device)
    return NotImplemented


def _operators(primitive: Primitive) -> tuple[Operator, Operator, Operator]:
    """Return the methods for `x + y`, `y + x` and `x += y`."""

    def plain(self: Tensor, other: Any) -> Tensor:
        mine = self._value or self._refresh()
        if type(other) is Tensor or isinstance(other, Handle):
            other = other._value or other._refresh()
        elif type(other) not in NUMBERS and (other := _other(other, mine)) is NotImplemented:
            return other
        result = _new(Tensor)
        result._value = apply_binary(primitive, mine, other)
        result._memory = result._grad = None
        return result

    def reflected(self: Tensor, other: Any) -> Tensor:
        mine = self._value or self._refresh()
        if type(other) is not float and type(other) is not int:
            if (other := _other(other, mine)) is NotImplemented:
                return other
            other = leading(other, mine)
        return wrap(apply_binary(primitive, other, mine))

    ufunc = getattr(np, primitive.name)

    def update(memory: np.ndarray, other: Any) -> None:
        ufunc(memory, other, memory)

    def in_place(self: Tensor, other: Any) -> Tensor:
        if is_scalar(self):
            return plain(self, other)
        if fast_path.attempt_write(self, update, (other,)):
            return self
        if (result := plain(self, other)) is NotImplemented:
            return result
        write_result(self, result._value, primitive.name)
        return self

    return plain, reflected, in_place


@lacking(TENSOR_METHODS)
class Tensor(Methods, Conversions):
    """An n-dimensional array that behaves like NumPy's, and records what its gradients need.

    Make one with `tl.tensor`, `tl.asarray`, `tl.zeros` and the like.
    """

    __slots__ = ()
    __module__ = "tensorlite"

    def __init__(self, shape: Any, dtype: Any = float, *, order: str = "C") -> None:
        """Make zeros of this shape, as `np.ndarray(shape)` makes an empty array."""
        if not isinstance(shape, int | tuple):  # In PyTorch a list would be the data.
            raise TypeError("make a Tensor with tl.tensor(data), tl.asarray(data) or tl.empty(shape)")
        made = FUNCTIONS[np.empty](shape, dtype, order)
        self._value, self._memory, self._grad = made._value, made._memory, None

    __class_getitem__: Any = classmethod(GenericAlias)

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether this is a leaf that collects a gradient, or was computed from one."""
        return value_of(self).node is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        gradients.set_requires_grad(self, bool(flag))

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Make this a leaf that collects its gradient in `.grad`, or stop that, and return it."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Any:
        """The sum of the gradients that `backward` has found for this leaf, or None."""
        return gradients.get_grad(self)

    @grad.setter
    def grad(self, grad: ArrayLike) -> None:
        if grad is not None and not isinstance(grad, Tensor):
            grad = wrap_array(shapes.copy(as_value(grad, self.dtype, self.device)))
        gradients.set_grad(self, grad)

    def backward(
        self, gradient: ArrayLike = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        """Add the gradient of this Tensor to the `.grad` of every leaf that it was computed from.

        Args:
            gradient: The cotangent to start from. Needed unless this is a single real number.
            retain_graph: Keep the graph, for another backward pass. It defaults to `create_graph`.
            create_graph: Put the pass itself on the tape, so that the gradients can be differentiated.
        """
        gradients.backward(self, gradient, retain_graph, create_graph, wrap_array)

    def retain_grad(self) -> None:
        """Make `backward` fill `.grad` here too, though this is not a leaf."""
        gradients.retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], ArrayLike]) -> Any:
        """Call `hook(gradient)` in each backward pass; what it returns, unless None, replaces the gradient."""
        return gradients.register_hook(self, hook)

    def detach(self) -> Tensor:
        """Return these values off the tape. That is an alias, except of a computed Tensor that needs a gradient."""
        root = root_of(self)
        value = shapes.detach(value_of(self))
        if root._value.node is None or is_leaf(root):
            return linked(value, self, (), Cut.DETACHED)
        # An alias would keep the whole graph alive.
        return wrap(value) if is_scalar(self) else wrap_array(shapes.copy(value) if value.memory else value)

    @property
    def data(self) -> Tensor:
        """An alias that is off the tape, through which a leaf can be updated."""
        return linked(shapes.detach(value_of(self)), self, (), Cut.DATA)

    @data.setter
    def data(self, values: ArrayLike) -> None:
        view = getattr(values, "_memory", None)
        if not (type(view) is View and view.root is self and view.route is None):  # `x.data -= y` is done already.
            self.data[...] = values

    # Copies

    def __copy__(self) -> Tensor:
        return self.copy("K")

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """Copy a leaf to a new leaf. Any other copy stays on the tape, so that no gradient is dropped."""
        if not is_leaf(self):
            return self.copy("K")
        twin = wrap_array(shapes.copy(shapes.detach(value_of(self))), type(self)).requires_grad_()
        twin._grad = self.grad if self.grad is None else self.grad.detach().copy()
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        data = peek(value_of(self), "pickling")
        data = data[()] if is_scalar(self) else np.asarray(data)
        return _unpickle, (type(self), data, self.device, is_leaf(self), self._grad)

    def copy(self, order: str = "C") -> Tensor:
        """Return a copy, through which gradients flow."""
        return self if is_scalar(self) else FUNCTIONS[np.copy](self, order)

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Tensor:
        """Return the elements in another dtype."""
        dtype = dtypes.checked(dtype)
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {dtype} according to the rule {casting!r}")
        result = FUNCTIONS[np.array](self, dtype, copy=copy or None, order=order)
        return wrap(result._value) if is_scalar(self) else result

    def to(self, device: Any = None, dtype: Any = None, non_blocking: bool = False) -> Tensor:
        """Return this on a device, in a dtype or both: itself if it is so already, else a differentiable copy.

        A dtype alone may come first. `non_blocking` changes nothing.
        """
        device, dtype = device_and_dtype(device, dtype)
        cast = self if dtype is None else self.astype(dtype, copy=False)
        if device is None or device is self.device:
            return cast
        return (wrap if is_scalar(self) else wrap_array)(shapes.transfer(value_of(cast), device=device))

    def to_device(self, device: Any, /, *, stream: None = None) -> Tensor:
        """Return this on a device, as `to` does."""
        if stream is not None:
            raise ValueError("to_device takes no stream")
        return self.to(find_device(device))

    # Indexing

    def __getitem__(self, index: Any) -> Tensor:
        array = self._value or self._refresh()
        try:
            items = (index,) if type(index) is int else indexing.basic(index)
            if items is not None:
                params: dict[str, Any] = {"index": items}
                steps = [(shapes.subscript, params)]
                value = apply_unary(shapes.subscript, array, params)
            elif array.node is None and fast_path.is_fresh(
                picked := fast_path.attempt(operator.getitem, (self, index))
            ):
                return wrap(Value(picked, array.device))
            else:
                selection = indexing.select(array, index)
                steps = selection.steps + [(gather, {"indices": selection.indices})] * bool(selection.indices)
                value = indexing.gather_selection(array, selection)
                if not selection.is_view:
                    return wrap(value)
        except IndexError as error:
            indexing.explain(error, array, index)
            raise
        if value.data.ndim or index is ... or (type(index) is tuple and any(item is ... for item in index)):
            return linked(value, self, steps)
        value.memory = PRIVATE
        return wrap(value)

    def __setitem__(self, index: Any, values: ArrayLike) -> None:
        if type(values) is Tensor and values._memory and type(index) is int:
            save_swapped_row(values, sys._getframe(1))
        try:
            indexing.store(self, index, values)
        except IndexError as error:
            indexing.explain(error, value_of(self), index)
            raise

    def __delitem__(self, index: Any) -> None:
        raise ValueError("cannot delete a Tensor's elements; tl.delete returns a copy without them")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d Tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape:
            raise TypeError("iteration over a 0-d Tensor")
        return map(self.__getitem__, range(self.shape[0]))

    def __contains__(self, element: ArrayLike) -> bool:
        return bool((self == element).any())

    @property
    def flat(self) -> Flat:
        """The elements in C order, to iterate over, read and write."""
        return Flat(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        Flat(self)[:] = values

    def fill(self, value: ArrayLike) -> None:
        """Set every element to `value`."""
        if np.ndim(value):
            raise ValueError(f"fill takes one number, not shape {np.shape(value)}; x[...] = values broadcasts")
        self[...] = value

    # NumPy's dispatch

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version is not None and api_version not in _API_VERSIONS:
            raise ValueError(f"the Array API versions are {', '.join(_API_VERSIONS)}, not {api_version!r}")
        return sys.modules["tensorlite"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        ours = FUNCTIONS[ufunc]
        if method != "__call__":
            ours, ufunc = getattr(ours, method, None), getattr(ufunc, method)
        return ours(*inputs, **kwargs) if ours else FUNCTIONS[None](ufunc, inputs, kwargs)

    def __array_wrap__(self, array: ArrayLike, context: Any = None, return_scalar: bool = False) -> Tensor:
        result = FUNCTIONS[np.asarray](array, device=self.device)
        return result[()] if return_scalar else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        ours = FUNCTIONS[function]
        return call(ours, args, kwargs) if ours else FUNCTIONS[None](function, args, kwargs)

    # Operators

    __add__, __radd__, __iadd__ = _operators(P.add)
    __sub__, __rsub__, __isub__ = _operators(P.subtract)
    __mul__, __rmul__, __imul__ = _operators(P.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(P.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(P.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(P.remainder)
    __and__, __rand__, __iand__ = _operators(P.bitwise_and)
    __or__, __ror__, __ior__ = _operators(P.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(P.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(P.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(P.right_shift)
    _power, __rpow__, __ipow__ = _operators(P.power)
    __hash__ = Conversions.__hash__  # Which defining `__eq__` would otherwise remove.
    __eq__, __ne__ = _operators(P.equal)[0], _operators(P.not_equal)[0]  # type: ignore[assignment]
    __lt__, __le__ = _operators(P.less)[0], _operators(P.less_equal)[0]
    __gt__, __ge__ = _operators(P.greater)[0], _operators(P.greater_equal)[0]

    def __pow__(self, other: ArrayLike) -> Tensor:
        if type(other) is int and other == 2:
            return wrap(apply_unary(P.square, self._value or self._refresh()))
        return self._power(other)

    def __neg__(self) -> Tensor:
        return wrap(apply_unary(P.negative, self._value or self._refresh()))

    def __pos__(self) -> Tensor:
        return wrap(apply_unary(P.positive, self._value or self._refresh()))

    def __abs__(self) -> Tensor:
        return wrap(apply_unary(P.absolute, self._value or self._refresh()))

    def __invert__(self) -> Tensor:
        return wrap(apply_unary(P.invert, self._value or self._refresh()))

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)

    def __divmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: ArrayLike) -> tuple[Tensor, Tensor]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __matmul__(self, other: ArrayLike) -> Tensor:
        return FUNCTIONS[np.matmul](self, other)

    def __rmatmul__(self, other: ArrayLike) -> Tensor:
        return FUNCTIONS[np.matmul](other, self)

    def __imatmul__(self, other: ArrayLike) -> Tensor:
        return FUNCTIONS[np.matmul](self, other, self)

    # Views

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return view_of(self, (shapes.permute, {"axes": tuple(range(self.ndim - 1, -1, -1))}))

    def view(self, dtype: Any = None, *sizes: int) -> Tensor:
        """Return a view of all the elements, or of their bytes as another dtype, which has no gradient."""
        if sizes or isinstance(dtype, int | tuple | list):
            raise TypeError("view() takes a dtype, as in NumPy: for another shape write reshape()")
        if dtype is None or (isinstance(dtype, type) and issubclass(dtype, Tensor)) or np.dtype(dtype) == self.dtype:
            return self[...]
        return self._over(self._bytes("view() as another dtype").view(dtype))

    def getfield(self, dtype: Any, offset: int = 0) -> Tensor:
        """Return a view of some bytes of each element as `dtype`, which has no gradient."""
        return self._over(self._bytes("getfield()").getfield(dtype, offset))

    def _over(self, array: np.ndarray) -> Tensor:
        """Return a Tensor over this one's bytes. On another device than the CPU it is a copy, and so read-only."""
        result = FUNCTIONS[np.asarray](array, device=self.device)
        return result if self.device == "cpu" else view_of(result, writeable=False)

    def setfield(self, val: ArrayLike, /, dtype: Any, offset: int = 0) -> None:
        """Write into what `getfield` returns."""
        self.getfield(dtype, offset)[...] = val

    def byteswap(self, inplace: bool = False) -> Tensor:
        """Reverse the bytes of each element."""
        swapped = FUNCTIONS[np.asarray](np.array(self).byteswap(), device=self.device)
        if not inplace:
            return swapped
        self[...] = swapped
        return self


def wrap(value: Value) -> Tensor:
    """Return a new root that holds `value`. If that is 0-d, it is an immutable scalar."""
    tensor = _new(Tensor)
    tensor._value = value
    tensor._memory = tensor._grad = None
    return tensor


def wrap_array(value: Value, kind: type[Tensor] = Tensor) -> Tensor:
    """Return a new root that holds `value`, and is mutable even if that is 0-d."""
    tensor = _new(kind)
    tensor._value = value
    tensor._memory = None if value.data.ndim else Root()
    tensor._grad = None
    return tensor


def linked(
    value: Value, parent: Handle, steps: Sequence[Step], cut: Cut | None = None, writeable: bool = True
) -> Tensor:
    """Return a view of `parent`, given the Value that `steps` lead to."""
    view = wrap(value)
    link(view, parent, steps, cut, writeable)
    return view


def view_of(parent: Handle, *steps: Step, writeable: bool = True) -> Tensor:
    """Return the view of `parent` that `steps` lead to."""
    return linked(follow(parent._value or parent._refresh(), steps), parent, steps, None, writeable)


def _unpickle(kind: type[Tensor], data: Any, device: Device, leaf: bool, grad: Tensor | None) -> Tensor:
    value = Value(device.from_host(np.array(data)), device)
    tensor = wrap_array(value, kind) if isinstance(data, np.ndarray) else wrap(value)
    tensor._grad = grad
    return tensor.requires_grad_() if leaf else tensor
