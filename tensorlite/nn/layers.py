"""The layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn.module import Module, Parameter
from tensorlite.ops import neural
from tensorlite.ops.creation import asarray
from tensorlite.ops.random import generator


class Linear(Module):
    """`input @ weight.T + bias`. Both start uniform within `1 / sqrt(in_features)` of 0."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        bound = in_features**-0.5 if in_features > 0 else 0.0

        def uniform(*shape: int) -> Parameter:
            draws = generator().uniform(-bound, bound, shape)
            return Parameter(asarray(draws, np.float32 if dtype is None else dtype, device=device))

        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features) if bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        return neural.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class ReLU(Module):
    """`maximum(input, 0)`. `inplace` is accepted and changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, input: ArrayLike) -> Tensor:
        return neural.relu(input)
