"""The dtypes that a Tensor may hold, and how Python numbers meet them."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.floats import Float
from tensorlite.core.sizes import Size

DType = np.dtype[Any]

NUMBERS = frozenset({bool, int, float, complex, Size, Float})
"""Operand types that stay as they are, and so are weak under NumPy 2's promotion."""


def checked(dtype: Any) -> DType:
    """Return `dtype` as a NumPy dtype in the machine's byte order, or refuse it by name."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        dtype = bfloat16()
    elif type(dtype) is int:
        raise TypeError(f"{dtype} is no dtype; a shape is one tuple, as in zeros((2, 3))")
    result: DType = np.dtype(dtype)
    if result.kind not in "biufc" and not is_bfloat16(result):
        raise TypeError(f"a Tensor holds bool, integer, float or complex values, not dtype {result}")
    return result if result.isnative else result.newbyteorder("=")


def bfloat16() -> Any:
    """Return the bfloat16 scalar type, whose package is too slow to import at start-up."""
    import ml_dtypes

    return ml_dtypes.bfloat16


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def is_inexact(dtype: DType) -> bool:
    """Say whether values of a supported dtype can have a gradient."""
    return dtype.kind in "fcV"


def real_dtype(dtype: DType) -> DType:
    """Return the dtype of a complex number's parts. Any other dtype is its own."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def dtype_of(operand: Any) -> Any:
    """Return an operand's dtype in the form that `ufunc.resolve_dtypes` takes."""
    kind = type(operand)
    if kind not in NUMBERS:
        return operand.dtype
    return np.dtype(bool) if kind is bool else operand.kind if kind in (Size, Float) else kind


def result_type(*operands: Any) -> DType:
    """Return the dtype that arrays and weak Python numbers promote to."""
    return np.result_type(
        *(x.kind() if type(x) in (Size, Float) else x if type(x) in NUMBERS else x.dtype for x in operands)
    )
