"""Checking and converting the arguments and results of the linear algebra functions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import same
from tensorlite.core.value import Spec
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.results import run


def lapack_operands(name: str, *arrays: ArrayLike) -> list[Tensor]:
    """Return Tensors on one device, in the one dtype of LAPACK's that holds them all."""
    device = device_of(arrays)
    values = [as_value(array, None, device) for array in arrays]
    kinds = [np.dtype(float) if value.dtype.kind in "biu" else value.dtype for value in values]
    for kind in kinds:
        if kind.char not in "fdFD":
            raise TypeError(f"array type {kind} is unsupported in {name}; cast it to float32 or float64")
    return [wrap(as_dtype(value, np.result_type(*kinds))) for value in values]


def check_matrices(name: str, a: Tensor, square: bool = True) -> None:
    """Raise a LinAlgError unless `a` is a matrix or a stack of them."""
    if a.ndim < 2:
        raise LinAlgError(f"{name} needs an array that is at least two-dimensional, not shape {a.shape}")
    if square and not same(a.shape[-2], a.shape[-1]):
        raise LinAlgError(f"{name} needs matrices that are square, not shape {a.shape}")


def as_matrices(name: str, a: ArrayLike, square: bool = True) -> Tensor:
    """Return a stack of matrices that LAPACK can take."""
    (stack,) = lapack_operands(name, a)
    check_matrices(name, stack, square)
    return stack


def run_solver(name: str, primitive: Primitive, a: Tensor, b: Tensor, **params: Any) -> Tensor:
    """Apply a solver to one vector, or to a stack of matrices whose columns are right sides."""
    if b.ndim == 0 or not same(a.shape[-2], b.shape[-2 if b.ndim > 1 else 0]):
        raise ValueError(f"{name} with matrices of shape {a.shape} cannot take a right side of shape {b.shape}")
    return run(primitive, a, b[:, None], **params)[..., 0] if b.ndim == 1 else run(primitive, a, b, **params)


def adjoint(a: Tensor) -> Tensor:
    """Return the conjugate transpose of each matrix."""
    return a.conj().mT


def value_or(condition: Tensor, otherwise: bool) -> bool:
    """Read a condition that decides a result's shape or dtype, or where it has no value (`vmap`) assume one."""
    return otherwise if isinstance(value_of(condition).data, Spec) else bool(condition)


def real_if_possible(given: Tensor, result: Tensor, *others: Tensor) -> list[Tensor]:
    """Drop the imaginary parts where a real matrix has a real `result`, as NumPy and SciPy do."""
    if given.dtype.kind != "c" and value_or((result.imag == 0).all(), otherwise=False):
        return [part.real.copy() for part in (result, *others)]
    return [result, *others]


def is_finite(a: Any, *args: Any, **kwargs: Any) -> bool:
    """Say whether NumPy's singular value decomposition is sure to end, as for an infinite matrix it is not."""
    return bool(np.isfinite(a).all())
