"""Normalisation layers. Their weights start at 1, and their biases at 0."""

from __future__ import annotations

from typing import Any, ClassVar

from tensorlite.core.sizes import Shape
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn import init
from tensorlite.nn.layer import Layer, new_parameter, new_tensor
from tensorlite.ops.arguments import as_shape
from tensorlite.ops.neural.arguments import Ints, beside


class _Norm(Layer):
    def _make_weights(self, shape: Shape, weight: bool, bias: bool, device: Any, dtype: Any) -> None:
        self.weight = new_parameter(shape, device, dtype) if weight else None
        self.bias = new_parameter(shape, device, dtype) if weight and bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter, start in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, start)


class LayerNorm(_Norm):
    """Standardises over the last axes, of `normalized_shape`, then scales and shifts."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._make_weights(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides by the root mean square over the last axes, of `normalized_shape`, then scales."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = as_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self._make_weights(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Standardises each example's groups of channels, then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"num_groups={num_groups} must divide num_channels={num_channels}")
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine
        self._make_weights((num_channels,), affine, True, device, dtype)

    def forward(self, input: ArrayLike) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _BatchNorm(_Norm):
    """With `momentum=None`, the running statistics are plain averages over all the batches so far."""

    _ranks: ClassVar[tuple[int, ...]]
    running_mean: Any
    running_var: Any
    num_batches_tracked: Any

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self.channels_last = channels_last
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, new_tensor((num_features,), 0, device, dtype) if track_running_stats else None)
        self.register_buffer("num_batches_tracked", new_tensor((), 0, device, int) if track_running_stats else None)
        self._make_weights((num_features,), affine, True, device, dtype)

    def reset_running_stats(self) -> None:
        if self.running_mean is not None:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def forward(self, input: ArrayLike) -> Tensor:
        input = beside(input, self.running_mean if self.weight is None else self.weight)
        if input.ndim not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ValueError(f"{type(self).__name__} takes an input with {ranks} axes, not one of shape {input.shape}")
        own_statistics = self.training or self.running_mean is None
        updating = self.training and self.track_running_stats and self.running_mean is not None
        mean, variance = (self.running_mean, self.running_var) if updating or not own_statistics else (None, None)
        momentum = 1 / (self.num_batches_tracked + 1) if updating and self.momentum is None else self.momentum
        result = F.batch_norm(
            input,
            mean,
            variance,
            self.weight,
            self.bias,
            own_statistics,
            momentum,
            self.eps,
            channels_last=self.channels_last,
        )
        if updating:
            self.num_batches_tracked[...] = self.num_batches_tracked + 1
        return result


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of `(batch, channels)` or `(batch, channels, length)`, then scales and shifts it."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardises each channel of `(batch, channels, height, width)`, then scales and shifts it."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardises each channel of `(batch, channels, depth, height, width)`, then scales and shifts it."""

    _ranks = (5,)
