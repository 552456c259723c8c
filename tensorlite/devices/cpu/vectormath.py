"""Exponentials and logarithms as straight-line vector code, for float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tensorlite.devices.cpu.ir import Lanes

# ln 2 in two parts. The first is short enough that its product with any exponent is exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}


def _bits(x: Lanes) -> Lanes:
    return x.convert("bitcast", f"i{x.dtype.itemsize}")


def _polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """Evaluate by Horner's rule, with the constant term first in `coefficients`."""
    total = x.function.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = x.intrinsic("fmuladd", total, coefficient)
    return total


def _power_of_two(n: Lanes, like: Lanes) -> Lanes:
    info = np.finfo(like.dtype)
    return ((n + (info.maxexp - 1)) << info.nmant).convert("bitcast", like.dtype)


def _reduced(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return the integer n and the small p for which exp(x) = 2**n * (1 + p)."""
    high, low = _LN2[x.dtype.itemsize]
    # Adding this pushes the fraction out of the significand, and leaves the integer in its low bits.
    magic = x.function.constant(1.5 * 2.0 ** np.finfo(x.dtype).nmant, x.dtype)
    shifted = x.intrinsic("fmuladd", 1 / math.log(2), magic)
    n = shifted - magic
    r = n.intrinsic("fmuladd", -low, n.intrinsic("fmuladd", -high, x))
    series = [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    return _bits(shifted) - _bits(magic), (r * r).intrinsic("fmuladd", _polynomial(r, series), r)


def exp(x: Lanes) -> Lanes:
    info = np.finfo(x.dtype)
    low, high = (info.minexp - info.nmant - 2) * math.log(2), (info.maxexp + 1) * math.log(2)
    x = (x < low).select(low, x)
    n, p = _reduced((x > high).select(high, x))
    half = n >> 1  # Two factors, because 2**n itself may overflow or be subnormal.
    return (p + 1) * _power_of_two(half, x) * _power_of_two(n - half, x)


def tanh(x: Lanes) -> Lanes:
    size = x.intrinsic("fabs")
    n, p = _reduced((size > 20).select(20, size) * 2)
    scale = _power_of_two(n, x)
    expm1 = scale.intrinsic("fmuladd", p, scale - 1)
    return (expm1 / (expm1 + 2)).intrinsic("copysign", x)


def log(x: Lanes) -> Lanes:
    info = np.finfo(x.dtype)
    high, low = _LN2[x.dtype.itemsize]
    subnormal = x < info.smallest_normal
    bits = _bits(subnormal.select(x * 2.0**info.nmant, x))
    # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    exponent = (bits - _bits(x.function.constant(math.sqrt(0.5), x.dtype))) >> info.nmant
    f = (bits - (exponent << info.nmant)).convert("bitcast", x.dtype) - 1
    n = (exponent if x.dtype.itemsize == 4 else exponent.convert("trunc", np.int32)).convert("sitofp", x.dtype)
    n = subnormal.select(n - info.nmant, n)
    # log(1 + f) = 2 * atanh(s) = f - s * (f - tail)
    s = f / (f + 2)
    square = s * s
    tail = square * _polynomial(square, [2 / k for k in range(3, 11 if x.dtype.itemsize == 4 else 23, 2)])
    result = n.intrinsic("fmuladd", high, n.intrinsic("fmuladd", low, f - s * (f - tail)))
    special = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)
