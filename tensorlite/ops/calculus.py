"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.sizes import same
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import along, as_axes
from tensorlite.ops.conversion import as_inexact, as_tensor, as_tensors, asarray
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import isfinite
from tensorlite.ops.joining import concatenate
from tensorlite.ops.reductions import diff
from tensorlite.ops.results import as_result, run
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import atleast_1d, flip, moveaxis, ndim, ravel
from tensorlite.ops.sorting import argsort
from tensorlite.primitives import rows

__all__ = ["convolve", "correlate", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


@delegates(np.ediff1d)
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Tensor:
    """Return the differences between neighbours after flattening, with any given numbers before and after."""
    flat = ravel(as_tensor(ary, to_end, to_begin))
    steps = flat[1:] - flat[:-1]
    if to_begin is None and to_end is None:
        return steps
    parts = as_tensors(*(part for part in (to_begin, steps, to_end) if part is not None))
    return concatenate([part.ravel().astype(flat.dtype, casting="same_kind", copy=False) for part in parts])


def _parabola_slope(f: Tensor, before: Any, after: Any, offset: Any) -> Tensor:
    """Return the slopes of parabolas through each three neighbours, at an offset from the middle one."""
    weight = (after - before - 2 * offset) / (before * after)
    middle = where((weight == 0) & ~isfinite(f[1:-1]), 0, f[1:-1])  # Which an even grid does not use.
    left, right = (2 * offset - after) / (before * (before + after)), (2 * offset + before) / (after * (before + after))
    return left * f[:-2] + weight * middle + right * f[2:]


def _derivative(f: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Differentiate along the first axis, given one step or the coordinates."""
    if type(f.shape[0]) is int and f.shape[0] <= edge_order:
        raise ValueError(f"a gradient of edge order {edge_order} needs {edge_order + 1} points, not {f.shape[0]}")
    if ndim(spacing) == 0:
        inner = (f[2:] - f[:-2]) / (2.0 * spacing)
        outer_steps: list[Any] = [1.0] * 4
        unit = spacing
    else:
        if not same(spacing.shape, f.shape[:1]):
            raise ValueError(f"coordinates of shape {spacing.shape} do not fit an axis of length {f.shape[0]}")
        steps = diff(as_inexact(spacing)).reshape(-1, *(1,) * (f.ndim - 1))
        inner = _parabola_slope(f, steps[:-1], steps[1:], 0)
        outer_steps = [steps[:1], steps[1:2], steps[-2:-1], steps[-1:]]
        unit = 1.0
    first_step, second_step, previous_step, last_step = outer_steps
    if edge_order == 1:
        first, last = (f[1:2] - f[:1]) / first_step, (f[-1:] - f[-2:-1]) / last_step
    else:
        first = _parabola_slope(f[:3], first_step, second_step, -first_step)
        last = _parabola_slope(f[-3:], previous_step, last_step, last_step)
    return concatenate([first / unit, inner, last / unit]).astype(f.dtype, copy=False)


@delegates(np.gradient)
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: Axis = None, edge_order: int = 1) -> Any:
    """Estimate the derivative along each axis, given steps or coordinates, by central differences."""
    f = as_tensor(f, *varargs)
    if f.dtype == bool:
        raise TypeError("gradient needs numbers, since booleans cannot be subtracted")
    f = as_inexact(f)
    axes = as_axes(axis, f.ndim)
    spacings = [each if type(each) in NUMBERS else as_tensor(each, f) for each in varargs or (1.0,)]
    if len(spacings) == 1 and ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient needs one step, or a spacing for each of {len(axes)} axes, not {len(spacings)}")
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    results = [
        as_result(moveaxis(_derivative(moveaxis(f, each, 0), spacing, edge_order), 0, each))
        for each, spacing in zip(axes, spacings, strict=True)
    ]
    return results[0] if len(results) == 1 else tuple(results)


@delegates(np.trapezoid)
def trapezoid(y: ArrayLike, x: ArrayLike = None, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """Integrate along `axis` by the trapezoidal rule, given coordinates or a step."""
    y = as_tensor(y, dx if x is None else x)
    position = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = as_tensor(x, y)
        dx = diff(x).reshape(-1, *(1,) * (y.ndim - 1 - position)) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (y[along(position, slice(1, None))] + y[along(position, slice(-1))]) / 2.0).sum(axis)


@delegates(np.unwrap)
def unwrap(p: ArrayLike, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Tensor:
    """Add whole periods so that no step along `axis` exceeds half a period, except steps below `discont`."""
    p = as_tensor(p)
    steps = diff(p, axis=axis)
    axis = normalize_axis_index(axis, p.ndim)
    dtype = np.result_type(steps.dtype, getattr(period, "dtype", period))
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    # Where half a period either way would do, the step keeps its direction.
    wrapped = where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    turns = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    later = p[along(axis, slice(1, None))] + turns.cumsum(axis)
    return concatenate([p[along(axis, slice(1))], later], axis).astype(dtype, copy=False)


@delegates(np.interp)
def interp(
    x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    """Interpolate linearly between the values `fp` at the rising points `xp`."""
    x, xp, fp = as_tensors(x, xp, fp)
    if xp.ndim != 1 or not same(xp.shape, fp.shape):
        raise ValueError(f"interp needs xp and fp to be vectors of one length, not shapes {xp.shape} and {fp.shape}")
    if same(xp.size, 0) and not same(x.size, 0):
        raise ValueError("interp needs at least one point in xp")
    x, xp = (each.astype(np.float64, casting="safe", copy=False) for each in (x, xp))
    fp = fp.astype(np.complex128 if fp.dtype.kind == "c" else np.float64, casting="safe", copy=False)
    if period is not None:
        if period == 0:
            raise ValueError("period must not be zero")
        period, left, right = abs(period), None, None
        x, xp = x % period, xp % period
        order = argsort(xp)
        xp, fp = xp[order], fp[order]
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    result = run(rows.interp, x.ravel(), xp, fp).reshape(x.shape)
    if left is not None:
        result = where(x < xp[0], asarray(left, fp.dtype, device=x.device), result)
    if right is not None:
        result = where(x > xp[-1], asarray(right, fp.dtype, device=x.device), result)
    return as_result(result)


def _convolve(a: Tensor, v: Tensor, mode: Any, leans_right: bool = False) -> Tensor:
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise ValueError(f"a convolution needs two vectors that are not empty, not shapes {a.shape} and {v.shape}")
    np.convolve([0], [0], mode)  # For NumPy's errors.
    short, long = sorted((a.size, v.size))
    if mode in ("valid", 0):
        first, count = short - 1, long - short + 1
    elif mode in ("same", 1):
        first, count = (short - 1 + leans_right) // 2, long
    else:
        first, count = 0, long + short - 1
    dtype = np.result_type(a.dtype, v.dtype)
    return run(rows.convolve_rows, a.astype(dtype, copy=False), v.astype(dtype, copy=False), first=first, count=count)


@delegates(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """Return the convolution of two vectors: all of it, the "same" length as the longer, or the "valid" part."""
    a, v = atleast_1d(*as_tensors(a, v))
    return _convolve(a, v, mode)


@delegates(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """Return the sums of `a` times the conjugate of `v`, at each shift of `v`."""
    a, v = as_tensors(a, v)
    return _convolve(a, flip(v).conj(), mode, leans_right=v.size > a.size)
