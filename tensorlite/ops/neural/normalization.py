"""Normalisation. Statistics are found in float32 or wider, and a result has the dtype of the weight, if any."""

from __future__ import annotations

import math

import numpy as np

from tensorlite.core.dtypes import DType
from tensorlite.core.modes import UNTAPED
from tensorlite.core.sizes import Shape, same
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.arguments import as_shape
from tensorlite.ops.conversion import as_target, as_tensor
from tensorlite.ops.elementwise import maximum, sqrt
from tensorlite.ops.fusion import fuses
from tensorlite.ops.neural.arguments import Ints, beside, floating, in_dtype, per_channel, shaped, widened
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import broadcast_arrays, moveaxis
from tensorlite.primitives.neural.normalization import standardize


def _prepared(input: ArrayLike, weight: ArrayLike, *others: ArrayLike) -> tuple[Tensor, DType]:
    """Return the input to work on, and the dtype of the result."""
    input = as_tensor(input, weight, *others)
    dtype = floating(input if weight is None else weight).dtype
    return widened(in_dtype(input, dtype)), dtype


def _standardized(x: Tensor, axes: tuple[int, ...], eps: float) -> list[Tensor]:
    return [wrap(part) for part in standardize(value_of(x), axes=axes, eps=float(eps))]


def _per_channel_affine(x: Tensor, weight: ArrayLike, bias: ArrayLike, caller: str) -> Tensor:
    x = x if weight is None else x * per_channel(weight, x, f"{caller}'s weight")
    return x if bias is None else x + per_channel(bias, x, f"{caller}'s bias")


def _last_axes(x: Tensor, normalized_shape: Ints, caller: str) -> tuple[Shape, tuple[int, ...]]:
    shape = as_shape(normalized_shape)
    if not shape or not same(x.shape[-len(shape) :], shape):
        raise ValueError(f"{caller} needs an input whose shape ends in {shape}, not {x.shape}")
    return shape, tuple(range(x.ndim - len(shape), x.ndim))


def layer_norm(
    input: ArrayLike, normalized_shape: Ints, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5
) -> Tensor:
    """Standardise over the last axes, of `normalized_shape`, then scale and shift."""
    x, dtype = _prepared(input, weight, bias)
    return in_dtype(_layer_norm(x, *_last_axes(x, normalized_shape, "layer_norm"), weight, bias, eps), dtype)


@fuses
def _layer_norm(x: Tensor, shape: Shape, axes: Shape, weight: ArrayLike, bias: ArrayLike, eps: float) -> Tensor:
    x = _standardized(x, axes, eps)[0]
    x = x if weight is None else x * shaped(weight, x, shape, "layer_norm's weight")
    return x if bias is None else x + shaped(bias, x, shape, "layer_norm's bias")


def rms_norm(input: ArrayLike, normalized_shape: Ints, weight: ArrayLike = None, eps: float | None = None) -> Tensor:
    """Divide by the root mean square over the last axes, then scale. `eps` defaults to the float's own."""
    x, dtype = _prepared(input, weight)
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    return in_dtype(_rms_norm(x, *_last_axes(x, normalized_shape, "rms_norm"), weight, eps), dtype)


@fuses
def _rms_norm(x: Tensor, shape: Shape, axes: Shape, weight: ArrayLike, eps: float) -> Tensor:
    x = x * (1 / sqrt((x * x).mean(axes, keepdims=True) + eps))
    return x if weight is None else x * shaped(weight, x, shape, "rms_norm's weight")


def group_norm(
    input: ArrayLike, num_groups: int, weight: ArrayLike = None, bias: ArrayLike = None, eps: float = 1e-5
) -> Tensor:
    """Standardise each example's groups of channels, then scale and shift each channel."""
    x, dtype = _prepared(input, weight, bias)
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"group_norm cannot split the channels of shape {x.shape} into {num_groups} groups")
    return in_dtype(_group_norm(x, num_groups, weight, bias, eps), dtype)


@fuses
def _group_norm(x: Tensor, groups: int, weight: ArrayLike, bias: ArrayLike, eps: float) -> Tensor:
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:]))
    return _per_channel_affine(_standardized(grouped, (2,), eps)[0].reshape(x.shape), weight, bias, "group_norm")


@fuses
def _by_batch_statistics(x: Tensor, weight: ArrayLike, bias: ArrayLike, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    x, mean, variance = _standardized(x, (0, *range(2, x.ndim)), eps)
    return _per_channel_affine(x, weight, bias, "batch_norm"), mean, variance


@fuses
def _by_statistics(x: Tensor, mean: Tensor, variance: Tensor, weight: ArrayLike, bias: ArrayLike, eps: float) -> Tensor:
    return _per_channel_affine((x - mean) * (1 / sqrt(variance + eps)), weight, bias, "batch_norm")


def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike,
    running_var: ArrayLike,
    weight: ArrayLike = None,
    bias: ArrayLike = None,
    training: bool = False,
    momentum: ArrayLike = 0.1,
    eps: float = 1e-5,
    *,
    channels_last: bool = False,
) -> Tensor:
    """Standardise each channel, then scale and shift it.

    In training that uses the batch's own statistics, towards which the running ones, unless None, move in place by
    `momentum`. Otherwise it uses the running ones.
    """
    x, dtype = _prepared(input, running_mean if weight is None else weight, bias, running_mean, running_var)
    if x.ndim < 2:
        raise ValueError(f"batch_norm takes a batch and channels, not shape {x.shape}")
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm needs both running_mean and running_var, or in training neither")
    x = moveaxis(x, -1, 1) if channels_last else x
    if running_mean is not None:
        mean = per_channel(running_mean, x, f"for {x.shape[1]} channels, batch_norm's running_mean")
        variance = per_channel(running_var, x, f"for {x.shape[1]} channels, batch_norm's running_var")
    if training:
        count = x.shape[0] * math.prod(x.shape[2:])
        if same(count, 0) or same(count, 1):
            raise ValueError(f"batch_norm in training needs more than one value per channel, not shape {x.shape}")
        x, mean, variance = _by_batch_statistics(x, weight, bias, eps)
    else:
        x = _by_statistics(x, mean, variance, weight, bias, eps)
    if training and running_mean is not None:
        with UNTAPED:
            for running, seen in ((running_mean, mean), (running_var, variance * count / (count - 1))):
                running = as_target(running)
                running[...] = (1 - momentum) * running + (momentum * seen.ravel()).to(running.device)
    return in_dtype(moveaxis(x, 1, -1) if channels_last else x, dtype)


@implements()
def normalize(input: ArrayLike, p: float = 2.0, axis: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide by the `p`-norm along `axis`, or by `eps` where that is larger."""
    x, dtype = _prepared(input, None)
    return in_dtype(_normalized(x, p, axis, eps), dtype)


@fuses
def _normalized(x: Tensor, p: float, axis: Ints, eps: float) -> Tensor:
    if p == math.inf:
        norm = abs(x).max(axis, keepdims=True)
    else:
        total = (abs(x) ** p).sum(axis, keepdims=True)
        norm = where(total == 0, 0, where(total == 0, 1, total) ** (1 / p))  # A root has no slope at 0.
    return x / maximum(norm, eps)


@implements()
def cosine_similarity(x1: ArrayLike, x2: ArrayLike, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """Return the cosine of the angle between vectors that lie along `axis`."""
    x1, x2 = broadcast_arrays(beside(x1, x2), beside(x2, x1))
    return (normalize(x1, 2, axis, eps) * normalize(x2, 2, axis, eps)).sum(axis)
