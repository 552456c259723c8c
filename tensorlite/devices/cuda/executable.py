"""A program on the GPU: its arena, its compiled kernels, and the CUDA graphs that replay them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np

from tensorlite.compiler import allocation
from tensorlite.compiler.reporting import listing, timed
from tensorlite.compiler.steps import Access, LibraryCall, constants_of
from tensorlite.core.profiler import active_profiler
from tensorlite.core.program import Program
from tensorlite.devices.cuda import codegen
from tensorlite.devices.cuda.cublas import Gemm, GemmRunner
from tensorlite.devices.cuda.gpu import GPU
from tensorlite.devices.cuda.launches import Launch
from tensorlite.devices.cuda.schedule import steps_of

_STAGING_WINDOW = 16
"""An array whose address changes twice within this many calls is from then on copied through a staging buffer."""


def whole_program(program: Program, state: Mapping[int, int | None], device: GPU) -> GraphProgram:
    return GraphProgram(steps_of(program, state, device), len(program.inputs), device)


def small_program(program: Program, state: Mapping[int, int | None], device: GPU) -> StreamProgram | None:
    steps = steps_of(program, state, device)
    return None if any(type(step) is LibraryCall for step in steps) else StreamProgram(steps, device, general=True)


@lru_cache(maxsize=1024)
def _compiled(functions: tuple[str, ...], number: int) -> dict[str, Any]:
    module = cupy.RawModule(code=codegen.module(functions), options=codegen.OPTIONS)
    return {text: module.get_function(f"k{at}") for at, text in enumerate(functions)}


class _Launcher:
    def __init__(self, function: codegen.Function, kernel: Any) -> None:
        self.accesses, self._numbers = function.accesses, function.numbers
        self._launch = partial(kernel, (function.blocks,), (codegen.BLOCK,))

    def __call__(self, addresses: Sequence[int], failed: int) -> None:
        self._launch((*map(np.uint64, (failed, *addresses)), *self._numbers))


class StreamProgram:
    """Launches its steps one by one, on an arena that each call takes from the pool.

    A failed check sets a flag on the GPU, and the steps after it then store nothing into the call's arrays. The
    host reads the flag before a library call and at the end, if there has been a check.
    """

    def __init__(self, steps: list[Any], device: GPU, general: bool) -> None:
        self.steps, self.device = steps, device
        self.arena_bytes = allocation.plan(steps, reserved=allocation.ALIGNMENT)
        self._constants = {buffer: device.from_host(buffer.constant) for buffer in constants_of(steps)}
        self._failed = cupy.zeros((), np.int32)
        self._lock = threading.Lock()

        functions, checked = {}, False
        for position, step in enumerate(steps):
            if isinstance(step, Launch):
                functions[position] = codegen.Function(step, general, checked)
                checked |= step.fallible
        texts = tuple(dict.fromkeys(function.text for function in functions.values()))
        kernels = _compiled(texts, device.number) if texts else {}
        self._runners = [GemmRunner(step, device.number) if type(step) is Gemm else step for step in steps]
        for position, function in functions.items():
            self._runners[position] = _Launcher(function, kernels[function.text])
        runs = itertools.groupby(range(len(steps)), lambda at: at if type(steps[at]) is LibraryCall else None)
        self._stages = [(run := tuple(each), any(steps[at].fallible for at in run)) for _, each in runs]
        """The positions of each library call and of each run of steps between them, and whether one may fail."""

    def __call__(self, arrays: tuple[Any, ...]) -> bool:
        self.device.use()
        with self._lock:
            return self._run(cupy.empty(self.arena_bytes, np.uint8), [x.data.ptr for x in arrays], self._launch)

    def repeat(self, arrays: tuple[Any, ...], stacked: Sequence[bool], turns: int) -> bool:
        pairs = list(zip(arrays, stacked, strict=True))
        return all(self(tuple([x[turn, ...] if flag else x for x, flag in pairs])) for turn in range(turns))

    def listing(self) -> str:
        return listing(self.steps)

    def _run(self, arena: Any, bases: list[int], launch: Callable[..., None]) -> bool:
        profiler = active_profiler()
        for positions, fallible in self._stages:
            is_call = type(self.steps[positions[0]]) is LibraryCall
            work: Any = self._call if is_call else self._launch
            if profiler and not profiler.running:
                runs = [([self.steps[at]], partial(work, (at,), arena, bases)) for at in positions]
                raised = any([timed(profiler, self.device, step, self.arena_bytes, run) for step, run in runs])
            else:
                raised = bool((work if is_call else launch)(positions, arena, bases))
            if raised:
                return False
            if fallible and not is_call and self._failed.item():
                self._failed.fill(0)
                return False
        return True

    def _address(self, access: Access, arena: Any, bases: Sequence[int]) -> int:
        buffer = access.buffer
        if buffer.slot is not None:
            start = bases[buffer.slot]
        else:
            start = arena.data.ptr + buffer.start if buffer.in_arena else self._constants[buffer].data.ptr
        return int(start + access.layout.offset * buffer.dtype.itemsize)

    def _launch(self, positions: Sequence[int], arena: Any, bases: Sequence[int]) -> None:
        for runner in map(self._runners.__getitem__, positions):
            runner([self._address(access, arena, bases) for access in runner.accesses], self._failed.data.ptr)

    def _call(self, positions: Sequence[int], arena: Any, bases: Sequence[int]) -> bool:
        """Run a library call, and say whether it raised."""

        def view(access: Access) -> Any:
            dtype, layout = access.buffer.dtype, access.layout
            if not layout.size:
                return cupy.empty(layout.shape, dtype)
            start = arena.data + (self._address(access, arena, bases) - arena.data.ptr)
            return cupy.ndarray(layout.shape, dtype, start, tuple([by * dtype.itemsize for by in layout.strides]))

        call = self.steps[positions[0]]
        return call.bind(self.device.kernels[call.primitive], view)()


def _span(array: Any) -> tuple[int, int]:
    """Return how many bytes of an array lie before its first element, and how many it spans."""
    reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    return -sum(each for each in reaches if each < 0), sum(map(abs, reaches)) + array.itemsize


def _copy(target: int, origin: int, size: int) -> None:
    runtime = cupy.cuda.runtime
    runtime.memcpyAsync(target, origin, size, runtime.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr)


class GraphProgram(StreamProgram):
    """Keeps its arena, and from its second run on launches each run of steps as one graph.

    A graph holds addresses. Parameters and optimizer state stay where they are, and are used there. Batches and
    results do not, so they are copied through staging buffers. Any other move means capturing again.
    """

    def __init__(self, steps: list[Any], input_count: int, device: GPU) -> None:
        super().__init__(steps, device, general=False)
        self._input_count = input_count
        self._arena = cupy.empty(self.arena_bytes, np.uint8)
        self._calls = 0
        self._bases: list[int] = []
        self._last_moves: dict[int, int] = {}
        self._staging: dict[int, tuple[Any, int, int]] = {}
        """By slot, a staging buffer and the `_span` of the array that it stands in for."""
        self._warm: set[int] = set()
        self._graphs: dict[int, Any] = {}

    def __call__(self, arrays: tuple[Any, ...]) -> bool:
        self.device.use()
        with self._lock:
            self._follow(arrays)
            staging = [(slot, *buffer) for slot, buffer in self._staging.items()]
            for slot, buffer, before, size in staging:
                if slot < self._input_count:
                    _copy(buffer.data.ptr, arrays[slot].data.ptr - before, size)
            if not self._run(self._arena, self._bases, self._replay):
                return False
            for slot, buffer, before, size in staging:
                if slot >= self._input_count:
                    _copy(arrays[slot].data.ptr - before, buffer.data.ptr, size)
            return True

    def _follow(self, arrays: tuple[Any, ...]) -> None:
        """Note where the arrays are now, and drop the graphs if they hold other addresses."""
        self._calls += 1
        bases = [array.data.ptr if array.size else 0 for array in arrays]
        for slot, (buffer, before, _) in self._staging.items():
            bases[slot] = buffer.data.ptr + before
        if bases == self._bases:
            return
        self._graphs.clear()
        for slot in [slot for slot, old in enumerate(self._bases) if old != bases[slot]]:
            before, size = _span(array := arrays[slot])
            # Copying a strided output back would overwrite what lies in its gaps.
            can_stage = slot < self._input_count or size == array.size * array.itemsize
            if can_stage and self._calls - self._last_moves.get(slot, -_STAGING_WINDOW) <= _STAGING_WINDOW:
                self._staging[slot] = cupy.empty(size, np.uint8), before, size
                bases[slot] = self._staging[slot][0].data.ptr + before
            self._last_moves[slot] = self._calls
        self._bases = bases

    def _replay(self, positions: Sequence[int], arena: Any, bases: Sequence[int]) -> None:
        if positions[0] not in self._warm:  # Libraries load code and allocate on first use, which a capture forbids.
            self._warm.add(positions[0])
            return self._launch(positions, arena, bases)
        if positions[0] not in self._graphs:
            with cupy.cuda.Stream(non_blocking=True) as stream:  # The default stream cannot capture.
                stream.begin_capture()
                try:
                    self._launch(positions, arena, bases)
                finally:
                    graph = stream.end_capture()
            self._graphs[positions[0]] = graph
        return self._graphs[positions[0]].launch()
