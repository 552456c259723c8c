"""Parameter groups, whose settings can change without changing the program that `jit` has compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from numbers import Real
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.modes import UNTAPED, current, using
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap_array


class _Dial(Tensor):
    """A setting that changes: one number, or several as in `betas`, in float64."""

    __slots__ = ()


class Group(MutableMapping[str, Any]):
    """Parameters under "params", and their settings. It reads and writes like a dict.

    `jit` takes a Python number for a constant and a Tensor for an input. So the learning rate is kept in a Tensor,
    and so is any other float from the first time that it is replaced.
    """

    switched = False
    """Whether a setting has been turned on since the optimizer last looked, and so may call for more state."""

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = dict(entries)
        if isinstance(rate := entries.get("lr"), Real):
            self["lr"] = float(rate)

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        if type(entry) is not _Dial:
            return entry
        with using(recorder=None):
            numbers = entry.tolist()
        if current().recorder is not None:
            bool((entry == numbers).all())  # As any branch does, this ties the trace to the numbers that it saw.
        return tuple(numbers) if entry.ndim else numbers

    def __setitem__(self, name: str, value: Any) -> None:
        entry = self._entries.get(name)
        if name != "lr" and _is_on(value) and not _is_on(self.get(name)):
            self.switched = True
        parts = value if isinstance(value, tuple | list) else [value]
        if entry is not None and parts and all(isinstance(part, float | np.floating) for part in parts):
            if any(part != part for part in parts):
                raise ValueError(f"{name} cannot be set to {value}")
            if type(entry) is not _Dial or entry.shape != np.shape(value):
                entry = _dial(value, self._device())
        if type(entry) is _Dial and all(isinstance(part, Real | Tensor) for part in parts):
            with UNTAPED:
                entry[...] = value
            value = entry
        self._entries[name] = value

    def __delitem__(self, name: str) -> None:
        del self._entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (dict(self),), {"switched": self.switched}

    def copy(self) -> dict[str, Any]:
        return dict(self)

    def for_rules(self) -> dict[str, Any]:
        """Return the entries as update rules get them: while recording, those that change are Tensors."""
        if current().recorder is None:
            return self._entries | {name: self[name] for name in self.changing()}
        for name, entry in self._entries.items():
            if type(entry) is _Dial and entry.device is not self._device():
                self._entries[name] = _dial(self[name], self._device())
        return dict(self._entries)

    def changing(self) -> list[str]:
        return [name for name, entry in self._entries.items() if type(entry) is _Dial]

    def _device(self) -> Device | None:
        return next((param.device for param in self._entries.get("params", ())), None)

    def _reachable(self) -> list[Any]:
        """Spare `jit` from guarding every method of the abstract bases."""
        return [self._entries]


def _is_on(setting: Any) -> bool:
    return isinstance(setting, Real | np.bool_) and bool(setting)


def _dial(value: Any, device: Device | None) -> Tensor:
    return wrap_array(as_value(value, np.dtype(np.float64), device), _Dial)
