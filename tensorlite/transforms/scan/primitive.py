"""The `scan` primitive: a program run once for each slice of some arrays, with values carried between iterations."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

from tensorlite.autograd.accumulation import constant
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.lazy import lazy
from tensorlite.core.modes import UNTAPED, current
from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.program import Program, Var
from tensorlite.core.sizes import names_in, substitute
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.graph.cache_key import key_of
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import can_fail, prune, record, specialize
from tensorlite.primitives.calls import by_operand, present
from tensorlite.primitives.shapes import copy, stack, subscript, swap_leading, with_batch
from tensorlite.transforms.routine import Routine, replay_batched
from tensorlite.transforms.scan import hoisting
from tensorlite.transforms.scan.runner import Runner

_FEWEST_ITERATIONS = 16  # With fewer, hoisting saves less than it costs.


@lru_cache(maxsize=32)
def _cache_slot(*key: Any) -> dict[int, Loop]:
    return {}


class Loop:
    """A body from `fixed` inputs, `carried` ones and slices, to the next carried values and slices of the results."""

    def __init__(self, body: Program, fixed: int, carried: int, length: Any, reverse: bool = False) -> None:
        self.body = body
        self.routine = Routine(body)
        self.fixed, self.carried, self.length, self.reverse = fixed, carried, length, reverse
        calls = ((each.operands, each.params) for each in body.instructions)
        self.names = names_in((length, *(var.shape for var in body.inputs), *calls))
        self._derived: dict[Any, Loop] = {}

    def __repr__(self) -> str:
        return f"<loop {id(self):x}: {self.length} iterations of {len(self.body.instructions)} operations>"

    def with_sizes(self, lookup: Any) -> Loop:
        """Return the loop with numbers for its named sizes."""
        if not self.names:
            return self
        body = specialize(self.body, {name: lookup(name) for name in self.names}, [None] * len(self.body.inputs))
        return Loop(body, self.fixed, self.carried, substitute(self.length, lookup), self.reverse)

    def with_body(self, body: Program) -> Loop:
        return Loop(body, self.fixed, self.carried, self.length, self.reverse)

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Cut anything that runs parallel to the inputs into the fixed, the carried and the sliced."""
        end = self.fixed + self.carried
        return list(items[: self.fixed]), list(items[self.fixed : end]), list(items[end:])

    @property
    def results(self) -> list[Spec]:
        outputs = enumerate(self.body.outputs)
        return [Spec(var.shape if at < self.carried else (self.length, *var.shape), var.dtype) for at, var in outputs]

    @lazy
    def runner(self) -> Runner:
        return Runner(self.routine, self.fixed, self.carried, self.length, self.reverse)

    def run(self, *arrays: Any) -> list[Any]:
        return self.runner(*self.split(arrays))

    def stacking(self, results: list[Var]) -> Loop:
        """Return the loop with other stacked results."""
        body = self.body
        outputs = body.outputs[: self.carried] + results
        return self.with_body(prune(Program(body.inputs, body.constants, body.instructions, outputs)))

    @lazy
    def unstacked(self) -> list[Var]:
        """The carried inputs that are not among the stacked results. Backward needs them all, for every iteration."""
        return [var for var in self.split(self.body.inputs)[1] if var not in self.body.outputs[self.carried :]]

    @lazy
    def history(self) -> Loop:
        return self.stacking(self.unstacked)

    @lazy
    def with_history(self) -> Loop:
        return self.stacking(self.body.outputs[self.carried :] + self.unstacked)

    @lazy
    def hoisted(self) -> tuple[hoisting.Plan, Loop]:
        plan = hoisting.plan(self.body, self.fixed, self.carried, self.length)
        return plan, Loop(plan.inside, plan.fixed, plan.carried, self.length, self.reverse)

    def __call__(self, *inputs: Value) -> list[Value]:
        """Run on Values: as `scan`, with what can be hoisted as ordinary operations around it."""
        recorder = current().recorder
        if recorder is not None and not recorder.keeps_program and self.length:
            return self._unrolled(*self.split(inputs))
        loop = self._canonical()
        return loop._scan(inputs) if self.names or self.length < _FEWEST_ITERATIONS else loop._hoisted_scan(inputs)

    def _canonical(self) -> Loop:
        """Return an equal loop that has been compiled and differentiated already, since each `scan` records anew."""
        key = None if self.names else key_of(self.body)
        return (
            self
            if key is None
            else _cache_slot(key, self.fixed, self.carried, self.length, self.reverse).setdefault(0, self)
        )

    def _hoisted_scan(self, inputs: Sequence[Value]) -> list[Value]:
        plan, loop = self.hoisted
        flags = [at >= self.fixed + self.carried for at in range(len(inputs))]
        known = dict(zip(plan.before.outputs, replay_batched(plan.before, inputs, flags, self.length), strict=True))
        starts = self.split(inputs)[1]
        known.update((var, (x, False)) for var, x in zip(self.split(self.body.inputs)[1], starts, strict=True))
        results = loop._scan([known[var][0] for var in loop.body.inputs])
        known.update((var, (x, True)) for var, x in list(zip(loop.body.outputs, results, strict=True))[loop.carried :])
        handed = [known[var] for var in plan.after.inputs]
        del known
        found = replay_batched(plan.after, [x for x, _ in handed], [flag for _, flag in handed], self.length)
        stacked = {var: with_batch(*pair, self.length) for var, pair in zip(plan.after.outputs, found, strict=True)}
        ends = iter(results)
        carry = [
            plan.totals[at].compute(stacked, x) if at in plan.totals else next(ends) for at, x in enumerate(starts)
        ]
        ys = [stacked[var] for var in self.body.outputs[self.carried :]]
        return carry + [y if any(y is x for x in results) else copy(y, order="C") for y in ys]

    def _unrolled(self, fixed: list[Value], carry: list[Value], sliced: list[Value]) -> list[Value]:
        """Run one iteration at a time, so that `detect_anomaly` sees each operation."""
        step, rows = -1 if self.reverse else 1, []
        for iteration in range(self.length)[::step]:
            results = replay(self.body, [*fixed, *carry, *(subscript(x, index=(iteration, ...)) for x in sliced)])
            carry = results[: self.carried]
            rows.append(results[self.carried :])
        return carry + [stack(column) for column in zip(*rows[::step], strict=True)]

    def _scan(self, inputs: Sequence[Value]) -> list[Value]:
        count = len(self.body.outputs)
        if not count:
            return []
        # A stand-in has a node whether or not a gradient will be asked for.
        if current().taping and any(x.node is not None and type(x.data) is not Spec for x in inputs):
            return list(scan(*inputs, loop=self.with_history)[:count])
        return list(scan(*inputs, loop=self))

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

        def iteration(*values: Value) -> list[Value]:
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

        body = prune(record(iteration, [Var(var, var.device) for group in groups for var in group]))
        loop = Loop(body, self.fixed, channels * (len(summed) + len(flowing)), self.length, not self.reverse)
        self._derived[wanted, seeded, masked] = loop
        return loop


def _vjp(xp: Any, g: Any, out: Any, *inputs: Any, wanted: tuple[bool, ...], live: Any, loop: Loop) -> list[Any]:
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
    history = dict(zip(loop.body.outputs[loop.carried :], out[loop.carried :], strict=True))
    if loop.unstacked:
        history.update(zip(loop.unstacked, xp.scan(*inputs, loop=loop.history)[loop.carried :], strict=True))
    seeds = present(*(channel[loop.carried :] for channel in channels))
    operands = [*fixed, *starts, *(history[var] for var in loop.split(loop.body.inputs)[1]), *sliced, *seeds]
    if xp is PRIMITIVES:
        results = backward(*operands)
    else:
        with UNTAPED:
            results = [x.data for x in backward(*(Value(x, loop.body.outputs[0].device) for x in operands))]
    ends, stacked = results[: len(starts)], results[len(starts) :]
    ordered = [x for at in range(len(channels)) for group in (ends, stacked) for x in _chunk(group, at, len(channels))]
    return by_operand(ordered, asked, live is not None)


def _chunk(items: Sequence[Any], index: int, count: int) -> Sequence[Any]:
    size = len(items) // count
    return items[index * size :][:size]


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
        *(swap_leading(x) if flag else x for x, flag in sliced),
        loop=Loop(body, loop.fixed, loop.carried, loop.length, loop.reverse),
    )
    return [*results[: loop.carried], *map(swap_leading, results[loop.carried :])]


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
