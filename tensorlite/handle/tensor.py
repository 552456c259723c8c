"""The Tensor class: NumPy's ndarray interface, with gradients and devices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import NUMBERS, DType
from tensorlite.core.primitive import Primitive
from tensorlite.core.shortcuts import apply_binary, apply_unary
from tensorlite.core.sizes import Shape, Size
from tensorlite.core.value import PRIVATE, Value
from tensorlite.handle import gradients, indexing, printing
from tensorlite.handle.convert import as_value, leading, operand
from tensorlite.handle.habits import is_being_called
from tensorlite.handle.inplace import deliver
from tensorlite.handle.leaving import decide, peek, refuse_dropping, share
from tensorlite.handle.memory import Cut, Handle, Root, Step, View, follow, is_leaf, is_scalar, link, root_of, value_of
from tensorlite.handle.table import FUNCTIONS, call
from tensorlite.primitives import pointwise as P
from tensorlite.primitives import shapes
from tensorlite.primitives.indexing import gather

ArrayLike = Any
"""A Tensor, an ndarray, a number, or nested lists of them."""
Axis = int | Sequence[int] | None

Operator = Callable[["Tensor", ArrayLike], "Tensor"]

_new = object.__new__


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
        if isinstance(other, Handle):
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

    def in_place(self: Tensor, other: Any) -> Tensor:
        result = plain(self, other)
        if result is NotImplemented or is_scalar(self):
            return result
        deliver(self, result._value, primitive.name)
        return self

    return plain, reflected, in_place


class Tensor(Handle):
    """An n-dimensional array that behaves like NumPy's, and records what its gradients need.

    Make one with `tl.tensor`, `tl.asarray`, `tl.zeros` and the like.
    """

    __slots__ = ()
    __module__ = "tensorlite"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a Tensor with tl.tensor(data), tl.asarray(data) or tl.empty(shape)")

    # What it holds

    @property
    def shape(self) -> Shape:
        return (self._value or self._refresh()).data.shape

    @property
    def dtype(self) -> DType:
        return (self._value or self._refresh()).data.dtype

    @property
    def ndim(self) -> int:
        return (self._value or self._refresh()).data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        if is_being_called():
            raise TypeError("size is the number of elements, as in NumPy: write x.shape, or x.shape[0] for x.size(0)")
        return value_of(self).data.size

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        return value_of(self).device

    @property
    def base(self) -> Any:
        """The Tensor that this is a view of, if any."""
        return self._memory.root if type(self._memory) is View else None

    # Gradients

    @property
    def requires_grad(self) -> bool:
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

    # Leaving for Python and NumPy

    def numpy(self) -> np.ndarray:
        """Return an ndarray that shares this memory, or a copy if this needs a gradient or is not on the CPU."""
        return share(self, ".numpy()")

    def item(self, *index: Any) -> Any:
        """Return one element as a Python number."""
        return peek(value_of(self), ".item()").item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return peek(value_of(self), ".tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        refuse_dropping(value_of(self), "converting to an ndarray", "call .numpy() to leave the tape")
        if copy:
            return np.array(peek(value_of(self), "converting to an ndarray"), dtype)
        return np.asarray(share(self, "converting to an ndarray"), dtype, copy=copy)

    def __float__(self) -> float:
        refuse_dropping(value_of(self), "float(), which the math module calls too,", "call .item() to leave the tape")
        return float(peek(value_of(self), "float()"))

    def __complex__(self) -> complex:
        refuse_dropping(value_of(self), "complex()", "call .item() to leave the tape")
        return complex(peek(value_of(self), "complex()"))

    def __bool__(self) -> bool:
        return decide(value_of(self), bool, "a branch")

    def __int__(self) -> int:
        return decide(value_of(self), int, "int()")

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer Tensor can stand for an integer, not {self.dtype}{self.shape}")
        return decide(value_of(self), operator.index, "using a Tensor as an integer")

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None else self.round(ndigits)

    def __floor__(self) -> int:
        return math.floor(self.item())

    def __ceil__(self) -> int:
        return math.ceil(self.item())

    def __trunc__(self) -> int:
        return math.trunc(self.item())

    def __hash__(self) -> int:
        return hash(self.item()) if is_scalar(self) else id(self) >> 4

    def __repr__(self) -> str:
        return printing.represent(value_of(self))

    def __str__(self) -> str:
        return printing.show(value_of(self))

    def __format__(self, spec: str) -> str:
        return format(peek(value_of(self), "printing"), spec) if spec else str(self)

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

    def astype(self, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Tensor:
        """Return the elements in another dtype."""
        dtype = dtypes.checked(dtype)
        if not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"cannot cast {self.dtype} to {dtype} according to the rule {casting!r}")
        result = FUNCTIONS[np.array](self, dtype, copy=copy or None, order=order)
        return wrap(result._value) if is_scalar(self) else result

    def to(self, target: Any) -> Tensor:
        """Return this on a device or in a dtype: itself if it is so already, else a differentiable copy."""
        if isinstance(target, Device) or (isinstance(target, str) and target not in (*np.sctypeDict, "bfloat16")):
            device = find_device(target)
            if device is self.device:
                return self
            return (wrap if is_scalar(self) else wrap_array)(shapes.transfer(value_of(self), device=device))
        return self.astype(target, copy=False)

    # Indexing

    def __getitem__(self, index: Any) -> Tensor:
        array = self._value or self._refresh()
        try:
            items = (index,) if type(index) is int else indexing.basic(index)
            if items is not None:
                params: dict[str, Any] = {"index": items}
                steps = [(shapes.subscript, params)]
                value = apply_unary(shapes.subscript, array, params)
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
        try:
            indexing.store(self, index, values)
        except IndexError as error:
            indexing.explain(error, value_of(self), index)
            raise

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

    def fill(self, value: ArrayLike) -> None:
        """Set every element to `value`."""
        self[...] = value

    # NumPy's dispatch

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        ours = FUNCTIONS[ufunc]
        if method != "__call__":
            ours, ufunc = getattr(ours, method, None), getattr(ufunc, method)
        return ours(*inputs, **kwargs) if ours else FUNCTIONS[None](ufunc, inputs, kwargs)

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

    # Shapes

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return view_of(self, (shapes.permute, {"axes": tuple(range(self.ndim - 1, -1, -1))}))

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes exchanged."""
        return FUNCTIONS[np.matrix_transpose](self)

    @property
    def real(self) -> Tensor:
        return FUNCTIONS[np.real](self)

    @real.setter
    def real(self, values: ArrayLike) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Tensor:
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

    def view(self, *dtype: Any) -> Tensor:
        """Return a view of all the elements."""
        if dtype and isinstance(dtype[0], int | tuple | list):
            raise TypeError("view() takes a dtype, as in NumPy: for another shape write reshape()")
        if dtype and np.dtype(*dtype) != self.dtype:
            raise NotImplementedError("a Tensor's memory cannot be viewed as another dtype; use .numpy().view(dtype)")
        return self[...]

    # The other methods of an ndarray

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

    def take(self, indices: ArrayLike, axis: int | None = None, **kwargs: Any) -> Tensor:
        """Return the elements at `indices` along `axis`."""
        return call(FUNCTIONS[np.take], (self, indices, axis), kwargs)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """Return a read-only view of a diagonal."""
        return FUNCTIONS[np.diagonal](self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        """Return the sum of a diagonal."""
        return FUNCTIONS[np.trace](self, offset, axis1, axis2)

    def dot(self, other: ArrayLike, out: Tensor | None = None) -> Tensor:
        """Return the dot product, as `tl.dot` does."""
        return FUNCTIONS[np.dot](self, other, out)

    def clip(self, min: ArrayLike = None, max: ArrayLike = None, out: Tensor | None = None) -> Tensor:
        """Limit the elements to a range."""
        return FUNCTIONS[np.clip](self, min, max, out)

    def round(self, decimals: int = 0, out: Tensor | None = None) -> Tensor:
        """Round to a number of decimals, with halves going to the even neighbour."""
        return FUNCTIONS[np.round](self, decimals, out)

    def conj(self) -> Tensor:
        """Return the complex conjugate."""
        return FUNCTIONS[np.conjugate](self)

    def nonzero(self) -> tuple[Tensor, ...]:
        """Return the indices of the elements that are not zero."""
        return FUNCTIONS[np.nonzero](self)

    conjugate = conj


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


def _along(function: Any, tensor: Tensor, axis: Axis, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    ours = FUNCTIONS[function]
    return call(ours, (tensor, axis, *args), kwargs) if args or kwargs or axis is not None else ours(tensor)


def _unpickle(kind: type[Tensor], data: Any, device: Device, leaf: bool, grad: Tensor | None) -> Tensor:
    value = Value(device.from_host(np.array(data)), device)
    tensor = wrap_array(value, kind) if isinstance(data, np.ndarray) else wrap(value)
    tensor._grad = grad
    return tensor.requires_grad_() if leaf else tensor
