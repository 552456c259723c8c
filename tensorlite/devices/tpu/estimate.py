"""The events and the memory of a program that is not run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tensorlite.core.profiler import Event
from tensorlite.core.program import NOWHERE, Instruction, Origin, Program, Var
from tensorlite.devices.tpu.costs import CostModel
from tensorlite.devices.tpu.executable import optimised
from tensorlite.devices.tpu.layout import padded_bytes
from tensorlite.devices.tpu.report import Cost


def events(program: Program, model: CostModel, around: Origin = NOWHERE) -> Iterator[Event]:
    """Yield what a profile would note. The chip's name stands for the device."""
    chip: Any = str(model.chip)
    for instruction in program.instructions:
        primitive, operands, params, results, _ = instruction
        origin = Origin(
            around.scope + instruction.origin.scope, backward=around.backward or instruction.origin.backward
        )
        if primitive.name == "scan":
            yield from list(events(optimised(params["loop"].body), model, origin)) * params["loop"].length
            continue
        if primitive.name == "transfer":
            pieces = model.crossing(results[0], inward=results[0].device != "cpu")
        else:
            pieces = model.pieces(primitive, operands, params, results)
        event = Event(primitive.name, chip, origin, operands)
        event.bytes, event.cost = 0 if primitive.view else sum(map(_size, results)), Cost(model.chip, pieces)
        yield event


def _size(var: Var) -> int:
    return padded_bytes(var.shape, var.dtype)


def _reads(instruction: Instruction) -> list[Var]:
    return [x for x in instruction.operands if type(x) is Var]


def peak_bytes(program: Program) -> int:
    """Return the most memory in use, if inputs and outputs stay and every other array goes after its last use."""
    owner = {var: var for var in (*program.inputs, *program.constants)}
    given = list(owner)
    for each in program.instructions:
        owner.update({var: owner[each.operands[0]] if each.primitive.view else var for var in each.results})
    uses = Counter(owner[var] for each in program.instructions for var in (*_reads(each), *each.results))
    uses.update(owner[var] for var in (*given, *program.outputs))
    peak = held = sum(map(_size, given))
    for each in program.instructions:
        held += 0 if each.primitive.view else sum(map(_size, each.results))
        peak = max(peak, held + (peak_bytes(each.params["loop"].body) if each.primitive.name == "scan" else 0))
        for var in (*_reads(each), *each.results):
            uses[owner[var]] -= 1
            held -= 0 if uses[owner[var]] else _size(owner[var])
    return peak
