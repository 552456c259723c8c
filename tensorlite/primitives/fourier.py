"""Discrete Fourier transforms along one axis, which is counted from the end. `norm` is NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.device import Kernel
from tensorlite.core.dtypes import real_dtype
from tensorlite.core.primitive import Primitive, Rule
from tensorlite.core.value import Spec

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""For each `norm`, the one under which the opposite transform has the same factor."""


def _transform(name: str, infer: Rule, vjp: Rule, kernel: Callable[[Any], Kernel]) -> Primitive:
    primitive: Primitive = Primitive(
        name,
        "x",
        infer=infer,
        vjp=[vjp],
        batch=lambda size, batched, x, **params: primitive(x, **params),
        kernel=kernel,
        support=lambda xp, kept, shape, axis, **params: xp.sum(kept, axes=(kept.ndim + axis,), keepdims=True),
    )
    return primitive


def _resized(x: Spec, axis: int, length: int, dtype: Any) -> Spec:
    shape = list(x.shape)
    shape[axis] = length
    return Spec(tuple(shape), dtype)


def _scale_paired(xp: Any, spectrum: Any, factor: float, n: int, axis: int) -> Any:
    """Multiply by `factor` those frequencies of half a spectrum that also stand for their negatives."""
    frequency = xp.reshape(xp.real(xp.iota(spectrum, size=n // 2 + 1)), shape=(n // 2 + 1, *(1,) * (-1 - axis)))
    return xp.where((frequency > 0) & (frequency < n / 2), factor * spectrum, spectrum)


def _rfft_vjp(xp: Any, g: Any, *, like: Any, axis: int, norm: str) -> Any:
    n = like.shape[axis]
    return xp.irfft(_scale_paired(xp, xp.conjugate(g), 0.5, n, axis), n=n, axis=axis, norm=OPPOSITE[norm])


def _irfft_vjp(xp: Any, g: Any, *, n: int, axis: int, norm: str) -> Any:
    return _scale_paired(xp, xp.conjugate(xp.rfft(g, axis=axis, norm=OPPOSITE[norm])), 2, n, axis)


fft = _transform(
    "fft",
    lambda x, **params: Spec(x.shape, np.promote_types(x.dtype, np.complex64)),
    lambda xp, g, *, axis, norm, inverse: xp.fft(g, axis=axis, norm=norm, inverse=inverse),  # Its matrix is symmetric.
    lambda xp: lambda x, axis, norm, inverse: (xp.fft.ifft if inverse else xp.fft.fft)(x, None, axis, norm),
)
rfft = _transform(
    "rfft",
    lambda x, axis, norm: _resized(x, axis, x.shape[axis] // 2 + 1, np.promote_types(x.dtype, np.complex64)),
    _rfft_vjp,
    lambda xp: xp.fft.rfft,
)
irfft = _transform(
    "irfft", lambda x, n, axis, norm: _resized(x, axis, n, real_dtype(x.dtype)), _irfft_vjp, lambda xp: xp.fft.irfft
)
"""Takes exactly `n // 2 + 1` complex numbers, and returns `n` real ones."""
