"""The native function of a step, and the one that runs all the steps of a loop's body for turn after turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.compiler.steps import Product, Substitution
from tensorlite.devices.cpu import llvm
from tensorlite.devices.cpu.ir import Function, Index, Pointer
from tensorlite.devices.cpu.loops import Nest
from tensorlite.devices.cpu.matmul import emit_product
from tensorlite.devices.cpu.nests import emit_nest
from tensorlite.devices.cpu.runtime import thread_count
from tensorlite.devices.cpu.substitution import emit_substitution

Locate = Callable[[Any], tuple[int, int]]
"""Returns where an Access starts: a slot among the bases, and then an offset in bytes."""

_MOST_STEPS, _MOST_ELEMENTS = 32, 1 << 15
_EMITTERS: dict[type, Any] = {Nest: emit_nest, Product: emit_product, Substitution: emit_substitution}


class Call(NamedTuple):
    address: int
    tasks: int
    arguments: np.ndarray
    library: Any
    """The code stays loaded for as long as this is held."""


def _loaded(functions: Sequence[Function], tasks: Sequence[int]) -> list[Call]:
    parts = zip(functions, tasks, llvm.load_steps(functions), strict=True)
    return [
        Call(address, count, np.array(each.numbers, np.int64), library) for each, count, (address, library) in parts
    ]


def step_calls(steps: Sequence[Any], locate: Locate, general: bool) -> list[Call]:
    """Compile each step. Its arrays are arguments, so steps that differ only in those share their code."""
    functions, tasks, target, threads = [], [], llvm.host(), thread_count()
    for step in steps:
        functions.append(function := Function(general))
        pointers = {}
        for each in dict.fromkeys(step.reads + step.writes):
            slot, offset = map(function.parameter, locate(each))
            pointers[each] = function.pointer(slot, offset, each.buffer.dtype)
        tasks.append(_EMITTERS[type(step)](function, step, pointers, target, threads))
    return _loaded(functions, tasks)


def loop_call(steps: Sequence[Any], locate: Locate, moves: Mapping[int, int], turns: int) -> Call | None:
    """Compile a whole loop, in which some slots move by so many bytes a turn, unless its body is large.

    Dispatching a step costs as much as a small one does. A failed check does not stop it, nor let it leave its arrays.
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
    return _loaded([function], [1])[0]
