"""The immutable value that primitives take and return, and what stands in for data that is not known."""

from __future__ import annotations

import math
from sys import getrefcount
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

from tensorlite.core.dtypes import DType
from tensorlite.core.errors import TraceError, describe
from tensorlite.core.layout import Layout
from tensorlite.core.sizes import Shape, typical

if TYPE_CHECKING:
    from tensorlite.core.device import Device
    from tensorlite.core.program import Var
    from tensorlite.core.tape import Node

PRIMITIVES = SimpleNamespace()
"""Every primitive by name. It is also the namespace that rules get when they run on Values."""

# Whose memory a value reads. Whoever keeps a value that is not PRIVATE keeps a copy of it instead.
PRIVATE = 0
WINDOW = 1  # A small part of a Tensor's memory: holding it would make the next write copy the whole.
SHARED = 2  # Memory that an ndarray can change at any time.


class Spec:
    """An array's shape and dtype, without its elements."""

    __slots__ = ("dtype", "layout", "shape")

    def __init__(self, shape: Shape, dtype: DType, layout: Layout | None = None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.layout = layout

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def owns_data(self) -> bool:
        return False

    def apart(self) -> Spec:
        """Return a copy. Only a Batch has memory to copy."""
        return self

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TraceError(f"this {describe(self)} Tensor has no values: it is a placeholder, or came from one")


def layout_of(array: Any) -> Layout:
    """Return the layout of a raw array, a Spec or a Value, with typical numbers for named sizes."""
    if type(array) is Value:
        array = array.data
    if isinstance(array, Spec):
        return array.layout or Layout.dense(typical(array.shape))
    return Layout.of(array)


def is_writeable(array: Any) -> bool:
    """Say whether a raw array may be written. CuPy has no such flag, so there a broadcast is known by its strides."""
    try:
        return bool(array.flags.writeable)
    except AttributeError:
        layout, reach = Layout.of(array).squeeze(), 0
        for axis in reversed(layout.order):
            if abs(layout.strides[axis]) <= reach:
                return not layout.size
            reach += abs(layout.strides[axis]) * (layout.shape[axis] - 1)
        return True


def _operator(name: str, reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: getattr(PRIMITIVES, name)(other, self)
    return lambda self, *other: getattr(PRIMITIVES, name)(self, *other)


class Value:
    """A device's array, with its place on the tape and in the program being recorded."""

    __slots__ = ("data", "device", "memory", "node", "signature", "var")
    __array_ufunc__ = None

    def __init__(
        self, data: Any, device: Device, node: Node | None = None, var: Var | None = None, memory: int = PRIVATE
    ) -> None:
        self.data = data
        self.device = device
        self.node = node
        self.var = var
        self.memory = memory
        self.signature: tuple[Any, ...] | None = None  # What `jit` last found this value to be.

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def size(self) -> Any:
        return self.data.size

    @property
    def mT(self) -> Value:
        rank = self.ndim
        return PRIMITIVES.permute(self, axes=(*range(rank - 2), rank - 1, rank - 2))

    def with_node(self, node: Node | None) -> Value:
        """Return the same value at another place on the tape. A recorded program sees no difference."""
        return Value(self.data, self.device, node, self.var, self.memory)

    def owns_data(self) -> bool:
        """Say whether nothing but this value can see its memory, so that a write there would go unnoticed.

        Every view of an array holds a reference to it, so reference counts answer this for the tape, for
        other Tensors and for the user's ndarrays alike. Two references are the holder's and the call's.
        """
        if getrefcount(self.data) > 2:
            return False
        data = self.data
        if isinstance(data, Spec):
            return data.owns_data()
        if data.base is not None and not (
            type(data.base) is type(data) and data.base.base is None and getrefcount(data.base) == 2
        ):
            return False
        return is_writeable(data)

    # These let one derivative rule run on raw arrays and on Values.
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__ = _operator("negative")
