"""Primitives that work element by element, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from tensorlite.core.dtypes import NUMBERS, DType, dtype_of, real_dtype, result_type
from tensorlite.core.primitive import Primitive, Rule, Support
from tensorlite.core.recorder import kept_order
from tensorlite.core.sizes import broadcast_shapes, shape_of
from tensorlite.core.tape import unchanged
from tensorlite.core.value import PRIMITIVES, Spec
from tensorlite.primitives.shapes import all_with_rank

Loop = Callable[..., tuple[DType, ...]]
"""Chooses dtypes for some operands, as a ufunc of NumPy's chooses its inner loop."""

LOOPS: dict[Primitive, Loop] = {}
"""For each pointwise primitive, the dtypes that its operands are cast to, and then the result's."""

UFUNCS: dict[np.ufunc, Primitive] = {}
"""The primitives that are exactly one of NumPy's ufuncs."""

DISCRETE = "its result is boolean or integer"


def pointwise(
    name: str, operands: str, loop: Loop, vjp: Sequence[Rule | None] | Rule | str, **options: Any
) -> Primitive:
    """Define a pointwise primitive. Each rule multiplies `g` by one partial derivative."""

    def infer(*specs: Any, **params: Any) -> Spec:
        shape = broadcast_shapes(*map(shape_of, specs))
        return Spec(shape, loop(*specs, **params)[-1], kept_order(shape, specs))

    def batch(size: Any, batched: Sequence[bool], *values: Any, **params: Any) -> Any:
        return primitive(*all_with_rank(batched, values), **params)

    primitive = Primitive(name, operands, infer=infer, vjp=vjp, batch=batch, pointwise=True, **options)
    LOOPS[primitive] = loop
    return primitive


def ufunc(function: np.ufunc, *rules: Any, **options: Any) -> Primitive:
    """Define the primitive for one of NumPy's ufuncs, from a rule per operand or the reason for none."""

    def loop(*specs: Any) -> tuple[DType, ...]:
        dtypes = [dtype_of(spec) for spec in specs]
        if all(type(spec) in NUMBERS for spec in specs):
            dtypes = [np.dtype(dtype) for dtype in dtypes]
        return function.resolve_dtypes((*dtypes, None))

    vjp = rules[0] if isinstance(rules[0], str) else rules
    name = function.__name__
    UFUNCS[function] = pointwise(name, "x y"[: 2 * function.nin], loop, vjp, kernel=attrgetter(name), **options)
    return UFUNCS[function]


def zero_slope(xp: Any, g: Any) -> Any:
    """The slope of a step function: exactly 0, whatever `g` holds."""
    return xp.where(False, g, 0)


def is_complex(x: Any) -> bool:
    return type(x) is complex or (type(x) not in NUMBERS and x.dtype.kind == "c")


# Kinks. The slope of `abs` or of a norm is taken as 0 at 0, so the chain rule would give `abs(x) ** 2` a second
# derivative of 0 there. These two primitives make it NaN instead.


def with_kinks(xp: Any, share: Any, x: Any, size: Any) -> Any:
    """Mark `share`, the cotangent of `x`, as having no derivative where `size` is 0. Raw arrays need no mark."""
    return xp.mark_kinks(share, x, xp.equal(size, 0), is_tangent=False) if xp is PRIMITIVES else share


def _mark_kinks_vjp(xp: Any, g: Any, x: Any, condition: Any, *, wanted: Sequence[bool], is_tangent: bool) -> list[Any]:
    if is_tangent:
        return [g, xp.where(condition, g * math.nan, 0), None]
    if not wanted[0]:  # The share is constant, as that of an L1 loss is, so it is flat on both sides of the kink.
        return [None, zero_slope(xp, g), None]
    # In forward mode `g` is a tangent, and the result of that may be differentiated by `x` in its turn.
    tangent = xp.mark_kinks(g, x, condition & xp.not_equal(g, 0), is_tangent=True) if xp is PRIMITIVES else g
    return [tangent, xp.nan_at_kinks(g, condition), None]


mark_kinks = pointwise(
    "mark_kinks",
    "share x condition",
    lambda share, x, condition, is_tangent: (share.dtype, x.dtype, condition.dtype, share.dtype),
    _mark_kinks_vjp,
    decompose=lambda xp, share, x, condition, is_tangent: xp.where(condition, share, share),
)
"""Returns `share`, broadcast with `condition`. Its derivative by `x` is NaN where `condition` holds, and else 0."""

nan_at_kinks = pointwise(
    "nan_at_kinks",
    "x condition",
    lambda x, condition: (x.dtype, condition.dtype, x.dtype),
    [lambda xp, g, condition: xp.nan_at_kinks(g, condition), None],
    decompose=lambda xp, x, condition: xp.where(condition & xp.not_equal(x, 0), x * math.nan, 0),
)
"""Multiplies `x` by a slope that is undefined where `condition` holds, and else 0. A direction of 0 still gives 0."""

# Arithmetic

SIMPLE_POWERS = frozenset(twice / 2 for twice in range(-8, 9) if twice)
"""The exponents that compiled code works out with products and a square root."""


def power_base_vjp(xp: Any, g: Any, x: Any, y: Any) -> Any:
    if type(y) in (bool, int, float, complex):
        return zero_slope(xp, g) if y == 0 else g if y == 1 else g * (y * (x if y == 2 else xp.power(x, y - 1)))
    # x**0 is flat at 0 too, where y * x**(y - 1) would be 0 * inf.
    y = xp.cast(y, dtype=g.dtype)
    return g * (y * xp.power(xp.where(xp.equal(x, 0) & xp.equal(y, 0), 1, x), y - 1))


def power_exponent_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    return g * (out * xp.log(xp.cast(xp.where(xp.equal(x, 0), 1, x), dtype=out.dtype)))


def absolute_vjp(xp: Any, g: Any, x: Any) -> Any:
    slope = xp.conjugate(xp.sign(x)) if is_complex(x) else xp.sign(xp.detach(x) if xp is PRIMITIVES else x)
    return with_kinks(xp, g * slope, x, x)


def _sign_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    if not is_complex(x):
        return zero_slope(xp, g)
    radius = xp.absolute(x)
    return xp.imag(g * out) * 1j * xp.conjugate(out) / xp.where(xp.equal(radius, 0), 1, radius)


add = ufunc(np.add, unchanged, unchanged)
subtract = ufunc(np.subtract, unchanged, lambda xp, g: -g)
multiply = ufunc(np.multiply, lambda xp, g, y: g * y, lambda xp, g, x: g * x)
divide = ufunc(np.divide, lambda xp, g, y: g / y, lambda xp, g, y, out: -g * out / y)
floor_divide = ufunc(np.floor_divide, zero_slope, zero_slope)
remainder = ufunc(np.remainder, unchanged, lambda xp, g, x, y: -g * xp.floor_divide(x, y))
power = ufunc(np.power, power_base_vjp, power_exponent_vjp)
negative = ufunc(np.negative, lambda xp, g: -g)
positive = ufunc(np.positive, unchanged)
conjugate = ufunc(np.conjugate, lambda xp, g: xp.conjugate(g))
reciprocal = ufunc(np.reciprocal, lambda xp, g, out: -g * out * out)
square = ufunc(np.square, lambda xp, g, x: g * (x + x))
sqrt = ufunc(np.sqrt, lambda xp, g, out: g / (out + out))
cbrt = ufunc(np.cbrt, lambda xp, g, out: g / out / out / 3)
absolute = ufunc(np.absolute, absolute_vjp)
sign = ufunc(np.sign, _sign_vjp)
floor, ceil, trunc, rint = (ufunc(function, zero_slope) for function in (np.floor, np.ceil, np.trunc, np.rint))

# Exponentials and logarithms


def logaddexp_vjp(xp: Any, g: Any, x: Any, y: Any) -> Any:
    """Return `g * exp(x) / (exp(x) + exp(y))`, which is half of `g` where both are the same infinity."""
    both_infinite = xp.equal(x, y) & xp.isinf(x)
    return g * xp.exp(-xp.logaddexp(0, xp.where(both_infinite, 0, y - x)))


exp = ufunc(np.exp, lambda xp, g, out: g * out)
exp2 = ufunc(np.exp2, lambda xp, g, out: g * (out * math.log(2)))
expm1 = ufunc(np.expm1, lambda xp, g, x: g * xp.exp(x))
log = ufunc(np.log, lambda xp, g, x: g / x)
log2 = ufunc(np.log2, lambda xp, g, x: g / (x * math.log(2)))
log10 = ufunc(np.log10, lambda xp, g, x: g / (x * math.log(10)))
log1p = ufunc(np.log1p, lambda xp, g, x: g / (1 + x))
logaddexp = ufunc(np.logaddexp, logaddexp_vjp, lambda xp, g, x, y: logaddexp_vjp(xp, g, y, x))


def _sigmoid(xp: Any, x: Any) -> Any:
    power = xp.exp(xp.minimum(x, 11 if x.dtype.itemsize == 2 else 50))  # There it rounds to 1, short of overflow.
    return power / (1 + power)


sigmoid = pointwise(
    "sigmoid", "x", lambda x: (x.dtype, x.dtype), [lambda xp, g, out: g * (out * (1 - out))], decompose=_sigmoid
)

# Trigonometry. The inverse functions avoid squares, which would cancel near 1 and overflow far from it.


def _over_square_radius(xp: Any, top: Any, x: Any, y: Any) -> Any:
    radius = xp.hypot(x, y)
    return top / radius / radius


def _arcsinh_vjp(xp: Any, g: Any, x: Any) -> Any:
    return g / (xp.sqrt(1 + x * x) if is_complex(x) else xp.hypot(x, 1))


def _hypot_vjp(xp: Any, g: Any, leg: Any, out: Any) -> Any:
    return with_kinks(xp, g * (leg / xp.where(xp.equal(out, 0), 1, out)), leg, out)


sin = ufunc(np.sin, lambda xp, g, x: g * xp.cos(x))
cos = ufunc(np.cos, lambda xp, g, x: -g * xp.sin(x))
tan = ufunc(np.tan, lambda xp, g, out: g * (1 + out * out))
arcsin = ufunc(np.arcsin, lambda xp, g, x: g / xp.sqrt((1 - x) * (1 + x)))
arccos = ufunc(np.arccos, lambda xp, g, x: -g / xp.sqrt((1 - x) * (1 + x)))
arctan = ufunc(np.arctan, lambda xp, g, x: g / (1 + x * x))
arctan2 = ufunc(
    np.arctan2,
    lambda xp, g, x, y: g * _over_square_radius(xp, y, x, y),
    lambda xp, g, x, y: -g * _over_square_radius(xp, x, x, y),
)
hypot = ufunc(
    np.hypot, lambda xp, g, x, out: _hypot_vjp(xp, g, x, out), lambda xp, g, y, out: _hypot_vjp(xp, g, y, out)
)
sinh = ufunc(np.sinh, lambda xp, g, x: g * xp.cosh(x))
cosh = ufunc(np.cosh, lambda xp, g, x: g * xp.sinh(x))
tanh = ufunc(np.tanh, lambda xp, g, out: g * (1.0 - out * out))
arcsinh = ufunc(np.arcsinh, _arcsinh_vjp)
arccosh = ufunc(np.arccosh, lambda xp, g, x: g / (xp.sqrt(x - 1) * xp.sqrt(x + 1)))
arctanh = ufunc(np.arctanh, lambda xp, g, x: g / ((1 - x) * (1 + x)))

# Selections


def _extremum_vjp(xp: Any, g: Any, mine: Any, other: Any, out: Any) -> Any:
    """Return all of `g` where `mine` was chosen, half of it in a tie, and exactly 0 elsewhere."""
    chosen = xp.equal(mine, out) | xp.isnan(mine)
    return xp.where(chosen, xp.where(xp.equal(mine, other), 0.5 * g, g), 0)


def _clip_vjp(xp: Any, g: Any, mine: Any, other: Any, high: Any, out: Any) -> Any:
    """Return the cotangent of `mine` in `minimum(maximum(mine, other), high)`."""
    raised = xp.maximum(mine, other)
    return _extremum_vjp(xp, _extremum_vjp(xp, g, raised, high, out), mine, other, raised)


def _nonzero(xp: Any, x: Any) -> Any:
    return x if x.dtype.kind == "b" else xp.not_equal(x, 0)


def _where_loop(condition: Any, x: Any, y: Any) -> tuple[DType, ...]:
    return (np.dtype(bool), *(result_type(x, y),) * 3)


_EXTREMUM = (
    lambda xp, g, x, y, out: _extremum_vjp(xp, g, x, y, out),
    lambda xp, g, x, y, out: _extremum_vjp(xp, g, y, x, out),
)
maximum = ufunc(np.maximum, *_EXTREMUM, support=Support.SELECTS)
minimum = ufunc(np.minimum, *_EXTREMUM, support=Support.SELECTS)
where = pointwise(
    "where",
    "condition x y",
    _where_loop,
    [
        None,
        lambda xp, g, condition: xp.where(condition, g, 0),
        lambda xp, g, condition: xp.where(condition, 0, g),
    ],
    support=Support.SELECTS,
)
clip = pointwise(
    "clip",
    "x low high",
    lambda *operands: (result_type(*operands),) * 4,
    [
        lambda xp, g, x, low, high, out: _clip_vjp(xp, g, x, low, high, out),
        lambda xp, g, x, low, high, out: _clip_vjp(xp, g, low, x, high, out),
        lambda xp, g, x, low, high, out: _extremum_vjp(xp, g, high, xp.maximum(x, low), out),
    ],
    kernel=lambda xp: lambda x, low, high: x.clip(low, high),
    decompose=lambda xp, x, low, high: xp.minimum(xp.maximum(x, low), high),
    support=Support.SELECTS,
)
relu = pointwise(
    "relu",
    "x",
    lambda x: (result_type(x, 0),) * 2,
    [lambda xp, g, out: xp.where(_nonzero(xp, out), g, 0)],
    kernel=lambda xp: lambda x: xp.maximum(x, 0),
    decompose=lambda xp, x: xp.maximum(x, 0),
    support=Support.SELECTS,
    shrink_saved=lambda xp, x, out: (None, _nonzero(xp, out)),
)

# Changes of dtype. The engine casts a cotangent back, and takes the real part for a real operand.


def _part_loop(x: Any) -> tuple[DType, ...]:
    return x.dtype, real_dtype(x.dtype)


cast = pointwise("cast", "x", lambda x, dtype: (result_type(x), dtype), [unchanged], discrete=True)
real = pointwise("real", "x", _part_loop, [unchanged])
imag = pointwise("imag", "x", _part_loop, [lambda xp, g: g * -1j])
make_complex = pointwise(
    "make_complex",
    "x y",
    lambda x, y: (x.dtype, y.dtype, np.result_type(x.dtype, 1j)),
    [unchanged, lambda xp, g: g * 1j],
)

# Comparisons, logic and bits

equal, not_equal = ufunc(np.equal, DISCRETE), ufunc(np.not_equal, DISCRETE)
less, less_equal = ufunc(np.less, DISCRETE), ufunc(np.less_equal, DISCRETE)
greater, greater_equal = ufunc(np.greater, DISCRETE), ufunc(np.greater_equal, DISCRETE)
isnan, isinf = ufunc(np.isnan, DISCRETE), ufunc(np.isinf, DISCRETE)
isfinite, signbit = ufunc(np.isfinite, DISCRETE), ufunc(np.signbit, DISCRETE)
logical_and, logical_or = ufunc(np.logical_and, DISCRETE), ufunc(np.logical_or, DISCRETE)
logical_xor, logical_not = ufunc(np.logical_xor, DISCRETE), ufunc(np.logical_not, DISCRETE)
bitwise_and, bitwise_or = ufunc(np.bitwise_and, DISCRETE), ufunc(np.bitwise_or, DISCRETE)
bitwise_xor, invert = ufunc(np.bitwise_xor, DISCRETE), ufunc(np.invert, DISCRETE)
left_shift, right_shift = ufunc(np.left_shift, DISCRETE), ufunc(np.right_shift, DISCRETE)

bounded = pointwise("bounded", "x", lambda x, low, high, what: (x.dtype, x.dtype), DISCRETE, fallible=True)
"""Returns integers as they are, or raises an IndexError that calls them `what` unless `low <= x <= high`.

With None for `what`, a failure is no error: it tells compiled code to start the call again in a slower way.
"""
