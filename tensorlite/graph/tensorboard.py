"""A graph in the form that TensorBoard shows, where the slashes in a node's name say which scopes it is in."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

from tensorlite.core.errors import describe
from tensorlite.core.program import Var
from tensorlite.graph.listing import printable, scope_of
from tensorlite.graph.named_program import NamedProgram
from tensorlite.graph.placement import stages
from tensorlite.primitives.shapes import transfer

_LOOKALIKES = {ord(mark): ord(mark) + 0xFEE0 for mark in set(string.punctuation) - set("._-,()[]")}  # Full-width forms.
_LOOKALIKES |= str.maketrans(" <>/:\"'\\", "\u00a0\u2039\u203a\u2215\u2236\u2033\u2032\u2216")
"""TensorBoard puts a node's name into references and CSS selectors, where these marks would break the picture."""


def fill_graph_def(graph: Any, named: NamedProgram) -> None:
    """Add the nodes to an empty GraphDef message."""
    program, uses, taken = named.program, Counter[str](), set()
    makers: dict[Var, str] = {}
    held = dict(zip(program.inputs, named.inputs, strict=True))

    def add(path: tuple[str, ...], op: str, operands: list[Var], results: tuple[Var, ...], device: Any) -> None:
        name = wanted = "/".join(printable(part).translate(_LOOKALIKES) for part in path)
        while name in taken:
            uses[wanted] += 1
            name = f"{wanted}_{uses[wanted]}"
        taken.add(name)
        for var in operands:
            if var not in makers:  # A weight lies in the scope that first reads it.
                add(
                    (*path[:-1], held.get(var, "constant")),
                    "Variable" if var in held else "Const",
                    [],
                    (var,),
                    var.device,
                )
        node = graph.node.add(name=name, op=op, input=[makers[var] for var in operands], device=str(device))
        if wanted != (exact := "/".join(path)):
            node.attr["name"].s = exact.encode()
        node.attr["type"].s = ", ".join(map(describe, results)).encode()
        for position, var in enumerate(results):
            makers[var] = f"{name}:{position}" if position else name
            shape = node.attr["_output_shapes"].list.shape.add()
            for size in var.shape:
                shape.dim.add(size=size if type(size) is int else -1)

    for name, var in named.arguments.items():
        add((name,), "Placeholder", [], (var,), var.device)
    for each in (each for run in stages(program) for each in run):
        scope, operands, kind = scope_of(each), [x for x in each.operands if type(x) is Var], each.primitive.name
        if each.primitive is transfer:
            add((*scope, "send"), "send", operands, each.results, operands[0].device)
            operands, kind = list(each.results), "receive"
        add((*scope, kind), kind, operands, each.results, each.results[0].device)
    for name, var in zip(named.outputs, program.outputs, strict=True):
        path = ("next", name.removeprefix("next.")) if name.removeprefix("next.") in named.state else (name,)
        add(path, "Output", [var], (Var(var, var.device),), var.device)
    graph.versions.producer = 22
