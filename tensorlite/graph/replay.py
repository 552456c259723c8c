"""Running a program one instruction at a time through `apply`, so that the tape and recorders see it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from sys import getrefcount
from typing import Any

from tensorlite.core.modes import UNTAPED, current
from tensorlite.core.profiler import active_profiler
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import PRIVATE, Value
from tensorlite.primitives.indexing import accumulate, assign

_AS_IS = nullcontext()


def run(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
    return instruction.primitive(*operands, **instruction.params, **options)


def replay(program: Program, inputs: Sequence[Value], step: Callable[..., Any] = run) -> list[Value]:
    """Return the program's outputs. `step` runs one instruction. Each value is dropped after its last use."""
    values: dict[Var, Value] = {**program.constants, **dict(zip(program.inputs, inputs, strict=True))}
    last_use = {x: at for at, ins in enumerate(program.instructions) for x in ins.operands if type(x) is Var}
    last_use.update(dict.fromkeys(program.outputs, -1))
    listener = current().recorder or active_profiler()
    for position, instruction in enumerate(program.instructions):
        operands = [values[x] if type(x) is Var else x for x in instruction.operands]
        for x in instruction.operands:
            if type(x) is Var and last_use[x] == position:
                values.pop(x, None)
        options = {"donate": True} if _may_overwrite(instruction, operands) else {}
        with (
            listener.replaying(instruction.origin) if listener else _AS_IS,
            _AS_IS if instruction.taped else UNTAPED,
            _AS_IS if Value in map(type, operands) else instruction.results[0].device,  # No operand tells the device.
        ):
            result = step(instruction, operands, **options)
        values.update(zip(instruction.results, result if instruction.primitive.multiple else (result,), strict=True))
        del result
    return [values[var] for var in program.outputs]


def _may_overwrite(instruction: Instruction, operands: list[Any]) -> bool:
    if instruction.primitive is not assign and instruction.primitive is not accumulate:
        return False
    return getrefcount(operands[0]) == 2 and operands[0].memory == PRIVATE and operands[0].owns_data()
