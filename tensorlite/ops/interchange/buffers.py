"""Tensors from memory that belongs to something else."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.device import device as find_device
from tensorlite.core.modes import current
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.ops.creation import array, asarray

__all__ = ["from_dlpack", "frombuffer", "fromstring"]

_DLPACK_CUDA = 2


@implements(np.frombuffer)
def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, *, like: Any = None) -> Tensor:
    """Return a vector that shares the memory of an object such as a `bytearray`."""
    _note_foreign_memory("frombuffer")
    return asarray(np.frombuffer(buffer, dtype, count, offset))


@implements(np.fromstring)
def fromstring(string: str | bytes, dtype: Any = float, count: int = -1, *, sep: str, like: Any = None) -> Tensor:
    """Return the vector of the numbers that `sep` separates in a text."""
    return array(np.fromstring(string, dtype, count, sep=sep))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a Tensor that shares the memory of another library's array, unless `copy` or `device` says otherwise."""
    if not isinstance(x, Tensor):
        _note_foreign_memory("from_dlpack")
        kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, None)
        if kind == _DLPACK_CUDA:
            gpu = find_device(f"cuda:{number}")
            x = wrap_array(Value(gpu.from_dlpack(x), gpu, None, None, SHARED))
        else:
            x = np.from_dlpack(x, copy=False if copy is False else None)
    return asarray(x, device=device, copy=copy)


def _note_foreign_memory(name: str) -> None:
    if current().recorder is not None:
        current().recorder.object(f"it calls {name}, whose memory can change unseen; call that outside")
