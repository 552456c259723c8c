"""Convolution layers. They take `(batch, channels, *extents)`, or with `channels_last` the channels at the end."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn.layer import Layer, fill_uniform, new_parameter
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.neural.arguments import Ints, per_axis
from tensorlite.ops.neural.convolution import window_for

_CONVOLUTIONS = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSES = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


class _Filters(Layer):
    """The settings and the weights that a convolution and its transpose have in common."""

    _ndim: ClassVar[int]
    weight: Tensor
    bias: Tensor | None

    def _configure(self, inputs: int, outputs: int, size: Ints, stride: Ints, dilation: Ints, groups: int) -> None:
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(f"groups={groups} must divide both in_channels={inputs} and out_channels={outputs}")
        self.in_channels = inputs
        self.out_channels = outputs
        self.kernel_size = per_axis(size, self._ndim, "kernel_size")
        self.stride = per_axis(stride, self._ndim, "stride")
        self.dilation = per_axis(dilation, self._ndim, "dilation")
        self.groups = groups

    def _make_weights(self, rows: int, columns: int, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = new_parameter((rows, columns // self.groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter((self.out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        fill_uniform(math.prod(self.weight.shape[1:]), self.weight, self.bias)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        *,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ValueError(f"padding_mode is 'zeros', 'reflect', 'replicate' or 'circular', not {padding_mode!r}")
        window_for(self.kernel_size, stride, padding, dilation)  # So that a bad setting is refused now.
        self.padding = padding if isinstance(padding, str) else per_axis(padding, self._ndim, "padding", 0)
        self.padding_mode = padding_mode
        self.channels_last = channels_last
        self._make_weights(out_channels, in_channels, bias, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        padding: Ints | str = self.padding
        if self.padding_mode != "zeros":
            pairs = window_for(self.kernel_size, self.stride, padding, self.dilation).padding
            amounts = [amount for pair in reversed(pairs) for amount in pair]
            input = as_tensor(input, self.weight)
            input, padding = F.pad(input, [0, 0, *amounts] if self.channels_last else amounts, self.padding_mode), 0
        geometry = self.stride, padding, self.dilation, self.groups
        return _CONVOLUTIONS[self._ndim](input, self.weight, self.bias, *geometry, channels_last=self.channels_last)


class _ConvTranspose(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        *,
        device: Any = None,
        dtype: Any = None,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self._configure(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = per_axis(padding, self._ndim, "padding", 0)
        self.output_padding = per_axis(output_padding, self._ndim, "output_padding", 0)
        self.channels_last = channels_last
        self._make_weights(in_channels, out_channels, bias, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return _TRANSPOSES[self._ndim](input, self.weight, self.bias, *geometry, channels_last=self.channels_last)


class Conv1d(_Conv):
    """A convolution over `(batch, channels, length)`."""

    _ndim = 1


class Conv2d(_Conv):
    """A convolution over `(batch, channels, height, width)`."""

    _ndim = 2


class Conv3d(_Conv):
    """A convolution over `(batch, channels, depth, height, width)`."""

    _ndim = 3


class ConvTranspose1d(_ConvTranspose):
    """The adjoint of `Conv1d`."""

    _ndim = 1


class ConvTranspose2d(_ConvTranspose):
    """The adjoint of `Conv2d`."""

    _ndim = 2


class ConvTranspose3d(_ConvTranspose):
    """The adjoint of `Conv3d`."""

    _ndim = 3
