"""Hoisting: moving work that is not sequential out of a loop's body, to do it for all iterations at once.

What depends on no carried value is done before the loop, and what no carried value depends on, after it. A carried
value that only adds up terms becomes their sum, and a sum of matrix products becomes one product. Each value that
moves is stored for every iteration, so it moves only if it is small beside what the loop stores anyway.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import Value
from tensorlite.graph.replay import run
from tensorlite.graph.rewrites import can_fail
from tensorlite.primitives import reductions, shapes
from tensorlite.primitives.pointwise import add, negative, subtract
from tensorlite.primitives.products import matmul

_GROWTH = 8
_SPARE = 1 << 20
"""The values that move may take `_GROWTH` times the elements of the slices and results, or else this many."""
_LINEAR = (add, subtract, negative, shapes.copy, shapes.permute, shapes.reshape, reductions.sum)


class Total(NamedTuple):
    """The sum of a Var over all iterations: an instruction on the totals of its operands, or on what is stacked."""

    var: Var | None
    """None stands for the value that the sum starts from."""
    instruction: Instruction | None = None
    parts: tuple[Total, ...] = ()

    @property
    def needs(self) -> list[Var]:
        if self.parts:
            return [var for part in self.parts for var in part.needs]
        return _vars(self.instruction) if self.instruction else [self.var] if self.var else []

    def compute(self, stacked: Mapping[Var, Value], start: Value) -> Value:
        if self.var is None:
            return start
        if self.instruction is None:
            return reductions.sum(stacked[self.var], axes=(0,), keepdims=False)
        if self.parts:
            return run(self.instruction, [part.compute(stacked, start) for part in self.parts])
        x, y = (stacked[var] for var in self.needs)
        x, y = (shapes.reshape(each, shape=(y.shape[0] * y.shape[1], each.shape[2])) for each in (x.mT, y))
        return matmul(x.mT, y)


class Plan(NamedTuple):
    """Three programs that share the Vars of one body, and the carried values that are totals, by position."""

    before: Program
    inside: Program
    fixed: int
    carried: int
    after: Program
    totals: dict[int, Total]


def _vars(instruction: Instruction) -> list[Var]:
    return [x for x in instruction.operands if type(x) is Var]


def _needed(
    instructions: Sequence[Instruction], outputs: Iterable[Var], given: Collection[Var] = ()
) -> tuple[list[Instruction], list[Var]]:
    """Return the instructions that make `outputs` from what is `given`, and the Vars that they start from."""
    live, kept = dict.fromkeys(outputs), []
    for instruction in reversed(instructions):
        if any(var in live and var not in given for var in instruction.results):
            kept.append(instruction)
            for var in instruction.results:
                live.pop(var, None)
            live.update(dict.fromkeys(_vars(instruction)))
    return kept[::-1], list(live)


def _totals(body: Program, carried: Sequence[Var], limit: int) -> dict[int, Total]:
    makers = {var: instruction for instruction in body.instructions for var in instruction.results}
    uses = Counter([*body.outputs, *(var for instruction in body.instructions for var in _vars(instruction))])

    def total(var: Var, start: Var, depth: int = 1) -> Total:
        if var is start:
            return Total(None)
        maker = makers.get(var)
        if maker is None or not maker.taped or uses[var] > 1 or not depth:
            return Total(var)
        if maker.primitive is matmul and all(x.ndim == 2 for x in maker.operands):
            return Total(var, maker)
        alike = all(type(x) is Var and x.dtype == var.dtype for x in maker.operands)
        if maker.primitive in _LINEAR and alike:
            return Total(var, maker, tuple([total(x, start, depth - 1) for x in maker.operands]))
        return Total(var)

    def adds_to(start: Var, end: Var) -> bool:
        maker = makers.get(end)
        terms = maker.operands[: 2 if maker.primitive is add else maker.primitive is subtract] if maker else ()
        return any(x is start for x in terms)

    found = {}
    for at, (start, end) in enumerate(zip(carried, body.outputs, strict=False)):
        if uses[start] == 1 and end.dtype.kind != "V" and adds_to(start, end) and total(end, start).parts:
            # The further a sum is pushed, the less is multiplied; but it may then need larger values.
            choices = (total(end, start, depth) for depth in (16, 1))
            found[at] = next((each for each in choices if all(x.size <= limit for x in each.needs)), None)
    return {at: each for at, each in found.items() if each is not None}


def plan(body: Program, fixed: int, carried: int, length: int) -> Plan:
    """Divide a body whose inputs are `fixed`, `carried` and sliced, and whose outputs are carried and stacked."""
    states, slices = body.inputs[fixed : fixed + carried], body.inputs[fixed + carried :]
    results = body.outputs[carried:]
    budget = max(_GROWTH * sum(var.size for var in (*slices, *results)), _SPARE // length)
    limit = budget
    while True:
        found, stored = _divide(body, states, slices, limit)
        if sum(var.size for var in stored) <= budget or limit < 0:
            return found
        limit = max(var.size for var in stored) // 2 - 1


def _divide(body: Program, states: list[Var], slices: list[Var], limit: int) -> tuple[Plan, set[Var]]:
    """Return the plan that moves no value of over `limit` elements, and the Vars that it stacks for that."""
    invariant = {*body.constants, *body.inputs} - {*states, *slices}
    results = body.outputs[len(states) :]

    def can_move(instruction: Instruction) -> bool:
        primitive = instruction.primitive
        if primitive.multiple or isinstance(primitive.batch, str) or can_fail(instruction):
            return False
        touched = _vars(instruction)
        return invariant.issuperset(touched) or all(
            x in invariant or x.size <= limit for x in (*touched, *instruction.results)
        )

    early, immovable, free = invariant.union(slices), [], set[Var]()
    for instruction in body.instructions:
        if not can_move(instruction):
            immovable.append(instruction)
        elif early.issuperset(_vars(instruction)):
            early.update(instruction.results)
            if invariant.issuperset(_vars(instruction)):
                invariant.update(instruction.results)
            if instruction.primitive.view or instruction.primitive is shapes.full:
                free.update(instruction.results)  # These cost nothing where they are used, and a copy if stored.

    totals = _totals(body, states, limit)
    looped = [at for at in range(len(states)) if at not in totals]
    ends, wanted = [body.outputs[at] for at in looped], [*results, *(x for t in totals.values() for x in t.needs)]
    checks = [var for instruction in immovable if can_fail(instruction) for var in instruction.results]
    used = {id(instruction) for instruction in _needed(body.instructions, [*ends, *wanted, *checks])[0]}
    anchors = [*ends, *(var for instruction in immovable if id(instruction) in used for var in instruction.results)]
    inside, taken = _needed(body.instructions, anchors, early - free)
    made = {var for instruction in inside for var in instruction.results} - early
    after, handed = _needed(body.instructions, wanted, early | made)

    fixed = [var for var in taken if var in invariant and var not in body.constants]
    sliced, stacked = [var for var in taken if var in early - invariant], [var for var in handed if var not in early]
    outputs = [*fixed, *sliced, *(var for var in handed if var in early)]
    constants = {var: value for var, value in body.constants.items() if var in taken}
    found = Plan(
        Program(body.inputs, body.constants, _needed(body.instructions, outputs)[0], outputs),
        Program([*fixed, *(states[at] for at in looped), *sliced], constants, inside, [*ends, *stacked]),
        len(fixed),
        len(looped),
        Program(handed, {}, after, wanted),
        totals,
    )
    return found, {*outputs, *stacked} - {*invariant, *slices, *results}
