"""Constant folding: evaluating at compile time what depends on constants alone, such as a fixed matrix's inverse."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from tensorlite.core.effects import Effect
from tensorlite.core.profiler import CONTAINERS, unprofiled
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import Spec, Value
from tensorlite.primitives.shapes import full, iota

_MOST_BYTES = 64 << 20


def fold_constants(program: Program) -> Program:
    """Return a program that needs pruning. Views and fills stay instructions, since fusion makes them free."""
    constants = dict(program.constants)
    known = {var: value.data for var, value in constants.items() if not isinstance(value.data, Spec)}
    numbers = {var: var.size for var in known}  # The elements of each, without those that a broadcast repeats.
    kept, room = [], _MOST_BYTES
    for instruction in program.instructions:
        primitive, operands, _, results, *_ = instruction
        arrays = [x for x in operands if type(x) is Var]
        if not all(map(known.__contains__, arrays)) or type(primitive) is Effect or primitive.name in CONTAINERS:
            kept.append(instruction)
            continue
        given, repeats = sum(numbers[x] for x in arrays) or 1, primitive.view or primitive in (full, iota)
        size = 0 if primitive.view else sum(var.size * var.dtype.itemsize for var in results)
        is_worthwhile = size <= room and (repeats or not primitive.pointwise or results[0].size <= given)
        if values := is_worthwhile and _evaluated(instruction, known):
            room -= size
            known.update(zip(results, values, strict=True))
            numbers.update({var: given if repeats and primitive is not iota else var.size for var in results})
        if values and not repeats:
            constants.update({var: Value(known[var], var.device) for var in results})
        else:
            kept.append(instruction)
    return Program(program.inputs, constants, kept, program.outputs)


def _evaluated(instruction: Instruction, known: dict[Var, Any]) -> Any:
    """Return an instruction's results, or None if it raises, which it is left to do when the program runs."""
    primitive, operands, params, results, *_ = instruction
    with suppress(ArithmeticError, LookupError, ValueError), np.errstate(all="ignore"), unprofiled():
        found = results[0].device.kernels[primitive](*(known[x] if type(x) is Var else x for x in operands), **params)
        return found if primitive.multiple else (found,)
    return None
