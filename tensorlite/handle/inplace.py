"""Putting a finished result into an existing Tensor, for `out=` and the in-place operators."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.errors import describe
from tensorlite.core.sizes import broadcast_shapes, same
from tensorlite.core.value import Value
from tensorlite.handle.memory import Handle, value_of, write
from tensorlite.handle.operands import as_dtype


def write_result(target: Handle, result: Value, name: str, casting: Any = "same_kind") -> None:
    """Write `result`, which no handle holds, over all of `target`."""
    shape, dtype = value_of(target).shape, value_of(target).dtype
    if result.data.dtype != dtype:
        try:
            np.add.resolve_dtypes((result.dtype, result.dtype, dtype), casting=casting)
        except TypeError as error:
            # NumPy's own exception, which takes its wording from the ufunc that it names.
            error.ufunc = getattr(np, name) if isinstance(getattr(np, name, None), np.ufunc) else np.add  # type: ignore[attr-defined]
            raise
        result = as_dtype(result, dtype)
    fits = same(result.data.shape, shape)
    if not fits and not same(broadcast_shapes(result.shape, shape), shape):
        raise ValueError(f"{name} cannot put its {describe(result)} result into an output of shape {shape}")
    write(target, result, fresh=fits)
