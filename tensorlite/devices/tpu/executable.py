"""A whole program on the TPU: its kernels in order, with nothing stored until all have run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.errors import describe
from tensorlite.core.modes import using
from tensorlite.core.program import Program
from tensorlite.core.value import Value
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import merge_common_subexpressions, prune


def optimised(program: Program) -> Program:
    return prune(merge_common_subexpressions(program))


class TPUProgram:
    def __init__(self, program: Program, device: Device) -> None:
        self.program = optimised(program)
        self.device = device

    def __call__(self, arrays: tuple[Any, ...]) -> bool:
        count = len(self.program.inputs)
        inputs = [Value(array, self.device) for array in arrays[:count]]
        try:
            with using(taping=False, recorder=None, device=self.device), np.errstate(all="ignore"):
                results = [value.data for value in replay(self.program, inputs)]
        except (ArithmeticError, IndexError, ValueError):
            return False  # The caller runs the function again, eagerly, and so raises at the user's line.
        # A result that is a view may show an input which one of these stores is about to change.
        made = {var for each in self.program.instructions if not each.primitive.view for var in each.results}
        results = [x if var in made else np.array(x) for var, x in zip(self.program.outputs, results, strict=True)]
        for target, result in zip(arrays[count:], results, strict=True):
            target[...] = result
        return True

    def listing(self) -> str:
        return "\n".join(
            f"{each.primitive} into {', '.join(map(describe, each.results))}" for each in self.program.instructions
        )

    def repeat(self, arrays: tuple[Any, ...], stacked: Sequence[bool], turns: int) -> bool:
        pairs = list(zip(arrays, stacked, strict=True))
        return all(self(tuple([x[turn, ...] if flag else x for x, flag in pairs])) for turn in range(turns))
