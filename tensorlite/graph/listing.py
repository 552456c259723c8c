"""A graph as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from tensorlite.core.errors import describe
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.graph.named_program import NamedProgram
from tensorlite.graph.placement import devices_of, stages
from tensorlite.primitives.shapes import transfer

_IMPLIED = ("shape", "edges", "extents", "dtype", "loop", "backward", "donate", "device")
"""The params that say no more than the result's type, or that are not for reading."""


def scope_of(instruction: Instruction) -> tuple[str, ...]:
    """Return an instruction's scopes, with a derivative's under "gradients"."""
    return ("gradients",) * instruction.origin.backward + instruction.origin.scope


def printable(name: str) -> str:
    """Return a user's name with escapes for line breaks and other control characters."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)


def listing(named: NamedProgram) -> str:
    """Return a line for each input, weight and operation, under the headings of scopes and devices."""
    program = named.program
    names = {var: printable(name) for var, name in zip(program.inputs, named.inputs, strict=True)}
    writer = _Writer(names, several=len(devices_of(program)) > 1)
    arguments = ", ".join(map(writer.declare, named.arguments.values()))
    held = {var: name for name, var in zip(named.inputs, program.inputs, strict=True) if name in named.weights}
    read = [x for each in program.instructions for x in each.operands if type(x) is Var and x in held]
    lines = [
        f"  {'state' if held[var] in named.state else 'weight'} {writer.declare(var)}"
        for var in dict.fromkeys([*read, *held])
    ]
    lines += writer.lines(program, 1)
    results = zip(named.outputs, program.outputs, strict=True)
    returned = ", ".join(f"{printable(name)}={names[var]}" for name, var in results)
    return "\n".join([f"{printable(named.title)}({arguments}):", *lines, f"  return {returned}"])


class _Writer:
    def __init__(self, names: dict[Var, str], several: bool) -> None:
        self.names = names
        self.several = several
        taken = set(names.values())
        self.fresh = (name for number in count() if (name := f"v{number}") not in taken)

    def define(self, var: Var) -> str:
        if var not in self.names:
            self.names[var] = next(self.fresh)
        return f"{self.names[var]}: {describe(var)}"

    def declare(self, var: Var) -> str:
        return self.define(var) + f" on {var.device}" * (self.several or var.device.name != "cpu")

    def lines(self, program: Program, indent: int) -> Iterator[str]:
        for var, value in program.constants.items():
            if var.ndim:
                yield f"{'  ' * indent}constant {self.declare(var)}"
            else:
                self.names[var] = str(value.device.to_host(value.data))
        runs = stages(program)
        if not self.several or indent > 1:
            yield from self.operations([each for run in runs for each in run], indent)
            return
        for run in runs:
            if run[0].primitive is not transfer:
                yield f"  on {run[0].results[0].device}:"
                yield from self.operations(run, 2)
                continue
            for each in run:
                (sent,), (received,) = each.operands, each.results
                yield f"  send {self.names[sent]} from {sent.device} -> receive {self.declare(received)}"

    def operations(self, instructions: Sequence[Instruction], indent: int) -> Iterator[str]:
        opened: tuple[str, ...] = ()
        for each in instructions:
            scope = scope_of(each)
            for depth in range(len(scope)):
                if scope[: depth + 1] != opened[: depth + 1]:
                    yield f"{'  ' * (indent + depth)}{printable(scope[depth])}:"
            opened, depth = scope, indent + len(scope)
            arguments = [self.names[x] if type(x) is Var else repr(x) for x in each.operands]
            arguments += [f"{name}={_shown(x)}" for name, x in each.params.items() if name not in _IMPLIED]
            results = ", ".join(map(self.define, each.results))
            yield f"{'  ' * depth}{results} = {each.primitive}({', '.join(arguments)})"
            if loop := each.params.get("loop"):
                turns = f"{loop.length} turns{' in reverse' * loop.reverse}"
                yield f"{'  ' * (depth + 1)}for {turns}, with {', '.join(map(self.define, loop.body.inputs))}:"
                yield from self.lines(loop.body, depth + 2)
                yield f"{'  ' * (depth + 2)}yield {', '.join(self.names[var] for var in loop.body.outputs)}"


def _shown(param: Any) -> str:
    if type(param) is slice:
        bounds = (param.start, param.stop, param.step)[: 2 + (param.step is not None)]
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    if type(param) in (tuple, dict):
        return f"[{', '.join(map(_shown, param.values() if type(param) is dict else param))}]"
    return "..." if param is ... else printable(getattr(param, "__name__", None) or repr(param))
