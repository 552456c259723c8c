"""`vmap`: a function of one example, run on a whole batch at once."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.errors import TraceError
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import current, restores_mode, using
from tensorlite.core.nests import spread, unflatten
from tensorlite.core.sizes import same
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.memory import Handle, is_leaf, replace, value_of, write
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import wrap, wrap_array
from tensorlite.primitives.shapes import copy, inverse, permute, snapshot, with_batch
from tensorlite.transforms.boundary import flatten_modules, is_numeric, name_of, named_after, numpy_if_no_tensor
from tensorlite.transforms.device_inference import infer_device
from tensorlite.transforms.vmap.tracer import BatchTracer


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
    @restores_mode
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten_modules(args)
        axes = spread(in_axes, structure)
        device = infer_device(f, leaves)
        batches = {at: _to_front(leaves[at], axis, device) for at, axis in enumerate(axes) if axis is not None}
        sizes = [batch.shape[0] for batch in batches.values()]
        if not sizes or not all(same(size, sizes[0]) for size in sizes):
            raise ValueError(f"vmap of {name_of(f)} needs mapped axes of one length, and got lengths {sizes}")

        with ExitStack() as until_written:
            with BatchTracer(sizes[0], next(iter(batches.values())).device) as tracer:
                given = (wrap(tracer.example(batches[at])) if at in batches else leaf for at, leaf in enumerate(leaves))
                results, result_structure = flatten_modules(f(*unflatten(structure, given), **kwargs))
                outputs = [as_value(result, None, device) if is_numeric(result) else result for result in results]
                del results  # So that the Tensors which still exist are those that `f` reached.
                if changed := _changed_outside(tracer, f):
                    until_written.enter_context(ACCUMULATORS)  # One of them may be a random key.
            stacked = [
                _stacked(tracer.outside(x), tracer.is_mapped(x), sizes[0], axis) if type(x) is Value else x
                for x, axis in zip(outputs, spread(out_axes, result_structure), strict=True)
            ]
            for root, before in changed:
                value = tracer.outside(value_of(root))
                replace(root, before)  # The write is made again, where the tape and any outer recorder see it.
                with using(taping=current().taping and not is_leaf(root)):
                    write(root, snapshot(value), fresh=True)
        result = unflatten(result_structure, stacked)
        return numpy_if_no_tensor(result, args, kwargs)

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


def _changed_outside(tracer: BatchTracer, f: Any) -> list[tuple[Handle, Value]]:
    """Return the Tensors outside `f` that it wrote into, with their old Values. None may differ between examples."""
    written = [(root, entry.before) for root, entry in tracer.written() if not tracer.owns(entry.before)]
    if any(tracer.is_mapped(root._value) for root, _ in written) or any(
        owner._grad is not access.before for owner, access in tracer.grads_touched()
    ):
        raise TraceError(
            f"under vmap, {name_of(f)} sets a .grad, or writes a mapped value into a Tensor that all examples share; "
            "return the value, and use tl.grad for gradients"
        )
    return [(root, before) for root, before in written if tracer.owns(root._value) and before.memory != SHARED]


def _stacked(value: Value, is_batched: bool, size: Any, axis: int | None) -> Any:
    if axis is None:
        if is_batched:
            raise ValueError("vmap got None in out_axes for a result that differs between examples")
        return wrap(snapshot(value))
    value = snapshot(value) if is_batched else copy(with_batch(value, False, size), order="C")
    axis = normalize_axis_index(axis, value.ndim)
    return wrap_array(permute(value, axes=inverse(_front(axis, value.ndim))) if axis else value)
