"""A program that can be called: compiled for each layout of its inputs, and differentiable as a whole."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tensorlite.autograd.backward import conjugated
from tensorlite.core.device import Device, Executable
from tensorlite.core.device import device as find_device
from tensorlite.core.layout import Layout
from tensorlite.core.modes import current, using
from tensorlite.core.program import Program, Var
from tensorlite.core.value import Value
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import prune, record, specialize
from tensorlite.transforms.differentiate import gradients, watch

_MOST_LAYOUTS = 16


def is_addressable(array: Any) -> bool:
    """Say whether compiled code can read a raw array where it lies."""
    return not isinstance(array, np.generic) and not any(stride % array.itemsize for stride in array.strides)


class Routine:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.results = program.outputs
        self._executables: dict[Any, Executable] = {}
        self._pullbacks: dict[Any, Routine] = {}

    @cached_property
    def device(self) -> Device | None:
        """The device that can compile the program, if there is just one and it can."""
        program = self.program
        found = {var.device for var in (*program.inputs, *program.constants)}
        found.update(var.device for instruction in program.instructions for var in instruction.results)
        device = found.pop() if found else find_device()
        return None if found or type(device).compile is Device.compile else device

    def __call__(self, xp: Any, *operands: Any) -> Sequence[Any]:
        if current().recorder is None and self.device is not None and operands and self.results:
            return xp.call(*operands, routine=self)
        return replay(self.program, operands)

    def run(self, *arrays: Any) -> Sequence[Any]:
        device = self.device
        assert device is not None
        arrays = tuple([array if is_addressable(array) else np.array(array) for array in arrays])
        key = tuple([array.strides for array in arrays])
        if key not in self._executables:
            if len(self._executables) == _MOST_LAYOUTS:
                self._executables.clear()
            self._executables[key] = device.compile(specialize(self.program, {}, list(map(Layout.of, arrays))), {})
        results = tuple([device.empty(var.shape, var.dtype) for var in self.results])
        if self._executables[key](arrays + results):
            return results
        with using(taping=False):  # A check failed, and one operation at a time will say which.
            return [value.data for value in replay(self.program, [Value(array, device) for array in arrays])]

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...]) -> Routine:
        if (wanted, seeded) not in self._pullbacks:
            program = self.program
            chosen = [at for at, flag in enumerate(seeded) if flag]

            def backward(*values: Value) -> list[Value]:
                inputs = [watch(value) if flag else value for value, flag in zip(values, wanted, strict=False)]
                outputs = replay(program, inputs)
                seeds = list(zip((outputs[at] for at in chosen), map(conjugated, values[len(wanted) :]), strict=True))
                watched = [value for value, flag in zip(inputs, wanted, strict=True) if flag]
                return [conjugated(gradient) for gradient in gradients(seeds, watched, True)]

            cotangents = [Var(self.results[at], self.results[at].device) for at in chosen]
            self._pullbacks[wanted, seeded] = Routine(prune(record(backward, program.inputs + cotangents)))
        return self._pullbacks[wanted, seeded]
