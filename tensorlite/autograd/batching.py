"""`vmap`'s batched array, which looks like one example and holds them all, and running primitives on it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from tensorlite.core.apply import array_to_save
from tensorlite.core.device import LARGE, Device
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.errors import TraceError
from tensorlite.core.layout import Layout
from tensorlite.core.modes import current, on_whole_batches
from tensorlite.core.primitive import Primitive
from tensorlite.core.value import PRIMITIVES, PRIVATE, WINDOW, Spec, Value, layout_of
from tensorlite.primitives import pointwise
from tensorlite.primitives.shapes import WRITABLE_VIEWS

_new = object.__new__


def _operator(name: str, reflected: bool = False) -> Any:
    primitive = getattr(pointwise, name)
    if reflected:
        return lambda self, other: apply_to_batches(primitive, self.device, other, self)
    return lambda self, *other: apply_to_batches(primitive, self.device, self, *other)


class Batch(Spec):
    """Has the shape of one example. Its other fields are those of `whole`, the Value with the batch on its first axis.

    `scope` tells which `vmap` it belongs to.
    """

    __slots__ = ("data", "device", "memory", "node", "scope", "var")
    __array_ufunc__ = None

    def __init__(self, whole: Value, scope: Any) -> None:
        data = self.data = whole.data
        self.shape, self.dtype, self.scope = data.shape[1:], data.dtype, scope
        self.device, self.node, self.var, self.memory = whole.device, whole.node, whole.var, whole.memory

    @property
    def whole(self) -> Value:
        return Value(self.data, self.device, self.node, self.var, self.memory)

    @property
    def layout(self) -> Layout:  # type: ignore[override]
        """How an example would lie if the other examples left no gaps in it."""
        (count, *shape), (step, *strides), _ = layout_of(self.data)
        gapped = abs(step * count) or float("inf")
        return Layout(tuple(shape), tuple([each // count if abs(each) >= gapped else each for each in strides]))

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple([stride * self.dtype.itemsize for stride in self.layout.strides])

    @property
    def mT(self) -> Batch:
        rank = self.ndim
        return apply_to_batches(PRIMITIVES.permute, self.device, self, axes=(*range(rank - 2), rank - 1, rank - 2))

    def apart(self) -> Batch:
        whole = self.whole
        whole.data, whole.memory = array_to_save(Value(self.data, self.device, memory=WINDOW)), PRIVATE
        return Batch(whole, self.scope)

    def owns_data(self) -> bool:
        return not self.memory and Value.owns_data(self)  # type: ignore[arg-type]

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__ = _operator("negative")


def raw_array(value: Value) -> Any:
    """Return the array of a Value, with the batch axis of every `vmap` around it."""
    data = value.data
    while type(data) is Batch:
        data = data.data
    return data


def apply_batching_rule(
    primitive: Primitive, size: Any, flags: Sequence[bool], operands: Sequence[Any], params: Any
) -> Any:
    """Run a primitive on Values, of which those flagged have a leading batch axis."""
    if isinstance(primitive.batch, str):
        raise NotImplementedError(f"vmap cannot batch {primitive}: {primitive.batch}")
    return primitive.batch(size, flags, *operands, **params)


def apply_to_batches(primitive: Primitive, device: Device, /, *arrays: Any, **params: Any) -> Any:
    """Run a primitive on raw arrays and on Batches of the present `vmap`, unseen by the tape and any recorder."""
    scope = current().recorder.scope
    raw, rank, least, first = [], 0, None, None
    for x in arrays:
        if type(x) is Batch:
            if x.scope is not scope:
                raise TraceError(f"{primitive} got a Tensor that was made inside `vmap` and not returned from it")
            first, ndim = x, len(x.shape)
            least = ndim if least is None or ndim < least else least
            raw.append(x.data)
        else:
            ndim = getattr(x, "ndim", 0)
            raw.append(x)
        rank = ndim if ndim > rank else rank
    # The commonest cases need neither a rule nor Values.
    if first is None and (primitive.view or primitive.pointwise or getattr(raw[0], "size", 0) < LARGE):
        return device.kernels[primitive](*raw, **params)
    if first is not None and primitive.pointwise and (first.data.size < LARGE or not primitive.decompose):
        if least != rank:
            raw = [_with_rank(device, x.data, rank) if type(x) is Batch else x for x in arrays]
        data, memory = device.shortcut(primitive, raw, params) if first.data.size >= LARGE else None, 0
        if data is None:
            data = device.kernels[primitive](*raw, **params)
    elif first is not None and primitive in WRITABLE_VIEWS:
        data, memory = (
            device.kernels[primitive](raw[0], **WRITABLE_VIEWS[primitive](raw[0].shape[0], **params)),
            first.memory,
        )
    else:
        return on_whole_batches(_through_values, primitive, device, first, arrays, params)
    result = _new(Batch)
    result.data, result.shape, result.dtype = data, data.shape[1:], data.dtype
    result.device, result.scope, result.memory = device, scope, memory
    result.node = result.var = None
    return result


def _through_values(primitive: Primitive, device: Device, first: Batch | None, arrays: Any, params: Any) -> Any:
    values = [x.whole if type(x) is Batch else x if type(x) in NUMBERS else Value(x, device) for x in arrays]
    if first is None:
        found = primitive(*values, **params)
        return tuple([part.data for part in found]) if primitive.multiple else found.data
    found = apply_batching_rule(primitive, first.data.shape[0], [type(x) is Batch for x in arrays], values, params)
    return tuple([Batch(part, first.scope) for part in found]) if primitive.multiple else Batch(found, first.scope)


def _with_rank(device: Device, whole: Any, rank: int) -> Any:
    """Put axes of length 1 after the batch axis, so that it stays in front when broadcast."""
    return device.namespace.subscript(whole, index=(slice(None), *(None,) * (rank + 1 - whole.ndim)))


class _Namespace:
    def __init__(self, device: Device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, partial(apply_to_batches, getattr(PRIMITIVES, name), self._device))


namespace_of = cache(_Namespace)
"""Returns the `xp` of rules that run on a device's raw arrays and on Batches of those."""
