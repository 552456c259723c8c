"""The numbers of the matrix unit: bfloat16 products with float32 sums, or int8 products with int32 sums.

Each function takes a `product` that is linear in both operands, and gives it only numbers that a cell can hold.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorlite.core.dtypes import bfloat16, is_bfloat16
from tensorlite.core.profiler import active_profiler

Product = Callable[[Any, Any], Any]
Axes = tuple[int, ...] | None

PASSES = {
    "float32": ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0)),
    "bfloat16x3": ((1, 0), (0, 1), (0, 0)),
    "bfloat16": ((0, 0),),
    "int8": ((0, 0),),
}
"""For each precision, which parts of the two operands meet in each pass, small terms first. Part 0 is the largest."""

OPERAND_BYTES = {"float32": 4, "bfloat16x3": 4, "bfloat16": 2, "int8": 1}
_TINY = np.finfo(np.float32).tiny
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Arithmetic:
    """`activation_range` is the magnitude that becomes 127 in a left operand. By default the values decide."""

    precision: str
    activation_range: float | None = None

    def used_for(self, x: Any, y: Any) -> str | None:
        """Return the precision in which the array multiplies two operands, or None if it cannot."""
        dtype = x.dtype
        if dtype.kind in "iu":
            small = dtype == np.int8 or (self.precision == "int8" and _holds_int8(x) and _holds_int8(y))
            return "int8" if small else None
        if is_bfloat16(dtype):
            return "int8" if self.precision == "int8" else "bfloat16"
        return self.precision if dtype.char in "ef" else None

    def multiply(self, product: Product, x: Any, y: Any, axes: tuple[Axes, Axes], scale: Product = np.multiply) -> Any:
        """Return `product(x, y)` as the chip computes it.

        In int8 the elements along each operand's `axes` share a step, and `scale` lines the steps up with the result.
        """
        precision, dtype = self.used_for(x, y), x.dtype
        if precision is None or not x.size or not y.size:
            return product(x, y)
        if dtype.kind in "iu":
            return int32_sums(product, x, y).astype(dtype)
        x, y = given = x.astype(np.float32, copy=False), y.astype(np.float32, copy=False)
        with np.errstate(all="ignore"):
            if not (finite := np.isfinite(x).all() and np.isfinite(y).all()):
                x, y = (np.nan_to_num(each, posinf=0, neginf=0) for each in given)
            if precision == "int8":
                (left, left_step), (right, right_step) = (
                    quantise(x, axes[0], self.activation_range),
                    quantise(y, axes[1]),
                )
                result = (int32_sums(product, left, right) * scale(left_step, right_step)).astype(np.float32)
            else:
                result = in_passes(product, x, y, precision)
        if not (finite and np.isfinite(result).all()):
            # An infinity has no parts and no step, so whatever it reaches gets the answer of float32.
            plain = product(*given)
            result = np.where(np.isfinite(plain) & np.isfinite(result), result, plain)
        return result.astype(dtype, copy=False)


def _holds_int8(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.min(initial=0) >= -128 and x.max(initial=0) <= 127


def split(x: Any, count: int) -> list[Any]:
    """Return bfloat16 numbers, held as float32, whose sum is ever closer to `x`. Subnormals become 0."""
    parts: list[Any] = []
    for _ in range(count):
        x = x - parts[-1] if parts else x
        part = x.astype(bfloat16()).astype(np.float32)
        part *= np.abs(x) >= _TINY
        parts.append(part)
    return parts


def in_passes(product: Product, x: Any, y: Any, precision: str) -> Any:
    """Add up the products of the parts. One of two bfloat16 numbers is exact in float32, so only sums round."""
    first, *others = PASSES[precision]
    left, right = split(x, first[0] + 1), split(y, first[0] + 1)
    total = product(left[first[0]], right[first[1]])
    for i, j in others:
        total += product(left[i], right[j])
    return total


def quantise(x: Any, axes: Axes, limit: float | None = None) -> tuple[Any, Any]:
    """Return whole numbers in the range of int8, and the size of their step.

    A profile learns how many numbers there were, how many were clipped, and how many were rounded to 0.
    """
    x = x.astype(np.float64)
    if limit is None:
        top = np.abs(x).max(axes, keepdims=True)
        # Numbers that int8 holds as they are stay exact, because they get a whole number of steps each.
        exact = ((x == np.rint(x)) & (x >= -128) & (x <= 127)).all(axes, keepdims=True)
        step = np.where(exact, 1 / np.maximum(127 // np.maximum(top, 1), 1), top / 127)
    else:
        step = np.full((1,) * x.ndim, limit / 127)
    steps = np.rint(x / step)
    kept = steps.clip(-128, 127)
    if (profiler := active_profiler()) and profiler.running:
        lost = [x.size, np.count_nonzero(kept != steps), np.count_nonzero(x) - np.count_nonzero(kept)]
        profiler.running.notes["int8"] = np.add(profiler.running.notes.get("int8", 0), lost)
    return kept, step


def int32_sums(product: Product, x: Any, y: Any) -> Any:
    """Multiply whole numbers, in float64, which holds every such sum exactly and is far quicker than integers."""
    return in_accumulators(product(x.astype(np.float64, copy=False), y.astype(np.float64, copy=False)))


def in_accumulators(sums: Any) -> Any:
    """Return sums as int32. Only their last values matter, since two's complement undoes an overflow on the way."""
    low, high = sums.min(initial=0), sums.max(initial=0)
    if low < _INT32.min or high > _INT32.max:
        raise OverflowError(
            f"a sum of int8 products reaches {int(high if high > -low else low):,}, which overflows the int32 "
            "accumulators; cut the contracted axis into parts of at most 131,071, or use another precision"
        )
    return sums.astype(np.int32)
