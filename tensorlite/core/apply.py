"""`apply`, the dispatcher: it runs a primitive's kernel, and tells the tape and the recorder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tensorlite.core.device import LARGE, Device
from tensorlite.core.device import device as default_device
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import TraceError, name_operation
from tensorlite.core.modes import current
from tensorlite.core.tape import Node, next_rank, result_node
from tensorlite.core.value import Spec, Value

if TYPE_CHECKING:
    from tensorlite.core.primitive import Primitive


def apply(primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
    """Run a primitive on Values and Python numbers, and return a Value or a tuple of them."""
    mode = current()
    recorder = mode.recorder
    if recorder is not None and recorder.placer is not None:
        operands = recorder.placer(primitive, operands, params)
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

    try:
        if recorder is not None:
            result = recorder.record(primitive, operands, arrays, params, device, mode.taping)
        elif ((tracked and mode.taping) or mode.on_batches) and (
            data := _shortcut(primitive, arrays, params, device)
        ) is not None:
            result = wrap(primitive, operands, data, params, device)
        elif primitive.plain:
            result = Value(device.kernels[primitive](*arrays, **params), device)
        else:
            result = wrap(primitive, operands, device.kernels[primitive](*arrays, **params), params, device)
    except Exception as error:
        if recorder is None and any(isinstance(array, Spec) for array in arrays):
            raise TraceError(f"{primitive} got a Tensor without values: a placeholder, or one made from it") from None
        if primitive not in device.kernels:
            raise NotImplementedError(f"{primitive.name} has no kernel on {device}") from None
        name_operation(error, primitive.name, arrays)
        raise

    if tracked and mode.taping and primitive.derivatives is not None:
        _add_node(primitive, operands, arrays, params, result, recorder is not None)
    return result


def _shortcut(primitive: Primitive, arrays: list[Any], params: dict[str, Any], device: Device) -> Any:
    return device.shortcut(primitive, arrays, params) if getattr(arrays[0], "size", 0) >= LARGE else None


def wrap(primitive: Primitive, operands: Sequence[Any], data: Any, params: dict[str, Any], device: Device) -> Any:
    """Make Values of what a kernel returned."""
    if primitive.multiple:
        return tuple([Value(part, device) for part in data])
    if primitive.view:
        return Value(data, device, None, None, operands[0].memory)
    return Value(data, params.get("device", device))


def attach(primitive: Primitive, operands: Sequence[Value], params: dict[str, Any], result: Any) -> None:
    """Put a fresh result on the tape as if `primitive` had just computed it."""
    _add_node(primitive, operands, [operand.data for operand in operands], params, result, False)


def _add_node(
    primitive: Any, operands: Sequence[Any], arrays: list[Any], params: dict[str, Any], result: Any, recording: bool
) -> None:
    """Give a fresh result its node."""
    if primitive.discrete and not is_inexact(result.data.dtype):
        return
    parents: list[Node | None] = []
    wanted, volatile = 1 << len(operands), 0
    for operand in operands:
        if type(operand) is Value:
            if operand.node is not None:
                wanted |= 1 << len(parents)
            parents.append(operand.node)
            volatile |= operand.memory
        else:
            parents.append(None)

    node = Node()
    node.derivative = derivative = primitive.derivatives.find(wanted)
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

    for position, keep in enumerate(derivative.keeps):
        if not keep:
            arrays[position] = None
        elif volatile and position < len(operands):
            arrays[position] = array_to_save(operands[position])
    node.saved = tuple(arrays)  # The collector soon stops following a tuple of arrays, but never a list.
    if recording:
        last: Any = tuple([part.var for part in result]) if primitive.multiple else result.var
        node.vars = [*(operand.var if type(operand) is Value else None for operand in operands), last]


def array_to_save(operand: Any) -> Any:
    """Return an operand's raw array for the tape: a copy, unless its memory is private."""
    if type(operand) is not Value:
        return operand
    data = operand.data
    if not operand.memory:
        return data
    return data.apart() if isinstance(data, Spec) else operand.device.namespace.copy(data)


def _mixed_devices(primitive: Primitive, first: Device, second: Device) -> RuntimeError:
    place = second if first == "cpu" else first
    return RuntimeError(f"{primitive.name} got Tensors on {first} and on {second}; move one with .to('{place}')")
