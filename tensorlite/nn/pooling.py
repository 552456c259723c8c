"""Pooling layers. They take `(batch, channels, *extents)`, or with `channels_last` the channels at the end."""

from __future__ import annotations

from dataclasses import KW_ONLY
from typing import Any, ClassVar

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn.layer import Layer, settings
from tensorlite.ops.neural.arguments import Ints
from tensorlite.ops.neural.pooling import OutputSize


@settings
class _Pool(Layer):
    _function: ClassVar[Any]
    _: KW_ONLY
    channels_last: bool = False


@settings
class _MaxPool(_Pool):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    dilation: Ints = 1
    return_indices: bool = False
    ceil_mode: bool = False

    def forward(self, input: ArrayLike) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return self._function(input, *window, self.return_indices, channels_last=self.channels_last)


@settings
class _AvgPool(_Pool):
    kernel_size: Ints
    stride: Ints | None = None
    padding: Ints = 0
    ceil_mode: bool = False
    count_include_pad: bool = True
    divisor_override: int | None = None

    def forward(self, input: ArrayLike) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = self.count_include_pad, self.divisor_override
        return self._function(input, *window, *divisor, channels_last=self.channels_last)


@settings
class _AdaptivePool(_Pool):
    output_size: OutputSize

    def forward(self, input: ArrayLike) -> Tensor:
        return self._function(input, self.output_size, channels_last=self.channels_last)


class MaxPool1d(_MaxPool):
    """The largest element in each window, over one axis."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    """The largest element in each window, over two axes."""

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPool):
    """The largest element in each window, over three axes."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(_AvgPool):
    """The mean of each window, over one axis."""

    _function = staticmethod(F.avg_pool1d)


class AvgPool2d(_AvgPool):
    """The mean of each window, over two axes."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPool):
    """The mean of each window, over three axes."""

    _function = staticmethod(F.avg_pool3d)


class AdaptiveMaxPool1d(_AdaptivePool):
    """The largest element in each of `output_size` windows, over one axis."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptivePool):
    """The largest element in each of `output_size` windows, over two axes."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptivePool):
    """The largest element in each of `output_size` windows, over three axes."""

    _function = staticmethod(F.adaptive_max_pool3d)


class AdaptiveAvgPool1d(_AdaptivePool):
    """The mean of each of `output_size` windows, over one axis."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean of each of `output_size` windows, over two axes."""

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptivePool):
    """The mean of each of `output_size` windows, over three axes."""

    _function = staticmethod(F.adaptive_avg_pool3d)
