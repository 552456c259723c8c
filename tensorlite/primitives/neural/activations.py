"""Smooth activations. As primitives they save only their input, where their formulas would save several arrays."""

from __future__ import annotations

import math
from typing import Any

from tensorlite.core.primitive import Primitive, Rule
from tensorlite.primitives import special  # noqa: F401 (it defines erf)
from tensorlite.primitives.pointwise import pointwise

_LINEAR = math.sqrt(2 / math.pi)
_CUBIC = 0.044715 * _LINEAR


def _activation(name: str, value: Rule, slope: Rule, second: Rule) -> Primitive:
    """Define a function of floats by its formula and those of its first two derivatives."""

    def loop(x: Any) -> tuple[Any, ...]:
        return x.dtype, x.dtype

    first = f"{name}_slope"
    pointwise(first, "x", loop, [lambda xp, g, x: g * second(xp, x)], decompose=slope)
    return pointwise(name, "x", loop, [lambda xp, g, x: g * getattr(xp, first)(x)], decompose=value)


def _normal_cdf(xp: Any, x: Any) -> Any:
    return 0.5 + 0.5 * xp.erf(x * math.sqrt(0.5))


def _normal_pdf(xp: Any, x: Any) -> Any:
    return xp.exp(-0.5 * (x * x)) * (0.5 * _LINEAR)


gelu = _activation(
    "gelu",
    lambda xp, x: x * _normal_cdf(xp, x),
    lambda xp, x: _normal_cdf(xp, x) + x * _normal_pdf(xp, x),
    lambda xp, x: _normal_pdf(xp, x) * (2 - x * x),
)


def _tanh_term(xp: Any, x: Any) -> Any:
    return xp.tanh(x * (_LINEAR + _CUBIC * (x * x)))


def _tanh_gelu_slope(xp: Any, x: Any) -> Any:
    step = _tanh_term(xp, x)
    return (0.5 + 0.5 * step) * (1 + (1 - step) * x * (_LINEAR + 3 * _CUBIC * (x * x)))


def _tanh_gelu_second(xp: Any, x: Any) -> Any:
    step, rate = _tanh_term(xp, x), _LINEAR + 3 * _CUBIC * (x * x)
    return (1 - step * step) * (rate + x * (3 * _CUBIC * x - step * rate * rate))


tanh_gelu = _activation(
    "tanh_gelu", lambda xp, x: x * (0.5 + 0.5 * _tanh_term(xp, x)), _tanh_gelu_slope, _tanh_gelu_second
)


def _silu_slope(xp: Any, x: Any) -> Any:
    share = xp.sigmoid(x)
    return share * (1 + x * (1 - share))


def _silu_second(xp: Any, x: Any) -> Any:
    share = xp.sigmoid(x)
    return share * (1 - share) * (2 + x * (1 - 2 * share))


silu = _activation("silu", lambda xp, x: x * xp.sigmoid(x), _silu_slope, _silu_second)
