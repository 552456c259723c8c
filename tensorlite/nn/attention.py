"""Multi-head attention, and the transformer's encoder."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import reduce
from operator import add
from typing import Any

from tensorlite.core.sizes import same
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn import init
from tensorlite.nn.containers import ModuleList
from tensorlite.nn.dense import Dropout, Linear
from tensorlite.nn.layer import Layer, new_parameter
from tensorlite.nn.module import Module
from tensorlite.nn.normalization import LayerNorm
from tensorlite.ops.joining import split
from tensorlite.ops.neural.arguments import beside
from tensorlite.ops.neural.attention import as_bias, attention_with_weights
from tensorlite.ops.neural.dense import checked_rate

_ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu}


class MultiheadAttention(Layer):
    """Attention in `num_heads` heads, between projections of the inputs and of the result."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_heads < 1 or embed_dim % num_heads:
            raise ValueError(f"num_heads={num_heads} must divide embed_dim={embed_dim}")
        self.embed_dim = embed_dim
        self.num_heads = num_heads
        self.head_dim = embed_dim // num_heads
        self.dropout = checked_rate(dropout)
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim
        self.batch_first = batch_first

        def projection(rows: int, columns: int) -> Tensor:
            return init.xavier_uniform_(new_parameter((rows, columns), device, dtype))

        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = projection(3 * embed_dim, embed_dim) if packed else None
        self.q_proj_weight = None if packed else projection(embed_dim, embed_dim)
        self.k_proj_weight = None if packed else projection(embed_dim, self.kdim)
        self.v_proj_weight = None if packed else projection(embed_dim, self.vdim)
        self.in_proj_bias = new_parameter((3 * embed_dim,), device, dtype) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: ArrayLike,
        key: ArrayLike,
        value: ArrayLike,
        key_padding_mask: ArrayLike = None,
        need_weights: bool = True,
        attn_mask: ArrayLike = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output, shaped like `query`, and the attention weights or None.

        Args:
            query: `(length, batch, embed_dim)`, or with `batch_first` `(batch, length, embed_dim)`, or with no batch.
            key: Laid out like the query, with its own length.
            value: Laid out like the key.
            key_padding_mask: `(batch, keys)`. A boolean mask is true for what is hidden; a float one is added.
            need_weights: Return the weights, whose memory is quadratic in the length.
            attn_mask: `(queries, keys)` or `(batch * num_heads, queries, keys)`, with the same meaning.
            average_attn_weights: Return the mean of the heads' weights.
            is_causal: Hide from each query the keys after its own position. It needs no mask.
        """
        projected = self._project(query, key, value)
        ranks = {x.ndim for x in projected}
        if ranks not in ({2}, {3}):
            raise ValueError(f"query, key and value all have 2 axes or all have 3, not {[x.ndim for x in projected]}")
        single = ranks == {2}
        query, key, value = (self._as_heads(x) for x in projected)
        if not same(query.shape[0], key.shape[0]):
            raise ValueError(f"the query's batch is {query.shape[0]} and the key's {key.shape[0]}; see batch_first")
        mask = self._mask(query, key, attn_mask, key_padding_mask, single)
        dropout = self.dropout if self.training else 0.0
        weights = None
        if need_weights:
            heads, weights = attention_with_weights(query, key, value, mask, dropout, is_causal)
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights[0] if single else weights
        else:
            heads = F.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal)
        merged = heads.transpose((0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3))
        return self.out_proj(merged.reshape(projected[0].shape)), weights

    def _project(self, query: ArrayLike, key: ArrayLike, value: ArrayLike) -> list[Tensor]:
        if self.in_proj_weight is not None and query is key is value:
            return split(F.linear(query, self.in_proj_weight, self.in_proj_bias), 3, -1)
        separate = [self.q_proj_weight, self.k_proj_weight, self.v_proj_weight]
        weights = separate if self.in_proj_weight is None else split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else split(self.in_proj_bias, 3)
        return [F.linear(*arguments) for arguments in zip((query, key, value), weights, biases, strict=True)]

    def _as_heads(self, x: Tensor) -> Tensor:
        """Return the view `(batch, heads, length, head_dim)`."""
        x = x[None] if x.ndim == 2 else x if self.batch_first else x.swapaxes(0, 1)
        return x.reshape(*x.shape[:2], self.num_heads, self.head_dim).swapaxes(1, 2)

    def _mask(self, query: Tensor, key: Tensor, pairs: ArrayLike, padding: ArrayLike, single: bool) -> Tensor | None:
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


class TransformerEncoderLayer(Module):
    """Self-attention and then a feed-forward network, each with dropout, a residual and a `LayerNorm`.

    The norms follow the residual sums, or with `norm_first` precede the blocks.
    """

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(f"activation is 'relu', 'gelu' or a function, not {activation!r}")
        shared = {"bias": bias, "device": device, "dtype": dtype}
        self.self_attn = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm_first = norm_first
        self.norm1 = LayerNorm(d_model, layer_norm_eps, **shared)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, **shared)
        self.dropout1 = Dropout(dropout)
        self.dropout2 = Dropout(dropout)
        self.activation: Any = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def forward(
        self,
        src: ArrayLike,
        src_mask: ArrayLike = None,
        src_key_padding_mask: ArrayLike = None,
        is_causal: bool = False,
    ) -> Tensor:
        def attend(x: Tensor) -> Tensor:
            return self.dropout1(self.self_attn(x, x, x, src_key_padding_mask, False, src_mask, is_causal=is_causal)[0])

        def feed_forward(x: Tensor) -> Tensor:
            return self.dropout2(self.linear2(self.dropout(self.activation(self.linear1(x)))))

        x = beside(src, self.linear1.weight, self.linear1.weight.dtype)
        for block, norm in ((attend, self.norm1), (feed_forward, self.norm2)):
            x = x + block(norm(x)) if self.norm_first else norm(x + block(x))
        return x


class TransformerEncoder(Module):
    """Copies of one encoder layer, which start with the same weights, and then `norm` if given."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers = num_layers
        self.norm = norm

    def forward(
        self, src: ArrayLike, mask: ArrayLike = None, src_key_padding_mask: ArrayLike = None, is_causal: bool = False
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal)
        return src if self.norm is None else self.norm(src)
