"""Activations as layers."""

from __future__ import annotations

from typing import Any

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn.layer import Layer, new_tensor, settings
from tensorlite.nn.module import Parameter


@settings
class ReLU(Layer):
    """`maximum(input, 0)`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.relu(input, self.inplace)


@settings
class ReLU6(Layer):
    """Limits the elements to the range from 0 to 6."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.relu6(input, self.inplace)


@settings
class LeakyReLU(Layer):
    """Multiplies the negative elements by `negative_slope`."""

    negative_slope: float = 0.01
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)


@settings
class ELU(Layer):
    """`alpha * (exp(input) - 1)` for the negative elements."""

    alpha: float = 1.0
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.elu(input, self.alpha, self.inplace)


@settings
class SELU(Layer):
    """The multiple of `ELU` that keeps a mean of 0 and a variance of 1."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.selu(input, self.inplace)


@settings
class GELU(Layer):
    """`input` times the normal distribution function there, which "tanh" approximates."""

    approximate: str = "none"

    def forward(self, input: ArrayLike) -> Tensor:
        return F.gelu(input, self.approximate)


@settings
class SiLU(Layer):
    """`input * sigmoid(input)`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.silu(input, self.inplace)


@settings
class Mish(Layer):
    """`input * tanh(softplus(input))`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.mish(input, self.inplace)


@settings
class Softplus(Layer):
    """`log(1 + exp(beta * input)) / beta`."""

    beta: float = 1.0
    threshold: float = 20.0

    def forward(self, input: ArrayLike) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class Softsign(Layer):
    """`input / (1 + abs(input))`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.softsign(input)


class Sigmoid(Layer):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.sigmoid(input)


class LogSigmoid(Layer):
    """The logarithm of `Sigmoid`."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.logsigmoid(input)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: ArrayLike) -> Tensor:
        return F.tanh(input)


@settings
class Hardtanh(Layer):
    """Limits the elements to a range."""

    min_val: float = -1.0
    max_val: float = 1.0
    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.hardtanh(input, self.min_val, self.max_val, self.inplace)


@settings
class Hardsigmoid(Layer):
    """`relu6(input + 3) / 6`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


@settings
class Hardswish(Layer):
    """`input * hardsigmoid(input)`."""

    inplace: bool = False

    def forward(self, input: ArrayLike) -> Tensor:
        return F.hardswish(input, self.inplace)


@settings
class GLU(Layer):
    """The first half along `axis`, times the sigmoid of the second."""

    axis: int = -1

    def forward(self, input: ArrayLike) -> Tensor:
        return F.glu(input, self.axis)


@settings
class Softmax(Layer):
    """`exp(input)`, scaled to sum to 1 along `axis`."""

    axis: int = -1

    def forward(self, input: ArrayLike) -> Tensor:
        return F.softmax(input, self.axis)


@settings
class LogSoftmax(Layer):
    """The logarithm of `Softmax`."""

    axis: int = -1

    def forward(self, input: ArrayLike) -> Tensor:
        return F.log_softmax(input, self.axis)


class PReLU(Layer):
    """`LeakyReLU` that learns one slope, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self.weight = Parameter(new_tensor((num_parameters,), init, device, dtype))

    def forward(self, input: ArrayLike) -> Tensor:
        return F.prelu(input, self.weight)
