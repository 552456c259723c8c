"""A graph as a picture, which Graphviz lays out: a frame for each scope, and a colour for each device."""

from __future__ import annotations

import math
import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from tensorlite.core.device import Device
from tensorlite.core.errors import describe, missing_extra
from tensorlite.core.files import replacing
from tensorlite.core.program import Instruction, Var
from tensorlite.graph.listing import printable, scope_of
from tensorlite.graph.named_program import NamedProgram
from tensorlite.graph.placement import devices_of, stages
from tensorlite.primitives.shapes import transfer

FORMATS = ("svg", "png", "pdf", "dot")
_COLOURS = ("#cfe2f6", "#fbd9b0", "#c9e9c6", "#e3d1f0", "#f8cdd3", "#f6efb2", "#c4ebe8", "#e0d3c7")
_READABLE, _CROWD, _MOST = 120, 24, 2000
"""The boxes in a picture by default; the operations that a scope then shows of its own; the boxes at any depth."""
_STYLE = """bgcolor=white pad=0.2 nodesep=0.3 ranksep=0.3 newrank=true fontname=Helvetica fontsize=11 labeljust=l
node [shape=box style="filled,rounded" color="#55606b" fontname=Helvetica fontsize=10 height=0.3 margin="0.12,0.05"]
edge [color="#55606b" arrowsize=0.6]"""
_FRAME = 'style="rounded,filled" color="#9aa4ae" fillcolor="#0000000a"'
_TRAINING = (("gradients",), ("update",))
"""The scopes that are closed first, when a picture has too many boxes."""

Scope = tuple[str, ...]


def draw(named: NamedProgram, path: str | os.PathLike[str], depth: int | None) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise ValueError(f"a picture's name ends in .{', .'.join(FORMATS)}, and {os.fspath(path)!r} does not")
    content = picture(named, kind, depth)
    with replacing(path) as draft:
        draft.write_bytes(content)


def picture(named: NamedProgram, kind: str, depth: int | None = None) -> bytes:
    source = "\n".join(_Diagram(named, depth).lines())
    if kind == "dot":
        return source.encode()
    try:
        import pygraphviz
    except ImportError as error:
        raise missing_extra("drawing a graph needs Graphviz", "viz", '"pygraphviz>=2"') from error
    return pygraphviz.AGraph(string=source).draw(format=kind, prog="dot")


def _text(*lines: Any) -> str:
    """Return a label in which Graphviz finds no escape, entity or markup of the user's."""
    plain = (printable(str(line)).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"{}"'.format("\\n".join(plain))


def _boxes(instructions: Sequence[Instruction], depth: int | None) -> list[Any]:
    """Return the box of each instruction: its position, or the scope and the device of a box that it shares."""
    scopes = list(map(scope_of, instructions))
    if depth is not None and depth < 0:
        raise ValueError(f"the depth of a picture is not negative, but {depth}")
    own = Counter(scopes)

    def down_to(depth: int, crowd: float = math.inf, closed: Container[Scope] = ()) -> list[Any]:
        def box(at: int, scope: Scope, device: Device) -> Any:
            if scope[:1] in closed:
                return scope[:1], device
            return (scope[: depth + 1], device) if len(scope) > depth or own[scope] > crowd else at

        return [box(at, scopes[at], each.results[0].device) for at, each in enumerate(instructions)]

    if depth is not None:
        if (count := len(set(boxes := down_to(depth)))) > _MOST:
            raise ValueError(f"depth={depth} takes {count:,} boxes, and a picture holds {_MOST:,}; draw less deep")
        return boxes
    if len(instructions) <= _READABLE:
        return list(range(len(instructions)))
    for level in range(max(map(len, scopes)), -1, -1):
        for crowd in (math.inf, _CROWD):
            if len(set(boxes := down_to(level, crowd, _TRAINING))) <= _READABLE:
                return boxes
    return boxes if len(set(boxes)) <= _MOST else down_to(-1)


class _Diagram:
    """The boxes by the scope that frames them, and the arrows between them."""

    def __init__(self, named: NamedProgram, depth: int | None) -> None:
        program = named.program
        self.colours = dict(zip(sorted(devices_of(program), key=str), cycle(_COLOURS)))
        self.frames: dict[Scope, list[str]] = defaultdict(list)
        self.arrows: dict[tuple[int, int], None] = {}
        self._numbers: dict[Any, int] = {}
        self._held = dict(zip(program.inputs, named.inputs, strict=True))
        self._held.update({var: "constant" for var in program.constants if var.ndim})
        self._makers = {
            var: self._box(var, (), [name, describe(var)], var.device, "shape=ellipse")
            for name, var in named.arguments.items()
        }
        self._add_operations([each for run in stages(program) for each in run], depth)
        for name, var in zip(named.outputs, program.outputs, strict=True):
            is_merged = len(named.state) > 3 and name.removeprefix("next.") in named.state
            label = ["next state", f"{len(named.state)} arrays"] if is_merged else [name, describe(var)]
            end = self._box(None if is_merged else name, (), label, var.device, "shape=ellipse peripheries=2")
            self._connect(var, end, ())

    def _box(self, key: Any, scope: Scope, label: Sequence[Any], device: Device, more: str = "") -> int:
        if key not in self._numbers:
            self._numbers[key] = number = len(self._numbers)
            self.frames[scope].append(f'n{number} [label={_text(*label)} fillcolor="{self.colours[device]}" {more}]')
        return self._numbers[key]

    def _connect(self, var: Var, reader: int, scope: Scope | None) -> None:
        """Add an arrow. A weight gets its box in the scope of the first reader that has one."""
        if var not in self._makers and var in self._held and scope is not None:
            self._makers[var] = self._box(var, scope, [self._held[var], describe(var)], var.device, "shape=note")
        if self._makers.get(var, reader) != reader:
            self.arrows[self._makers[var], reader] = None

    def _add_operations(self, instructions: Sequence[Instruction], depth: int | None) -> None:
        keys = _boxes(instructions, depth)
        sizes = Counter(keys)
        homes = {scope_of(instructions[key]) if type(key) is int else key[0][:-1] for key in sizes}
        framed = {scope[:at] for scope in homes for at in range(len(scope) + 1)}
        for key, each in zip(keys, instructions, strict=True):
            scope, device = scope_of(each), each.results[0].device
            if type(key) is not int:
                scope, count = key[0], f"{sizes[key]:,} operation{'s' * (sizes[key] > 1)}"
                home, label = (scope, [count]) if scope in framed else (scope[:-1], [scope[-1], count])
                here = self._box(key, home, label, device, "shape=box3d")
            elif each.primitive is transfer:
                source = each.operands[0].device
                fill = f'style=filled gradientangle=270 fillcolor="{self.colours[source]};0.5:{self.colours[device]}"'
                here = self._box(key, scope, [f"send from {source}", f"receive on {device}"], device, fill)
            else:
                here = self._box(key, scope, [each.primitive, *map(describe, each.results[:3])], device)
            for var in (x for x in each.operands if type(x) is Var):
                self._connect(var, here, scope if type(key) is int else None)
            self._makers.update(dict.fromkeys(each.results, here))

    def lines(self) -> Iterator[str]:
        """Yield the diagram in Graphviz's language."""
        yield from ("digraph G {", _STYLE, 'subgraph cluster_devices { label="devices" color="#c3c9d0"')
        for at, (device, colour) in enumerate(self.colours.items()):
            yield f'd{at} [label={_text(device)} fillcolor="{colour}" style=filled color=white]'
        yield "}"
        entered: Scope = ()
        for number, scope in enumerate(sorted(self.frames)):
            while scope[: len(entered)] != entered:
                entered = entered[:-1]
                yield "}"
            while entered != scope:
                entered = scope[: len(entered) + 1]
                yield f"subgraph cluster_{number}_{len(entered)} {{ label={_text(entered[-1])} {_FRAME}"
            yield from self.frames[scope]
        yield "}" * len(entered)
        yield from (f"n{start} -> n{end}" for start, end in self.arrows)
        yield "}"
