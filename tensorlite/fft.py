"""`numpy.fft`, with gradients."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, device_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import along
from tensorlite.ops.conversion import as_tensor, asarray
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.joining import concatenate
from tensorlite.ops.results import into
from tensorlite.ops.tiling import roll
from tensorlite.primitives import fourier

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip
__dir__ = __all__.copy

Sizes = Sequence[int] | None


def _checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in fourier.OPPOSITE:
        raise ValueError(f"Invalid norm value {norm!r}; should be 'backward', 'ortho' or 'forward'")
    return norm or "backward"


def _negative_axis(a: Tensor, axis: int) -> int:
    return normalize_axis_index(axis, a.ndim) - a.ndim


def _checked_length(n: Any, default: Any) -> Any:
    n = default if n is None else operator.index(n)
    if type(n) is int and n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified")
    return n


def _resize_axis(a: Tensor, length: Any, axis: int) -> Value:
    """Cut an axis or fill it with zeros, and give the elements at least single precision."""
    size = a.shape[axis]
    if not same(size, length):
        a = a[along(a.ndim + axis, slice(length))]
        if size < length:
            shape = list(a.shape)
            shape[axis] = length - size
            a = concatenate([a, zeros_like(a, shape=shape)], axis)
    return as_dtype(value_of(a), np.dtype(float) if a.dtype.kind in "biu" else np.promote_types(a.dtype, np.float32))


def _complex_transform(a: ArrayLike, n: int | None, axis: int, norm: str | None, inverse: bool) -> Value:
    a = as_tensor(a)
    axis = _negative_axis(a, axis)
    return fourier.fft(
        _resize_axis(a, _checked_length(n, a.shape[axis]), axis), axis=axis, norm=_checked_norm(norm), inverse=inverse
    )


@delegates(np.fft.fft)
def fft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Return the discrete Fourier transform of `n` points along `axis`."""
    return into(out, _complex_transform(a, n, axis, norm, inverse=False), "fft")


@delegates(np.fft.ifft)
def ifft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `fft`."""
    return into(out, _complex_transform(a, n, axis, norm, inverse=True), "ifft")


@delegates(np.fft.rfft)
def rfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Return the transform of real points at the frequencies that are not negative."""
    a = as_tensor(a)
    axis = _negative_axis(a, axis)
    n = _checked_length(n, a.shape[axis])
    if a.dtype.kind == "c":
        raise TypeError(f"rfft needs real points, not {a.dtype}; fft takes complex ones")
    return into(out, fourier.rfft(_resize_axis(a, n, axis), axis=axis, norm=_checked_norm(norm)), "rfft")


@delegates(np.fft.irfft)
def irfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `rfft`, giving `n` real points."""
    a = as_tensor(a)
    axis = _negative_axis(a, axis)
    n = _checked_length(n, 2 * (a.shape[axis] - 1))
    half = _resize_axis(a, n // 2 + 1, axis)
    half = as_dtype(half, np.promote_types(half.dtype, np.complex64))
    return into(out, fourier.irfft(half, n=n, axis=axis, norm=_checked_norm(norm)), "irfft")


@delegates(np.fft.hfft)
def hfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Return the real transform of a Hermitian signal, given its first half."""
    return irfft(as_tensor(a).conj(), n, axis, fourier.OPPOSITE[_checked_norm(norm)], out)


@delegates(np.fft.ihfft)
def ihfft(a: ArrayLike, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `hfft`."""
    return into(out, value_of(rfft(a, n, axis, fourier.OPPOSITE[_checked_norm(norm)]).conj()), "ihfft")


def _passes(a: Tensor, s: Sizes, axes: Sizes) -> list[tuple[Any, int]]:
    """Return the number of points, or None for the default, and the axis of each transform along one axis."""
    axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    if s is not None and len(s) != len(axes):
        raise ValueError(f"the shape {s} and the axes {axes} have different lengths")
    sizes: Sequence[Any] = [None] * len(axes) if s is None else s
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes, strict=True)]


def _apply_passes(transform: Any, a: Tensor, passes: Sequence[tuple[Any, int]], norm: str | None) -> Tensor:
    for n, axis in passes:
        a = transform(a, n, axis, norm)
    return a


@delegates(np.fft.fftn)
def fftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None, out: Any = None) -> Tensor:
    """Return the transform of `s` points along several axes, by default all."""
    a = as_tensor(a)
    passes = _passes(a, s, axes)
    return into(out, value_of(_apply_passes(fft, a, passes[::-1], norm)), "fftn") if passes else a


@delegates(np.fft.ifftn)
def ifftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `fftn`."""
    a = as_tensor(a)
    passes = _passes(a, s, axes)
    return into(out, value_of(_apply_passes(ifft, a, passes[::-1], norm)), "ifftn") if passes else a


@delegates(np.fft.rfftn)
def rfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None, out: Any = None) -> Tensor:
    """Return `fftn` of real points, without the negative frequencies along the last of the axes."""
    a = as_tensor(a)
    passes = _passes(a, s, axes)
    return into(out, value_of(_apply_passes(fft, rfft(a, *passes[-1], norm), passes[-2::-1], norm)), "rfftn")


@delegates(np.fft.irfftn)
def irfftn(a: ArrayLike, s: Sizes = None, axes: Sizes = None, norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `rfftn`."""
    a = as_tensor(a)
    passes = _passes(a, s, axes)
    return irfft(_apply_passes(ifft, a, passes[:-1], norm), *passes[-1], norm, out)


@delegates(np.fft.fft2)
def fft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = None, out: Any = None) -> Tensor:
    """Return `fftn` along the last two axes."""
    return fftn(a, s, axes, norm, out)


@delegates(np.fft.ifft2)
def ifft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `fft2`."""
    return ifftn(a, s, axes, norm, out)


@delegates(np.fft.rfft2)
def rfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = None, out: Any = None) -> Tensor:
    """Return `rfftn` along the last two axes."""
    return rfftn(a, s, axes, norm, out)


@delegates(np.fft.irfft2)
def irfft2(a: ArrayLike, s: Sizes = None, axes: Sizes = (-2, -1), norm: str | None = None, out: Any = None) -> Tensor:
    """Undo `rfft2`."""
    return irfftn(a, s, axes, norm, out)


def _shift(x: ArrayLike, axes: Axis, direction: int) -> Tensor:
    x = as_tensor(x)
    chosen = range(x.ndim) if axes is None else np.atleast_1d(axes).tolist()
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], tuple(chosen))


@delegates(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: Axis = None) -> Tensor:
    """Move the frequency 0 to the middle."""
    return _shift(x, axes, 1)


@delegates(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: Axis = None) -> Tensor:
    """Undo `fftshift`."""
    return _shift(x, axes, -1)


def _frequencies(cycles: np.ndarray, n: int, d: ArrayLike, device: Any, dtype: Any) -> Tensor:
    if not isinstance(n, int | np.integer):
        raise ValueError(f"n should be an integer, not {type(n).__name__}")
    return asarray(asarray(cycles, device=device or device_of([d])) * (1.0 / (n * d)), dtype)


def fftfreq(n: int, d: ArrayLike = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    """Return the frequencies of `fft` for `n` points that are `d` apart."""
    return _frequencies(np.fft.ifftshift(np.arange(n) - n // 2), n, d, device, dtype)


def rfftfreq(n: int, d: ArrayLike = 1.0, device: Any = None, *, dtype: Any = None) -> Tensor:
    """Return the frequencies of `rfft` for `n` points that are `d` apart."""
    return _frequencies(np.arange(n // 2 + 1), n, d, device, dtype)
