"""`vmap`: a function of one example, run on a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.autograd.batching import replay_batched
from tensorlite.core.device import Device
from tensorlite.core.errors import TraceError
from tensorlite.core.modes import current, using
from tensorlite.core.nests import spread, unflatten
from tensorlite.core.program import Var
from tensorlite.core.sizes import same
from tensorlite.core.tape import new_node
from tensorlite.core.value import SHARED, Spec, Value, layout_of
from tensorlite.graph.rewrites import prune
from tensorlite.handle.convert import as_value, device_of
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle, is_leaf, replace, stable, value_of, write
from tensorlite.handle.tensor import wrap, wrap_array
from tensorlite.primitives.shapes import copy, inverse, iota, permute, with_batch
from tensorlite.transforms.boundary import is_numeric, name_of, named_after, returned, take_apart


class _Mapping(Journal):
    def __init__(self, device: Device) -> None:
        super().__init__(repeats=True)
        self.device = device
        self.number: Value | None = None

    def is_mapped(self, value: Value) -> bool:
        reached = set(self.inputs)
        for instruction in self.instructions:
            if any(type(operand) is Var and operand in reached for operand in instruction.operands):
                reached.update(instruction.results)
        return value.var in reached

    def example_numbers(self) -> list[Value]:
        if self.number is None:
            self.number = self.add_input(Value(Spec((), np.dtype(np.int64)), self.device))
        return [*super().example_numbers(), self.number]


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """Return a function that applies `f` along an axis of its arguments, and stacks the results.

    Args:
        f: The function. It runs once, so it cannot branch on the mapped values. What it writes into a
            mapped argument stays within the call.
        in_axes: The axis to map, or None for none, for all positional arguments or as a nest like them.
            Keyword arguments are not mapped.
        out_axes: Where the mapped axis goes in the results, likewise.
    """

    @named_after(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = take_apart(args)
        axes = spread(in_axes, structure)
        device = device_of(leaves)
        batches = {at: _to_front(leaves[at], axis, device) for at, axis in enumerate(axes) if axis is not None}
        sizes = [batch.shape[0] for batch in batches.values()]
        if not sizes or not all(same(size, sizes[0]) for size in sizes):
            raise ValueError(f"vmap of {name_of(f)} needs mapped axes of one length, and got lengths {sizes}")

        with _Mapping(next(iter(batches.values())).device) as journal:
            examples = {at: wrap(journal.add_input(_example(batch))) for at, batch in batches.items()}
            given = (examples.get(at, leaf) for at, leaf in enumerate(leaves))
            results, result_structure = take_apart(f(*unflatten(structure, given), **kwargs))
            outputs = [as_value(result, None, device) for result in results if is_numeric(result)]
            others = {at: result for at, result in enumerate(results) if not is_numeric(result)}
            del examples, given, results  # So that the Tensors which still exist are those that `f` reached.
            changed = _changed_outside(journal, f)
        program = prune(journal.finish([*outputs, *(value_of(root) for root, _ in changed)]))
        inputs = list(batches.values())
        if journal.number is not None:
            inputs.append(iota(as_value(0, journal.number.dtype, journal.device), size=sizes[0]))
        replayed = iter(replay_batched(program, inputs, [True] * len(inputs), sizes[0]))

        stacked = [
            others[at] if at in others else _stacked(*next(replayed), sizes[0], axis)
            for at, axis in enumerate(spread(out_axes, result_structure))
        ]
        for (root, before), (value, _) in zip(changed, replayed, strict=True):
            replace(root, before)  # The write is made again, where the tape and any outer recorder see it.
            with using(taping=current().taping and not is_leaf(root)):
                write(root, stable(value), fresh=True)
        result = unflatten(result_structure, stacked)
        return returned(result, args, kwargs)

    return mapped


def _to_front(leaf: Any, axis: int, device: Any) -> Value:
    if not is_numeric(leaf):
        raise TypeError(f"vmap cannot map over {type(leaf).__name__}; give that argument None in in_axes")
    value = as_value(leaf, None, device)
    if value.ndim == 0:
        raise ValueError("vmap cannot map over a scalar; give that argument None in in_axes")
    axis = normalize_axis_index(axis, value.ndim)
    return permute(value, axes=_front(axis, value.ndim)) if axis else value


def _front(axis: int, ndim: int) -> tuple[int, ...]:
    return (axis, *range(axis), *range(axis + 1, ndim))


def _example(batch: Value) -> Value:
    """Return a stand-in for one element of a batch, which needs a gradient if the batch does."""
    layout = layout_of(batch)
    spec = Spec(batch.shape[1:], batch.dtype, layout._replace(shape=layout.shape[1:], strides=layout.strides[1:]))
    return Value(spec, batch.device, batch.node and new_node(spec, batch.device))


def _changed_outside(journal: _Mapping, f: Any) -> list[tuple[Handle, Value]]:
    """Return the Tensors outside `f` that it wrote into, with their old Values. None may differ between examples."""
    written = [(root, entry.before) for root, entry in journal.written() if not journal.owns(entry.before)]
    if any(journal.is_mapped(root._value) for root, _ in written) or any(
        owner._grad is not access.before for owner, access in journal.grads_touched()
    ):
        raise TraceError(
            f"under vmap, {name_of(f)} sets a .grad, or writes a mapped value into a Tensor that all examples share; "
            "return the value, and use tl.grad for gradients"
        )
    return [(root, before) for root, before in written if journal.owns(root._value) and before.memory != SHARED]


def _stacked(value: Value, is_batched: bool, size: Any, axis: int | None) -> Any:
    if axis is None:
        if is_batched:
            raise ValueError("vmap got None in out_axes for a result that differs between examples")
        return wrap(stable(value))
    value = stable(value) if is_batched else copy(with_batch(value, False, size), order="C")
    axis = normalize_axis_index(axis, value.ndim)
    return wrap_array(permute(value, axes=inverse(_front(axis, value.ndim))) if axis else value)
