"""Rounding and clipping."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import operands
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor, copy
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import maximum, minimum, positive, rint, trunc
from tensorlite.ops.results import into
from tensorlite.primitives import clipping

__all__ = ["around", "clip", "fix", "round"]


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike = None,
    a_max: ArrayLike = None,
    out: Any = None,
    *,
    min: ArrayLike = None,
    max: ArrayLike = None,
    **kwargs: Any,
) -> Tensor:
    """Limit the elements to a range. At a bound, the gradient is split evenly with it."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("clip takes its bounds as a_min and a_max, or as min and max, but not as both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = as_tensor(a, low, high)
    if a.dtype.kind in "iu":  # A Python integer may lie beyond the dtype, and then limits nothing.
        low = None if type(low) is int and low < np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(a.dtype).max else high
    if low is None:
        return positive(a, out, **kwargs) if high is None else minimum(a, high, out, **kwargs)
    if high is None:
        return maximum(a, low, out, **kwargs)
    if kwargs:
        return minimum(maximum(a, low), high, out, **kwargs)
    return into(out, clipping.clip(*operands(a, low, high)), "clip", broadcasts=True)


@delegates(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0, out: Any = None) -> Tensor:
    """Round to a number of decimals, with halves going to the even neighbour."""
    a = as_tensor(a)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu":
        result = copy(a) if decimals >= 0 else (rint(a / scale) * scale).astype(a.dtype)
    else:
        result = rint(a) if not decimals else rint(a * scale) / scale if decimals > 0 else rint(a / scale) * scale
    return into(out, value_of(result), "round")


around = round


@implements(np.fix)
def fix(x: ArrayLike, out: Any = None) -> Tensor:
    """Round towards zero."""
    return trunc(x, out=out)
