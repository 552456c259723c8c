"""Which device runs each operation of a graph, and the graph in parts that each stay on one device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from tensorlite.core.device import Device, list_devices
from tensorlite.core.effects import Effect, has_effects
from tensorlite.core.errors import user_line
from tensorlite.core.modes import current
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import Spec, Value
from tensorlite.primitives.calls import call
from tensorlite.primitives.shapes import copy, transfer


class Placer:
    """Moves the operands of each operation as it is recorded, with a `transfer` that gradients go back through."""

    def __init__(self) -> None:
        self._sent: dict[Any, Value] = {}

    def __call__(self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
        values = [x for x in operands if type(x) is Value]
        if primitive is transfer or not values:
            return operands
        device = _chosen(primitive, values, params)
        params.update(_moved_params(params, device))
        if all(value.device is device for value in values):
            return operands
        params.pop("donate", None)
        return [self._on(x, device) if type(x) is Value and x.device is not device else x for x in operands]

    def _on(self, value: Value, device: Device) -> Value:
        mode = current()
        if value.node is None and not mode.recorder.is_variable(value):
            return Value(device.from_host(value.device.to_host(value.data).copy()), device)
        key = mode.recorder.scope, value.var or value, mode.taping and value.node, device
        sent = self._sent.get(key)
        if sent is None or (sent.node is not None and sent.node.parents is None):
            sent = self._sent[key] = transfer(value, device=device)
        return sent


def _chosen(primitive: Primitive, values: Sequence[Value], params: dict[str, Any]) -> Device:
    """Return the device of the block, or of an operand. Inputs beat constants, then accelerators win, then weights."""
    mode, needs = current(), _primitives(primitive, params)
    recorder = mode.recorder
    if mode.device is not None and not (recorder.replayed and recorder.replayed.backward):
        candidates = [mode.device]
    else:
        ranked = sorted(
            values, key=lambda x: (not recorder.is_variable(x), x.device == "cpu", isinstance(x.data, Spec))
        )
        candidates = [value.device for value in ranked]
        if not needs <= candidates[0].kernels.keys():
            candidates += list_devices()
    for device in candidates:
        if needs <= device.kernels.keys():
            return device
    missing = next(each for each in needs if each not in candidates[0].kernels)
    raise NotImplementedError("{}:{}: {} has no kernel on {}".format(*user_line(), missing, candidates[0]))


def _primitives(primitive: Primitive, params: dict[str, Any]) -> set[Primitive]:
    inside = params["loop"].body.instructions if "loop" in params else ()
    return {primitive}.union(*(_primitives(each.primitive, each.params) for each in inside))


def _variables(program: Program) -> list[Var]:
    return [*program.inputs, *program.constants, *(var for each in program.instructions for var in each.results)]


def devices_of(program: Program) -> list[Device]:
    return list(dict.fromkeys(var.device for var in _variables(program)))


def moved(program: Program, device: Device) -> Program:
    """Return the program with all of it on one device."""
    if devices_of(program) == [device]:
        return program
    twin = {var: Var(var, device) for var in _variables(program)}
    for var, other in twin.items():
        other.origin, other.varies = var.origin, var.varies
    instructions = [
        each._replace(
            primitive=copy if each.primitive is transfer else each.primitive,
            operands=tuple([twin[x] if type(x) is Var else x for x in each.operands]),
            params={} if each.primitive is transfer else each.params | _moved_params(each.params, device),
            results=tuple([twin[var] for var in each.results]),
        )
        for each in program.instructions
    ]
    constants = {
        twin[var]: Value(device.from_host(x.device.to_host(x.data)), device) for var, x in program.constants.items()
    }
    return Program([twin[var] for var in program.inputs], constants, instructions, [twin[v] for v in program.outputs])


def _moved_params(params: dict[str, Any], device: Device) -> dict[str, Any]:
    """Return the params that change with the device: a loop runs whole on one."""
    if "loop" in params and (body := moved(params["loop"].body, device)) is not params["loop"].body:
        return {"loop": params["loop"].with_body(body)}
    return {"device": device} if isinstance(params.get("device"), Device) else {}


def stages(program: Program) -> list[list[Instruction]]:
    """Return the instructions in runs that are all transfers or all on one device.

    Each runs as soon as its operands have crossed, and no value crosses to a device twice.
    """
    runs: dict[tuple[int, bool, str], list[Instruction]] = {}
    depth: dict[Var, int] = {}
    for each in _sent_once(program.instructions):
        crosses = each.primitive is transfer
        level = max((depth.get(x, 0) for x in each.operands if type(x) is Var), default=0) + crosses
        depth.update(dict.fromkeys(each.results, level))
        runs.setdefault((level, not crosses, each.results[0].device.name), []).append(each)
    return [runs[key] for key in sorted(runs)]


def _sent_once(instructions: Sequence[Instruction]) -> Iterator[Instruction]:
    """Where several transfers are alike but for the tape, make one, and let the others copy what has arrived."""
    counts = Counter((each.operands[0], each.params["device"]) for each in instructions if each.primitive is transfer)
    arrived: dict[Any, Var] = {}
    for each in instructions:
        if each.primitive is not transfer or counts[key := (each.operands[0], each.params["device"])] == 1:
            yield each
            continue
        if key not in arrived:
            arrived[key] = Var(each.results[0], each.params["device"])
            arrived[key].origin = each.origin
            yield each._replace(results=(arrived[key],), taped=True)
        yield each._replace(primitive=copy, operands=(arrived[key],), params={})


def split(program: Program, routine: Callable[[Program], Any]) -> Program:
    """Return the program as transfers or effects, and calls of routines for the runs of instructions between them.

    Backward repeats a routine's forward work, so no routine may hold an effect. Effects keep their order.
    """
    if has_effects(program):
        runs = [list(run) for _, run in groupby(program.instructions, lambda each: type(each.primitive) is Effect)]
    else:
        runs = stages(program)
    last_read = {x: at for at, run in enumerate(runs) for each in run for x in each.operands if type(x) is Var}
    last_read.update(dict.fromkeys(program.outputs, len(runs)))
    instructions = []
    for at, run in enumerate(runs):
        if run[0].primitive is transfer or type(run[0].primitive) is Effect:
            instructions += run
            continue
        made = dict.fromkeys(var for each in run for var in each.results)
        read = dict.fromkeys(x for each in run for x in each.operands if type(x) is Var and x not in made)
        given = [var for var in read if var not in program.constants]
        constants = {var: program.constants[var] for var in read if var in program.constants}
        results = [var for var in made if last_read.get(var, at) > at]
        part = routine(Program(given, constants, run, results))
        instructions.append(Instruction(call, tuple(given), {"routine": part}, tuple(results), True))
    return Program(program.inputs, program.constants, instructions, program.outputs)
