"""SciPy's special functions as pointwise primitives. SciPy itself loads when the first of them runs."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from tensorlite.core.dtypes import DType, dtype_of
from tensorlite.core.primitive import Primitive, Rule
from tensorlite.primitives.pointwise import pointwise, zero_slope

SPECIAL: dict[str, Primitive] = {}
"""The primitives that are exactly one of SciPy's ufuncs, by its name."""

_ROOT_PI, _ROOT_TWO, _ROOT_TAU = math.sqrt(math.pi), math.sqrt(2), math.sqrt(math.tau)


@cache
def in_scipy(name: str) -> Any:
    return getattr(importlib.import_module("scipy.special"), name)


def _ufunc(name: str, operands: str, *rules: Rule, **options: Any) -> Primitive:
    def loop(*specs: Any) -> tuple[DType, ...]:
        return in_scipy(name).resolve_dtypes((*map(dtype_of, specs), None))

    def kernel(*arrays: Any) -> Any:
        return in_scipy(name)(*arrays)

    SPECIAL[name] = pointwise(name, operands, loop, rules, kernel=lambda xp: kernel, **options)
    return SPECIAL[name]


def _by_differences(xp: Any, g: Any, name: str, operands: Sequence[Any], at: int, positive: bool = True) -> Any:
    """Find a slope with no closed form, to about ten digits, by central differences of sixth order."""
    operands = [xp.cast(x, dtype=np.promote_types(x.dtype, float)) for x in operands]
    here, function = operands[at], getattr(xp, name)
    step = 1e-3 * xp.detach(xp.minimum(here, xp.sqrt(here))) if positive else 1e-3

    def across(steps: int) -> Any:
        ahead, behind = ([*operands[:at], here + by * step, *operands[at + 1 :]] for by in (steps, -steps))
        return function(*ahead) - function(*behind)

    return g * xp.cast((45 * across(1) - 9 * across(2) + across(3)) / (60 * step), dtype=g.dtype)


def _real_part(xp: Any, x: Any) -> Any:
    return xp.real(x) if x.dtype.kind == "c" else x


# The error function and the normal distribution


def _erfcx_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    if x.dtype.kind == "c":
        return g * (2 * x * out - 2 / _ROOT_PI)
    # Far out the two terms of the exact slope cancel, and its asymptotic series takes over.
    far = x > (40 if x.dtype.itemsize > 4 else 6)
    small = 0.5 / xp.square(xp.where(far, x, 1))
    series = small * (1 - 3 * small * (1 - 5 * small * (1 - 7 * small * (1 - 9 * small))))
    return g * xp.where(far, -2 / _ROOT_PI * series, 2 * x * out - 2 / _ROOT_PI)


def _log_ndtr_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    """In the left tail, density and probability both underflow; `erfcx` is their ratio."""
    left = _real_part(xp, x) < 0
    tail = 2 / xp.erfcx(xp.where(left, x, 0) / -_ROOT_TWO)
    return g * (xp.where(left, tail, xp.exp(xp.where(left, 0, -0.5 * x * x - out))) / _ROOT_TAU)


erf = _ufunc("erf", "x", lambda xp, g, x: g * (2 / _ROOT_PI * xp.exp(-x * x)))
_ufunc("erfc", "x", lambda xp, g, x: g * (-2 / _ROOT_PI * xp.exp(-x * x)))
_ufunc("erfi", "x", lambda xp, g, x: g * (2 / _ROOT_PI * xp.exp(x * x)))
_ufunc("erfcx", "x", _erfcx_vjp)
_ufunc("erfinv", "x", lambda xp, g, out: g * (_ROOT_PI / 2 * xp.exp(out * out)))
_ufunc("erfcinv", "x", lambda xp, g, out: g * (-_ROOT_PI / 2 * xp.exp(out * out)))
_ufunc("ndtr", "x", lambda xp, g, x: g * (xp.exp(-0.5 * x * x) / _ROOT_TAU))
_ufunc("log_ndtr", "x", _log_ndtr_vjp)
_ufunc("ndtri", "x", lambda xp, g, out: g * (_ROOT_TAU * xp.exp(0.5 * out * out)))

# Logarithms


def _times_log(xp: Any, x: Any, y: Any, log: Any) -> Any:
    absent = xp.equal(x, 0) & xp.equal(y, y)
    return xp.where(absent, 0, x * log(xp.where(absent, 1, y)))


def _ratio(xp: Any, x: Any, y: Any) -> Any:
    """Return `x / y`, and 0 for `0 / 0`."""
    return x / xp.where(xp.equal(x, 0) & xp.equal(y, 0), 1, y)


_ufunc("logit", "x", lambda xp, g, x: g / (x * (1 - x)))
_ufunc(
    "xlogy",
    "x y",
    lambda xp, g, y: g * xp.log(y),
    lambda xp, g, x, y: g * _ratio(xp, x, y),
    decompose=lambda xp, x, y: _times_log(xp, x, y, xp.log),
)
_ufunc(
    "xlog1py",
    "x y",
    lambda xp, g, y: g * xp.log1p(y),
    lambda xp, g, x, y: g * _ratio(xp, x, 1 + y),
    decompose=lambda xp, x, y: _times_log(xp, x, y, xp.log1p),
)
_ufunc("entr", "x", lambda xp, g, x: -g * (1 + xp.log(x)))
_ufunc("rel_entr", "x y", lambda xp, g, x, y: g * (1 + xp.log(x / y)), lambda xp, g, x, y: -g * _ratio(xp, x, y))
_ufunc("kl_div", "x y", lambda xp, g, x, y: g * xp.log(x / y), lambda xp, g, x, y: g * (1 - _ratio(xp, x, y)))

# Gamma and beta


def _polygamma(x: Any, order: int) -> Any:
    if x.dtype.kind == "c":
        raise NotImplementedError("SciPy has no derivatives of digamma for complex numbers")
    return in_scipy("polygamma")(order, x).astype(x.dtype, copy=False)


polygamma = pointwise(
    "polygamma",
    "x",
    lambda x, order: (x.dtype, x.dtype),
    [lambda xp, g, x, *, order: g * xp.polygamma(x, order=order + 1)],
    kernel=lambda xp: _polygamma,
)


def _gamma_density(xp: Any, a: Any, x: Any) -> Any:
    return xp.exp(xp.xlogy(a - 1, x) - x - xp.gammaln(a))


def _beta_density(xp: Any, a: Any, b: Any, x: Any) -> Any:
    return xp.exp(xp.xlogy(a - 1, x) + xp.xlog1py(b - 1, -x) - xp.betaln(a, b))


def _student_density(xp: Any, df: Any, x: Any) -> Any:
    half = xp.cast(0.5, dtype=df.dtype)
    return xp.exp(-0.5 * (df + 1) * xp.log1p(x * x / df) - xp.betaln(0.5 * df, half)) / xp.sqrt(df)


_ufunc("gamma", "x", lambda xp, g, x, out: g * (out * xp.psi(x)))
_ufunc("rgamma", "x", lambda xp, g, x, out: -g * (out * xp.psi(x)))
_ufunc("gammaln", "x", lambda xp, g, x: g * xp.psi(x))
_ufunc("loggamma", "x", lambda xp, g, x: g * xp.psi(x))
_ufunc("gammasgn", "x", zero_slope)
_ufunc("psi", "x", lambda xp, g, x: g * xp.polygamma(x, order=1))
_ufunc(
    "poch",
    "x m",
    lambda xp, g, x, m, out: g * (out * (xp.psi(x + m) - xp.psi(x))),
    lambda xp, g, x, m, out: g * (out * xp.psi(x + m)),
)
_ufunc(
    "binom",
    "n k",
    lambda xp, g, n, k, out: g * (out * (xp.psi(n + 1) - xp.psi(n - k + 1))),
    lambda xp, g, n, k, out: g * (out * (xp.psi(n - k + 1) - xp.psi(k + 1))),
)
_ufunc(
    "beta",
    "a b",
    lambda xp, g, a, b, out: g * (out * (xp.psi(a) - xp.psi(a + b))),
    lambda xp, g, a, b, out: g * (out * (xp.psi(b) - xp.psi(a + b))),
)
_ufunc(
    "betaln",
    "a b",
    lambda xp, g, a, b: g * (xp.psi(a) - xp.psi(a + b)),
    lambda xp, g, a, b: g * (xp.psi(b) - xp.psi(a + b)),
)
_ufunc(
    "gammainc",
    "a x",
    lambda xp, g, a, x: _by_differences(xp, g, "gammainc", (a, x), 0),
    lambda xp, g, a, x: g * _gamma_density(xp, a, x),
)
_ufunc(
    "gammaincc",
    "a x",
    lambda xp, g, a, x: _by_differences(xp, g, "gammaincc", (a, x), 0),
    lambda xp, g, a, x: -g * _gamma_density(xp, a, x),
)
_ufunc(
    "betainc",
    "a b x",
    lambda xp, g, a, b, x: _by_differences(xp, g, "betainc", (a, b, x), 0),
    lambda xp, g, a, b, x: _by_differences(xp, g, "betainc", (a, b, x), 1),
    lambda xp, g, a, b, x: g * _beta_density(xp, a, b, x),
)
_ufunc(
    "stdtr",
    "df x",
    lambda xp, g, df, x: _by_differences(xp, g, "stdtr", (df, x), 0),
    lambda xp, g, df, x: g * _student_density(xp, df, x),
)

# Bessel functions. A slope comes from the neighbouring orders, which needs no division and so holds at 0.


def _bessel(name: str, below: float, above: float, of_factor: Rule | None = None) -> None:
    """Define a family by its recurrence, and by the share of the slope that comes from an exponential factor."""

    zeroth, first, whole = (name.replace("v", order) for order in "01n")
    is_singular = name[0] in "yk"

    def chained(xp: Any, g: Any, slope: Any, x: Any, out: Any) -> Any:
        return g * slope if of_factor is None else g * slope + of_factor(xp, g * out, x)

    def from_neighbours(family: Any, v: Any, x: Any) -> Any:
        return below * family(v - 1, x) + above * family(v + 1, x)

    def of_any_order(xp: Any, g: Any, v: Any, x: Any, out: Any) -> Any:
        return chained(xp, g, from_neighbours(getattr(xp, name), v, x), x, out)

    def of_whole_order(xp: Any, g: Any, n: Any, x: Any) -> Any:
        return g * from_neighbours(getattr(xp, whole), xp.trunc(xp.cast(n, dtype=x.dtype)), x)

    def of_first(xp: Any, g: Any, x: Any, out: Any) -> Any:
        """Spare the second order, which is many times slower, except where dividing by `x` would lose accuracy."""
        lower = below * getattr(xp, zeroth)(x)
        if is_singular:
            return chained(xp, g, 2 * lower - out / x, x, out)
        near = xp.absolute(x) < 0.05
        second = getattr(xp, name)(xp.cast(2, dtype=x.dtype), xp.where(near, x, 0))
        return chained(xp, g, lower + xp.where(near, above * second, lower - out / xp.where(near, 1, x)), x, out)

    _ufunc(name, "v x", lambda xp, g, v, x: _by_differences(xp, g, name, (v, x), 0, positive=False), of_any_order)
    _ufunc(zeroth, "x", lambda xp, g, x, out: chained(xp, g, 2 * above * getattr(xp, first)(x), x, out))
    _ufunc(first, "x", of_first)
    if name in ("yv", "kv"):
        _ufunc(whole, "n x", zero_slope, of_whole_order)


_bessel("jv", 0.5, -0.5)
_bessel("yv", 0.5, -0.5)
_bessel("iv", 0.5, 0.5)
_bessel("kv", -0.5, -0.5)
_bessel("ive", 0.5, 0.5, lambda xp, scaled, x: -xp.sign(_real_part(xp, x)) * _real_part(xp, scaled))
_bessel("kve", -0.5, -0.5, lambda xp, scaled, x: scaled)
