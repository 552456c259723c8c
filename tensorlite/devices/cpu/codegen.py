"""Generating and loading native functions: one for each step, or one for all the iterations of a small `scan`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

import numpy as np

from tensorlite.compiler.steps import Access, MatmulStep, TriangularStep
from tensorlite.devices.cpu import llvm
from tensorlite.devices.cpu.cores import thread_count
from tensorlite.devices.cpu.ir import Function, Index, Pointer
from tensorlite.devices.cpu.loop_codegen import emit_loops
from tensorlite.devices.cpu.loop_schedule import LoopNest
from tensorlite.devices.cpu.matmul_codegen import emit_matmul
from tensorlite.devices.cpu.triangular_codegen import emit_triangular

Locate = Callable[[Access], tuple[int, int]]
"""Returns where an Access starts: a slot among the bases, and then an offset in bytes."""

_MOST_STEPS, _MOST_ELEMENTS = 32, 1 << 15
_EMITTERS: dict[type, Any] = {LoopNest: emit_loops, MatmulStep: emit_matmul, TriangularStep: emit_triangular}


class Call(NamedTuple):
    address: int
    tasks: int
    arguments: np.ndarray
    library: Any
    """The code stays loaded for as long as this is held."""


def _code_key(step: Any, accesses: Sequence[Access]) -> Hashable:
    """Return all that a step's code depends on, which is everything but where its arrays start."""
    starts = [each.buffer.start if each.buffer.in_arena else None for each in accesses]
    names = {
        each: (at, each.layout[:2], each.buffer.size, each.buffer.dtype, -1 if start is None else starts.index(start))
        for at, (each, start) in enumerate(zip(accesses, starts, strict=True))
    }

    def key(part: Any) -> Any:
        if type(part) is Access:
            return names.get(part, part.layout)
        if isinstance(part, list | tuple):
            return tuple(map(key, part))
        if is_dataclass(part):
            return type(part), *(key(getattr(part, each.name)) for each in fields(part))
        return part.tobytes() if isinstance(part, np.generic) else part

    return key(step)


def step_calls(steps: Sequence[Any], locate: Locate, general: bool) -> list[Call]:
    """Compile each step. Its arrays are arguments, so steps that differ only in those share their code."""
    written: dict[Hashable, tuple[Function, int]] = {}
    keys, places, target, threads = [], [], llvm.host(), thread_count()
    for step in steps:
        accesses = list(dict.fromkeys(step.reads + step.writes))
        places.append([number for each in accesses for number in locate(each)])
        keys.append(key := _code_key(step, accesses) if len(steps) > 1 else None)
        if key not in written:
            function = Function(general)
            slots = [function.parameter(number) for number in places[-1]]
            pairs = zip(accesses, slots[::2], slots[1::2], strict=True)
            pointers = {each: function.pointer(slot, offset, each.buffer.dtype) for each, slot, offset in pairs}
            written[key] = function, _EMITTERS[type(step)](function, step, pointers, target, threads)
    loaded = dict(zip(written, llvm.load_steps([function for function, _ in written.values()]), strict=True))
    calls = []
    for key, first in zip(keys, places, strict=True):
        (function, tasks), (address, library) = written[key], loaded[key]
        calls.append(Call(address, tasks, np.array(first + function.numbers[len(first) :], np.int64), library))
    return calls


def loop_call(steps: Sequence[Any], locate: Locate, moves: Mapping[int, int], turns: int) -> Call | None:
    """Compile a whole loop, unless its body is large. `moves` has the bytes by which a slot advances at each turn.

    This saves dispatching each step. A failed check does not stop the loop, but keeps it within its arrays.
    """
    if len(steps) > _MOST_STEPS or sum(each.layout.size for step in steps for each in step.reads) > _MOST_ELEMENTS:
        return None
    function = Function()
    function.task = function.constant(0)
    starts = {each: locate(each) for step in steps for each in step.reads + step.writes}
    bases = {slot: function.pointer(slot, 0, np.dtype(np.uint8)) for slot, _ in starts.values()}
    with function.loop(0, function.parameter(turns)) as turn:
        for step in steps:
            pointers = {}
            for each in step.reads + step.writes:
                slot, offset = starts[each]
                moved: Index = turn * moves[slot] + offset if slot in moves else offset
                pointers[each] = Pointer(function, (bases[slot] + moved).text, each.buffer.dtype)
            if _EMITTERS[type(step)](function, step, pointers, llvm.host(), thread_count()) > 1:
                return None
    ((address, library),) = llvm.load_steps([function])
    return Call(address, 1, np.array(function.numbers, np.int64), library)
