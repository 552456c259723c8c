"""Reading and writing NumPy's file formats. NumPy does the work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.modes import current
from tensorlite.core.nests import map_leaves
from tensorlite.handle.table import implements
from tensorlite.ops.interchange.host import from_numpy, to_numpy

__all__ = ["fromfile", "genfromtxt", "loadtxt", "savetxt", "savez", "savez_compressed"]


def _on_files(original: Any, doc: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if current().recorder is not None:
            current().recorder.object(f"it calls {original.__name__}, which uses a file")
        name = original.__name__
        return map_leaves(from_numpy, original(*to_numpy(args, name), **to_numpy(kwargs, name)))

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
