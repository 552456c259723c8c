"""A function that needs its arguments' values, as one operation that `jit` and `vmap` can take without looking in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from tensorlite.autograd.segment import filled, pullback_of
from tensorlite.core.device import Device
from tensorlite.core.modes import using
from tensorlite.core.value import Spec, Value
from tensorlite.primitives.calls import call
from tensorlite.primitives.shapes import copy, stack, subscript


class Opaque:
    """A routine for the `call` primitive whose kernel runs `function` eagerly, on Values that are like `inputs`.

    The function must depend on its arguments alone. The derivative and the batched form are opaque in their turn.
    """

    def __init__(
        self, function: Callable[..., Sequence[Value]], inputs: Sequence[Any], results: Sequence[Any], device: Device
    ) -> None:
        self.function, self.device = function, device
        self.inputs, self.results = ([Spec(x.shape, x.dtype) for x in side] for side in (inputs, results))

    def __call__(self, xp: Any, *operands: Any) -> Sequence[Any]:
        return xp.call(*operands, routine=self)

    def run(self, *arrays: Any) -> Sequence[Any]:
        with using(recorder=None, taping=True):
            # Copies, since a compiled plan uses its arrays again.
            results = self.function(*(copy(Value(array, self.device)) for array in arrays))
            return [result.data for result in results]

    def pullback(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], masked: bool) -> Opaque:
        inputs = self.inputs + [*compress(self.results, seeded)] * (1 + masked)
        results = [*compress(self.inputs, wanted)] * (1 + masked)
        return Opaque(pullback_of(self.function, wanted, seeded, masked), inputs, results, self.device)

    def on_batch(self, size: Any, batched: Sequence[bool], inputs: Sequence[Value]) -> Sequence[Value]:
        function, results = self.function, [Spec((size, *x.shape), x.dtype) for x in self.results]

        def one_by_one(*values: Value) -> list[Value]:
            found = [
                function(
                    *(subscript(x, index=(at, ...)) if flag else x for x, flag in zip(values, batched, strict=True))
                )
                for at in range(size)
            ]
            return [
                stack([each[at] for each in found]) if size else filled(0, Value(spec, values[0].device))
                for at, spec in enumerate(results)
            ]

        return call(*inputs, routine=Opaque(one_by_one, inputs, results, self.device))
