"""Attention and its gradients, whose kernels hold the scores of only a few queries at a time.

`query`, `key` and `value` share their leading axes and their dtype. `bias` is added to the scores, and has as many
axes, of which any may have length 1. `seeds` holds a random key for each query, from which its dropout is drawn, so
that backward can draw it again. The number 0 stands for no bias, and for no seeds.

Second derivatives, and the gradient of a bias, are composed from whole score matrices.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Spec
from tensorlite.primitives.neural.windows import pieces, summing_dtype
from tensorlite.primitives.random import uniform
from tensorlite.primitives.shapes import all_with_batch

_QUERIES = 128
_WORKSPACE = 1 << 17  # Scores, over as many heads as fit, that stay in the cache.
_DRAWS = np.dtype(np.float32)


class Scoring(NamedTuple):
    """The factor on the products, whether a query sees only the keys up to its own position, and dropout's rate."""

    scale: float
    causal: bool
    dropout: float

    @property
    def boost(self) -> float:
        """The factor on the weights that dropout spares."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0


# Whole matrices, composed from other primitives


def _row_sums(xp: Any, x: Any) -> Any:
    return xp.sum(x, axes=(x.ndim - 1,), keepdims=True)


def weights_of(xp: Any, query: Any, key: Any, bias: Any, scoring: Scoring, first: int = 0) -> Any:
    """Return the softmax of the scores, which is all 0 for a query that may see no key.

    The queries may be a part of a sequence, which starts at the position `first`.
    """
    scores = xp.matmul(query * scoring.scale, key.mT) + bias
    if scoring.causal:
        like = xp.cast(xp.subscript(query, index=(..., slice(0, 0))), dtype=np.dtype(np.intp))
        rows, columns = (xp.iota(like, size=size) for size in scores.shape[-2:])
        scores = xp.where(
            xp.reshape(rows + first if first else rows, shape=(*rows.shape, 1)) < columns, -math.inf, scores
        )
    top = xp.detach(xp.max(scores, axes=(scores.ndim - 1,), keepdims=True))
    sees_nothing = xp.equal(top, -math.inf)
    powers = xp.exp(scores - xp.where(sees_nothing, 0, top))
    return powers / xp.where(sees_nothing, 1, _row_sums(xp, powers))


def dropper(xp: Any, seeds: Any, keys: Any, scoring: Scoring) -> Callable[[Any], Any]:
    """Return the function that applies these seeds' dropout to a matrix with a column for each of `keys`."""
    if not scoring.dropout:
        return lambda weights: weights
    spared = xp.uniform(seeds, shape=(keys,), dtype=_DRAWS) >= scoring.dropout
    return lambda weights: xp.where(spared, weights * scoring.boost, 0)


def _centered(xp: Any, weights: Any, x: Any) -> Any:
    """Subtract each row's weighted mean. Times the weights, that is the derivative of softmax."""
    return x - _row_sums(xp, weights * x)


def composed_attention(
    xp: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring, first: int = 0
) -> Any:
    """Return `attention`, for a back end that wants it as plain products. There must be at least one key."""
    drop = dropper(xp, seeds, key.shape[-2], scoring)
    return xp.matmul(drop(weights_of(xp, query, key, bias, scoring, first)), value)


def composed_gradients(
    xp: Any, g: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring, first: int = 0
) -> Any:
    """Return `attention_gradients` likewise."""
    weights, drop = weights_of(xp, query, key, bias, scoring, first), dropper(xp, seeds, key.shape[-2], scoring)
    slopes = weights * _centered(xp, weights, drop(xp.matmul(g, value.mT))) * scoring.scale
    return xp.matmul(slopes, key), xp.matmul(slopes.mT, query), xp.matmul(drop(weights).mT, g)


def _attention_vjp(
    xp: Any, g: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, wanted: Any, scoring: Scoring
) -> list[Any]:
    shares = [None] * 3
    if any(wanted[:3]):
        shares = list(xp.attention_gradients(g, query, key, value, bias, seeds, scoring=scoring))
    if wanted[3]:
        weights, drop = weights_of(xp, query, key, bias, scoring), dropper(xp, seeds, key.shape[-2], scoring)
        shares.append(weights * _centered(xp, weights, drop(xp.matmul(g, value.mT))))
    return shares


def _gradients_vjp(
    xp: Any, h: Any, g: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, wanted: Any, scoring: Scoring
) -> list[Any]:
    """Pull back the cotangents `h` of the three gradients. A name that starts with `h_` is such a cotangent."""
    h_query, h_key, h_value = (
        xp.where(False, operand, 0) if part is None else part
        for part, operand in zip(h, (query, key, value), strict=True)
    )
    weights, drop = weights_of(xp, query, key, bias, scoring), dropper(xp, seeds, key.shape[-2], scoring)
    slopes = drop(xp.matmul(g, value.mT))
    centered = _centered(xp, weights, slopes)
    score_slopes = weights * centered

    h_score_slopes = (xp.matmul(h_query, key.mT) + xp.matmul(query, h_key.mT)) * scoring.scale
    average = _row_sums(xp, weights * h_score_slopes)
    h_products = drop(weights * (h_score_slopes - average))
    h_weights = drop(xp.matmul(g, h_value.mT)) + h_score_slopes * centered - slopes * average
    h_scores = weights * _centered(xp, weights, h_weights)
    return [
        xp.matmul(h_products, value) + xp.matmul(drop(weights), h_value),
        (xp.matmul(score_slopes, h_key) + xp.matmul(h_scores, key)) * scoring.scale,
        (xp.matmul(score_slopes.mT, h_query) + xp.matmul(h_scores.mT, query)) * scoring.scale,
        xp.matmul(h_products.mT, g),
        h_scores,
    ]


# Kernels


def _blocks(xp: Any, query: Any, key: Any, bias: Any, seeds: Any, scoring: Scoring) -> Iterator[tuple[Any, ...]]:
    """Yield the index of some queries, that of the keys they see, their weights, and dropout's factors or None."""
    leading, queries, keys = query.shape[:-2], query.shape[-2], key.shape[-2]
    if not keys:
        return
    if type(bias) is not int:
        bias = xp.broadcast_to(bias, (*leading, queries, keys))
    draw: Any = uniform.kernel and uniform.kernel(xp)
    looped = 0
    while looped < len(leading) and math.prod(leading[looped:]) * min(queries, _QUERIES) * keys > _WORKSPACE:
        looped += 1
    for run in pieces(queries, _QUERIES):
        seen = slice(0, min(run.stop, keys) if scoring.causal else keys)
        ahead = scoring.causal and xp.arange(run.start, run.stop)[:, None] < xp.arange(run.start, seen.stop)
        for heads in np.ndindex(leading[:looped]):
            rows, columns = (*heads, ..., run, slice(None)), (*heads, ..., seen, slice(None))
            scores = (query[rows] * scoring.scale) @ key[columns].swapaxes(-1, -2)
            if type(bias) is not int:
                scores += bias[rows][..., seen]
            if scoring.causal:
                xp.copyto(scores[..., run.start :], -math.inf, where=ahead)
            factors = None
            if scoring.dropout:
                draws = draw(seeds[rows[:-1]], shape=(seen.stop,), dtype=_DRAWS)
                factors = (draws >= scoring.dropout) * scores.dtype.type(scoring.boost)
            yield rows, columns, _softmax_in_place(xp, scores), factors


def _softmax_in_place(xp: Any, scores: Any) -> Any:
    top = scores.max(-1, keepdims=True)
    sees_nothing = top == -math.inf
    scores -= xp.where(sees_nothing, 0, top)
    xp.exp(scores, out=scores)
    scores *= 1 / (scores.sum(-1, keepdims=True) + sees_nothing)
    return scores


def _widened(*arrays: Any) -> list[Any]:
    return [array.astype(summing_dtype(array.dtype), copy=False) for array in arrays]


def _attention(xp: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring) -> Any:
    out = xp.zeros((*query.shape[:-1], value.shape[-1]), query.dtype)
    query, key, value = _widened(query, key, value)
    for rows, columns, weights, factors in _blocks(xp, query, key, bias, seeds, scoring):
        out[rows] = (weights if factors is None else weights * factors) @ value[columns]
    return out


def _gradients(xp: Any, g: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring) -> Any:
    dtype = query.dtype
    g, query, key, value = _widened(g, query, key, value)
    of_query, of_key, of_value = (xp.zeros(operand.shape, operand.dtype) for operand in (query, key, value))
    for rows, columns, weights, factors in _blocks(xp, query, key, bias, seeds, scoring):
        of_value[columns] += (weights if factors is None else weights * factors).swapaxes(-1, -2) @ g[rows]
        slopes = (g[rows] * scoring.scale) @ value[columns].swapaxes(-1, -2)
        if factors is not None:
            slopes *= factors
        slopes -= xp.einsum("...k,...k->...", weights, slopes)[..., None]
        slopes *= weights
        of_query[rows] = slopes @ key[columns]
        of_key[columns] += slopes.swapaxes(-1, -2) @ query[rows]
    return tuple([gradient.astype(dtype, copy=False) for gradient in (of_query, of_key, of_value)])


# Records


def _whole_heads(xp: Any, kept: Any, shape: Any, scoring: Scoring) -> Any:
    return xp.sum(kept, axes=(kept.ndim - 2, kept.ndim - 1), keepdims=True)


def _own_rows(xp: Any, kept: Any, shape: Any, scoring: Scoring) -> Any:
    return _row_sums(xp, kept)


attention: Primitive = Primitive(
    "attention",
    "query key value bias seeds",
    infer=lambda query, key, value, bias, seeds, scoring: Spec((*query.shape[:-1], value.shape[-1]), query.dtype),
    vjp=_attention_vjp,
    batch=lambda size, batched, *operands, scoring: attention(
        *all_with_batch(size, batched, operands), scoring=scoring
    ),
    kernel=lambda xp: partial(_attention, xp),
    support=[_own_rows, _whole_heads, _whole_heads, _own_rows, None],
)
"""Returns `dropout(softmax(scale * query @ key.mT + bias)) @ value`."""

attention_gradients: Primitive = Primitive(
    "attention_gradients",
    "g query key value bias seeds",
    infer=lambda g, *operands, scoring: tuple([Spec(x.shape, x.dtype) for x in operands[:3]]),
    vjp=_gradients_vjp,
    batch=lambda size, batched, *operands, scoring: attention_gradients(
        *all_with_batch(size, batched, operands), scoring=scoring
    ),
    kernel=lambda xp: partial(_gradients, xp),
    support=[*[_whole_heads] * 5, None],
    multiple=True,
)
"""Returns the cotangents of the query, the key and the value, given that of `attention`'s result."""
