"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.core.sizes import Shape, broadcast_shapes, same
from tensorlite.core.value import PRIMITIVES
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.neural.arguments import beside, floating, in_dtype, product_dtype
from tensorlite.ops.neural.dense import checked_rate
from tensorlite.ops.random import draw_uniform
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import broadcast_to
from tensorlite.ops.tiling import repeat
from tensorlite.primitives.neural.attention import Scoring, attention, dropper, weights_of


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `dropout(softmax(scale * query @ key.mT + mask)) @ value`, in memory linear in the sequence length.

    Args:
        query: Of shape `(..., queries, width)`.
        key: Of shape `(..., keys, width)`.
        value: Of shape `(..., keys, any width)`.
        attn_mask: Booleans that are true where a query may see a key, or floats to add to the scores. A query
            that may see no key gets zeros.
        dropout_p: The probability of dropping a weight. It applies whether or not a model is training.
        is_causal: Let a query see only the keys up to its own position.
        scale: By default, `1 / sqrt(width)`.
        enable_gqa: Let each head of `key` and `value`, on axis -3, serve a run of the query's heads.
    """
    *operands, scoring = _prepared(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    return wrap(attention(*operands, scoring=scoring))


def attention_with_weights(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: ArrayLike, dropout_p: float, is_causal: bool
) -> tuple[Tensor, Tensor]:
    """Return what `scaled_dot_product_attention` does, and the whole matrix of weights."""
    query, key, value, bias, seeds, scoring = _prepared(query, key, value, attn_mask, dropout_p, is_causal, None, False)
    weights = dropper(PRIMITIVES, seeds, key.shape[-2], scoring)(weights_of(PRIMITIVES, query, key, bias, scoring))
    return wrap(PRIMITIVES.matmul(weights, value)), wrap(weights)


def as_bias(mask: ArrayLike, like: Tensor, true_hides: bool) -> Tensor:
    """Return a mask as floats to add to the scores."""
    mask = beside(mask, like)
    if mask.dtype.kind in "iuc":
        raise TypeError(f"an attention mask holds booleans or floats, not {mask.dtype}")
    if mask.dtype.kind != "b":
        return in_dtype(mask, like.dtype)
    hidden, zero = like.dtype.type(-math.inf), like.dtype.type(0)
    return where(mask, hidden, zero) if true_hides else where(mask, zero, hidden)


def _prepared(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> list[Any]:
    """Return the operands of the attention primitive, and then its Scoring."""
    query = floating(as_tensor(query, key, value, mask))
    if query.dtype.kind == "c":
        raise TypeError(f"attention takes real floats, not {query.dtype}")
    query, key, value = (beside(x, query, product_dtype(query.dtype)) for x in (query, key, value))
    misfit = ValueError(
        "attention takes a query (..., queries, width), a key (..., keys, width) and a value (..., keys, any), "
        f"not {query.shape}, {key.shape} and {value.shape}"
    )
    if min(query.ndim, key.ndim, value.ndim) < 2 + grouped:
        raise misfit
    if grouped:
        key, value = (repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if not (same(query.shape[-1], key.shape[-1]) and same(key.shape[-2], value.shape[-2])):
        raise misfit
    leading = broadcast_shapes(query.shape[:-2], key.shape[:-2], value.shape[:-2])
    operands: list[Any] = [value_of(_spread(x, (*leading, *x.shape[-2:]))) for x in (query, key, value)]

    scores = (*leading, query.shape[-2], key.shape[-2])
    operands.append(0 if mask is None else value_of(_lined_up(as_bias(mask, query, true_hides=False), scores)))
    if checked_rate(dropout):
        operands.append(value_of((draw_uniform(scores[:-1], np.float64, query.device) * 2.0**53).astype(np.uint64)))
    else:
        operands.append(0)
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else scale
    return [*operands, Scoring(float(scale), bool(causal), float(dropout))]


def _spread(x: Tensor, shape: Shape) -> Tensor:
    return x if same(x.shape, shape) else broadcast_to(x, shape)


def _lined_up(bias: Tensor, scores: Shape) -> Tensor:
    shape = (1,) * (len(scores) - bias.ndim) + bias.shape
    if len(shape) > len(scores) or not all(same(n, 1) or same(n, full) for n, full in zip(shape, scores, strict=True)):
        raise ValueError(f"an attention mask of shape {bias.shape} does not broadcast to the scores' shape {scores}")
    return bias.reshape(shape)
