"""Cutting a program at its effects, so that backward, which repeats a compiled call's forward work, repeats none."""

from __future__ import annotations

from itertools import groupby

from tensorlite.core.effects import Effect
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.primitives.programs import call
from tensorlite.transforms.routine import Routine


def around_effects(program: Program) -> Program:
    """Return the program with one compiled call for each run of pure instructions."""
    groups = [list(group) for _, group in groupby(program.instructions, lambda each: type(each.primitive) is Effect)]
    needed, pieces = set(program.outputs), []
    for group in reversed(groups):
        made = dict.fromkeys(var for each in group for var in each.results)
        read = dict.fromkeys(x for each in group for x in each.operands if type(x) is Var and x not in made)
        constants = {var: program.constants[var] for var in read if var in program.constants}
        inputs, outputs = [var for var in read if var not in constants], [var for var in made if var in needed]
        needed.update(read)
        if inputs and outputs and type(group[0].primitive) is not Effect:
            routine = Routine(Program(inputs, constants, group, outputs))
            group = [Instruction(call, tuple(inputs), {"routine": routine}, tuple(outputs), True)]
        pieces.append(group)
    instructions = [each for group in reversed(pieces) for each in group]
    return Program(program.inputs, program.constants, instructions, program.outputs)
