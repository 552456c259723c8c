"""The affine layer, embeddings, dropout, and layers that only rearrange."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

from numpy.lib.array_utils import normalize_axis_index

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn import init
from tensorlite.nn.layer import Layer, fill_uniform, new_parameter, settings
from tensorlite.nn.module import Module, Parameter
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.neural.arguments import Ints
from tensorlite.ops.neural.dense import checked_rate, padding_row


class Linear(Layer):
    """`input @ weight.T + bias`. Both start uniform within `1 / sqrt(in_features)` of 0."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = new_parameter((out_features, in_features), device, dtype)
        self.bias = new_parameter((out_features,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniform(self.in_features, self.weight, self.bias)

    def forward(self, input: ArrayLike) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A table of vectors, which start standard normal. The one at `padding_idx` starts at 0 and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, num_embeddings)
        self.weight = new_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: ArrayLike, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """Return a layer that holds a copy of a matrix."""
        weight = Parameter(embeddings, requires_grad=not freeze)
        if weight.ndim != 2:
            raise ValueError(f"an embedding is a matrix, not an array of shape {weight.shape}")
        layer = cls(weight.shape[0], 0, padding_idx)
        layer.embedding_dim, layer.weight = weight.shape[1], weight
        return layer

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.data[self.padding_idx])

    def forward(self, input: ArrayLike) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


@settings
class _Dropout(Layer):
    p: float = 0.5
    inplace: bool = False

    def __post_init__(self) -> None:
        checked_rate(self.p)


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p`, and divides the others by `1 - p`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """`Dropout` of whole channels of `(batch, channels, length)`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """`Dropout` of whole channels of `(batch, channels, height, width)`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Identity(Module):
    """Returns its input. It takes and ignores any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


@settings
class Flatten(Layer):
    """Merges the axes from `start_axis` to `end_axis`, inclusive."""

    start_axis: int = 1
    end_axis: int = -1

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input)
        start, stop = normalize_axis_index(self.start_axis, x.ndim), normalize_axis_index(self.end_axis, x.ndim) + 1
        if start >= stop:
            raise ValueError(f"Flatten's start_axis {self.start_axis} comes after its end_axis in shape {x.shape}")
        return x.reshape((*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]))


@settings
class Unflatten(Layer):
    """Splits one axis into several."""

    axis: int
    unflattened_size: Sequence[int]

    def forward(self, input: ArrayLike) -> Tensor:
        x = as_tensor(input)
        axis = normalize_axis_index(self.axis, x.ndim)
        return x.reshape((*x.shape[:axis], *self.unflattened_size, *x.shape[axis + 1 :]))


@settings
class Upsample(Layer):
    """Resizes the spatial axes, as `functional.interpolate` does."""

    size: Ints | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool | None = None

    def forward(self, input: ArrayLike) -> Tensor:
        return F.interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)
