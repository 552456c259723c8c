"""Multi-head attention, and the transformer's encoder."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn import init
from tensorlite.nn.containers import ModuleList
from tensorlite.nn.dense import Dropout, Linear
from tensorlite.nn.layer import Layer, new_parameter
from tensorlite.nn.module import Module
from tensorlite.nn.normalization import LayerNorm
from tensorlite.ops.neural.arguments import beside
from tensorlite.ops.neural.dense import checked_rate
from tensorlite.ops.neural.multihead import attend_in_heads, project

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
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        projected = project(query, key, value, self.in_proj_weight, separate, self.in_proj_bias)
        merged, weights = attend_in_heads(
            projected,
            self.num_heads,
            attn_mask,
            key_padding_mask,
            dropout=self.dropout if self.training else 0.0,
            is_causal=is_causal,
            batch_first=self.batch_first,
            need_weights=need_weights,
            average=average_attn_weights,
        )
        return self.out_proj(merged), weights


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
