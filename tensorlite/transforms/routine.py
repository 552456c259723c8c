"""A program that can be called: compiled for each layout of its inputs, and differentiable as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from tensorlite.autograd.batching import apply_batching_rule
from tensorlite.autograd.segment import has_custom_rule, pullback_of
from tensorlite.core.device import Device, Executable
from tensorlite.core.device import device as find_device
from tensorlite.core.layout import Layout
from tensorlite.core.lazy import lazy
from tensorlite.core.modes import current, using
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.graph.replay import replay, run
from tensorlite.graph.rewrites import prune, record, specialize
from tensorlite.primitives.calls import call
from tensorlite.primitives.shapes import with_batch

_MOST_LAYOUTS = 16


def is_addressable(array: Any) -> bool:
    """Say whether compiled code can read a raw array where it lies."""
    return not isinstance(array, np.generic) and not any(stride % array.itemsize for stride in array.strides)


class Routine:
    """A callable program. Unless it `compiles`, it runs a kernel at a time, which is quicker if it runs only once."""

    def __init__(self, program: Program, compiles: bool = True) -> None:
        self.compiles = compiles
        self.program = program
        self.results = program.outputs
        self._executables: dict[Any, Executable] = {}
        self._pullbacks: dict[Any, Routine] = {}

    @lazy
    def device(self) -> Device | None:
        """The device that can compile the program, if there is just one and it can."""
        program = self.program
        found = {var.device for var in (*program.inputs, *program.constants)}
        found.update(var.device for instruction in program.instructions for var in instruction.results)
        device = found.pop() if found else find_device()
        return None if found or type(device).compile is Device.compile else device

    @lazy
    def has_custom_rules(self) -> bool:
        """Whether its derivative runs a user's Python, which no guard watches, so that it is recorded each time."""
        return any(has_custom_rule(instruction.params) for instruction in self.program.instructions)

    def __call__(self, xp: Any, *operands: Any) -> Sequence[Any]:
        if xp is not PRIMITIVES or (current().recorder is None and self.device and operands and self.results):
            return xp.call(*operands, routine=self)
        return replay(self.program, operands)

    def on_batch(self, size: Any, batched: Sequence[bool], inputs: Sequence[Value]) -> list[Value]:
        return [with_batch(*pair, size) for pair in replay_batched(self.program, inputs, batched, size)]

    def run(self, *arrays: Any) -> Sequence[Any]:
        device = self.device
        if device is None or not self.compiles:
            return self.run_stepwise(arrays)
        arrays = tuple([array if is_addressable(array) else np.array(array) for array in arrays])
        key = tuple([array.strides for array in arrays])
        if key not in self._executables:
            if len(self._executables) == _MOST_LAYOUTS:
                self._executables.clear()
            self._executables[key] = device.compile(specialize(self.program, {}, list(map(Layout.of, arrays))), {})
        results = tuple([device.empty(var.shape, var.dtype) for var in self.results])
        # If a check fails, one operation at a time will say which.
        return results if self._executables[key](arrays + results) else self.run_stepwise(arrays)

    def run_stepwise(self, arrays: Sequence[Any]) -> list[Any]:
        inputs = [Value(array, var.device) for array, var in zip(arrays, self.program.inputs, strict=True)]
        with using(taping=False, recorder=None):
            return [value.data for value in replay(self.program, inputs)]

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], masked: bool) -> Routine:
        key = wanted, seeded, masked
        if key not in self._pullbacks or self.has_custom_rules:
            program = self.program
            backward = pullback_of(lambda *inputs: replay(program, inputs), wanted, seeded, masked)
            cotangents = [Var(var, var.device) for var in compress(self.results, seeded)] * (1 + masked)
            self._pullbacks[key] = Routine(prune(record(backward, program.inputs + cotangents)), self.compiles)
        return self._pullbacks[key]


def run_in_parts(program: Program, inputs: Sequence[Value]) -> list[Value]:
    """Replay a program of which some instructions call routines, which may have no inputs or no results."""

    def step(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
        if instruction.primitive is call:
            return instruction.params["routine"](PRIMITIVES, *operands)
        return run(instruction, operands, **options)

    return replay(program, inputs, step)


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
        return apply_batching_rule(instruction.primitive, size, flags, operands, instruction.params | options)

    outputs = replay(program, inputs, step)
    return [(value, var in batched) for value, var in zip(outputs, program.outputs, strict=True)]
