"""Running a recording on a call's Tensors, compiled for the very layouts that it was recorded with."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.device import Executable
from tensorlite.core.effects import has_effects
from tensorlite.core.layout import Layout
from tensorlite.core.tape import Hooks
from tensorlite.core.value import PRIMITIVES, SHARED, Value
from tensorlite.graph.placement import devices_of, split
from tensorlite.handle.memory import Handle, root_of, value_of
from tensorlite.transforms.jit.recording import Flow, Recording
from tensorlite.transforms.routine import Routine, run_in_parts


class Miss(NamedTuple):
    """The result of a trace that does not fit the call."""

    reason: str


FAILED_CHECK = Miss("a branch on a Tensor went another way, or another check on values failed")
_OVERLAP = Miss("it writes into memory that it also reads through another array")


class InputSignature(NamedTuple):
    """All that a trace assumes of an input. The last three are None for one that needs no gradient."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    device: Any
    is_hooked: bool | None
    replica: Any
    """Backward averages such a leaf's gradient with other ranks."""
    is_leaf: bool | None


def signature_of(value: Value) -> tuple[Any, ...]:
    """Return the fields of an InputSignature, as a plain tuple, which is quicker to make at each call."""
    if isinstance(value.data, np.generic):
        value.data = np.asarray(value.data)  # The same value, at an address.
    data, node = value.data, value.node
    hooked = node and type(node.owner) is Hooks and bool(node.owner.functions)
    is_leaf = node and node.parents == () and node.owner is not None
    replica = node and node.params.get("replica")
    return data.shape, data.strides, data.dtype, value.device, hooked, replica, is_leaf


def _is_dense(layout: Layout | None) -> bool:
    return layout is not None and layout.permute(layout.order).is_contiguous


class Runner:
    """A recording with its compiled code.

    `sources` are the Tensors of the recorded call, `signatures` describe the program's inputs, and `arrays` are the
    ndarrays that the guards watch. If it can run `in_place`, one executable overwrites the written Tensors' memory.
    """

    def __init__(
        self, recording: Recording, sources: list[Handle], signatures: list[InputSignature], arrays: list[np.ndarray]
    ) -> None:
        self.recording = recording
        self.signatures = signatures
        self.arrays = arrays
        self.calls = 0
        self.routine = Routine(recording.program)
        self.devices = devices_of(recording.program)
        self.has_effects = has_effects(recording.program)
        self.parts = split(recording.program, Routine) if self.has_effects or len(self.devices) > 1 else None
        written = recording.written
        self.written_inputs = [recording.inputs.index(position) for position in written]
        # Storing in place needs memory without gaps, which no view argument reads, and whose node stays as it is.
        self.in_place = (
            len(self.devices) < 2
            and all(_is_dense(recording.program.inputs[at].layout) for at in self.written_inputs)
            and not any(root_of(sources[view]) is sources[root] for view, _ in recording.routes for root in written)
            and all(signatures[at].is_leaf is not False for at in self.written_inputs)
            and all(output.flow is Flow.NONE for output in recording.outputs[: len(written)])
            and all(output.flow is not Flow.LIVE for output in recording.outputs)
        )

    def compile(self) -> None:
        """Make the executable that stores in place, if there can be one. The routine compiles when it is called."""
        if self.in_place and self.routine.device is not None:
            state: dict[int, int | None] = dict(enumerate(self.written_inputs))
            state.update(dict.fromkeys(range(len(state), len(state) + len(self.recording.refillable))))
            self.executable = self.routine.device.compile(self.recording.program, state)

    def executables(self) -> list[Executable]:
        if self.in_place:
            return [self.executable]
        parts = [each.params.get("routine") for each in self.parts.instructions] if self.parts else [self.routine]
        return [executable for part in parts if part for executable in part._executables.values()]

    def overlaps(self, sources: Sequence[Handle]) -> bool:
        """Say whether a write would show, through memory shared with an ndarray, in another input."""
        for root in (sources[position] for position in self.recording.written):
            if root._value.memory == SHARED:
                others = [value_of(each) for each in sources if isinstance(each, Handle) and root_of(each) is not root]
                arrays = [value.data for value in others if value.memory == SHARED] + self.arrays
                data = root._value.data
                if any(
                    isinstance(array, np.ndarray) == isinstance(data, np.ndarray) and np.may_share_memory(data, array)
                    for array in arrays
                ):
                    return True
        return False

    def run_out_of_place(self, sources: list[Handle]) -> Any:
        """Compute every output in new memory, and then write it as eager code would."""
        if self.overlaps(sources):
            return _OVERLAP
        device: Any = self.routine.device
        values = [value_of(sources[position]) for position in self.recording.inputs]
        if self.in_place:
            arrays = [value.data for value in values]
            results = [device.namespace.copy(arrays[at]) for at in self.written_inputs]
            results += [device.empty(var.shape, var.dtype) for var in self.routine.results[len(results) :]]
            if not self.executable((*arrays, *results)):
                return FAILED_CHECK
            values = [Value(array, device) for array in results]
            del arrays, results
        else:
            try:
                values = run_in_parts(self.parts, values) if self.parts else list(self.routine(PRIMITIVES, *values))
            except (ArithmeticError, IndexError, ValueError):
                return FAILED_CHECK
        self.calls += 1
        return self.recording.deliver(sources, values)
