"""The methods of every ufunc: `reduce`, `accumulate`, `reduceat`, `outer` and `at`. Each takes NumPy's ufunc first."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.core.dtypes import NUMBERS, result_type
from tensorlite.handle import indexing
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops import reductions, selection
from tensorlite.ops.arguments import as_rows, reduction_axes
from tensorlite.ops.conversion import as_target, as_tensor, as_tensors, asarray
from tensorlite.ops.creation import arange
from tensorlite.ops.delegation import try_numpy_in_place
from tensorlite.ops.joining import concatenate
from tensorlite.ops.results import into, run
from tensorlite.ops.shapes import broadcast_to, moveaxis
from tensorlite.primitives import ufunc_methods
from tensorlite.primitives.indexing import accumulate as add_at

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
    np.maximum: reductions.max,
    np.minimum: reductions.min,
}
_RUNNING: dict[np.ufunc, Any] = {np.add: reductions.cumsum, np.multiply: reductions.cumprod}


def _prepare(method: Any, array: ArrayLike, axis: Axis, dtype: Any, out: Any) -> tuple[Tensor, Any]:
    """Check the axes, and return the array in the dtype that a method works in, with the one output."""
    array = as_tensor(array)
    (out,) = out if type(out) is tuple else (out,)
    start = np.result_type(array.dtype, getattr(out, "dtype", array.dtype))
    return array.astype(method(np.ones((1,) * array.ndim, start), axis, dtype).dtype, copy=False), out


def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Tensor:
    """Apply the ufunc to every pair of an element of `a` and an element of `b`."""
    if ufunc.nin != 2:
        raise ValueError(f"outer needs a function of two arguments, which {ufunc.__name__} is not")
    a, b = as_tensors(a, b)
    return FUNCTIONS[ufunc](a.reshape(a.shape + (1,) * b.ndim), b, **options)


def reduce(
    ufunc: np.ufunc,
    array: ArrayLike,
    axis: Axis = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: ArrayLike = True,
) -> Tensor:
    """Combine the elements along `axis`."""
    array, out = _prepare(ufunc.reduce, array, axis, dtype, out)
    name = ufunc.__name__
    if ufunc in _REDUCTIONS:
        options = {"dtype": array.dtype} if ufunc in _RUNNING else {}
        return _REDUCTIONS[ufunc](array, axis, out=out, keepdims=keepdims, initial=initial, where=where, **options)
    rows, shape = as_rows(array, axis, keepdims)
    start = None if initial is None else asarray(initial, array.dtype, device=array.device)
    if where is not True:
        mask = as_rows(broadcast_to(asarray(where, bool, device=array.device), array.shape), axis)[0]
        if ufunc.identity is not None:
            rows = selection.where(mask, rows, np.array(ufunc.identity).astype(array.dtype))
        elif start is None:
            raise ValueError(f"{name} has no identity, so a where mask needs an initial value")
        elif name in ufunc_methods.SELECTIONS:
            rows = selection.where(mask, rows, start)
        else:
            for step in range(rows.shape[-1]):
                combined = FUNCTIONS[ufunc](start, rows[..., step], where=mask[..., step])
                start = selection.where(mask[..., step], combined, start)
            rows = rows[..., :0]
    if start is not None:
        rows = concatenate([broadcast_to(start, rows.shape[:-1])[..., None], rows], -1)
    result = run(ufunc_methods.extreme if name in ufunc_methods.SELECTIONS else ufunc_methods.fold, rows, combine=name)
    return into(out, value_of(result.reshape(shape)), name, "unsafe")


def accumulate(ufunc: np.ufunc, array: ArrayLike, axis: Any = 0, dtype: Any = None, out: Any = None) -> Tensor:
    """Combine the elements along `axis`, keeping every step."""
    array, out = _prepare(ufunc.accumulate, array, axis, dtype, out)
    (axis,) = reduction_axes(axis, array.ndim)
    if ufunc in _RUNNING:
        return _RUNNING[ufunc](array, axis, array.dtype, out)
    primitive = ufunc_methods.running_extreme if ufunc.__name__ in ufunc_methods.SELECTIONS else ufunc_methods.running
    result = run(primitive, moveaxis(array, axis, -1), combine=ufunc.__name__)
    return into(out, value_of(moveaxis(result, -1, axis)), ufunc.__name__, "unsafe")


def _reduce_segments(ufunc: np.ufunc, array: Tensor, starts: np.ndarray, lengths: np.ndarray) -> Tensor:
    """Reduce segments of the first axis. Those of one length go together, so the calls are few."""
    order = np.argsort(lengths, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if order.size else []
    parts = []
    for group in groups:
        segments = array[starts[group, None] + np.arange(lengths[group[0]])]
        parts.append(segments[:, 0] if segments.shape[1] == 1 else reduce(ufunc, segments, 1, array.dtype))
    return concatenate([array[:0], *parts])[np.argsort(order)]


def reduceat(
    ufunc: np.ufunc, array: ArrayLike, indices: ArrayLike, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Tensor:
    """Combine the elements from each index up to the next, or take one element if the next is not larger."""
    array, out = _prepare(ufunc.accumulate, array, axis, dtype, out)
    (axis,) = reduction_axes(axis, array.ndim)
    starts = np.asarray(peek(value_of(as_tensor(indices)), "reduceat"))
    starts, length = starts.astype(np.intp, casting="same_kind" if starts.size else "unsafe"), array.shape[axis]
    if starts.ndim != 1:
        raise ValueError(f"reduceat needs a vector of indices, not shape {starts.shape}")
    if ((starts < 0) | (starts >= length)).any():
        raise IndexError(f"the indices of reduceat must be at least 0 and below {length}")
    result = _reduce_segments(ufunc, moveaxis(array, axis, 0), starts, np.maximum(np.diff(starts, append=length), 1))
    return into(out, value_of(moveaxis(result, 0, axis)), ufunc.__name__, "unsafe")


def _apply_at(ufunc: np.ufunc, flat: Tensor, positions: Tensor, operands: list[Tensor]) -> Tensor:
    """Return a vector after the ufunc has met each of the `positions` in turn, with its operand if it takes one."""
    if ufunc.__name__ in ufunc_methods.SELECTIONS and operands[0].dtype == flat.dtype:
        return run(ufunc_methods.select_at, flat, operands[0], positions, combine=ufunc.__name__)
    index = peek(value_of(positions), f"{ufunc.__name__}.at")
    targets, counts = np.unique(index, return_counts=True)
    firsts, values = np.cumsum(counts) - counts, flat[targets]
    if operands and ufunc.resolve_dtypes((flat.dtype, operands[0].dtype, None)) == (flat.dtype,) * 3:
        # Each element heads a segment, in which its operands follow in the order given.
        order = np.argsort(np.concatenate([targets, index]), kind="stable")
        segments = concatenate([values, *operands], dtype=flat.dtype, casting="unsafe")[order]
        values = _reduce_segments(ufunc, segments, firsts + np.arange(targets.size), counts + 1)
    else:  # Each step has a cast of its own.
        order, again = np.argsort(index, kind="stable"), np.arange(targets.size)
        for turn in range(counts.max(initial=0)):
            again = again[counts[again] > turn]
            values[again] = FUNCTIONS[ufunc](values[again], *(each[order[firsts[again] + turn]] for each in operands))
    result = flat.copy()
    result[targets] = values
    return result


def at(ufunc: np.ufunc, a: Tensor, indices: Any, b: ArrayLike = None, /) -> None:
    """Apply the ufunc to `a[indices]` in place, once for each time that an index appears."""
    if ufunc.nout != 1 or (b is None) != (ufunc.nin == 1):
        raise ValueError(f"at needs a ufunc with one result, and a second operand just if it takes two: {ufunc}")
    a = as_target(a)
    adds_rows = ufunc in (np.add, np.subtract) and a.ndim > 1  # At which our kernel is far quicker than NumPy's.
    if not adds_rows and try_numpy_in_place(ufunc.at, a, indices, *[b] * (ufunc.nin - 1)):
        return
    operands = [] if b is None else [asarray(b, result_type(a, b) if type(b) in NUMBERS else None, device=a.device)]
    if ufunc in (np.add, np.subtract) and np.can_cast(operands[0].dtype, a.dtype, "same_kind"):
        change = operands[0].astype(a.dtype, copy=False)
        indexing.store(a, indices, change if ufunc is np.add else -change, add_at)
    else:
        positions = arange(math.prod(a.shape), device=a.device).reshape(a.shape)[indices]
        operands = [broadcast_to(each, positions.shape).ravel() for each in operands]
        a[...] = _apply_at(ufunc, a.ravel(), positions.ravel(), operands).reshape(a.shape)
