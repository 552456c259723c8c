"""Layers that are several primitives here and one operator in ONNX. Their pieces are dropped if nothing reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.primitive import Rule
from tensorlite.core.sizes import Size, same
from tensorlite.core.value import Spec
from tensorlite.graph.onnx import neural
from tensorlite.graph.onnx.arrays import filled, joined
from tensorlite.graph.onnx.builder import FLOAT32, PATTERNS, Wire

Pattern = tuple[Any, ...]
"""A primitive's name and its operands: patterns, numbers, or names for whatever stands there."""


def _matches(pattern: Any, x: Any, found: dict[str, Any]) -> bool:
    if type(pattern) is str:
        earlier = found.setdefault(pattern, x)
        return earlier is x or (type(x) is Wire is type(earlier) and x.name == earlier.name)
    if type(pattern) is not tuple:
        return _number(x) == pattern
    if type(x) is not Wire or x.source[0] != pattern[0] or (x.is_shared and pattern[0] in _COSTLY):
        return False
    found.update(x.source[2])
    return all(_matches(part, operand, found) for part, operand in zip(pattern[1:], x.source[1], strict=True))


_COSTLY = ("matmul", "convolve_images", "convolve_transposed", "sum_pool")
"""Where something else reads one of these, it is not computed a second time within a layer."""


def _number(x: Any) -> float | None:
    if type(x) is Wire:
        x = None if x.ndim or x.is_weight else x.array
    return None if x is None or type(x) is Size else float(x)


def layer(*pattern: Any) -> Callable[[Rule], Rule]:
    """Register a function that takes the names in a pattern and the params within it, and returns a Wire or None."""

    def register(function: Rule) -> Rule:
        def attempt(xp: Any, *operands: Any) -> Wire | None:
            found: dict[str, Any] = {}
            if not all(_matches(part, x, found) for part, x in zip(pattern[1:], operands, strict=True)):
                return None
            wires = [x for x in (*operands, *found.values()) if type(x) is Wire and x.dtype.kind != "b"]
            return function(xp, **found) if type(found["x"]) is Wire and {x.dtype for x in wires} == {FLOAT32} else None

        PATTERNS.setdefault(pattern[0], []).append(attempt)
        return function

    return register


def _per_channel(ndim: int, channels: Any, *parts: Any) -> list[Wire]:
    """Return vectors for arrays that run along axis 1, or nothing if one does not."""
    shape = (channels, *(1,) * (ndim - 2))
    fits = all(type(part) is Wire and (same(part.shape, shape) or same(part.shape, (1, *shape))) for part in parts)
    return [part.reshape(channels) for part in parts] if fits else []


@layer("add", ("matmul", "x", "weight"), "bias")
def _gemm(xp: Any, x: Wire, weight: Wire, bias: Any) -> Wire | None:
    if weight.ndim != 2 or type(bias) is not Wire or not same(bias.shape, weight.shape[1:]):
        return None
    flipped = weight.source[0] == "permute" and weight.source[2]["axes"] == (1, 0)
    rows, matrix = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]), weight.source[1][0] if flipped else weight
    product = xp.op("Gemm", rows, matrix, bias, shape=(rows.shape[0], *bias.shape), transB=int(flipped))
    return product.reshape(*x.shape[:-1], *bias.shape)


@layer("add", ("convolve_images", "x", "weight"), "bias")
def _conv(xp: Any, x: Wire, weight: Wire, bias: Any, **params: Any) -> Wire | None:
    vectors = _per_channel(x.ndim, weight.shape[0], bias)
    return (
        neural.convolve(xp, x, weight, *vectors, **params)
        if vectors and neural.is_native(x, params["window"])
        else None
    )


@layer("add", ("convolve_transposed", "x", "weight"), "bias")
def _conv_transpose(xp: Any, x: Wire, weight: Wire, bias: Any, **params: Any) -> Wire | None:
    vectors = _per_channel(x.ndim, weight.shape[1] * params["groups"], bias)
    fits = vectors and neural.overhangs(x, params["window"], params["extents"])
    return neural.convolve_transposed(xp, x, weight, *vectors, **params) if fits else None


@layer("add", ("multiply", ("standardize", "x"), "weight"), "bias")
@layer("multiply", ("standardize", "x"), "weight")
def _norm(xp: Any, x: Wire, axes: tuple[int, ...], eps: float, **affine: Any) -> Wire | None:
    if not all(type(part) is Wire for part in affine.values()):
        return None
    return neural.layer_norm(xp, x, *affine.values(), axes=axes, eps=eps)


_NORMALIZED = ("subtract", "x", "mean"), ("divide", 1, ("sqrt", ("add", "variance", "eps")))


@layer("add", ("multiply", ("multiply", *_NORMALIZED), "weight"), "bias")
@layer("multiply", *_NORMALIZED)
def _batch_norm(xp: Any, x: Wire, mean: Any, variance: Any, eps: Any, **affine: Any) -> Wire | None:
    if x.ndim < 2 or _number(eps) is None or not (vectors := _per_channel(x.ndim, x.shape[1], mean, variance)):
        return None
    plain = [filled(xp, number, FLOAT32, x.shape[1:2]) for number in (1, 0)]
    scales = _per_channel(x.ndim, x.shape[1], *affine.values()) if affine else plain
    return xp.op("BatchNormalization", x, *scales, *vectors, epsilon=_number(eps)) if scales else None


@layer("exp", ("log_softmax", "x"))
def _softmax(xp: Any, x: Wire, axis: int) -> Wire:
    return xp.op("Softmax", x, axis=axis)


@layer("divide", ("sum_pool", "x"), "count")
def _average_pool(xp: Any, x: Wire, count: Any, window: Any, extents: Any) -> Wire | None:
    fits = _number(count) == math.prod(window.size) and neural.is_native(x, window, pooling=True)
    return neural.pooled(xp, "AveragePool", x, window, count_include_pad=1) if fits else None


@layer("divide", ("sum", "x"), "count")
def _global_average_pool(xp: Any, x: Wire, count: Any, axes: tuple[int, ...], keepdims: bool) -> Wire | None:
    if x.ndim < 3 or axes != tuple(range(2, x.ndim)) or type(count) is Wire or not same(count, math.prod(x.shape[2:])):
        return None
    means = xp.op("GlobalAveragePool", x, shape=(*x.shape[:2], *(1,) * len(axes)))
    return means if keepdims else means.reshape(*x.shape[:2])


@layer("where", ("greater", "x", 0), "x", ("multiply", "x", "slope"))
def _leaky_relu(xp: Any, x: Wire, slope: Any) -> Wire | None:
    if _number(slope) is not None:
        return xp.op("LeakyRelu", x, alpha=_number(slope))
    return xp.op("PRelu", x, slope) if type(slope) is Wire and same((x * slope).shape, x.shape) else None


@layer("where", ("greater", "x", 0), "x", ("multiply", "alpha", ("expm1", ("where", ("greater", "x", 0), 0, "x"))))
def _elu(xp: Any, x: Wire, alpha: Any) -> Wire | None:
    return None if _number(alpha) is None else xp.op("Elu", x, alpha=_number(alpha))


@layer("where", ("less_equal", "x", "low"), "low", ("where", ("greater_equal", "x", "high"), "high", "x"))
def _clip(xp: Any, x: Wire, **limits: Any) -> Wire | None:
    low, high = map(_number, limits.values())
    if low is None or high is None or not low <= high:
        return None
    return xp.op("Clip", x, xp.wire(low, FLOAT32), xp.wire(high, FLOAT32))


# Recurrences

_RECURRENCES: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
}
"""ONNX's operator, our gates in its order, and its attributes."""


def recurrence(xp: Any, kind: str, reverse: bool, operands: Sequence[Any]) -> list[Wire] | None:
    """Return the outputs and the last state of a recurrent layer, from its input, weights, biases and first state."""
    x, inward, around, *biases = operands[:5]
    if same(x.size, 0) or any(each and each.dtype != FLOAT32 for each in operands):
        return None
    operator, order, attributes = _RECURRENCES[kind]
    steps, batch, width = x.shape[0], math.prod(x.shape[1:-1]), around.shape[1]
    rows = xp.constant(np.arange(len(order) * width).reshape(-1, width)[order].ravel())
    inward, around, *biases = (xp.gather(each, rows)[None] for each in (inward, around, *biases) if each)
    sequence, *states = x.reshape(steps, batch, x.shape[-1]), *(each.reshape(1, batch, width) for each in operands[5:])
    if type(batch) is Size:  # onnxruntime aborts its process on an empty batch, so that gets a row for a while.
        spare = 1 - xp.op("Sign", xp.vector([batch]))
        pads = joined(xp, [xp.vector([0]), spare], 0)
        sequence, *states = (xp.op("Pad", each, pads, None, [1]) for each in (sequence, *states))
    inputs = [sequence, inward, around, joined(xp, biases, 1) if biases else None, None, *states]
    results = [Spec((steps, 1, batch, width), FLOAT32), *states]
    direction = "reverse" if reverse else "forward"
    results = xp.ops(operator, inputs, results, hidden_size=width, direction=direction, **attributes)
    outputs, *ends = (xp.op("Slice", each, [0], [batch], [-2]) if type(batch) is Size else each for each in results)
    return [outputs.reshape(*x.shape[:-1], width), *(end.reshape(*x.shape[1:-1], width) for end in ends)]
