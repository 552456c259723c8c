"""Running a program on a whole batch at once, through each primitive's batching rule."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

from tensorlite.autograd.batches import by_rule
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import Value
from tensorlite.graph.replay import replay, run


def replay_batched(
    program: Program, inputs: Sequence[Value], flags: Sequence[bool], size: Any
) -> list[tuple[Value, bool]]:
    """Run `program` on inputs of which those flagged have a leading batch axis.

    Return each output, and whether it has that axis.
    """
    batched = set(compress(program.inputs, flags))

    def step(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
        flags = [type(operand) is Var and operand in batched for operand in instruction.operands]
        if not any(flags):
            return run(instruction, operands, **options)
        batched.update(instruction.results)
        return by_rule(instruction.primitive, size, flags, operands, instruction.params | options)

    outputs = replay(program, inputs, step)
    return [(value, var in batched) for value, var in zip(outputs, program.outputs, strict=True)]
