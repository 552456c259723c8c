"""Bringing a layer's arguments to one device, one dtype and one form."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tensorlite.core.dtypes import DType, is_inexact
from tensorlite.core.modes import current
from tensorlite.core.sizes import Shape, same
from tensorlite.handle.inplace import write_result
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.conversion import as_tensor, asarray
from tensorlite.ops.shapes import moveaxis
from tensorlite.primitives.neural.windows import summing_dtype
from tensorlite.primitives.pointwise import bounded

Ints = int | Sequence[int]
"""One number for all the spatial axes, or one for each."""


def beside(x: ArrayLike, other: ArrayLike, dtype: DType | None = None) -> Tensor:
    """Return `x` as a Tensor, in `dtype` if given. What is no Tensor yet goes to the device of `other`."""
    if not isinstance(x, Tensor):
        x = asarray(x, device=other.device if isinstance(other, Tensor) else None)
    return x if dtype is None else in_dtype(x, dtype)


def in_dtype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def floating(input: ArrayLike) -> Tensor:
    input = as_tensor(input)
    return input if is_inexact(input.dtype) else input.astype(float)


def widened(input: ArrayLike) -> Tensor:
    """Return floats of at least 32 bits, which long sums need."""
    input = floating(input)
    return input if input.dtype.itemsize > 2 else input.astype(summing_dtype(input.dtype))


def product_dtype(own: DType) -> DType:
    """Return the dtype that a layer with weights of this one multiplies in. `autocast` spares 64-bit ones."""
    lowered = current().autocast
    return own if lowered is None or own.itemsize > 4 else lowered


def factors(input: ArrayLike, weight: ArrayLike, bias: ArrayLike) -> tuple[Tensor, Tensor]:
    """Return an input and a weight, ready to be multiplied."""
    weight = floating(as_tensor(weight, input, bias))
    dtype = product_dtype(weight.dtype)
    return beside(input, weight, dtype), in_dtype(weight, dtype)


def shaped(x: ArrayLike, like: Tensor, shape: Shape, what: str) -> Tensor:
    """Return an argument that must have one shape, with the dtype and device of `like`."""
    x = beside(x, like, like.dtype)
    if not same(x.shape, shape):
        raise ValueError(f"{what} must have shape {shape}, not {x.shape}")
    return x


def per_channel(x: ArrayLike, images: Tensor, what: str) -> Tensor:
    """Return one number for each channel, shaped to broadcast against `(batch, channels, ...)`."""
    return shaped(x, images, images.shape[1:2], what).reshape(images.shape[1], *(1,) * (images.ndim - 2))


def in_range(indices: Tensor, count: Any, what: str) -> Tensor:
    """Return integers, which raise an IndexError unless they are all from 0 to `count - 1`."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{what} must be an integer, not {indices.dtype}")
    return wrap(bounded(value_of(indices.astype(int, copy=False)), low=0, high=count - 1, what=what))


def finished(input: ArrayLike, result: Tensor, inplace: bool) -> Tensor:
    """Return `result`, or with `inplace` return `input` once it holds that."""
    if not inplace or not isinstance(input, Tensor) or is_scalar(input):
        return result
    write_result(input, value_of(result), "inplace=True")
    return input


def per_axis(setting: Ints, ndim: int, what: str, least: int = 1) -> tuple[int, ...]:
    """Return a setting as an integer for each of `ndim` axes."""
    numbers = tuple(map(operator.index, setting if isinstance(setting, Sequence) else [setting]))
    if len(numbers) not in (1, ndim) or min(numbers) < least:
        raise ValueError(f"{what} is one integer of at least {least}, or one for each of {ndim} axes, not {setting}")
    return numbers * (ndim // len(numbers))


class Images:
    """Takes an input to the form `(batch, channels, *extents)`, and a result back to the input's form."""

    def __init__(self, input: Tensor, ndim: int, channels_last: bool, caller: str) -> None:
        if input.ndim not in (ndim + 1, ndim + 2):
            raise ValueError(
                f"{caller} takes channels and {ndim} spatial axes, with or without a batch, not shape {input.shape}"
            )
        self.single = input.ndim == ndim + 1
        self.channels_last = channels_last
        input = input[None] if self.single else input
        self.batch = moveaxis(input, -1, 1) if channels_last else input

    def restore(self, result: Tensor) -> Tensor:
        result = moveaxis(result, 1, -1) if self.channels_last else result
        return result[0] if self.single else result
