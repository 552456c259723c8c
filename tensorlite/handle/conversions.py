"""A Tensor as an ndarray, a Python number, text or bytes."""

from __future__ import annotations

import math
import operator
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.core.value import Spec, Value
from tensorlite.handle.attributes import Attributes, note_effect
from tensorlite.handle.host_access import concretize, lend, peek, refuse_dropping, share
from tensorlite.handle.memory import is_scalar, value_of

_DLPACK_CPU = (1, 0)


class Conversions(Attributes):
    """The part of Tensor that leaves for Python and NumPy."""

    __slots__ = ()

    def numpy(self) -> np.ndarray:
        """Return an ndarray that shares this memory, or a copy if this needs a gradient or is not on the CPU."""
        return share(self, ".numpy()")

    def item(self, *index: Any) -> Any:
        """Return one element as a Python number."""
        return peek(value_of(self), ".item()").item(*index)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return peek(value_of(self), ".tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        refuse_dropping(value_of(self), "converting to an ndarray", "call .numpy() to leave the tape")
        if copy:
            return np.array(peek(value_of(self), "converting to an ndarray"), dtype)
        return np.asarray(share(self, "converting to an ndarray"), dtype, copy=copy)

    def __float__(self) -> float:
        refuse_dropping(
            value_of(self),
            "float(), which math and Matplotlib call too,",
            "call .item() or .detach() to leave the tape",
        )
        return float(peek(value_of(self), "float()"))

    def __complex__(self) -> complex:
        refuse_dropping(value_of(self), "complex()", "call .item() to leave the tape")
        return complex(peek(value_of(self), "complex()"))

    def __bool__(self) -> bool:
        return concretize(value_of(self), bool, "a branch")

    def __int__(self) -> int:
        return concretize(value_of(self), int, "int()")

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer Tensor can stand for an integer, not {self.dtype}{self.shape}")
        return concretize(value_of(self), operator.index, "using a Tensor as an integer")

    def __floor__(self) -> int:
        return math.floor(self.item())

    def __ceil__(self) -> int:
        return math.ceil(self.item())

    def __trunc__(self) -> int:
        return math.trunc(self.item())

    def __hash__(self) -> int:
        return hash(self.item()) if is_scalar(self) else id(self) >> 4

    def __repr__(self) -> str:
        return _represent(value_of(self))

    def __str__(self) -> str:
        return _show(value_of(self))

    def __format__(self, spec: str) -> str:
        return format(peek(value_of(self), "printing"), spec) if spec else str(self)

    def __dlpack__(self, /, *, copy: bool | None = None, **options: Any) -> Any:
        refuse_dropping(value_of(self), "exporting through DLPack", "call .detach() to leave the tape")
        if self.device.dlpack:
            if (lent := lend(self, "exporting through DLPack")) is None and copy is False:
                raise BufferError("this Tensor's memory cannot be shared: it is a scalar, read-only or on the tape")
            if lent is None or copy:
                lent = self.device.namespace.copy(value_of(self).data)
            return lent.__dlpack__(**options)
        array = share(self, "exporting through DLPack")
        if copy is False and not is_scalar(self) and array.flags.owndata:
            raise BufferError("this Tensor's memory cannot be shared: it needs a gradient, or is not on the CPU")
        return array.__dlpack__(copy=copy, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack or _DLPACK_CPU

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.device.dlpack:
            raise AttributeError(f"a Tensor on {self.device} has no __cuda_array_interface__; move it with .to('cuda')")
        refuse_dropping(value_of(self), "__cuda_array_interface__", "call .detach() to leave the tape")
        # Whoever reads this holds only the Tensor, so nothing would keep a copy alive.
        if (lent := lend(self, "__cuda_array_interface__")) is None:
            raise BufferError("this Tensor's memory cannot be shared; pass x.detach().reshape(-1).copy()")
        return dict(lent.__cuda_array_interface__)

    def _bytes(self, how: str) -> np.ndarray:
        """Return an ndarray over this very memory, for a use that no gradient could follow."""
        refuse_dropping(value_of(self), how, "call .detach() to leave the tape")
        array = share(self, how)
        # A write to a copy must not seem to work.
        array.flags.writeable &= not array.flags.owndata
        return array

    @property
    def ctypes(self) -> Any:
        """The memory as the ctypes module takes it."""
        return self._bytes(".ctypes").ctypes

    def tobytes(self, order: Any = "C") -> bytes:
        """Return the raw bytes of the elements."""
        return peek(value_of(self), ".tobytes()").tobytes(order)

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """Write the elements to a file: as raw bytes, or as text if there is a `sep`."""
        note_effect("writes a file")
        np.asarray(peek(value_of(self), ".tofile()")).tofile(fid, sep, format)

    def dumps(self) -> bytes:
        """Return the pickle of this Tensor."""
        return pickle.dumps(self)

    def dump(self, file: Any) -> None:
        """Write the pickle of this Tensor to a path or an open file."""
        note_effect("writes a file")
        write = Path(file).write_bytes if isinstance(file, str | os.PathLike) else file.write
        write(self.dumps())


class tensor(np.ndarray):
    """NumPy starts a repr with the name of the class, and lines the rows up behind it."""


def _represent(value: Value) -> str:
    extras = [f"device='{value.device}'"] * (value.device.name != "cpu") + ["requires_grad=True"] * bool(value.node)
    if isinstance(value.data, Spec):
        return f"tensor({', '.join([f'shape={value.shape}', f'dtype={value.dtype}', *extras])})"
    text = repr(np.asarray(peek(value, "printing")).view(tensor)).replace("dtype(bfloat16)", "bfloat16")
    return ", ".join([text[:-1], *extras]) + ")"


def _show(value: Value) -> str:
    return _represent(value) if isinstance(value.data, Spec) else str(peek(value, "printing"))
