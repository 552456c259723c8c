"""What a Tensor says about its shape, dtype and memory."""

from __future__ import annotations

import gc
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.dtypes import DType
from tensorlite.core.modes import TAPED, current
from tensorlite.core.sizes import Shape
from tensorlite.core.value import SHARED, Value, is_writeable, layout_of
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import Handle, Root, View, follow, is_leaf, is_scalar, link, replace, root_of, value_of
from tensorlite.handle.torch_hints import is_being_called
from tensorlite.primitives.shapes import reshape


class Attributes(Handle):
    """The part of Tensor that describes it."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return (self._value or self._refresh()).data.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        new = np.broadcast_to(False, self.shape).reshape(shape).shape
        if layout_of(value_of(self)).reshape(new) is None:
            raise AttributeError(f"shape {new} takes a copy of this Tensor; write x = x.reshape({new})")
        step = reshape, {"shape": new}
        if type(self._memory) is View:
            note_effect("changes a Tensor's shape")
            with TAPED:
                self._value = follow(value_of(self), [step])
            link(self, self, [step])
        else:
            self._become(lambda: follow(value_of(self), [step]), "set the shape of", "x = x.reshape(shape)")

    @property
    def dtype(self) -> DType:
        """The type of the elements, as a NumPy dtype."""
        return (self._value or self._refresh()).data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return (self._value or self._refresh()).data.ndim

    @property
    def size(self) -> int:
        """The number of elements."""
        if is_being_called():
            raise TypeError("size is the number of elements, as in NumPy: write x.shape, or x.shape[0] for x.size(0)")
        return value_of(self).data.size

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes of all the elements."""
        return self.size * self.itemsize

    @property
    def device(self) -> Device:
        """Where the elements live. It compares equal to its name, such as "cpu"."""
        return value_of(self).device

    @property
    def base(self) -> Any:
        """The Tensor that this is a view of, if any."""
        return self._memory.root if type(self._memory) is View else None

    @property
    def strides(self) -> tuple[int, ...]:
        """The bytes from one element to the next along each axis."""
        return tuple([stride * self.itemsize for stride in layout_of(value_of(self)).strides])

    @property
    def flags(self) -> Flags:
        """How the elements lie in memory, and whether they can be written."""
        return Flags(self)

    def setflags(self, write: bool | None = None, align: bool | None = None, uic: bool | None = None) -> None:
        """Allow or forbid writes. A Tensor is always aligned, and never writes back to another."""
        if uic:
            raise ValueError("cannot set the WRITEBACKIFCOPY flag to True")
        if write is not None:
            self.flags.writeable = write

    def _become(self, make: Callable[[], Value], action: str, remedy: str) -> None:
        """Take on a Value of another shape, which no view or gradient of this Tensor could follow."""
        # Nothing lists all the views of a root, since that would slow down making one.
        has_views = self._memory is not None and any(type(each) is View for each in gc.get_referrers(self))
        if is_scalar(self) or is_leaf(self) or self.base is not None or has_views:
            raise ValueError(f"cannot {action} a scalar, a leaf, a view or a Tensor that has views; write {remedy}")
        note_effect("changes a Tensor's shape")
        with TAPED:
            value = make()
        self._value, self._memory = value, None if value.ndim else Root()


def note_effect(what: str) -> None:
    """Tell any recorder of something that a program could not repeat."""
    if (recorder := current().recorder) is not None:
        recorder.reject(f"it {what}")


class Flags:
    """As an ndarray's `flags`: read them as `flags.writeable`, `flags["WRITEABLE"]` or `flags["W"]`."""

    __slots__ = ("_handle",)
    _NAMES = {
        "C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable", "A": "aligned",
        "X": "writebackifcopy",
    }  # fmt: skip
    aligned = True
    writebackifcopy = False

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @property
    def c_contiguous(self) -> bool:
        return layout_of(value_of(self._handle)).is_contiguous

    @property
    def f_contiguous(self) -> bool:
        layout = layout_of(value_of(self._handle))
        return layout.permute(range(len(layout.shape))[::-1]).is_contiguous

    contiguous, fortran = c_contiguous, f_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def owndata(self) -> bool:
        return root_of(self._handle) is self._handle

    @property
    def writeable(self) -> bool:
        memory = self._handle._memory
        return (type(memory) is not View or memory.writeable) and _is_writeable(root_of(self._handle))

    @writeable.setter
    def writeable(self, flag: bool) -> None:
        handle, flag = self._handle, bool(flag)
        if flag == self.writeable:
            return
        note_effect("sets a Tensor's flags")
        if flag and (is_scalar(handle) or not self.owndata):
            raise ValueError("a scalar or a read-only view cannot be made writeable; write into a .copy()")
        if not self.owndata:
            handle._memory.writeable = False
            return
        # A root keeps the flag where an ndarray that it shares memory with would: on its array.
        value = value_of(handle)
        if not hasattr(value.data.flags, "writeable"):
            raise NotImplementedError(f"memory on {value.device} cannot be made read-only; a view of it, x[...], can")
        data = peek(value, "setting flags")
        data = (data if value.memory == SHARED else value.device.from_host(np.array(data))).view()
        data.flags.writeable = flag
        replace(handle, Value(data, value.device, value.node, None, SHARED))

    def _attribute(self, key: str) -> str:
        name = self._NAMES.get(key, key.lower())
        if not key.isupper() or name.startswith("_") or not hasattr(Flags, name):
            raise KeyError(f"there is no flag {key!r}")
        return name

    def __getitem__(self, key: str) -> bool:
        return getattr(self, self._attribute(key))

    def __setitem__(self, key: str, flag: bool) -> None:
        setattr(self, self._attribute(key), flag)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Flags) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {getattr(self, name)}\n" for name in self._NAMES.values())


def _is_writeable(root: Handle) -> bool:
    value = root._value
    return not is_scalar(root) and (value.memory != SHARED or is_writeable(value.data))
