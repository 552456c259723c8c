"""Decompositions, eigenvalues and determinants."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.delegation import delegates
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.linalg.arguments import adjoint, as_matrices, real_if_possible
from tensorlite.ops.results import run
from tensorlite.ops.selection import take_along_axis, where
from tensorlite.primitives.linalg import determinants, factorizations, spectra

_EIG_IS_COMPLEX = np.linalg.eigvals(np.empty((0, 0))).dtype.kind == "c"
"""Older NumPys drop imaginary parts of 0, and newer ones never do."""


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@implements(np.linalg.det)
def det(a: ArrayLike) -> Tensor:
    """Return the determinant. Its first two derivatives hold for singular matrices too."""
    return run(determinants.det, as_matrices("det", a))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> SlogdetResult:
    """Return the sign of the determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*run(determinants.slogdet, as_matrices("slogdet", a)))


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Tensor:
    """Return the triangular factor of a positive definite matrix. A symmetric matrix gets a symmetric gradient."""
    return run(factorizations.cholesky, as_matrices("cholesky", a), upper=bool(upper))


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Return orthonormal columns and an upper triangle whose product is `a`."""
    a = as_matrices("qr", a, square=False)
    if mode not in ("reduced", "complete", "r"):
        return run_in_numpy(np.linalg.qr, (a, mode), {})
    factors = QRResult(*run(factorizations.qr, a, complete=mode == "complete"))
    return factors.R if mode == "r" else factors


def _is_lower(UPLO: str) -> bool:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {UPLO!r}")
    return UPLO.upper() == "L"


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> EighResult:
    """Return the ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    A gradient that flows through the vectors is NaN if an eigenvalue is repeated.
    """
    return EighResult(*run(spectra.eigh, as_matrices("eigh", a), lower=_is_lower(UPLO)))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Tensor:
    """Return the ascending eigenvalues of a Hermitian matrix."""
    return run(spectra.eigvalsh, as_matrices("eigvalsh", a), lower=_is_lower(UPLO))


def _as_numpys_eig(a: Tensor, *results: Tensor) -> list[Tensor]:
    return list(results) if _EIG_IS_COMPLEX else real_if_possible(a, *results)


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> EigResult:
    """Return the eigenvalues, and the right eigenvectors as columns. Under `vmap` they are always complex."""
    a = as_matrices("eig", a)
    return EigResult(*_as_numpys_eig(a, *run(spectra.eig, a)))


@delegates(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Tensor:
    """Return the eigenvalues. Under `vmap` they are always complex."""
    # Without vectors LAPACK may find the values in another order, which the gradient could not follow.
    a = as_matrices("eigvals", a)
    return _as_numpys_eig(a, run(spectra.eig, a)[0])[0]


def _hermitian_svd(a: Tensor, compute_uv: bool) -> Any:
    values, vectors = eigh(a) if compute_uv else (eigvalsh(a), None)
    sizes = abs(values)
    order = np.argsort(sizes.detach())[..., ::-1]
    s = take_along_axis(sizes, order)
    if vectors is None:
        return s
    u = take_along_axis(vectors, order[..., None, :])
    return SVDResult(u, s, adjoint(where(take_along_axis(values, order)[..., None, :] < 0, -u, u)))


@implements(np.linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """Return `U, S, Vh` with `(U * S) @ Vh == a`, or `S` alone.

    A gradient that flows through the vectors is NaN if a singular value is repeated.
    """
    a = as_matrices("svd", a, square=False)
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    return SVDResult(*run(spectra.svd, a, full=bool(full_matrices))) if compute_uv else run(spectra.svdvals, a)


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Tensor:
    """Return the descending singular values."""
    return svd(x, compute_uv=False)
