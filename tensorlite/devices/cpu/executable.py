"""A program as native code, with its arena and the tables that drive it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite.compiler import allocation
from tensorlite.compiler.reporting import listing, timed
from tensorlite.compiler.schedule import schedule
from tensorlite.compiler.steps import Access, Buffer, Kernel, LibraryCall
from tensorlite.core.device import Device
from tensorlite.core.lazy import lazy
from tensorlite.core.modes import restores_mode
from tensorlite.core.profiler import Profiler, active_profiler, unprofiled
from tensorlite.core.program import Program
from tensorlite.devices.cpu import llvm, scalars
from tensorlite.devices.cpu.codegen import Call, loop_call, step_calls
from tensorlite.devices.cpu.loop_schedule import arrange
from tensorlite.devices.cpu.matmul_schedule import pack_shared
from tensorlite.devices.cpu.runtime import runtime

Stage = Callable[[tuple[Any, ...]], Any]
"""Runs some steps on the call's arrays, and returns something true if a check failed."""


@restores_mode
@unprofiled()
def _steps(program: Program, state: Mapping[int, int | None]) -> list[Any]:
    target, steps = llvm.host(), list[Any]()
    for step in pack_shared(schedule(program, state, scalars.supports), target):
        if isinstance(step, Kernel):
            steps += arrange(step, target.vector_bytes)
        elif isinstance(step, LibraryCall) or step.writes[0].buffer.size:
            steps.append(step)
    return steps


def whole_program(program: Program, state: Mapping[int, int | None], device: Device) -> NativeProgram:
    return NativeProgram(_steps(program, state), len(program.inputs) + len(program.outputs), device, False)


def small_program(program: Program, state: Mapping[int, int | None], device: Device) -> NativeProgram | None:
    steps = _steps(program, state)
    if any(isinstance(step, LibraryCall) for step in steps):
        return None
    return NativeProgram(steps, len(program.inputs) + len(program.outputs), device, True)


class NativeProgram:
    """Native steps that follow each other are one call. The bases are the arena, the call's arrays and constants.

    Eager code has many programs, which are `general`: they share their code between shapes, and each call brings the
    memory for the arena's buffers as one more array.
    """

    def __init__(self, steps: list[Any], array_count: int, device: Device, general: bool) -> None:
        self.device = device
        self.steps = steps
        self.arena_bytes = allocation.plan(steps, reserved=allocation.ALIGNMENT)  # The first byte reports failure.
        self.borrows = general and self.arena_bytes > allocation.ALIGNMENT
        self.array_count = array_count + self.borrows
        buffers = dict.fromkeys(access.buffer for step in self.steps for access in step.reads)
        constants = [buffer for buffer in buffers if buffer.constant is not None]
        self.constants = {buffer: slot for slot, buffer in enumerate(constants, 1 + self.array_count)}
        self._general = general
        self._wake: Any = None
        self._idle: list[tuple[list[Stage], Any]] = []
        self._idle_apart: list[tuple[list[Stage], Any]] = []
        self._idle_loops: dict[Any, list[tuple[list[Stage], Any]]] = {}

    @lazy
    def _calls(self) -> dict[int, Call]:
        """The code of the native steps, by position. The body of a small loop never needs it."""
        native = {at: step for at, step in enumerate(self.steps) if not isinstance(step, LibraryCall)}
        calls = step_calls(list(native.values()), self._locate, self._general)
        self._wake = runtime().wake if any(call.tasks > 1 for call in calls) else None
        return dict(zip(native, calls, strict=True))

    def __call__(self, arrays: tuple[Any, ...]) -> bool:
        if self.borrows:
            arrays = *arrays, np.empty(self.arena_bytes, np.uint8)
        if (profiler := active_profiler()) and not profiler.running:
            return self._step_by_step(profiler, arrays)
        # Each call in progress has an arena to itself, so threads need no lock.
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._workspace()
        try:
            for stage in workspace[0]:
                if self._wake:
                    self._wake()
                if stage(arrays):
                    return False
            return True
        finally:
            self._idle.append(workspace)

    def _step_by_step(self, profiler: Profiler, arrays: tuple[Any, ...]) -> bool:
        try:
            workspace = self._idle_apart.pop()
        except IndexError:
            workspace = self._workspace(apart=True)
        try:
            pairs = zip(self.steps, workspace[0], strict=True)
            return not any(self._run(stage, arrays, [step], profiler) for step, stage in pairs)
        finally:
            self._idle_apart.append(workspace)

    def _run(self, stage: Stage, arrays: tuple[Any, ...], steps: list[Any], profiler: Profiler | None) -> Any:
        if self._wake:
            self._wake()
        return (
            timed(profiler, self.device, steps, self.arena_bytes, partial(stage, arrays)) if profiler else stage(arrays)
        )

    def repeat(self, arrays: tuple[Any, ...], stacked: Sequence[bool], turns: int) -> bool:
        if any(isinstance(step, LibraryCall) for step in self.steps):
            pairs = list(zip(arrays, stacked, strict=True))
            return all(self(tuple([x[turn, ...] if flag else x for x, flag in pairs])) for turn in range(turns))
        moves = tuple([(at, x.strides[0]) for at, (x, flag) in enumerate(zip(arrays, stacked, strict=True), 1) if flag])
        idle = self._idle_loops.setdefault((moves, turns), [])
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self._loop_workspace(moves, turns)
        try:
            return not any(self._run(stage, arrays, self.steps, active_profiler()) for stage in workspace[0])
        finally:
            idle.append(workspace)

    def _loop_workspace(self, moves: tuple[tuple[int, int], ...], turns: int) -> tuple[list[Stage], Any]:
        whole = loop_call(self.steps, self._locate, dict(moves), turns)
        stages, kept = self._workspace(whole=whole)
        strides = np.array([*moves, (0, 0)], np.int64)
        if not whole:  # The runtime then does the turns, between which it shares each step among the threads.
            kept[-1][1, :2] = turns, strides.ctypes.data
        return stages, [kept, strides]

    def listing(self) -> str:
        return listing(self.steps)

    def _locate(self, access: Access) -> tuple[int, int]:
        buffer: Buffer = access.buffer
        offset = access.layout.offset * buffer.dtype.itemsize
        if buffer.slot is not None:
            return 1 + buffer.slot, offset
        if buffer.in_arena:
            return self.array_count if self.borrows else 0, buffer.start + offset
        return self.constants[buffer], offset

    def _workspace(self, apart: bool = False, whole: Call | None = None) -> tuple[list[Stage], Any]:
        """Return the stages for a new arena, and all whose addresses they hold.

        `apart` gives each step a stage of its own, and `whole` stands for all the steps.
        """
        block = np.zeros((1 if self.borrows else self.arena_bytes) + allocation.ALIGNMENT, np.uint8)
        arena = block[-block.ctypes.data % allocation.ALIGNMENT :]
        constants = [buffer.constant.ctypes.data for buffer in self.constants]
        bases = np.array([arena.ctypes.data, *[0] * self.array_count, *constants], np.uint64)
        stages: list[Stage] = []
        code, count = ({0: whole}, 1) if whole else (self._calls, len(self.steps))
        kept: list[Any] = [arena, bases, code]
        for (is_native, _), positions in itertools.groupby(range(count), lambda at: (at in code, apart * at)):
            if not is_native:
                stages += [self._library_stage(self.steps[position], arena) for position in positions]
                continue
            calls = [code[position] for position in positions]
            header = [bases.ctypes.data, self.array_count, any(call.tasks > 1 for call in calls)]
            records = [(call.address, call.tasks, call.arguments.ctypes.data) for call in calls]
            kept.append(np.array([header, (1, 0, 0), *records, (0, 0, 0)], np.uint64))
            stages.append(partial(runtime().run, kept[-1].ctypes.data))
        return stages, kept

    def _library_stage(self, call: LibraryCall, arena: np.ndarray) -> Stage:
        def view(access: Access) -> np.ndarray:
            dtype, layout = access.buffer.dtype, access.layout
            if not layout.size:
                return np.empty(layout.shape, dtype)
            strides = [stride * dtype.itemsize for stride in layout.strides]
            return np.ndarray(layout.shape, dtype, arena, self._locate(access)[1], strides)

        return call.bind(self.device.kernels[call.primitive], view)
