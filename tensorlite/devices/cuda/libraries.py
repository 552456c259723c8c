"""The kernels that are cuSOLVER's, cuFFT's or Thrust's, with NumPy's broadcasting and errors."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np

from tensorlite.core.device import Kernel
from tensorlite.primitives.linalg.algebra import fit_for_svd


def _raising(message: str, function: Kernel, *operands: Any, **params: Any) -> Any:
    """By default CuPy ignores a factorization that fails."""
    try:
        with cupyx.errstate(linalg="raise"):
            return function(*operands, **params)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(message) from error


def _cholesky(a: Any, upper: bool) -> Any:
    lower = cupy.linalg.cholesky(a.swapaxes(-1, -2) if upper else a)
    return lower.swapaxes(-1, -2).copy() if upper else lower


def _solve(solver: Kernel, a: Any, b: Any, **params: Any) -> Any:
    """CuPy wants the same stack on both sides."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return solver(*(cupy.broadcast_to(x, (*stack, *x.shape[-2:])).copy() for x in (a, b)), **params)


def _substitute(a: Any, b: Any, lower: bool, unit: bool) -> Any:
    if not unit and (a.diagonal(0, -2, -1) == 0).any():
        raise np.linalg.LinAlgError("singular matrix: the triangle has a 0 on its diagonal")
    return importlib.import_module("cupyx.scipy.linalg").solve_triangular(a, b, lower=lower, unit_diagonal=unit)


def _eigenvalues(function: Kernel, a: Any, lower: bool) -> Any:
    return _raising("Eigenvalues did not converge", function, a, "L" if lower else "U")


def _singular_values(a: Any, full: bool = False, vectors: bool = True) -> Any:
    return _raising("SVD did not converge", cupy.linalg.svd, fit_for_svd(cupy, a), full, vectors)


def _irfft(x: Any, n: int, axis: int, norm: str) -> Any:
    """NumPy ignores the imaginary parts at frequencies 0 and n / 2. With cuFFT they spoil the result, at some sizes."""
    x = x.copy()
    spectrum = x.swapaxes(axis, -1).imag
    spectrum[..., 0] = 0
    if n % 2 == 0:
        spectrum[..., n // 2] = 0
    return cupy.fft.irfft(x, n, axis, norm)


def _search(x: Any, table: Any, side: str) -> Any:
    if x.ndim == 1:
        return cupy.searchsorted(table, x, side)
    return cupy.stack([_search(*pair, side) for pair in zip(x, table, strict=True)])


_INEXACT = {
    "cholesky": partial(_raising, "Matrix is not positive definite", _cholesky),
    "solve": partial(_raising, "Singular matrix", partial(_solve, cupy.linalg.solve)),
    "inv": partial(_raising, "Singular matrix", cupy.linalg.inv),
    "solve_triangular": partial(_solve, _substitute),
    "qr": lambda a, complete: cupy.linalg.qr(a, "complete" if complete else "reduced"),
    "det": cupy.linalg.det,
    "slogdet": cupy.linalg.slogdet,
    "eigh": partial(_eigenvalues, cupy.linalg.eigh),
    "eigvalsh": partial(_eigenvalues, cupy.linalg.eigvalsh),
    "svd": _singular_values,
    "svdvals": partial(_singular_values, vectors=False),
    "fft": lambda x, axis, norm, inverse: (cupy.fft.ifft if inverse else cupy.fft.fft)(x, None, axis, norm),
    "rfft": cupy.fft.rfft,
    "irfft": _irfft,
}
_ORDERED = {
    "sort": lambda x, **params: cupy.sort(x),
    "argsort": lambda x, **params: cupy.argsort(x),  # It is always stable.
    "searchsorted": _search,
}

KERNELS: dict[str, tuple[Kernel, str]] = {
    **{name: (kernel, "fdFD") for name, kernel in _INEXACT.items()},
    **{name: (kernel, "bhilqBHILQfd") for name, kernel in _ORDERED.items()},
}
"""Each with the letters of the dtypes that it takes. Other dtypes, and empty arrays, are left to NumPy."""
