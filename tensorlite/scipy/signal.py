"""The convolutions and correlations of `scipy.signal`, with gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from tensorlite.fft import fftn, ifftn, irfftn, rfftn
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor
from tensorlite.ops.arguments import as_axes
from tensorlite.ops.calculus import convolve as convolve_vectors
from tensorlite.ops.conversion import as_tensors, copy
from tensorlite.ops.creation import full_like
from tensorlite.ops.elementwise import rint
from tensorlite.ops.padding import pad
from tensorlite.ops.shapes import flip
from tensorlite.scipy.forwarding import forward_to_scipy, names_in_scipy

__getattr__ = forward_to_scipy(__name__)
__dir__ = names_in_scipy(__name__)

_MOST_DIRECT_TAPS = 32
_MOST_DIRECT_TAPS_IN_A_ROW = 512
_BOUNDARIES = {
    "fill": None,
    "pad": None,
    "wrap": "wrap",
    "circular": "wrap",
    "symm": "symmetric",
    "symmetric": "symmetric",
}


def _pair(name: str, in1: ArrayLike, in2: ArrayLike, ndim: int | None = None) -> tuple[Tensor, Tensor]:
    a, b = as_tensors(in1, in2)
    if a.ndim != b.ndim or ndim not in (None, a.ndim):
        raise ValueError(f"{name} needs inputs with {ndim or 'equally many'} axes, not {a.shape} and {b.shape}")
    dtype = np.result_type(a.dtype, b.dtype)
    return a.astype(dtype, copy=False), b.astype(dtype, copy=False)


def _window(mode: str, first: Sequence[int], second: Sequence[int]) -> list[slice]:
    """Return the part of the full convolution that a mode keeps, given the lengths along the convolved axes."""
    pairs = list(zip(first, second, strict=True))
    if mode == "full":
        return [slice(0, n + k - 1) for n, k in pairs]
    if mode == "same":
        return [slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs]
    if mode != "valid":
        raise ValueError(f"mode is 'full', 'same' or 'valid', not {mode!r}")
    if any(n < k for n, k in pairs) and any(n > k for n, k in pairs):
        raise ValueError(f"for 'valid' mode, one of {first} and {second} must be at least as large in every dimension")
    return [slice(min(n, k) - 1, max(n, k)) for n, k in pairs]


def _direct(a: Tensor, b: Tensor, window: Sequence[slice], boundary: str | None = None, fill: ArrayLike = 0) -> Tensor:
    """Add up a shifted copy of `a` for each element of `b`, which takes no memory beyond the result's."""
    if not b.size:
        raise ValueError(f"cannot convolve with an empty array of shape {b.shape}")
    widths = [(k - 1, k - 1) for k in b.shape]
    padded = pad(a, widths, boundary) if boundary else pad(a, widths, constant_values=fill)
    taps = flip(b)
    total: Any = None
    for shift in np.ndindex(b.shape):
        moved = tuple([slice(part.start + by, part.stop + by) for part, by in zip(window, shift, strict=True)])
        term = taps[shift] * padded[moved]
        total = term if total is None else total + term
    return total


def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axis = None) -> Tensor:
    """Convolve along `axes`, by default all, through the Fourier transform. The other axes broadcast."""
    a, b = _pair("fftconvolve", in1, in2)
    if a.ndim == 0:
        return a * b
    if 0 in (a.size, b.size):
        return full_like(a, 0, float, shape=0)
    chosen = as_axes(axes, a.ndim)
    long = [axis for axis in chosen if 1 not in (a.shape[axis], b.shape[axis])]
    kept = _window(mode, [a.shape[axis] for axis in long], [b.shape[axis] for axis in long])
    if long:
        real = a.dtype.kind != "c"
        forward, inverse = (rfftn, irfftn) if real else (fftn, ifftn)
        sizes = [next_fast_len(a.shape[axis] + b.shape[axis] - 1, real) for axis in long]
        whole = inverse(forward(a, sizes, long) * forward(b, sizes, long), sizes, long)
    else:
        whole = a * b
    window = dict(zip(long, kept, strict=True))
    if mode == "same":
        margins = {axis: (whole.shape[axis] - n) // 2 for axis, n in enumerate(a.shape) if axis not in long}
        window.update({axis: slice(margin, margin + a.shape[axis]) for axis, margin in margins.items()})
    return copy(whole[tuple([window.get(axis, slice(None)) for axis in range(a.ndim)])])


def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: Axis = None) -> Tensor:
    """Convolve along `axes`. This is `fftconvolve`, which gives the same result as SciPy's overlap-add method."""
    return fftconvolve(in1, in2, mode, axes)


def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Tensor:
    """Convolve two arrays with equally many axes. "auto" takes the Fourier transform for large arrays of floats."""
    a, b = _pair("convolve", in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is 'auto', 'direct' or 'fft', not {method!r}")
    window = _window(mode, a.shape, b.shape)
    exact = a.dtype.kind in "biu"
    most = _MOST_DIRECT_TAPS_IN_A_ROW if a.ndim == 1 else _MOST_DIRECT_TAPS
    if method == "fft" or (method == "auto" and not exact and min(a.size, b.size) > most):
        result = fftconvolve(a, b, mode)
        return (rint(result) if exact else result).astype(a.dtype, copy=False)
    if a.ndim == 1:
        return convolve_vectors(a, b, mode) if mode == "valid" else convolve_vectors(a, b)[window[0]]
    return _direct(a, b, window) if a.size >= b.size else _direct(b, a, window)


def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Tensor:
    """Convolve `in1` with the conjugate of `in2` reversed."""
    a, b = _pair("correlate", in1, in2)
    return convolve(a, flip(b.conj()), mode, method)


def _convolve_2d(a: Tensor, b: Tensor, mode: str, window: list[slice], boundary: str, fill: ArrayLike) -> Tensor:
    if boundary not in _BOUNDARIES:
        raise ValueError(f"boundary is 'fill', 'wrap' or 'symm', not {boundary!r}")
    if mode == "valid" and a.size < b.size:
        a, b = b, a
    return _direct(a, b, window, _BOUNDARIES[boundary], fill)


def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Tensor:
    """Convolve two matrices. Beyond its edges `in1` is filled, wraps around, or is mirrored."""
    a, b = _pair("convolve2d", in1, in2, 2)
    return _convolve_2d(a, b, mode, _window(mode, a.shape, b.shape), boundary, fillvalue)


def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: str = "full", boundary: str = "fill", fillvalue: ArrayLike = 0
) -> Tensor:
    """Correlate two matrices. Beyond its edges `in1` is filled, wraps around, or is mirrored."""
    a, b = _pair("correlate2d", in1, in2, 2)
    window = _window(mode, a.shape, b.shape)
    if mode == "same":  # SciPy centres an even length one element later here than in `correlate`.
        window = [slice(k // 2, k // 2 + n) for n, k in zip(a.shape, b.shape, strict=True)]
    return _convolve_2d(a, flip(b.conj()), mode, window, boundary, fillvalue)
