"""A recording with its guards, run as native code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import count
from sys import getrefcount
from typing import Any

import numpy as np

from tensorlite.core.device import Executable
from tensorlite.core.layout import Layout
from tensorlite.core.tape import new_node
from tensorlite.core.value import PRIMITIVES, SHARED, Value
from tensorlite.handle.memory import Handle, claim, root_of, value_of
from tensorlite.transforms.jit.guards import Guards
from tensorlite.transforms.jit.recording import Flow, Recording, new_tensor, resolve
from tensorlite.transforms.routine import Routine

MISS = object()
"""The result of a trace that does not fit the call, and has changed nothing."""


def signature_of(value: Value) -> tuple[Any, ...]:
    """Return all that a trace assumes of an input."""
    if isinstance(value.data, np.generic):
        value.data = np.asarray(value.data)  # The same value, at an address.
    data, node = value.data, value.node
    return data.shape, data.strides, data.dtype, value.device, node and node.parents == () and node.owner is not None


def _aliasing(handles: Sequence[Handle], captured: dict[int, int]) -> tuple[list[Any], list[Any]]:
    """Describe which of some handles are captured ones, and which are each other."""
    identities = list(map(id, handles))
    return list(map(captured.get, identities)), list(map(dict(zip(identities, count())).get, identities))


class Trace:
    def __init__(
        self, recording: Recording, guards: Guards, sources: list[Handle], signatures: list[Any], others: list[Any]
    ) -> None:
        self.others = others  # These arguments are known by their identity, which must not pass to another object.
        self.recording = recording
        self.guards = guards
        self.signatures = signatures
        self.routine = Routine(recording.program)
        self._captured = {id(handle): position for position, handle in enumerate(recording.captured)}
        self._aliasing = _aliasing(sources[len(recording.captured) :], self._captured)
        self._differentiable = any(output.flow is Flow.LIVE for output in recording.outputs)

        inputs, outputs, written = recording.program.inputs, recording.program.outputs, recording.written
        self._twins = [recording.inputs.index(position) for position in written]
        # Storing in place needs memory without gaps, that no view argument reads, whose node stays as it is.
        self._in_place = (
            all(_is_dense(inputs[twin].layout) for twin in self._twins)
            and not any(root_of(sources[view]) is sources[root] for view, _ in recording.routes for root in written)
            and all(signatures[twin][-1] is not False for twin in self._twins)
            and all(output.flow is Flow.NONE for output in recording.outputs[: len(written)])
            and not self._differentiable
        )
        self._stamps = [(object(),) for _ in recording.refillable]
        self._made = list(zip(outputs, recording.outputs, strict=True))[len(written) :]
        refillable = range(len(sources), len(sources) + len(recording.refillable))
        self._other_grads = [pair for pair in recording.grads_set if not pair[1] or pair[1].position not in refillable]

    @cached_property
    def executable(self) -> Executable:
        state: dict[int, int | None] = dict(enumerate(self._twins))
        state.update(dict.fromkeys(range(len(state), len(state) + len(self.recording.refillable))))
        assert self.routine.device is not None
        return self.routine.device.compile(self.recording.program, state)

    def __call__(self, arguments: Sequence[Handle]) -> Any:
        recording = self.recording
        sources = recording.sources(arguments) if self.guards.hold() else None
        if sources is None or _aliasing(sources[len(recording.captured) :], self._captured) != self._aliasing:
            return MISS
        if recording.routes and any(repr(sources[at]._memory.steps) != repr(steps) for at, steps in recording.routes):
            return MISS
        written = [sources[position] for position in recording.written]
        in_place = self._in_place and claim(written)
        values = [sources[at]._value or sources[at]._refresh() for at in recording.inputs]
        if not self._fits(values):
            return MISS
        if in_place:
            return self._run_in_place(sources, [value.data for value in values])
        if self.overlaps(sources):
            return MISS
        try:
            if not self._in_place:
                results = self.routine(PRIMITIVES, *values)
            elif (results := self._run_on_copies([value.data for value in values])) is MISS:
                return MISS
        except (ArithmeticError, IndexError, ValueError):
            return MISS
        del values
        return recording.deliver(sources, results)

    def _fits(self, values: list[Value]) -> bool:
        """Check the inputs. A Value never changes, so one that has passed keeps the signature that it passed with."""
        for value, expected in zip(values, self.signatures, strict=True):
            if value.signature is not expected:
                if signature_of(value) != expected:
                    return False
                value.signature = expected
        return True

    def overlaps(self, sources: list[Handle]) -> bool:
        """Say whether a write would show, through memory shared with an ndarray, in another input."""
        for root in (sources[position] for position in self.recording.written):
            if root._value.memory == SHARED:
                others = [value_of(each) for each in sources if root_of(each) is not root]
                arrays = [value.data for value in others if value.memory == SHARED]
                arrays += [array for array, _, _ in self.guards.arrays]
                if any(np.may_share_memory(root._value.data, array) for array in arrays):
                    return True
        return False

    def _run_on_copies(self, arrays: list[Any]) -> Any:
        """Run the in-place code with new memory for the state, because something else can see the old."""
        device: Any = self.routine.device
        results = [device.namespace.copy(arrays[twin]) for twin in self._twins]
        results += [device.empty(var.shape, var.dtype) for var, _ in self._made]
        return [Value(array, device) for array in results] if self.executable((*arrays, *results)) else MISS

    def _run_in_place(self, sources: list[Handle], arrays: list[Any]) -> Any:
        recording, device = self.recording, self.routine.device
        assert device is not None
        made = self._spare_grads(sources)
        fresh = self._made[len(made) :]
        results = [device.empty(var.shape, var.dtype) for var, _ in fresh]
        state = [arrays[twin] for twin in self._twins]
        if not self.executable((*arrays, *state, *[grad._value.data for grad in made], *results)):
            return MISS

        for array, (_, output) in zip(results, fresh, strict=True):
            node = new_node(array, device, parents=None) if output.flow is Flow.USED_UP else None
            made.append(new_tensor(Value(array, device, node), output))
        if len(fresh) == len(self._made):
            for owner, grad, stamp in zip(recording.refillable, made, self._stamps, strict=False):
                sources[owner]._grad = grad
                grad._value.signature = stamp
        sources += made
        for owner, reference in self._other_grads:
            sources[owner]._grad = reference and resolve(reference, sources)
        return recording.result(sources)

    def _spare_grads(self, sources: list[Handle]) -> list[Handle]:
        """Return the gradients of this trace's last run if nobody else has kept any, so that they can be refilled."""
        grads = []
        for position, stamp in zip(self.recording.refillable, self._stamps, strict=True):
            owner = sources[position]
            if getrefcount(owner._grad) != 2 or getattr(owner._grad._value, "signature", None) is not stamp:
                return []
            grads.append(owner._grad)
        return grads if claim(grads) else []


def _is_dense(layout: Layout | None) -> bool:
    return layout is not None and layout.permute(layout.order).is_contiguous
