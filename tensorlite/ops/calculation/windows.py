"""The windows that taper a signal, and the Bessel function behind Kaiser's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.calculation.common import floating, run
from tensorlite.ops.creation import array, as_tensor, ones
from tensorlite.primitives.numerics import modified_bessel

__all__ = ["bartlett", "blackman", "hamming", "hanning", "i0", "kaiser"]


@implements(np.i0)
def i0(x: ArrayLike) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return run(modified_bessel, floating(x), order=0)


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
