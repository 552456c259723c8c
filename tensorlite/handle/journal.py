"""A recorder that also notes what a function does to handles, so that it can be repeated or undone."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tensorlite.core.errors import TraceError
from tensorlite.core.floats import Float
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import using
from tensorlite.core.profiler import active_profiler
from tensorlite.core.recorder import Recorder
from tensorlite.core.tape import next_rank
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.memory import Handle, View, replace


class Write(NamedTuple):
    root: weakref.ref[Handle]
    before: Value
    backup: Any
    """A copy of what `before` held, if its memory is shared and so is overwritten."""


class GradAccess(NamedTuple):
    owner: weakref.ref[Handle]
    before: Handle | None
    read: bool
    """Whether the function looked at the earlier gradient, rather than replacing it unseen."""


class Journal(Recorder):
    """The recorder of every transform. As a `with` block, it undoes the function's writes if that raises."""

    is_provisional = False
    """Whether the function's writes are undone afterwards, so that other threads must not build on them."""

    def __init__(self, repeats: bool = False) -> None:
        super().__init__()
        self._repeats = repeats
        self.accumulates = False
        """Whether the function has read a `.grad` or a random key from outside, and so taken `ACCUMULATORS`."""
        self.first_rank = next_rank()
        """Nodes of a higher rank were made before the recording."""
        self._unsee = (profiler := active_profiler()) and profiler.mark()
        self._writes: dict[int, Write] = {}
        self._grads: dict[int, GradAccess] = {}
        self._views: list[weakref.ref[Handle]] = []

    def __enter__(self) -> Any:
        using(recorder=self).__enter__()
        return self

    def __exit__(self, error_type: type | None, *error: object) -> None:
        using().__exit__()
        for reference in self._views:
            view = reference()
            if view is not None and type(view._memory) is View:
                view._value = None  # What it cached may mean nothing outside this recording.
        if error_type is not None and issubclass(error_type, Exception):
            self.undo()
        self.release_accumulators()

    def hold_accumulators(self) -> None:
        if self.outer:
            self.outer.hold_accumulators()
        if (self.is_provisional or self._repeats) and not self.accumulates:
            ACCUMULATORS.acquire()
            self.accumulates = True

    def release_accumulators(self) -> None:
        if self.accumulates:
            self.accumulates = False
            with suppress(RuntimeError):  # `restores_mode` has done it.
                ACCUMULATORS.release()

    def record(self, primitive: Any, operands: Any, arrays: Any, params: Any, device: Any, taped: bool) -> Any:
        if params:
            params.update({name: float(x) for name, x in params.items() if type(x) is Float})
        if Float in map(type, operands):
            book = next(x.book for x in operands if type(x) is Float)
            operands = book.operands(primitive, operands, params, device)
            arrays = [x.data if type(x) is Value else x for x in operands]
        return super().record(primitive, operands, arrays, params, device, taped)

    def capture(self, tensor: Handle) -> None:
        """Tell of a Tensor that the library itself keeps, which the function reaches without naming it."""
        if isinstance(self.outer, Journal):
            self.outer.capture(tensor)

    def is_repeated(self) -> bool:
        """Say whether one run of the function stands for many examples or turns, here or in a recording around."""
        return self._repeats or (isinstance(self.outer, Journal) and self.outer.is_repeated())

    def performs_effects(self) -> bool:
        if self.is_repeated():
            raise TraceError("ranks cannot communicate within scan; do that outside, or write a Python loop")
        return True

    def example_numbers(self) -> list[Value]:
        """Return the position of this example in each `vmap` around it, as int64 scalars."""
        return self.outer.example_numbers() if isinstance(self.outer, Journal) else []

    def note_view(self, view: Handle) -> None:
        self._views.append(weakref.ref(view))

    def note_write(self, root: Handle, shared: bool) -> bool:
        """Note a write that is about to happen. Return whether the old memory is free to be overwritten."""
        earlier = self._writes.get(id(root))
        if earlier is not None and earlier.root() is root:
            return True
        before = root._value
        self._writes[id(root)] = Write(weakref.ref(root), before, before.data.copy() if shared else None)
        return False

    def note_grad(self, owner: Handle, read: bool) -> None:
        """Note that `owner.grad` is about to be read or replaced."""
        earlier = self._grads.get(id(owner))
        if earlier is None or earlier.owner() is not owner:
            if read:
                self.hold_accumulators()
            self._grads[id(owner)] = GradAccess(weakref.ref(owner), owner._grad, read)
            if read and owner._grad is not None:
                self.found_grad(owner)

    def found_grad(self, owner: Handle) -> None:
        """Called when the function first reads a gradient that it did not set."""

    def written(self) -> Iterator[tuple[Handle, Write]]:
        """Yield the roots that were written and still exist."""
        for entry in list(self._writes.values()):
            if (root := entry.root()) is not None:
                yield root, entry

    def grads_touched(self) -> Iterator[tuple[Handle, GradAccess]]:
        for entry in list(self._grads.values()):
            if (owner := entry.owner()) is not None:
                yield owner, entry

    def undo(self) -> None:
        if self._unsee:
            self._unsee()  # A profile shows only what has taken effect.
        for root, entry in reversed(list(self.written())):
            if entry.backup is not None and entry.before.memory == SHARED:
                entry.before.data[...] = entry.backup
            replace(root, entry.before)
        for owner, access in self.grads_touched():
            owner._grad = access.before
