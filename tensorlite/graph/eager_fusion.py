"""Running a few primitives on raw arrays as one compiled program, which is how eager code gets fused kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.layout import Layout
from tensorlite.core.program import Var
from tensorlite.core.value import PRIMITIVES, Spec, Value, layout_of
from tensorlite.graph.rewrites import record
from tensorlite.primitives.shapes import inverse, permute

Formula = Callable[..., Sequence[Any]]
"""`formula(xp, *operands, **params)` returns several arrays. It must be the same function from call to call."""

FREE_PLANS = 2048  # So many shapes are compiled at their first call.
CALLS_TO_EARN = 24  # A later shape waits for so many calls, in which fusion saves about what compiling costs.
_plans: dict[tuple[Any, ...], Any] = {}
_shapes_seen = count()


def signature(array: Any) -> tuple[Any, ...]:
    """Return all that compiled code assumes of an array."""
    return array.shape, array.strides, array.dtype


def inputs_like(signatures: Sequence[tuple[Any, ...]], device: Device) -> list[Var] | None:
    """Return a program's inputs for such arrays, or None if compiled code cannot address one."""
    if any(stride % dtype.itemsize for _, strides, dtype in signatures for stride in strides):
        return None
    layouts = [
        Layout(shape, tuple([each // dtype.itemsize for each in strides])) for shape, strides, dtype in signatures
    ]
    specs = [Spec(layout.shape, dtype, layout) for layout, (_, _, dtype) in zip(layouts, signatures, strict=True)]
    return [Var(spec, device, is_input=True) for spec in specs]


def fused(
    device: Device, formula: Formula, operands: Sequence[Any], params: dict[str, Any], at_once: bool = False
) -> list[Any] | None:
    """Return a formula's results, or None if it has no code or one of its checks fails.

    The params, and operands that are not arrays, are compiled in. `at_once` compiles a new shape at its first call
    however many came before, for a caller that has no other kernel.
    """
    arrays, kinds = [], list[Any]()
    for operand in operands:
        if hasattr(operand, "strides"):
            arrays.append(np.asarray(operand) if isinstance(operand, np.generic) else operand)
            kinds.append(signature(operand))
        else:
            kinds.append((repr(operand), operand))  # So that 1, 1.0 and True differ, and 0.0 and -0.0.
    key = device, formula, tuple(kinds), tuple(params.items())
    if type(plan := _plans.get(key, 0)) is int:
        plan = _plans[key] = _planned(key, plan + 1, at_once)
    if plan is None or type(plan) is int:
        return None
    executable, outputs = plan
    results = [device.empty(shape, dtype) for shape, dtype, _ in outputs]
    if not executable((*arrays, *results)):
        return None
    return [result.transpose(axes) if axes else result for result, (_, _, axes) in zip(results, outputs, strict=True)]


def _planned(key: tuple[Any, ...], calls: int, at_once: bool) -> Any:
    """Return a new plan, or the count of calls so far if this shape has to wait for `CALLS_TO_EARN`."""
    if calls == 1:
        if len(_plans) >= 4 * FREE_PLANS:
            _plans.clear()
        if at_once or next(_shapes_seen) < FREE_PLANS:
            return _build(*key)
    return _build(*key) if calls >= CALLS_TO_EARN else calls


def _build(device: Device, formula: Formula, kinds: tuple[Any, ...], params: tuple[Any, ...]) -> Any:
    inputs = inputs_like([kind for kind in kinds if len(kind) == 3], device)
    outputs = []

    def in_memory_order(*values: Value) -> list[Value]:
        """An executable writes C order, so permute each result into the memory order that NumPy would give it."""
        given, results = iter(values), []
        operands = [next(given) if len(kind) == 3 else kind[1] for kind in kinds]
        for result in formula(PRIMITIVES, *operands, **dict(params)):
            layout = layout_of(result)
            order = tuple(layout.order if all(layout.strides) and not layout.is_contiguous else ())
            results.append(permute(result, axes=order) if order else result)
            outputs.append((results[-1].shape, result.dtype, inverse(order)))
        return results

    with device:
        executable = inputs and device.fuse(record(in_memory_order, inputs), {})
    return (executable, outputs) if executable else None
