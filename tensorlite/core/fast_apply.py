"""`apply` unrolled for one operand and for two, since its loops would double the cost of a small operation.

Each takes a primitive that is neither `multiple` nor `discrete`, and leaves to `apply` whatever is out of the
ordinary: a recorder, mixed devices, and the wording of errors.
"""

from __future__ import annotations

from typing import Any

from tensorlite.core.apply import apply, array_to_save
from tensorlite.core.device import LARGE
from tensorlite.core.modes import current
from tensorlite.core.tape import Node, next_rank
from tensorlite.core.value import Value

_new = object.__new__
_MEDIUM = 256
_MISTAKES = (TypeError, ValueError, LookupError, OverflowError, AttributeError)
_NO_PARAMS: dict[str, Any] = {}


def apply_unary(primitive: Any, x: Value, params: dict[str, Any] = _NO_PARAMS) -> Value:
    mode, parent, device = current(), x.node, x.device
    if mode.recorder is not None:
        return apply(primitive, x, **params)
    try:
        large = parent is not None and x.data.size >= LARGE and mode.taping
        if not large or (data := device.shortcut(primitive, (x.data,), params)) is None:
            kernel = device.kernels[primitive]
            data = kernel(x.data, **params) if params else kernel(x.data)
    except _MISTAKES:
        data = None
    if data is None:
        return apply(primitive, x, **params)

    result = _new(Value)
    result.data = data
    result.device = device
    result.memory = 0 if primitive.view is None else x.memory
    result.var = result.signature = result.node = None
    if parent is not None and mode.taping and (derivatives := primitive.derivatives) is not None:
        result.node = node = Node()
        node.derivative = derivative = derivatives.known[0b11] or derivatives.find(0b11)
        keeps_x, keeps_result = derivative.keeps
        node.saved = (array_to_save(x) if x.memory else x.data) if keeps_x else None, data if keeps_result else None
        node.parents = (parent,)
        node.params = params
        node.owner = node.vars = None
        node.shape = data.shape
        node.dtype = data.dtype
        node.device = device
        node.rank = next_rank()
    return result


def apply_binary(primitive: Any, x: Any, y: Any) -> Value:
    """Apply to two Values, or to one and a Python number."""
    mode, large = current(), False
    if type(x) is not Value:
        a, left = x, None
        b, right, device = y.data, y.node, y.device
        volatile = y.memory
    elif type(y) is not Value:
        a, left, device = x.data, x.node, x.device
        b, right = y, None
        large = left is not None and mode.recorder is None and a.size >= LARGE
        volatile = x.memory
    else:
        a, left, device = x.data, x.node, x.device
        b, right = y.data, y.node
        volatile = x.memory or y.memory
        if y.device is not device:
            return apply(primitive, x, y)
        if (left is not None or right is not None) and mode.recorder is None and (size := a.size + b.size) >= _MEDIUM:
            large = size >= LARGE or a.shape != b.shape  # Broadcasting may make a large result of two small arrays.
    if mode.recorder is not None:
        return apply(primitive, x, y)
    try:
        if not (large and mode.taping) or (data := device.shortcut(primitive, (a, b), _NO_PARAMS)) is None:
            data = device.kernels[primitive](a, b)
    except _MISTAKES:
        data = None
    if data is None:
        return apply(primitive, x, y)

    result = _new(Value)
    result.data = data
    result.device = device
    result.memory = 0
    result.var = result.signature = result.node = None
    if (left is not None or right is not None) and mode.taping and (derivatives := primitive.derivatives) is not None:
        wanted = 0b110 if left is None else 0b101 if right is None else 0b111
        result.node = node = Node()
        node.derivative = derivative = derivatives.known[wanted] or derivatives.find(wanted)
        keeps_x, keeps_y, keeps_result = derivative.keeps
        if volatile:
            a, b = keeps_x and array_to_save(x), keeps_y and array_to_save(y)
        node.saved = a if keeps_x else None, b if keeps_y else None, data if keeps_result else None
        node.parents = (left, right)
        node.params = _NO_PARAMS
        node.owner = node.vars = None
        node.shape = data.shape
        node.dtype = data.dtype
        node.device = device
        node.rank = next_rank()
    return result
