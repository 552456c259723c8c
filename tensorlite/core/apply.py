"""The one door through which every operation passes: the kernel, then the tape and the recorder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlite.core.device import Device
from tensorlite.core.device import device as default_device
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import name_operation
from tensorlite.core.modes import current
from tensorlite.core.tape import Node, next_rank, result_node
from tensorlite.core.value import PRIMITIVES, Spec, Value

if TYPE_CHECKING:
    from tensorlite.core.primitive import Primitive


def apply(primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
    """Run a primitive on Values and Python numbers, and return a Value or a tuple of them."""
    arrays = []
    device = None
    tracked = False
    for operand in operands:
        if type(operand) is Value:
            arrays.append(operand.data)
            if operand.node is not None:
                tracked = True
            if operand.device is not device:
                if device is not None:
                    raise _mixed_devices(primitive, device, operand.device)
                device = operand.device
        else:
            arrays.append(operand)
    if device is None:
        device = default_device()

    mode = current()
    recorder = mode.recorder
    try:
        if recorder is not None:
            result = recorder.record(primitive, operands, arrays, params, device, mode.taping)
        elif primitive.plain:
            result = Value(device.kernels[primitive](*arrays, **params), device)
        else:
            result = wrap(primitive, operands, device.kernels[primitive](*arrays, **params), params, device)
    except Exception as error:
        name_operation(error, primitive.name, arrays)
        raise

    if tracked and mode.taping and primitive.derivatives is not None:
        _tape(primitive, operands, arrays, params, result, recorder is not None)
    return result


def wrap(primitive: Primitive, operands: Sequence[Any], data: Any, params: dict[str, Any], device: Device) -> Any:
    """Make Values of what a kernel returned."""
    if primitive.multiple:
        return tuple([Value(part, device) for part in data])
    if primitive.view:
        return Value(data, device, None, None, operands[0].memory)
    return Value(data, params.get("device", device))


def _tape(
    primitive: Any, operands: Sequence[Any], arrays: list[Any], params: dict[str, Any], result: Any, recording: bool
) -> None:
    """Give a fresh result its node."""
    if primitive.discrete and not is_inexact(result.data.dtype):
        return
    parents, wanted = [], []
    volatile = 0
    for operand in operands:
        if type(operand) is Value:
            parents.append(operand.node)
            wanted.append(operand.node is not None)
            volatile |= operand.memory
        else:
            parents.append(None)
            wanted.append(False)

    node = Node()
    node.derivative = derivative = primitive.derivatives[tuple(wanted)]
    node.parents = parents
    node.params = params
    node.owner = node.vars = None
    node.rank = next_rank()
    if primitive.multiple:
        node.shape, node.device = (len(result),), result[0].device
        for position, part in enumerate(result):
            part.node = result_node(node, position, part.data)
        arrays.append(tuple([part.data for part in result]))
    else:
        data = result.data
        node.shape = data.shape
        node.dtype = data.dtype
        node.device = result.device
        result.node = node
        arrays.append(data)

    if volatile:
        for position in derivative.kept:
            if position < len(operands) and getattr(operands[position], "memory", 0):
                arrays[position] = _snapshot(operands[position])
    node.saved = derivative.keep(arrays)
    if recording:
        last: Any = tuple([part.var for part in result]) if primitive.multiple else result.var
        node.vars = [*(operand.var if type(operand) is Value else None for operand in operands), last]


def _snapshot(value: Value) -> Any:
    data = value.data
    return data if isinstance(data, Spec) else value.device.kernels[PRIMITIVES.copy](data)


def _mixed_devices(primitive: Primitive, first: Device, second: Device) -> RuntimeError:
    return RuntimeError(f"{primitive.name} got Tensors on {first} and on {second}; move one with .to('{first}')")
