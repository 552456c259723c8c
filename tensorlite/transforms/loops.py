"""The `scan` primitive: a program run once for each slice of some arrays, with values carried from turn to turn."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from tensorlite.autograd.batching import replay_batched
from tensorlite.autograd.sums import constant
from tensorlite.core.device import Executable
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.program import Program, Var
from tensorlite.core.sizes import names_in, substitute
from tensorlite.core.value import Spec, Value
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import can_fail, record, specialize
from tensorlite.primitives.programs import by_operand, present
from tensorlite.primitives.shapes import permute, with_batch
from tensorlite.transforms.routine import Routine


class Loop:
    """A body from `fixed` inputs, `carried` ones and slices, to the next carried values and slices of the results."""

    def __init__(self, body: Program, fixed: int, carried: int, length: Any, reverse: bool = False) -> None:
        self.body = body
        self.routine = Routine(body)
        self.fixed, self.carried, self.length, self.reverse = fixed, carried, length, reverse
        self.names = names_in((length, *(var.shape for var in body.inputs)))
        self._derived: dict[Any, Loop] = {}

    def __repr__(self) -> str:
        return f"<loop {id(self):x}: {self.length} turns of {len(self.body.instructions)} operations>"

    def with_sizes(self, lookup: Any) -> Loop:
        """Return the loop with numbers for its named sizes."""
        if not self.names:
            return self
        body = specialize(self.body, {name: lookup(name) for name in self.names}, [None] * len(self.body.inputs))
        return Loop(body, self.fixed, self.carried, substitute(self.length, lookup), self.reverse)

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Cut anything that runs parallel to the inputs into the fixed, the carried and the sliced."""
        end = self.fixed + self.carried
        return list(items[: self.fixed]), list(items[self.fixed : end]), list(items[end:])

    @property
    def results(self) -> list[Spec]:
        outputs = enumerate(self.body.outputs)
        return [Spec(var.shape if at < self.carried else (self.length, *var.shape), var.dtype) for at, var in outputs]

    @cached_property
    def executable(self) -> Executable | None:
        device = self.routine.device
        body = specialize(self.body, {}, [None] * len(self.body.inputs))
        state = {at: self.fixed + at for at in range(self.carried)}
        return None if device is None else device.compile(body, state)

    def run(self, *arrays: Any) -> list[Any]:
        device = self.body.outputs[0].device
        fixed, first, sliced = self.split(
            [device.namespace.copy(x, order="C") if _needs_copy(x) else x for x in arrays]
        )
        stacked = [device.empty(spec.shape, spec.dtype) for spec in self.results[self.carried :]]
        rows = [x[::-1] if self.reverse else x for x in (*sliced, *stacked)]
        carry = [device.empty(x.shape, x.dtype) for x in first]
        for array, start in zip(carry, first, strict=True):
            array[...] = start
        every = (*map(_addressed, fixed), *carry, *rows[: len(sliced)], *carry, *rows[len(sliced) :])
        flags = (
            [False] * (self.fixed + self.carried)
            + [True] * len(sliced)
            + [False] * self.carried
            + [True] * len(stacked)
        )
        if not self.length or (self.executable and self.executable.repeat(every, flags, self.length)):
            return [*carry, *stacked]
        # The device cannot compile, or a check failed and one operation at a time will say which.
        for turn in range(self.length):
            results = self.routine.run_stepwise([*fixed, *first, *(x[turn] for x in rows[: len(sliced)])])
            first = results[: self.carried]
            for target, result in zip(rows[len(sliced) :], results[self.carried :], strict=True):
                target[turn] = result
        return [*(device.namespace.copy(x) for x in first), *stacked]

    @cached_property
    def with_history(self) -> Loop:
        """The loop whose only stacked results are the carried values that each turn starts from."""
        body = self.body
        outputs = body.outputs[: self.carried] + self.split(body.inputs)[1]
        return Loop(
            Program(body.inputs, body.constants, body.instructions, outputs),
            self.fixed,
            self.carried,
            self.length,
            self.reverse,
        )

    def backward(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], masked: bool) -> Loop:
        """Return the loop that runs the other way, with the body's pullback as its body.

        It carries the cotangents of the carried values and the sums of those of the fixed inputs. It slices the
        history, the sliced inputs and the results' cotangents. If `masked`, masks follow each group of cotangents.
        """
        if (wanted, seeded, masked) in self._derived and not self.routine.has_custom_rules:
            return self._derived[wanted, seeded, masked]
        pullback = self.routine.pullback(wanted, seeded, masked).program
        channels = 1 + masked
        fixed, carried, sliced = self.split(self.body.inputs)
        summed, flowing, _ = (
            list(compress(*pair)) for pair in zip(self.split(self.body.inputs), self.split(wanted), strict=True)
        )
        given = list(compress(self.body.outputs[self.carried :], seeded[self.carried :]))
        groups = [fixed, *[summed + flowing] * channels, carried + sliced, *[given] * channels]

        def turn(*values: Value) -> list[Value]:
            rest = iter(values)
            constants, *others = ([next(rest) for _ in group] for group in groups)
            carries, primals, seeds = others[:channels], others[channels], others[channels + 1 :]
            cotangents = [g for carry, seed in zip(carries, seeds, strict=True) for g in carry[len(summed) :] + seed]
            results = replay(pullback, constants + primals + cotangents)
            size, kept = len(results) // channels, len(summed) + len(flowing)
            parts = [results[channel * size :][:size] for channel in range(channels)]
            for carry, part in zip(carries, parts, strict=True):
                part[: len(summed)] = [total + term for total, term in zip(carry[: len(summed)], part, strict=False)]
            return [g for part in parts for g in part[:kept]] + [g for part in parts for g in part[kept:]]

        body = record(turn, [Var(var, var.device) for group in groups for var in group])
        loop = Loop(body, self.fixed, channels * (len(summed) + len(flowing)), self.length, not self.reverse)
        self._derived[wanted, seeded, masked] = loop
        return loop


def _needs_copy(array: Any) -> bool:
    return array.ndim > 0 and not array.flags.c_contiguous


def _addressed(array: Any) -> Any:
    return np.asarray(array) if isinstance(array, np.generic) else array


def _vjp(xp: Any, g: Any, *inputs: Any, wanted: tuple[bool, ...], live: Any, loop: Loop) -> list[Any]:
    fixed, carried, sliced = loop.split(inputs)
    # A gradient may reach any carried value on its way, whether or not its first value wants one.
    flowing = [is_inexact(x.dtype) for x in carried]
    asked = (*wanted[: loop.fixed], *flowing, *wanted[loop.fixed + loop.carried :])
    backward = loop.backward(asked, (*flowing, *(each is not None for each in g[loop.carried :])), live is not None)

    def zeros(position: int) -> Any:
        var = loop.body.inputs[position]
        return xp.full(constant(xp, 0, var), shape=var.shape)

    channels = [g] if live is None else [g, live]
    positions = list(compress(range(loop.fixed + loop.carried), asked))
    starts = [
        zeros(at) if at < loop.fixed or channel[at - loop.fixed] is None else channel[at - loop.fixed]
        for channel in channels
        for at in positions
    ]
    history = xp.scan(*inputs, loop=loop.with_history)[loop.carried :] if carried else ()
    seeds = present(*(channel[loop.carried :] for channel in channels))
    results = xp.scan(*fixed, *starts, *history, *sliced, *seeds, loop=backward)
    ends, stacked = results[: len(starts)], results[len(starts) :]
    ordered = [x for at in range(len(channels)) for group in (ends, stacked) for x in _share(group, at, len(channels))]
    return by_operand(ordered, asked, live is not None)


def _share(items: Sequence[Any], index: int, count: int) -> Sequence[Any]:
    size = len(items) // count
    return items[index * size :][:size]


def _swapped(x: Value) -> Value:
    return permute(x, axes=(1, 0, *range(2, x.ndim)))


def _batch(size: Any, batched: Sequence[bool], *inputs: Value, loop: Loop) -> list[Value]:
    fixed, carried, sliced = loop.split(list(zip(inputs, batched, strict=True)))
    flags = [*(flag for _, flag in fixed), *[True] * len(carried), *(flag for _, flag in sliced)]
    variables = [
        Var(Spec((size, *var.shape) if flag else var.shape, var.dtype), var.device)
        for var, flag in zip(loop.body.inputs, flags, strict=True)
    ]
    body = record(
        lambda *values: [with_batch(*pair, size) for pair in replay_batched(loop.body, values, flags, size)], variables
    )
    results = scan(
        *(x for x, _ in fixed),
        *(with_batch(x, flag, size) for x, flag in carried),
        *(_swapped(x) if flag else x for x, flag in sliced),
        loop=Loop(body, loop.fixed, loop.carried, loop.length, loop.reverse),
    )
    return [*results[: loop.carried], *map(_swapped, results[loop.carried :])]


scan = Primitive(
    "scan",
    "*inputs",
    infer=lambda *inputs, loop: loop.results,
    vjp=_vjp,
    batch=_batch,
    kernel=lambda xp: lambda *arrays, loop: loop.run(*arrays),
    support=Support.SELECTS,
    multiple=True,
    fallible=lambda *inputs, loop: any(map(can_fail, loop.body.instructions)),
)
