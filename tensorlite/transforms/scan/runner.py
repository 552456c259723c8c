"""Running the iterations of a loop on raw arrays: with the body compiled once, or else one operation at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.program import Program
from tensorlite.graph.rewrites import specialize
from tensorlite.transforms.routine import Routine


class Runner:
    """A carried value that is also stacked lives in its stack: each iteration reads a row and writes the next.

    Any other is updated in place.
    """

    def __init__(self, routine: Routine, fixed: int, carried: int, length: int, reverse: bool) -> None:
        self.routine, self.length, self.step = routine, length, -1 if reverse else 1
        body = routine.program
        self.device = body.outputs[0].device
        self.results = body.outputs[carried:]
        self.ends = list(zip(body.inputs[fixed:], body.outputs[:carried], strict=False))
        self.in_rows = [start in self.results or end in self.results for start, end in self.ends]
        carriers = {var for pair in self.ends for var in pair}
        self.written = [var for var in dict.fromkeys(self.results) if var not in carriers]
        self.executable = None
        if routine.device is not None and length:
            program = Program(body.inputs, body.constants, body.instructions, body.outputs[:carried] + self.written)
            state = {at: fixed + at for at in range(carried) if not self.in_rows[at]}
            self.executable = self.device.compile(specialize(program, {}, [None] * len(body.inputs)), state)

    def __call__(self, fixed: list[Any], first: list[Any], sliced: list[Any]) -> list[Any]:
        # If a check fails, one operation at a time will say which.
        return (self.executable and self._compiled(fixed, first, sliced)) or self._stepwise(fixed, first, sliced)

    def _compiled(self, fixed: list[Any], first: list[Any], sliced: list[Any]) -> list[Any] | None:
        empty, step = self.device.empty, self.step
        stacks = {var: empty((self.length, *var.shape), var.dtype) for var in self.written}
        read, written = [], []
        for (start, end), in_rows, x in zip(self.ends, self.in_rows, first, strict=True):
            rows = empty((self.length + 1 if in_rows else 1, *x.shape), x.dtype)[::step]
            rows[0] = x
            read.append(rows[:-1] if in_rows else rows)
            written.append(rows[1:] if in_rows else rows)
            if in_rows:
                stacks[start], stacks[end] = read[-1][::step], written[-1][::step]
        inputs = [*map(self._dense, fixed), *read, *(self._dense(x)[::step] for x in sliced)]
        outputs = [*written, *(stacks[var][::step] for var in self.written)]
        moving = [
            *[False] * len(fixed),
            *self.in_rows,
            *[True] * len(sliced),
            *self.in_rows,
            *[True] * len(self.written),
        ]
        for at in range(len(first)):
            if not self.in_rows[at]:
                inputs[len(fixed) + at] = outputs[at] = written[at][0, ...]
        assert self.executable is not None
        if not self.executable.repeat((*inputs, *outputs), moving, self.length):
            return None
        copy = self.device.namespace.copy
        return [*(copy(rows[-1, ...]) for rows in written), *(stacks[var] for var in self.results)]

    def _dense(self, x: Any) -> Any:
        if isinstance(x, np.generic):
            return np.asarray(x)
        return self.device.namespace.copy(x, order="C") if x.ndim and not x.flags.c_contiguous else x

    def _stepwise(self, fixed: list[Any], carry: list[Any], sliced: list[Any]) -> list[Any]:
        stacks = [self.device.empty((self.length, *var.shape), var.dtype) for var in self.results]
        for iteration in range(self.length)[:: self.step]:
            results = self.routine.run_stepwise([*fixed, *carry, *(x[iteration] for x in sliced)])
            carry = results[: len(carry)]
            for stack, result in zip(stacks, results[len(carry) :], strict=True):
                stack[iteration] = result
        return [*map(self.device.namespace.copy, carry), *stacks]
