"""A graph as a picture, which Graphviz lays out: a frame for each scope, and a colour for each device."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorlite.core.device import Device
from tensorlite.core.errors import describe
from tensorlite.core.files import replacing
from tensorlite.core.program import Instruction, Var
from tensorlite.graph.blueprint import Blueprint
from tensorlite.graph.listing import printable, scope_of
from tensorlite.graph.placement import devices_of, stages
from tensorlite.primitives.shapes import transfer

FORMATS = ("svg", "png", "pdf", "dot")
_COLOURS = ("#cfe2f6", "#fbd9b0", "#c9e9c6", "#e3d1f0", "#f8cdd3", "#f6efb2", "#c4ebe8", "#e0d3c7")
_READABLE, _CROWD, _MOST = 120, 24, 2000
"""The boxes in a picture by default; the operations that a scope then shows of its own; the boxes at any depth."""
_STYLE = """bgcolor=white pad=0.2 nodesep=0.3 ranksep=0.3 newrank=true fontname=Helvetica fontsize=11 labeljust=l
node [shape=box style="filled,rounded" color="#55606b" fontname=Helvetica fontsize=10 height=0.3 margin="0.12,0.05"]
edge [color="#55606b" arrowsize=0.6]"""

Scope = tuple[str, ...]


def draw(blueprint: Blueprint, path: str | os.PathLike[str], depth: int | None) -> None:
    kind = Path(path).suffix.lower().removeprefix(".")
    if kind not in FORMATS:
        raise ValueError(f"a picture's name ends in .{', .'.join(FORMATS)}, and {os.fspath(path)!r} does not")
    content = picture(blueprint, kind, depth)
    with replacing(path) as draft:
        draft.write_bytes(content)


def picture(blueprint: Blueprint, kind: str, depth: int | None = None) -> bytes:
    source = "\n".join(_dot(blueprint, depth))
    if kind == "dot":
        return source.encode()
    try:
        import pygraphviz
    except ImportError as error:
        raise ImportError('drawing a graph needs pygraphviz: pip install ".[viz]"') from error
    return pygraphviz.AGraph(string=source).draw(format=kind, prog="dot")


def _text(*lines: Any) -> str:
    """Return a label in which Graphviz finds no escape, entity or markup of the user's."""
    plain = (printable(str(line)).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"{}"'.format("\\n".join(plain))


def _boxes(instructions: Sequence[Instruction], depth: int | None) -> list[Any]:
    """Return the box of each instruction: its position, or the scope and the device of a box that it shares."""
    scopes = list(map(scope_of, instructions))
    own = Counter(scopes)

    def down_to(depth: int, crowd: int) -> list[Any]:
        shared = [len(scope) > depth or own[scope] > crowd for scope in scopes]
        return [
            (scope[: depth + 1], each.results[0].device) if shared[at] else at
            for at, (scope, each) in enumerate(zip(scopes, instructions, strict=True))
        ]

    if depth is not None:
        if depth < 0:
            raise ValueError(f"the depth of a picture is not negative, but {depth}")
        if (count := len(set(boxes := down_to(depth, len(scopes))))) > _MOST:
            raise ValueError(f"depth={depth} takes {count:,} boxes, and a picture holds {_MOST:,}; draw less deep")
        return boxes
    for level in range(max(map(len, scopes), default=0), -1, -1):
        for crowd in (len(scopes), _CROWD):
            if len(set(boxes := down_to(level, crowd))) <= _READABLE:
                return boxes
    return boxes if len(set(boxes)) <= _MOST else down_to(-1, 0)


def _dot(blueprint: Blueprint, depth: int | None) -> Iterator[str]:
    program = blueprint.program
    instructions = [each for run in stages(program) for each in run]
    devices = sorted(devices_of(program), key=str)
    colours = {device: _COLOURS[at % len(_COLOURS)] for at, device in enumerate(devices)}
    frames: dict[Scope, list[str]] = defaultdict(list)
    numbers: dict[Any, int] = {}

    def box(key: Any, scope: Scope, label: Sequence[Any], device: Device, more: str = "") -> int:
        if key not in numbers:
            numbers[key] = len(numbers)
            frames[scope].append(f'n{numbers[key]} [label={_text(*label)} fillcolor="{colours[device]}" {more}]')
        return numbers[key]

    makers = {
        var: box(var, (), [name, describe(var)], var.device, "shape=ellipse")
        for name, var in blueprint.arguments.items()
    }
    held = dict(zip(program.inputs, blueprint.inputs, strict=True)) | {
        v: "constant" for v in program.constants if v.ndim
    }
    keys = _boxes(instructions, depth)
    members, opened = (
        Counter(keys),
        {
            scope[:at]
            for key, each in zip(keys, instructions, strict=True)
            for scope in [scope_of(each) if type(key) is int else key[0][:-1]]
            for at in range(len(scope) + 1)
        },
    )
    edges: dict[tuple[int, int], None] = {}
    for key, each in zip(keys, instructions, strict=True):
        scope, device = scope_of(each), each.results[0].device
        if type(key) is not int:
            count = f"{members[key]:,} operation{'s' * (members[key] > 1)}"
            inside = key[0] in opened
            here = box(
                key, key[0] if inside else key[0][:-1], [*key[0][-1:] * (not inside), count], device, "shape=box3d"
            )
        elif each.primitive is transfer:
            source = each.operands[0].device
            label = [f"send from {source}", f"receive on {device}"]
            fill = f'style=filled gradientangle=270 fillcolor="{colours[source]};0.5:{colours[device]}"'
            here = box(key, scope, label, device, fill)
        else:
            here = box(key, scope, [each.primitive, *map(describe, each.results[:3])], device)
        for x in (x for x in each.operands if type(x) is Var):
            if x not in makers and x in held and type(key) is int:
                makers[x] = box(x, scope, [held[x], describe(x)], x.device, "shape=note")
            if makers.get(x, here) != here:
                edges[makers[x], here] = None
        makers.update(dict.fromkeys(each.results, here))
    results = list(zip(blueprint.outputs, program.outputs, strict=True))
    for name, var in results:
        is_folded = len(blueprint.state) > _CROWD and name.removeprefix("next.") in blueprint.state
        label = ["next state", f"{len(blueprint.state)} arrays"] if is_folded else [name, describe(var)]
        end = box(None if is_folded else name, (), label, var.device, "shape=ellipse peripheries=2")
        if var in held and var not in makers:
            makers[var] = box(var, (), [held[var], describe(var)], var.device, "shape=note")
        if var in makers:
            edges[makers[var], end] = None
    legend = [
        f'd{at} [label={_text(device)} fillcolor="{colours[device]}" style=filled color=white]'
        for at, device in enumerate(devices)
    ]

    yield from ("digraph G {", _STYLE, 'subgraph cluster_devices { label="devices" color="#c3c9d0"', *legend, "}")
    entered: Scope = ()
    for number, scope in enumerate(sorted(frames)):
        while scope[: len(entered)] != entered:
            entered = entered[:-1]
            yield "}"
        while entered != scope:
            entered = scope[: len(entered) + 1]
            yield f'subgraph cluster_{number}_{len(entered)} {{ label={_text(entered[-1])} style="rounded,filled"'
            yield 'color="#9aa4ae" fillcolor="#0000000a"'
        yield from frames[scope]
    yield "}" * len(entered)
    yield from (f"n{start} -> n{end}" for start, end in edges)
    yield "}"
