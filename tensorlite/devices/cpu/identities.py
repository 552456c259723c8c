"""More elementary functions as vector code, each an identity over those of `vectormath` that does not cancel."""

from __future__ import annotations

import math

import numpy as np

from tensorlite.devices.cpu.ir import Lanes, align
from tensorlite.devices.cpu.vectormath import arctan2, exp, expm1, log, unless


def _abs(x: Lanes) -> Lanes:
    return x.intrinsic("fabs")


def _sqrt(x: Lanes) -> Lanes:
    return x.intrinsic("sqrt")


def log1p(x: Lanes) -> Lanes:
    rounded = 1 + x
    lost = ((rounded > 0) & (rounded < math.inf)).select((x - (rounded - 1)) / rounded, 0)
    return (log(rounded) + lost).intrinsic("copysign", x)


def logaddexp(x: Lanes, y: Lanes) -> Lanes:
    x, y = align(x, y)
    gap = x.equals(y).select(0, _abs(x - y))  # Equal infinities have no difference.
    return (x > y).select(x, y) + log1p(exp(-gap))


def sinh(x: Lanes) -> Lanes:
    growth = expm1(_abs(x))
    usual = (0.5 * (growth + growth / (growth + 1))).intrinsic("copysign", x)
    return unless(growth.equals(math.inf), usual, "sinh", x)


def cosh(x: Lanes) -> Lanes:
    power = exp(_abs(x))
    return unless(power.equals(math.inf), 0.5 * power + 0.5 / power, "cosh", x)


def arcsinh(x: Lanes) -> Lanes:
    square = x * x
    usual = log1p(_abs(x) + square / (1 + _sqrt(1 + square))).intrinsic("copysign", x)
    return unless(square.equals(math.inf), usual, "asinh", x)


def arccosh(x: Lanes) -> Lanes:
    return unless(x > 1e30, log1p((x - 1) + _sqrt(x - 1) * _sqrt(x + 1)), "acosh", x)


def arctanh(x: Lanes) -> Lanes:
    size = _abs(x)
    return (size > 1).select(math.nan, 0.5 * log1p(2 * size / (1 - size)).intrinsic("copysign", x))


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, x.function.constant(1, x.dtype))


def _other_leg(x: Lanes) -> Lanes:
    return _sqrt(x.intrinsic("fma", -x, 1))


def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, _other_leg(x))


def arccos(x: Lanes) -> Lanes:
    return arctan2(_other_leg(x), x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    """Work in float64, where a float32 can be squared. Windows has no `hypotf` either."""
    x, y = align(x, y)
    if x.dtype.itemsize == 4:
        return hypot(x.convert("fpext", np.float64), y.convert("fpext", np.float64)).convert("fptrunc", x.dtype)
    total = x * x + y * y
    ordinary = ((total > 1e-290) & (total < math.inf)) | (x.equals(0) & y.equals(0))
    return unless(~ordinary, _sqrt(total), "hypot", x, y)


def power(x: Lanes, y: Lanes) -> Lanes:
    """For float32 alone, since the logarithm needs more digits than the result has."""
    x, y = align(x, y)
    usual = exp(y.convert("fpext", np.float64) * log(x.convert("fpext", np.float64))).convert("fptrunc", x.dtype)
    ordinary = ((x > 0) | (x.equals(0) & (y > 0) & y.differs(y.intrinsic("rint")))) & usual.equals(usual)
    return unless(~ordinary, usual, "pow", x, y)


def fmod(x: Lanes, y: Lanes) -> Lanes:
    """The quotient may have rounded up by one. Either way a fused product leaves an exact rest."""
    x, y = align(x, y)
    top, step = _abs(x), _abs(y)
    count = (top / step).intrinsic("trunc")
    rest = count.intrinsic("fma", -step, top)
    usual = (rest < 0).select(rest + step, rest).intrinsic("copysign", x)
    return unless(~((count < 2.0 ** np.finfo(x.dtype).nmant) & (step < math.inf)), usual, "fmod", x, y)


def _wraps(rest: Lanes, y: Lanes) -> Lanes:
    return rest.differs(0) & ((rest < 0) ^ (y < 0))


def remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = fmod(x, y)
    return rest.equals(0).select(rest.intrinsic("copysign", y), _wraps(rest, y).select(rest + y, rest))


def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    rest = fmod(x, y)
    near = (x - rest) / y
    near = _wraps(rest, y).select(near - 1, near)
    below = near.intrinsic("floor")
    whole = near.equals(0).select(below.intrinsic("copysign", x / y), (near - below > 0.5).select(below + 1, below))
    return y.equals(0).select(x / y, whole)
