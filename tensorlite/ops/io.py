"""Reading and writing NumPy's file formats, and sharing memory with other libraries."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.device import device as find_device
from tensorlite.core.modes import prevent_recording
from tensorlite.core.nests import map_leaves
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.ops.conversion import array, asarray
from tensorlite.ops.host import from_numpy_if_numeric, to_numpy

__all__ = [
    "from_dlpack", "frombuffer", "fromfile", "fromstring", "genfromtxt", "loadtxt", "savetxt", "savez",
    "savez_compressed",
]  # fmt: skip


def _on_files(original: Any, doc: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        name = original.__name__
        prevent_recording(f"it calls {name}, which uses a file")
        return map_leaves(from_numpy_if_numeric, original(*to_numpy(args, name), **to_numpy(kwargs, name)))

    functools.update_wrapper(function, original, ("__name__", "__qualname__"), ())
    function.__doc__ = f"{doc}, as `numpy.{original.__name__}` does."
    return implements(original)(function)


loadtxt = _on_files(np.loadtxt, "Read a table of numbers from a text file")
genfromtxt = _on_files(np.genfromtxt, "Read a table, in which values may be missing, from a text file")
fromfile = _on_files(np.fromfile, "Read the numbers in a raw binary file")
savetxt = _on_files(np.savetxt, "Write a vector or a matrix to a text file")
savez = _on_files(np.savez, "Write several arrays to one `.npz` file")
savez_compressed = _on_files(np.savez_compressed, "Write several arrays to one compressed `.npz` file")
_on_files(np.save, "Write an array to a `.npy` file")  # Only for `np.save`, since `tl.save` writes checkpoints.
_DLPACK_CUDA = 2


@implements(np.frombuffer)
def frombuffer(buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, *, like: Any = None) -> Tensor:
    """Return a vector that shares the memory of an object such as a `bytearray`."""
    prevent_recording("it calls frombuffer, whose memory can change unseen; call that outside")
    return asarray(np.frombuffer(buffer, dtype, count, offset), like=like)


@implements(np.fromstring)
def fromstring(string: str | bytes, dtype: Any = float, count: int = -1, *, sep: str, like: Any = None) -> Tensor:
    """Return the vector of the numbers that `sep` separates in a text."""
    return array(np.fromstring(string, dtype, count, sep=sep), like=like)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return a Tensor that shares the memory of another library's array, unless `copy` or `device` says otherwise."""
    if not isinstance(x, Tensor):
        prevent_recording("it calls from_dlpack, whose memory can change unseen; call that outside")
        kind, number = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else (None, None)
        if kind == _DLPACK_CUDA:
            gpu = find_device(f"cuda:{number}")
            x = wrap_array(Value(gpu.from_dlpack(x), gpu, None, None, SHARED))
        else:
            x = np.from_dlpack(x, copy=False if copy is False else None)
    return asarray(x, device=device, copy=copy)
