"""NumPy's less common pointwise functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import dtype_of
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.tape import unchanged
from tensorlite.primitives.pointwise import (
    DISCRETE,
    LOOPS,
    absolute_vjp,
    logaddexp_vjp,
    pointwise,
    power_base_vjp,
    power_exponent_vjp,
    ufunc,
    zero_slope,
)

_LN2 = math.log(2)


def _fmax_vjp(xp: Any, g: Any, mine: Any, other: Any, out: Any) -> Any:
    """Return all of `g` where `mine` was chosen, half of it in a tie, and exactly 0 elsewhere."""
    tie = xp.equal(mine, other) | xp.isnan(out)
    return xp.where(tie, 0.5 * g, xp.where(xp.equal(mine, out), g, 0))


def _cast_like(xp: Any, x: Any, g: Any) -> Any:
    return xp.cast(x, dtype=g.dtype)


def _logaddexp2_vjp(xp: Any, g: Any, x: Any, y: Any) -> Any:
    return logaddexp_vjp(xp, g, _cast_like(xp, x, g) * _LN2, _cast_like(xp, y, g) * _LN2)


def _decomposed(function: np.ufunc, formula: Callable[..., Any], *rules: Any, **options: Any) -> None:
    """Define a ufunc that compiled code computes by a formula, on operands in the dtypes of NumPy's loop."""

    def decompose(xp: Any, *operands: Any) -> Any:
        pairs = zip(operands, LOOPS[primitive](*operands), strict=False)
        return formula(xp, *(xp.cast(x, dtype=dtype) for x, dtype in pairs))

    primitive = ufunc(function, *rules, decompose=decompose, **options)


def _scaling(function: np.ufunc, factor: float) -> None:
    _decomposed(function, lambda xp, x: x * factor, lambda xp, g: g * factor)


def _unless_nan(xp: Any, extremum: Any, x: Any, y: Any) -> Any:
    return extremum(xp.where(xp.isnan(x), y, x), xp.where(xp.isnan(y), x, y))


_FMAX_RULES = (
    lambda xp, g, x, y, out: _fmax_vjp(xp, g, x, y, out),
    lambda xp, g, x, y, out: _fmax_vjp(xp, g, y, x, out),
)
_decomposed(np.fmax, lambda xp, x, y: _unless_nan(xp, xp.maximum, x, y), *_FMAX_RULES, support=Support.SELECTS)
_decomposed(np.fmin, lambda xp, x, y: _unless_nan(xp, xp.minimum, x, y), *_FMAX_RULES, support=Support.SELECTS)
_decomposed(np.fabs, lambda xp, x: xp.absolute(x), absolute_vjp)
ufunc(np.fmod, unchanged, lambda xp, g, x, y, out: -g * xp.rint((x - out) / y))
ufunc(np.copysign, lambda xp, g, x, out: absolute_vjp(xp, g * xp.sign(out), _cast_like(xp, x, g)), zero_slope)
ufunc(np.heaviside, zero_slope, lambda xp, g, x: xp.where(xp.equal(x, 0), g, 0))
_decomposed(
    np.float_power,
    lambda xp, x, y: xp.power(x, y),
    lambda xp, g, x, y: power_base_vjp(xp, g, _cast_like(xp, x, g), y),
    lambda xp, g, x, out: power_exponent_vjp(xp, g, x, out),
)
ufunc(np.logaddexp2, _logaddexp2_vjp, lambda xp, g, x, y: _logaddexp2_vjp(xp, g, y, x))
_scaling(np.deg2rad, math.pi / 180)
_scaling(np.radians, math.pi / 180)
_scaling(np.rad2deg, 180 / math.pi)
_scaling(np.degrees, 180 / math.pi)
ufunc(np.ldexp, lambda xp, g, y: xp.ldexp(g, y), zero_slope)
ufunc(np.nextafter, unchanged, zero_slope)
ufunc(np.spacing, zero_slope)
ufunc(np.gcd, DISCRETE)
ufunc(np.lcm, DISCRETE)
ufunc(np.bitwise_count, DISCRETE)


def _one_result(name: str, function: np.ufunc, position: int, vjp: Any) -> Primitive:
    """Define one of the two results of a ufunc of one operand."""

    def loop(x: Any) -> tuple[Any, ...]:
        operand, *results = function.resolve_dtypes((np.dtype(dtype_of(x)), None, None))
        return operand, results[position]

    def kernel(xp: Any) -> Callable[..., Any]:
        return lambda x: getattr(xp, function.__name__)(x)[position]

    return pointwise(name, "x", loop, vjp, kernel=kernel)


fractional_part = _one_result("fractional_part", np.modf, 0, [unchanged])
integral_part = _one_result("integral_part", np.modf, 1, [zero_slope])
mantissa = _one_result("mantissa", np.frexp, 0, [lambda xp, g, x: xp.ldexp(g, -xp.binary_exponent(x))])
binary_exponent = _one_result("binary_exponent", np.frexp, 1, DISCRETE)


def _sinc_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    """Use the Taylor series near 0, where the quotient cancels."""
    near = xp.absolute(x) < 0.2
    angle, far = xp.where(near, x, 0) * math.pi, xp.where(near, 1, x)
    series: Any = 0.0
    for k in range(9, 0, -1):
        series = series * (angle * angle) + (-1) ** k * 2 * k / math.factorial(2 * k + 1)
    return g * xp.where(near, math.pi * angle * series, (xp.cos(far * math.pi) - out) / far)


sinc = pointwise("sinc", "x", lambda x: (x.dtype, x.dtype), [_sinc_vjp], kernel=lambda xp: xp.sinc)


def _bessel_kernel(xp: Any) -> Callable[..., Any]:
    def kernel(x: Any, order: int) -> Any:
        if order == 0:
            return xp.i0(x)
        from scipy import special  # Which is slow to import, and which only derivatives need.

        return (special.i1(x) if order == 1 else special.iv(order, x)).astype(x.dtype, copy=False)

    return kernel


def _bessel_vjp(xp: Any, g: Any, x: Any, *, order: int) -> Any:
    above = xp.modified_bessel(x, order=order + 1)
    return g * (0.5 * (xp.modified_bessel(x, order=order - 1) + above) if order else above)


modified_bessel = pointwise(
    "modified_bessel", "x", lambda x, order: (x.dtype, x.dtype), [_bessel_vjp], kernel=_bessel_kernel
)
"""The modified Bessel function of the first kind, of a whole order."""
