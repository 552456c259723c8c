"""Multi-head attention: projecting the inputs, splitting them into heads, and merging the masks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add

from tensorlite.core.sizes import same
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.joining import split
from tensorlite.ops.neural.attention import as_bias, attention_with_weights, scaled_dot_product_attention
from tensorlite.ops.neural.dense import linear


def multi_head_attention_forward(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: ArrayLike,
    in_proj_bias: ArrayLike,
    bias_k: None,
    bias_v: None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: ArrayLike,
    out_proj_bias: ArrayLike,
    training: bool = True,
    key_padding_mask: ArrayLike = None,
    need_weights: bool = True,
    attn_mask: ArrayLike = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: ArrayLike = None,
    k_proj_weight: ArrayLike = None,
    v_proj_weight: ArrayLike = None,
    *,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Return what `nn.MultiheadAttention` with these weights returns, for inputs `(length, batch, features)`."""
    if bias_k is not None or bias_v is not None or add_zero_attn:
        raise NotImplementedError("bias_k, bias_v and add_zero_attn are not supported; append that key and value")
    packed = None if use_separate_proj_weight else in_proj_weight
    projected = project(query, key, value, packed, (q_proj_weight, k_proj_weight, v_proj_weight), in_proj_bias)
    width = projected[0].shape[-1]
    if width != embed_dim_to_check or num_heads < 1 or width % num_heads:
        raise ValueError(f"the width {width} must be {embed_dim_to_check}, and num_heads={num_heads} must divide it")
    merged, weights = attend_in_heads(
        projected,
        num_heads,
        attn_mask,
        key_padding_mask,
        dropout=dropout_p if training else 0.0,
        is_causal=is_causal,
        batch_first=False,
        need_weights=need_weights,
        average=average_attn_weights,
    )
    return linear(merged, out_proj_weight, out_proj_bias), weights


def project(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    packed: ArrayLike,
    separate: Sequence[ArrayLike],
    bias: ArrayLike,
) -> list[Tensor]:
    """Return the three inputs times the thirds of `packed`, or if that is None times the `separate` weights."""
    if packed is not None and query is key is value:
        return split(linear(query, packed, bias), 3, -1)
    weights = separate if packed is None else split(packed, 3)
    biases = [None] * 3 if bias is None else split(bias, 3)
    return [linear(*arguments) for arguments in zip((query, key, value), weights, biases, strict=True)]


def attend_in_heads(
    projected: Sequence[Tensor],
    count: int,
    pairs: ArrayLike,
    padding: ArrayLike,
    *,
    dropout: float,
    is_causal: bool,
    batch_first: bool,
    need_weights: bool,
    average: bool,
) -> tuple[Tensor, Tensor | None]:
    """Return the outputs of `count` heads side by side, and the attention weights or None."""
    ranks = {x.ndim for x in projected}
    if ranks not in ({2}, {3}):
        raise ValueError(f"query, key and value all have 2 axes or all have 3, not {[x.ndim for x in projected]}")
    single = ranks == {2}
    query, key, value = (_as_heads(x, count, batch_first) for x in projected)
    if not same(query.shape[0], key.shape[0]):
        raise ValueError(f"the query's batch is {query.shape[0]} and the key's {key.shape[0]}; see batch_first")
    mask = _mask(query, key, pairs, padding, single)
    weights = None
    if need_weights:
        heads, weights = attention_with_weights(query, key, value, mask, dropout, is_causal)
        weights = weights.mean(1) if average else weights
        weights = weights[0] if single else weights
    else:
        heads = scaled_dot_product_attention(query, key, value, mask, dropout, is_causal)
    merged = heads.transpose((0, 2, 1, 3) if batch_first else (2, 0, 1, 3))
    return merged.reshape(projected[0].shape), weights


def _as_heads(x: Tensor, count: int, batch_first: bool) -> Tensor:
    """Return the view `(batch, heads, length, head_dim)`."""
    x = x[None] if x.ndim == 2 else x if batch_first else x.swapaxes(0, 1)
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _mask(query: Tensor, key: Tensor, pairs: ArrayLike, padding: ArrayLike, single: bool) -> Tensor | None:
    batch, heads, queries, keys = *query.shape[:3], key.shape[2]
    biases = []
    if pairs is not None:
        bias = as_bias(pairs, query, true_hides=True)
        shapes = (queries, keys), (batch * heads, queries, keys)
        if not any(same(bias.shape, shape) for shape in shapes):
            raise ValueError(f"attn_mask must have shape {shapes[0]} or {shapes[1]}, not {bias.shape}")
        biases.append(bias.reshape(batch, heads, queries, keys) if bias.ndim == 3 else bias)
    if padding is not None:
        bias, shape = as_bias(padding, query, true_hides=True), (keys,) if single else (batch, keys)
        if not same(bias.shape, shape):
            raise ValueError(f"key_padding_mask must have shape {shape}, not {bias.shape}")
        biases.append(bias.reshape(batch, 1, 1, keys))
    return reduce(add, biases) if biases else None
