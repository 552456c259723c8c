"""The windows that taper a signal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import array, as_tensor
from tensorlite.ops.creation import ones
from tensorlite.ops.mathematical import i0

__all__ = ["bartlett", "blackman", "hamming", "hanning", "kaiser"]


def _window(original: Any) -> Callable[..., Tensor]:
    def window(M: int) -> Tensor:
        return array(original(np.asarray(M)[()]))

    window.__name__ = window.__qualname__ = original.__name__
    window.__doc__ = f"Return the {original.__name__.title()} window of `M` points."
    return window


bartlett, blackman, hamming, hanning = map(_window, (np.bartlett, np.blackman, np.hamming, np.hanning))


def kaiser(M: int, beta: ArrayLike) -> Tensor:
    """Return the Kaiser window of `M` points, which a larger `beta` narrows."""
    length, beta = float(M), as_tensor(beta)
    if beta.ndim:
        raise ValueError(f"kaiser needs one number as beta, not shape {beta.shape}")
    dtype = np.result_type(np.float64, beta.dtype, getattr(M, "dtype", float))
    beta = beta.astype(dtype)
    if length == 1:
        return ones(1, dtype, device=beta.device)
    middle = (length - 1) / 2
    return i0(beta * np.sqrt(1 - ((np.arange(length) - middle) / middle) ** 2)) / i0(beta)
