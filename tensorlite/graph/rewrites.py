"""Rewrites that turn a program into another with the same outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlite.core.device import device
from tensorlite.core.effects import Effect
from tensorlite.core.errors import describe
from tensorlite.core.layout import Layout
from tensorlite.core.modes import using
from tensorlite.core.profiler import unprofiled
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.recorder import Recorder
from tensorlite.core.sizes import substitute
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.graph.replay import replay


def record(function: Callable[..., Sequence[Value]], inputs: Sequence[Var]) -> Program:
    """Return the program of a function from Values to Values, run on stand-ins for `inputs`."""
    with using(recorder=None):
        recorder = Recorder()
    with using(recorder=recorder, taping=True), unprofiled():
        stand_ins = [recorder.add_input(Value(Spec(var.shape, var.dtype, var.layout), var.device)) for var in inputs]
        return recorder.finish(function(*stand_ins))


def prune(program: Program) -> Program:
    """Drop the instructions and constants that neither an output nor a check depends on."""
    live, kept = set(program.outputs), []
    for instruction in reversed(program.instructions):
        if can_fail(instruction) or not live.isdisjoint(instruction.results):
            live.update(x for x in instruction.operands if type(x) is Var)
            kept.append(instruction)
    constants = {var: value for var, value in program.constants.items() if var in live}
    return Program(program.inputs, constants, kept[::-1], program.outputs)


def can_fail(instruction: Instruction) -> bool:
    fallible = instruction.primitive.fallible
    return fallible(*instruction.operands, **instruction.params) if callable(fallible) else fallible


def decompose(program: Program, choose: Callable[[Instruction], Any] = lambda instruction: None) -> Program:
    """Replace each primitive that has a decomposition with its parts. `choose` may give another decomposition."""

    def step(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
        primitive = instruction.primitive
        if parts := choose(instruction) or primitive.decompose:
            return parts(PRIMITIVES, *operands, **instruction.params)
        return primitive(*operands, **instruction.params, **options)

    home = next((var.device for var in (*program.outputs, *program.inputs)), None)
    with device(home):  # For the constants that decompositions make.
        return record(lambda *inputs: replay(program, inputs, step), program.inputs)


def in_float32(parts: Callable[..., Any], xp: Any, *operands: Any, **params: Any) -> Any:
    """Run a decomposition in float32, and cast its results back to the first operand's dtype."""
    dtype, single = operands[0].dtype, np.dtype(np.float32)
    if dtype == single:
        return parts(xp, *operands, **params)
    wide = [xp.cast(x, dtype=single) if type(x) is not int and x.dtype == dtype else x for x in operands]
    results = parts(xp, *wide, **params)
    if isinstance(results, tuple | list):
        return tuple([xp.cast(x, dtype=dtype) for x in results])
    return xp.cast(results, dtype=dtype)


def merge_common_subexpressions(program: Program) -> Program:
    """Compute each distinct expression once. The result no longer tells where gradients stop."""
    first: dict[Any, Any] = {}
    same_as: dict[Var, Var] = {}
    for var, value in program.constants.items():
        if value.ndim == 0:
            same_as[var] = first.setdefault((var.dtype, var.device, value.device.to_host(value.data).tobytes()), var)
    kept = []
    for instruction in program.instructions:
        operands = tuple(same_as.get(x, x) if type(x) is Var else x for x in instruction.operands)
        # By repr, because slices do not hash, and because 1, 1.0 and True must differ.
        key = instruction.primitive, *(x if type(x) is Var else repr(x) for x in operands), repr(instruction.params)
        if type(instruction.primitive) is Effect or first.setdefault(key, instruction.results) is instruction.results:
            kept.append(instruction._replace(operands=operands))
        else:
            same_as.update(zip(instruction.results, first[key], strict=True))
    return Program(program.inputs, program.constants, kept, [same_as.get(var, var) for var in program.outputs])


def specialize(program: Program, sizes: Mapping[str, int], layouts: Sequence[Layout | None]) -> Program:
    """Give named sizes their numbers and inputs their layouts, and check what was assumed of those sizes."""

    def step(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
        operands, params = substitute((tuple(operands), instruction.params), sizes.__getitem__)
        result = instruction.primitive(*operands, **params, **options)
        for var, value in zip(instruction.results, result if type(result) is tuple else (result,), strict=True):
            if value.shape != substitute(var.shape, sizes.__getitem__):
                raise ValueError(
                    f"the graph does not hold for {dict(sizes)}: {instruction.primitive} was captured "
                    f"as {describe(var)}, but would give {describe(value)}"
                )
        return result

    inputs = [
        Var(Spec(substitute(var.shape, sizes.__getitem__), var.dtype, layout), var.device, is_input=True)
        for var, layout in zip(program.inputs, layouts, strict=True)
    ]
    return record(lambda *values: replay(program, values, step), inputs)
