"""The rules of the pointwise primitives, with NumPy's answers at zeros, infinities and negative integers.

onnxruntime has some functions in float32 alone. In float64 those are formulas, so that no precision is lost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from tensorlite.core.errors import BRANCH
from tensorlite.graph.onnx.builder import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    RULES,
    UINT64,
    Unsupported,
    Wire,
    rule,
    wide,
    widened,
)

_LN2, _ROOT_TWO = math.log(2), math.sqrt(2)


def _binary(kind: str, on_booleans: str | None = None, result: Any = None) -> Callable[..., Wire]:
    def translate(xp: Any, x: Wire, y: Wire) -> Wire:
        if x.dtype == BOOL and on_booleans:
            return xp.op(on_booleans, x, y)
        dtype = wide(np.promote_types(x.dtype, y.dtype))
        return xp.op(kind, x.to(dtype), y.to(dtype), dtype=result)

    return translate


def _logical(kind: str) -> Callable[..., Wire]:
    return lambda xp, *operands: xp.op(kind, *(x.to(BOOL) for x in operands))


def _on_floats(kind: str, otherwise: Callable[..., Wire] = lambda xp, x: x, result: Any = None) -> Callable[..., Wire]:
    return lambda xp, x: xp.op(kind, x, dtype=result) if x.dtype.kind == "f" else otherwise(xp, x)


def _in_float32(kind: str, formula: Callable[..., Any], **attributes: Any) -> Callable[..., Wire]:
    return lambda xp, x: xp.op(kind, x, **attributes) if x.dtype == FLOAT32 else formula(xp, x)


def _decomposed(xp: Any, x: Wire) -> Any:
    return NotImplemented


def _never(xp: Any, x: Wire) -> Wire:
    return xp.not_equal(x, x)


@rule("where")
def _where(xp: Any, condition: Wire, x: Wire, y: Wire) -> Wire:
    return xp.op("Where", condition, widened(x), widened(y), dtype=widened(x).dtype)


@rule("bounded")
def _bounded(xp: Any, x: Wire, low: Any, high: Any, what: str) -> Wire:
    if what == BRANCH and x.array is None:
        raise Unsupported("the function branches on a value that changes; use tl.where")
    xp.forbid((x < low) | (x > high), f"{what} is outside the range {low} to {high}")
    return x


# Integers


def _divided(xp: Any, x: Wire, y: Wire, fmod: bool = False) -> tuple[Wire, Wire]:
    """Return the quotient and the remainder of integers. Dividing by 0 or by -1 could crash the runtime."""
    by_zero, flips = xp.equal(y, 0), xp.equal(y, -1) if y.dtype.kind == "i" else xp.constant(False)
    safe = xp.where(by_zero | flips, 1, y)
    quotient = xp.op("Div", x, safe, shape=(x + y).shape)
    rest = x - quotient * safe  # ONNX's Mod goes through floats.
    if not fmod:
        behind = xp.not_equal(rest, 0) & ((rest < 0) ^ (safe < 0))
        quotient, rest = quotient - behind, rest + safe * behind
    return xp.where(by_zero, 0, xp.where(flips, -x, quotient)), rest


@rule("fmod")
def _fmod(xp: Any, x: Wire, y: Wire) -> Wire:
    return xp.op("Mod", x, y, fmod=1) if x.dtype.kind == "f" else _divided(xp, x, y, fmod=True)[1]


def _floored(xp: Any, x: Wire, y: Wire) -> tuple[Wire, Wire]:
    if x.dtype.kind != "f":
        return _divided(xp, x, y)
    rest = xp.fmod(x, y)
    behind = xp.not_equal(rest, 0) & ((rest < 0) ^ (y < 0))
    return xp.where(xp.equal(y, 0), x / y, xp.rint((x - rest) / y) - behind), xp.where(behind, rest + y, rest)


@rule("power")
def _power(xp: Any, x: Wire, y: Wire) -> Wire:
    if x.dtype.kind == "f":
        return xp.op("Pow", x, y)
    if y.array is not None and y.ndim == 0 and 0 < y.array <= 8:
        return reduce(xp.multiply, [x] * int(y.array))
    xp.forbid(y < 0, "an integer is raised to a negative power")

    def turn(_: Wire, product: Wire, base: Wire, bits: Wire) -> list[Wire]:  # ONNX's Pow goes through floats.
        return [xp.where(xp.equal(bits & 1, 1), product * base, product), base * base, xp.right_shift(bits, 1)]

    return xp.loop(8 * x.dtype.itemsize, turn, x * y * 0 + 1, x, y)[0]


def _shifted(xp: Any, x: Wire, y: Wire, direction: str) -> Wire:
    """Shift bits, which ONNX does for unsigned integers alone, and only by less than their width."""
    count = y.to(UINT64)
    moved = xp.op("BitShift", x.to(UINT64), count & 63, shape=(x + y).shape, direction=direction)
    return xp.where(count > 63, 0, moved).to(x.dtype)


@rule("right_shift")
def _right_shift(xp: Any, x: Wire, y: Wire) -> Wire:
    if x.dtype == UINT64:
        return _shifted(xp, x, y, "RIGHT")
    signs = -(x < 0).to(x.dtype)
    return _shifted(xp, x ^ signs, y, "RIGHT") ^ signs


@rule("gcd")
def _gcd(xp: Any, x: Wire, y: Wire) -> Wire:
    def turn(_: Wire, a: Wire, b: Wire) -> list[Wire]:
        return [xp.where(xp.equal(b, 0), a, b), xp.fmod(a, b)]

    return abs(xp.loop(12 * x.dtype.itemsize, turn, x + 0 * y, y + 0 * x)[0])  # Euclid needs 1.44 turns a bit.


@rule("bitwise_count")
def _bitwise_count(xp: Any, x: Wire) -> Wire:
    size = x if x.dtype == UINT64 else abs(x.to(INT64)).to(UINT64)
    bits = xp.right_shift(size[..., None], xp.constant(np.arange(64, dtype=UINT64))) & 1
    return xp.sum(bits, axes=(x.ndim,), keepdims=False)


# Floats


def _with_sign(xp: Any, magnitude: Wire, x: Wire) -> Wire:
    return magnitude * xp.where(xp.signbit(x), xp.wire(-1, x.dtype), 1)


@rule("log1p")
def _log1p(xp: Any, x: Wire) -> Wire:
    """Make up for the rounding of `1 + x`, by the ratio of what was meant to what was added."""
    total = 1 + x
    return xp.where(xp.equal(total, 1) | xp.equal(x, math.inf), x, xp.log(total) * (x / (total - 1)))


@rule("arctan2")
def _arctan2(xp: Any, y: Wire, x: Wire) -> Wire:
    rise, run = abs(y), abs(x)
    steep = rise > run
    slope = xp.where(xp.equal(rise, run), xp.sign(rise), xp.where(steep, run / rise, rise / run))
    angle = xp.op("Atan", slope.to(FLOAT32)).to(x.dtype)
    if x.dtype == FLOAT64:  # One step of Newton's method, whose error is the cube of the last.
        tangent = xp.tan(angle)
        angle = angle + (slope - tangent) / (1 + slope * tangent)
    angle = xp.where(steep, math.pi / 2 - angle, angle)
    return _with_sign(xp, xp.where(xp.signbit(x), math.pi - angle, angle), y)


@rule("hypot")
def _hypot(xp: Any, x: Wire, y: Wire) -> Wire:
    large, small = xp.maximum(abs(x), abs(y)), xp.minimum(abs(x), abs(y))
    length = large * xp.sqrt(1 + xp.square(small / xp.where(xp.equal(large, 0), 1, large)))
    return xp.where(xp.isinf(x) | xp.isinf(y), math.inf, length)


def _log_sum(xp: Any, x: Wire, y: Wire, log_of_base: float) -> Wire:
    gap = xp.where(xp.equal(x, y), 0, abs(x - y))
    return xp.maximum(x, y) + xp.log1p(xp.exp(gap * -log_of_base)) / log_of_base


def _logarithm(xp: Any, x: Wire, base: int) -> Wire:
    """Be exact at the powers of the base, where a `floor` would show the least error."""
    rough = xp.log(x) / math.log(base)
    return xp.where(xp.equal(xp.power(base, xp.rint(rough)), x), xp.rint(rough), rough)


def _half_exp(xp: Any, x: Wire) -> Wire:
    root = xp.exp(0.5 * x)
    return 0.5 * root * root


def _arcsinh(xp: Any, x: Wire) -> Wire:
    size = abs(x)
    near = xp.log1p(size + size * size / (1 + xp.sqrt(1 + size * size)))
    return _with_sign(xp, xp.where(size > 1e9, xp.log(size) + _LN2, near), x)


@rule("ldexp")
def _ldexp(xp: Any, x: Wire, y: Wire) -> Wire:
    """Scale in three steps, since one power of 2 could overflow where the result does not."""
    most = 3 * (np.finfo(x.dtype).maxexp - 2)
    whole = xp.clip(y.to(x.dtype), -most, most)
    third = xp.trunc(whole / 3)
    return x * xp.exp2(third) * xp.exp2(third) * xp.exp2(whole - 2 * third)


@rule("binary_exponent")
def _binary_exponent(xp: Any, x: Wire) -> Wire:
    ordinary = xp.isfinite(x) & xp.not_equal(x, 0)
    guess = xp.rint(xp.log(xp.where(ordinary, abs(x), 1)) / _LN2).to(INT32)
    return xp.where(ordinary, guess + (xp.ldexp(abs(x), -guess) >= 1), 0)


# The error function


@cache
def _series(name: str) -> Sequence[float]:
    """Return the polynomial on [-1, 1] that interpolates a smooth form of a function at Chebyshev's points."""
    from scipy import special

    def erf(t: Any) -> Any:
        return special.erf(np.sqrt((t + 1) / 2)) / np.sqrt((t + 1) / 2)

    def erfcx(t: Any) -> Any:
        x = 3 * (1 + t) / (1 - t)
        return special.erfcx(x) * (x + 3)

    function, degree = (erf, 11) if name == "erf" else (erfcx, 24)
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(function, degree)).tolist()


def _polynomial(name: str, t: Wire) -> Any:
    return reduce(lambda total, coefficient: total * t + coefficient, reversed(_series(name)))


def _tail(xp: Any, x: Wire) -> Wire:
    """Return `erfcx(abs(x))`, in float64."""
    shifted = abs(x).to(FLOAT64) + 3
    return _polynomial("erfcx", 1 - 6 / shifted) / shifted


@rule("erfc")
def _erfc(xp: Any, x: Wire) -> Wire:
    tail = _tail(xp, x) * xp.exp(-xp.square(x.to(FLOAT64)))
    return xp.where(x < 0, 2 - tail, tail)


def _erf(xp: Any, x: Wire) -> Wire:
    return xp.where(abs(x) < 1, x * _polynomial("erf", 2 * x * x - 1), xp.sign(x) * (1 - xp.erfc(abs(x))))


@rule("log_ndtr")
def _log_ndtr(xp: Any, x: Wire) -> Wire:
    return xp.where(x < 0, xp.log(0.5 * _tail(xp, x / _ROOT_TWO)) - 0.5 * x * x, xp.log1p(-xp.ndtr(-x)))


@rule("rel_entr")
def _rel_entr(xp: Any, x: Wire, y: Wire) -> Wire:
    inside = xp.where(xp.equal(x, 0) & (y >= 0), 0, x * xp.log(x / y))
    return xp.where(((x < 0) | (y < 0)) & ~xp.isnan(x + y), math.inf, inside)


RULES.update(
    {name: _on_floats(name.title()) for name in "sqrt exp log sin cos tanh floor ceil".split()},
    cast=lambda xp, x, dtype: x,
    positive=lambda xp, x: x,
    conjugate=lambda xp, x: x,
    add=_binary("Add", "Or"),
    subtract=_binary("Sub"),
    multiply=_binary("Mul", "And"),
    divide=_binary("Div"),
    maximum=_binary("Max", "Or"),
    minimum=_binary("Min", "And"),
    floor_divide=lambda xp, x, y: _floored(xp, x, y)[0],
    remainder=lambda xp, x, y: _floored(xp, x, y)[1],
    negative=lambda xp, x: xp.op("Neg", widened(x)),
    absolute=lambda xp, x: x if x.dtype.kind in "bu" else xp.op("Abs", x),
    sign=lambda xp, x: xp.where(xp.isnan(x), x, xp.op("Sign", x)),
    reciprocal=_on_floats("Reciprocal", lambda xp, x: x * xp.equal(abs(x), 1)),
    square=lambda xp, x: x * x,
    cbrt=lambda xp, x: _with_sign(xp, abs(x).to(FLOAT64) ** (1 / 3), x),
    rint=_on_floats("Round"),
    trunc=lambda xp, x: xp.where(x < 0, xp.ceil(x), xp.floor(x)),
    lcm=lambda xp, x, y: abs(x // xp.gcd(x, y)) * abs(y),
    # Comparisons, logic and bits
    equal=_binary("Equal", "Equal", BOOL),
    not_equal=lambda xp, x, y: ~xp.equal(x, y),
    less=_binary("Less", result=BOOL),
    less_equal=_binary("LessOrEqual", result=BOOL),
    greater=_binary("Greater", result=BOOL),
    greater_equal=_binary("GreaterOrEqual", result=BOOL),
    isnan=_on_floats("IsNaN", _never, BOOL),
    isinf=_on_floats("IsInf", _never, BOOL),
    isfinite=lambda xp, x: ~xp.isnan(x * 0),
    signbit=lambda xp, x: (x < 0) | (xp.reciprocal(x) < 0),
    logical_and=_logical("And"),
    logical_or=_logical("Or"),
    logical_xor=_logical("Xor"),
    logical_not=_logical("Not"),
    bitwise_and=_binary("BitwiseAnd", "And"),
    bitwise_or=_binary("BitwiseOr", "Or"),
    bitwise_xor=_binary("BitwiseXor", "Xor"),
    invert=lambda xp, x: xp.op("Not" if x.dtype == BOOL else "BitwiseNot", x),
    left_shift=lambda xp, x, y: _shifted(xp, x, y, "LEFT"),
    # Exponentials and trigonometry
    exp2=lambda xp, x: xp.power(2, x),
    expm1=lambda xp, x: xp.where(abs(x) < 1, xp.tanh(0.5 * x) * (xp.exp(x) + 1), xp.exp(x) - 1),
    log2=lambda xp, x: _logarithm(xp, x, 2),
    log10=lambda xp, x: _logarithm(xp, x, 10),
    logaddexp=lambda xp, x, y: _log_sum(xp, x, y, 1.0),
    logaddexp2=lambda xp, x, y: _log_sum(xp, x, y, _LN2),
    tan=_in_float32("Tan", lambda xp, x: xp.sin(x) / xp.cos(x)),
    arctan=_in_float32("Atan", lambda xp, x: xp.arctan2(x, 1)),
    arcsin=_in_float32("Asin", lambda xp, x: xp.arctan2(x, xp.sqrt((1 - x) * (1 + x)))),
    arccos=_in_float32("Acos", lambda xp, x: xp.arctan2(xp.sqrt((1 - x) * (1 + x)), x)),
    sinh=_in_float32("Sinh", lambda xp, x: xp.tanh(x) * xp.cosh(x)),
    cosh=_in_float32("Cosh", lambda xp, x: _half_exp(xp, x) + _half_exp(xp, -x)),
    arcsinh=_in_float32("Asinh", _arcsinh),
    arccosh=_in_float32("Acosh", lambda xp, x: xp.arcsinh(xp.sqrt(x - 1) * xp.sqrt(x + 1))),
    arctanh=_in_float32("Atanh", lambda xp, x: 0.5 * (xp.log1p(x) - xp.log1p(-x))),
    sinc=lambda xp, x: xp.where(xp.equal(x, 0), 1, xp.sin(math.pi * x) / (math.pi * x)),
    # The parts of a float
    copysign=lambda xp, x, y: _with_sign(xp, abs(x), y),
    heaviside=lambda xp, x, y: xp.where(xp.equal(x, 0), y, 0.5 + 0.5 * xp.sign(x)),
    integral_part=lambda xp, x: xp.trunc(x),
    fractional_part=lambda xp, x: xp.where(xp.isinf(x), 0, x - xp.trunc(x)),
    mantissa=lambda xp, x: xp.ldexp(x, -xp.binary_exponent(x)),
    # Activations and special functions
    relu=_on_floats("Relu", _decomposed),
    sigmoid=_in_float32("Sigmoid", _decomposed),
    gelu=_in_float32("Gelu", _decomposed),
    tanh_gelu=_in_float32("Gelu", _decomposed, approximate="tanh"),
    erf=_in_float32("Erf", _erf),
    erfcx=lambda xp, x: xp.where(x < 0, 2 * xp.exp(x * x) - _tail(xp, x), _tail(xp, x)),
    ndtr=lambda xp, x: 0.5 * xp.erfc(x / -_ROOT_TWO),
    logit=lambda xp, x: xp.log(x / (1 - x)),
    entr=lambda xp, x: -_rel_entr(xp, x, xp.wire(1, x.dtype)),
    kl_div=lambda xp, x, y: xp.rel_entr(x, y) - x + y,
)
