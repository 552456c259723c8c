"""Activations. With `inplace`, the result is written into the input, which is returned."""

from __future__ import annotations

from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.modes import current
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.elementwise import exp, expm1, log1p, tanh
from tensorlite.ops.fusion import fuses
from tensorlite.ops.joining import split
from tensorlite.ops.neural.arguments import beside, finished, floating, in_dtype, per_channel, widened
from tensorlite.ops.selection import where
from tensorlite.primitives import pointwise, reductions
from tensorlite.primitives.neural import activations

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@fuses
def _hardtanh(x: Tensor, low: Any, high: Any) -> Tensor:
    return where(x <= low, low, where(x >= high, high, x))


@fuses
def _leaky_relu(x: Tensor, slope: Any) -> Tensor:
    return where(x > 0, x, x * slope)


@fuses
def _elu(x: Tensor, alpha: Any) -> Tensor:
    positive = x > 0
    return where(positive, x, alpha * expm1(where(positive, 0, x)))


@fuses
def _logsigmoid(x: Tensor) -> Tensor:
    positive = x > 0
    return where(positive, 0, x) - log1p(exp(where(positive, -x, x)))


@fuses
def _softplus(x: Tensor, beta: Any, threshold: Any) -> Tensor:
    scaled = beta * x
    return where(scaled > threshold, x, _logsigmoid(-scaled) / -beta)


@fuses
def _glu(x: Tensor, axis: int) -> Tensor:
    first, second = split(x, 2, axis)
    return first * sigmoid(second)


_hardsigmoid = fuses(lambda x: _hardtanh(x + 3, 0.0, 6.0) / 6)
_hardswish = fuses(lambda x: x * _hardsigmoid(x))
_selu = fuses(lambda x: _SELU_SCALE * _elu(x, _SELU_ALPHA))
_mish = fuses(lambda x: x * tanh(softplus(x)))
_softsign = fuses(lambda x: x / (1 + abs(x)))
_softmax = fuses(lambda x, axis: exp(_log_softmax(x, axis)))


def relu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return `maximum(input, 0)`, with a slope of 0 at 0."""
    result = wrap(apply_unary(pointwise.relu, as_value(input)))
    return finished(input, result, True) if inplace else result


def hardtanh(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """Limit the elements to a range, with a slope of 0 at its ends."""
    if min_val > max_val:
        raise ValueError(f"hardtanh's min_val {min_val} is above its max_val {max_val}")
    return finished(input, _hardtanh(floating(input), min_val, max_val), inplace)


def relu6(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Limit the elements to the range from 0 to 6."""
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return `relu6(input + 3) / 6`."""
    return finished(input, _hardsigmoid(floating(input)), inplace)


def hardswish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return `input * hardsigmoid(input)`."""
    return finished(input, _hardswish(floating(input)), inplace)


def leaky_relu(input: ArrayLike, negative_slope: ArrayLike = 0.01, inplace: bool = False) -> Tensor:
    """Return the positive elements as they are, and the others times `negative_slope`."""
    return finished(input, _leaky_relu(floating(input), negative_slope), inplace)


def prelu(input: ArrayLike, weight: ArrayLike) -> Tensor:
    """Return `leaky_relu` with one slope, or with one for each channel, which is axis 1."""
    weight = floating(beside(weight, input))
    x = beside(input, weight, weight.dtype)
    shared = weight.shape in ((), (1,))
    return leaky_relu(x, weight.reshape(()) if shared else per_channel(weight, x, "prelu's weight"))


def elu(input: ArrayLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return the positive elements as they are, and `alpha * (exp(input) - 1)` for the others."""
    return finished(input, _elu(floating(input), alpha), inplace)


def selu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return the multiple of `elu` that keeps a mean of 0 and a variance of 1."""
    return finished(input, _selu(floating(input)), inplace)


def gelu(input: ArrayLike, approximate: str = "none") -> Tensor:
    """Return `input` times the normal distribution function there, which "tanh" approximates."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    input = floating(input)
    curve = activations.gelu if approximate == "none" else activations.tanh_gelu
    return in_dtype(wrap(curve(value_of(widened(input)))), input.dtype)


def sigmoid(input: ArrayLike) -> Tensor:
    """Return `1 / (1 + exp(-input))`."""
    return wrap(pointwise.sigmoid(value_of(floating(input))))


def logsigmoid(input: ArrayLike) -> Tensor:
    """Return the logarithm of `sigmoid`, without overflow."""
    return _logsigmoid(floating(input))


def silu(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return `input * sigmoid(input)`."""
    return finished(input, wrap(activations.silu(value_of(floating(input)))), inplace)


def softplus(input: ArrayLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * input)) / beta`, or `input` itself where `beta * input` is above `threshold`."""
    return _softplus(floating(input), beta, threshold)


def mish(input: ArrayLike, inplace: bool = False) -> Tensor:
    """Return `input * tanh(softplus(input))`."""
    return finished(input, _mish(floating(input)), inplace)


def softsign(input: ArrayLike) -> Tensor:
    """Return `input / (1 + abs(input))`."""
    return _softsign(floating(input))


@implements()
def glu(input: ArrayLike, axis: int = -1) -> Tensor:
    """Return the first half along `axis`, times the `sigmoid` of the second."""
    return _glu(floating(input), axis)


def _log_softmax(input: ArrayLike, axis: int) -> Tensor:
    value = value_of(widened(input))
    return wrap(reductions.log_softmax(value, axis=normalize_axis_index(axis, value.ndim)))


def _narrowed(result: Tensor, input: Tensor) -> Tensor:
    """Return to the input's dtype, except under `autocast`, where probabilities stay in float32."""
    return in_dtype(result, input.dtype) if current().autocast is None else result


@implements()
def log_softmax(input: ArrayLike, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, without overflow."""
    input = floating(input)
    return _narrowed(_log_softmax(input, axis), input)


@implements()
def softmax(input: ArrayLike, axis: int = -1) -> Tensor:
    """Return `exp(input)`, scaled to sum to 1 along `axis`."""
    input = floating(input)
    return _narrowed(_softmax(input, axis), input)
