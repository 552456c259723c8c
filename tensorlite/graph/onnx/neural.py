"""The rules of convolution, pooling, attention and the norms.

ONNX's own operators serve float32. For float64, and for the adjoints that ONNX lacks, windows are gathered and
scattered by their flat indices.
"""

from __future__ import annotations

import math
from typing import Any

from tensorlite.core.sizes import Shape, names_in, same
from tensorlite.core.value import Spec
from tensorlite.graph.onnx.arrays import counted, filled, joined, scattered, taken
from tensorlite.graph.onnx.builder import FLOAT32, FLOAT64, INT64, Wire, rule, widened
from tensorlite.primitives.neural.attention import Scoring, dropper
from tensorlite.primitives.neural.normalization import standardize
from tensorlite.primitives.neural.windows import Window


def geometry(window: Window) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in window.padding]
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads, "dilations": window.dilation}


def is_native(x: Wire, window: Window, pooling: bool = False) -> bool:
    """Say whether onnxruntime has a kernel for this dtype and this padding."""
    pairs = zip(window.padding, window.size, strict=True)
    return x.dtype != FLOAT64 and all(min(pair) >= 0 and not (pooling and max(pair) >= size) for pair, size in pairs)


def _places(xp: Any, window: Window, extents: Shape) -> Wire:
    """Return the flat index for each element of a window at each position. Padding is one past the last."""
    flat, inside = xp.wire(0, INT64), xp.constant(True)
    positions, ndim = window.positions(extents), window.ndim
    for axis, (size, stride, (before, _), dilation) in enumerate(zip(*window, strict=True)):
        taps = counted(xp, size).reshape(size, *(1,) * (2 * ndim - 1 - axis)) * dilation
        at = taps + counted(xp, positions[axis]).reshape(positions[axis], *(1,) * (ndim - 1 - axis)) * stride - before
        flat, inside = flat * extents[axis] + at, inside & (at >= 0) & (at < extents[axis])
    return xp.where(inside, flat, math.prod(extents)).reshape(math.prod(window.size), math.prod(positions))


def _planes(x: Wire, ndim: int) -> Wire:
    return widened(x).reshape(*x.shape[:-ndim], math.prod(x.shape[-ndim:]))


def _unfolded(xp: Any, x: Wire, window: Window, fill: float = 0) -> Wire:
    """Return `(..., elements of the window, positions)`."""
    planes = _planes(x, window.ndim)
    padded = joined(xp, [planes, filled(xp, fill, planes.dtype, (*planes.shape[:-1], 1))], -1)
    return taken(xp, padded, _places(xp, window, x.shape[-window.ndim :]))


def _folded(xp: Any, columns: Wire, window: Window, extents: Shape) -> Wire:
    """The adjoint of `_unfolded`."""
    places, leading = _places(xp, window, extents), columns.shape[:-2]
    zeros = filled(xp, 0, columns.dtype, (*leading, math.prod(extents) + 1))
    values = xp.broadcast(columns, shape=(*leading, *places.shape)).reshape(*leading, places.size)
    return scattered(xp, zeros, places.reshape(places.size), values, "add")[..., :-1].reshape(*leading, *extents)


def _grouped(x: Wire, groups: int, axis: int) -> Wire:
    """Split an axis into groups, and flatten those after it."""
    return widened(x).reshape(*x.shape[:axis], groups, x.shape[axis] // groups, math.prod(x.shape[axis + 1 :]))


def _columns(xp: Any, x: Wire, window: Window, groups: int) -> Wire:
    batch, channels, taps, positions = (columns := _unfolded(xp, x, window)).shape
    return columns.reshape(batch, groups, channels // groups * taps, positions)


@rule("convolve_images")
def convolve(xp: Any, x: Wire, weight: Wire, bias: Wire | None = None, *, window: Window, groups: int) -> Wire:
    if is_native(x, window):
        return xp.op("Conv", *(widened(each) for each in (x, weight, bias) if each), group=groups, **geometry(window))
    product = xp.matmul(_grouped(weight, groups, 0), _columns(xp, x, window, groups))
    return product.reshape(x.shape[0], weight.shape[0], *window.positions(x.shape[2:]))


def overhangs(y: Wire, window: Window, extents: Shape) -> list[Any] | None:
    """Return ConvTranspose's output padding, if it can give these extents."""
    extras = [
        extent + sum(padding) - (count - 1) * stride - dilation * (size - 1) - 1
        for count, extent, size, stride, padding, dilation in zip(y.shape[2:], extents, *window, strict=True)
    ]
    return extras if is_native(y, window) and not names_in(tuple(extras)) else None


@rule("convolve_transposed")
def convolve_transposed(
    xp: Any, y: Wire, weight: Wire, bias: Wire | None = None, *, window: Window, groups: int, extents: Shape
) -> Wire:
    if (extras := overhangs(y, window, extents)) is not None:
        operands = (widened(each) for each in (y, weight, bias) if each)
        return xp.op("ConvTranspose", *operands, group=groups, output_padding=extras, **geometry(window))
    columns = xp.matmul(_grouped(weight, groups, 0).mT, _grouped(y, groups, 1))
    shape = y.shape[0], weight.shape[1] * groups, math.prod(window.size), columns.shape[-1]
    return _folded(xp, columns.reshape(*shape), window, extents)


@rule("correlate_images")
def _correlate(xp: Any, x: Wire, y: Wire, window: Window, groups: int) -> Wire:
    def by_rows(each: Wire) -> Wire:
        batch, _, rows, positions = each.shape
        return xp.permute(each, axes=(1, 2, 0, 3)).reshape(groups, rows, batch * positions)

    product = xp.matmul(by_rows(_grouped(y, groups, 1)), by_rows(_columns(xp, x, window, groups)).mT)
    return product.reshape(y.shape[1], x.shape[1] // groups, *window.size)


def pooled(xp: Any, kind: str, x: Wire, window: Window, count: int = 1, **attributes: Any) -> Wire:
    """Return the last of `count` results of a pooling operator, which takes just two leading axes."""
    leading, extents = x.shape[: -window.ndim], x.shape[-window.ndim :]
    images = widened(x) if len(leading) == 2 else widened(x).reshape(math.prod(leading), 1, *extents)
    shape = (*images.shape[:2], *window.positions(extents))
    results = xp.ops(
        kind, [images], [Spec(shape, FLOAT32), Spec(shape, INT64)][:count], **geometry(window), **attributes
    )
    return results[-1].reshape(*leading, *shape[2:])


@rule("max_pool")
def _max_pool(xp: Any, x: Wire, window: Window, extents: Shape) -> list[Wire]:
    if is_native(x, window, pooling=True):  # Two nodes, since one that gives no indices is much quicker.
        return [pooled(xp, "MaxPool", x, window), pooled(xp, "MaxPool", x, window, 2) % math.prod(extents)]
    columns, places = _unfolded(xp, x, window, -math.inf), _places(xp, window, extents)
    across = {"axes": (columns.ndim - 2,), "keepdims": False}
    indices = xp.gather(places, xp.argmax(columns, **across), counted(xp, places.shape[1]))
    shape = (*columns.shape[:-2], *window.positions(extents))
    return [xp.max(columns, **across).reshape(*shape), indices.reshape(*shape)]


@rule("max_unpool")
def _max_unpool(xp: Any, y: Wire, indices: Wire, extents: Shape) -> Wire:
    leading, planes = y.shape[: -len(extents)], _planes(y, len(extents))
    zeros = filled(xp, 0, planes.dtype, (*leading, math.prod(extents)))
    return scattered(xp, zeros, _planes(indices, len(extents)), planes, "add").reshape(*leading, *extents)


@rule("sum_pool")
def _sum_pool(xp: Any, x: Wire, window: Window, extents: Shape) -> Wire:
    if is_native(x, window, pooling=True):
        return pooled(xp, "AveragePool", x, window, count_include_pad=1) * math.prod(window.size)
    columns = _unfolded(xp, x, window)
    sums = xp.sum(columns, axes=(columns.ndim - 2,), keepdims=False)
    return sums.reshape(*sums.shape[:-1], *window.positions(extents))


@rule("sum_unpool")
def _sum_unpool(xp: Any, y: Wire, window: Window, extents: Shape) -> Wire:
    return _folded(xp, _planes(y, window.ndim)[..., None, :], window, extents)


# Norms and attention


def layer_norm(xp: Any, x: Wire, *affine: Wire, axes: tuple[int, ...], eps: float) -> Wire | None:
    """Return LayerNormalization, if it fits. Its epsilon is a float32."""
    if x.dtype != FLOAT32 or not axes or axes != tuple(range(axes[0], x.ndim)):
        return None
    affine = affine or (filled(xp, 1, x.dtype, x.shape[axes[0] :]),)
    if not all(same(each.shape, x.shape[axes[0] :]) and each.dtype == x.dtype for each in affine):
        return None
    return xp.op("LayerNormalization", x, *affine, axis=axes[0] - x.ndim, epsilon=eps)


@rule("standardize")
def _standardize(xp: Any, x: Wire, **params: Any) -> list[Wire]:
    assert standardize.decompose
    result, *statistics = standardize.decompose(xp, x, **params)
    return [layer_norm(xp, x, **params) or result, *statistics]


@rule("log_softmax")
def _log_softmax(xp: Any, x: Wire, axis: int) -> Wire:
    return xp.op("LogSoftmax", widened(x), axis=axis)


def _weights(xp: Any, query: Wire, key: Wire, bias: Any, scoring: Scoring) -> Wire:
    scores = xp.matmul(query, key.mT) * scoring.scale
    mask = widened(bias) if type(bias) is Wire else None
    if scoring.causal:
        ahead = counted(xp, query.shape[-2])[:, None] < counted(xp, key.shape[-2])
        mask = xp.where(ahead, -math.inf, mask or xp.wire(0, scores.dtype))
    weights = xp.op("Softmax", scores + mask if mask else scores, axis=-1)
    if mask is None or type(bias) is not Wire:
        return weights
    sees = xp.sum(xp.not_equal(mask, -math.inf), axes=(mask.ndim - 1,), keepdims=True)
    return xp.where(sees, weights, 0)


@rule("attention")
def _attention(xp: Any, query: Wire, key: Wire, value: Wire, bias: Any, seeds: Any, scoring: Scoring) -> Wire:
    weights = _weights(xp, widened(query), widened(key), bias, scoring)
    return xp.matmul(dropper(xp, seeds, key.shape[-2], scoring)(weights), widened(value))


@rule("attention_gradients")
def _attention_gradients(xp: Any, *operands: Any, scoring: Scoring) -> list[Wire]:
    g, query, key, value = map(widened, operands[:4])
    weights, drop = _weights(xp, query, key, operands[4], scoring), dropper(xp, operands[5], key.shape[-2], scoring)
    slopes = drop(xp.matmul(g, value.mT))
    slopes = weights * (slopes - xp.sum(weights * slopes, axes=(g.ndim - 1,), keepdims=True)) * scoring.scale
    return [xp.matmul(slopes, key), xp.matmul(slopes.mT, query), xp.matmul(drop(weights).mT, g)]
