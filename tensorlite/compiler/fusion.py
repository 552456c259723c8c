"""Grouping loops into kernels, in one pass and without computing anything twice.

The pass runs from the last operation to the first. Each loop joins the earliest kernel that reads it, if that
runs over the same points and reads it in step; so a value is computed as late as it can be, and is stored only
if a later kernel wants it too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from tensorlite.compiler.operations import Call, Literal, Loop, Matmul, Operation, Ref
from tensorlite.compiler.steps import Access, Kernel, LibraryCall, Product, Statement, Step, Store

_MOST_LOOPS = 400  # LLVM's time grows faster than a function's length.


class Group:
    """Operations that run as one step, from the last to the first. A higher `depth` runs earlier."""

    def __init__(self, depth: int, first: Operation) -> None:
        self.depth = depth
        self.members: list[Any] = []
        self.domain = first.target.shape if isinstance(first, Loop) and not first.scattered else None
        self.reduced: tuple[int, ...] = ()
        self.updates = isinstance(first, Loop) and first.base is not None

    def accepts(self, loop: Loop) -> bool:
        if self.domain != loop.target.shape or len(self.members) >= _MOST_LOOPS or loop.base is not None:
            return False
        return not loop.reduced or (not self.updates and self.reduced in ((), loop.reduced))


def _in_step(reader: Operation, position: int) -> bool:
    """Say whether a loop reads an operand at just the point that the operand's own loop is at."""
    source, layout = reader.operands[position]
    if not isinstance(reader, Loop) or (reader.name == "gather" and position == 0):
        return False
    return isinstance(source, Loop) and source.is_map and layout == source.target


def fuse(operations: Sequence[Operation], outputs: Collection[Operation]) -> list[Step]:
    groups: list[Group] = []
    floor: dict[Operation, int] = dict.fromkeys(outputs, 0)
    read_in: dict[Operation, set[int]] = defaultdict(set)
    overwritten: dict[Operation, int] = {}
    stored = set(outputs)

    for operation in reversed(operations):
        fallible = isinstance(operation, Call) or (isinstance(operation, Loop) and operation.name == "bounded")
        if operation not in floor and not fallible:
            continue
        sources = [ref.source for ref in operation.refs]
        depth = max([floor.get(operation, 0), *(overwritten.get(source, 0) for source in sources)])
        group = None
        if isinstance(operation, Loop):
            # Its own reader if it can be; else a kernel that loads one of its operands anyway.
            shared = [max(read_in[ref.source], default=-1) for ref in operation.refs if all(ref.layout.strides)]
            wanted = [depth] * (depth in read_in[operation]) + [each for each in shared if each >= depth]
            group = next((groups[each] for each in wanted if groups[each].accepts(operation)), None)
        if group is None:
            group = Group(len(groups), operation)
            groups.append(group)
        group.members.append(operation)
        if read_in[operation] - {group.depth}:
            stored.add(operation)

        for position, operand in enumerate(operation.operands):
            if type(operand) is Ref:
                earliest = group.depth + (not _in_step(operation, position))
                floor[operand.source] = max(floor.get(operand.source, 0), earliest)
                read_in[operand.source].add(group.depth)
        if isinstance(operation, Loop):
            group.reduced = group.reduced or operation.reduced
            if operation.base is not None:
                overwritten[operation.base] = group.depth + 1
                floor[operation.base] = max(floor.get(operation.base, 0), group.depth + 1)
                stored.add(operation.base)

    return [step for group in reversed(groups) if (step := _step(group, stored)) is not None]


def _step(group: Group, stored: Collection[Operation]) -> Step | None:
    operation = group.members[0]
    if isinstance(operation, Loop):
        return _kernel(group, stored)
    if isinstance(operation, Matmul):
        return Product(
            [ref.access for ref in operation.refs], [Access(operation.buffer, operation.target)], operation.left
        )
    if isinstance(operation, Call):
        operands = [x.access if type(x) is Ref else x for x in operation.operands]
        return LibraryCall(operation.primitive, operands, operation.params, operation.results)
    return None


def _kernel(group: Group, stored: Collection[Operation]) -> Kernel:
    kernel = Kernel(group.members[0].target.shape, reduced=group.reduced)
    positions: dict[Any, int] = {}

    def add(statement: Statement) -> int:
        kernel.body.append(statement)
        return len(kernel.body) - 1

    def fetch(operand: Ref | Literal) -> int:
        if isinstance(operand, Literal):
            return add(Statement("literal", operand.dtype, (), operand.number))
        if operand.source in positions:
            return positions[operand.source]
        if operand not in positions:
            positions[operand] = add(Statement("load", operand.dtype, (), operand.access))
        return positions[operand]

    for loop in reversed(group.members):
        dtype = loop.buffer.dtype
        if loop.name == "copy":
            value = fetch(loop.operands[0])
        elif loop.name == "gather":
            value = add(Statement("load", dtype, (fetch(loop.operands[1]),), loop.operands[0].access))
        else:
            value = add(Statement(loop.name, dtype, tuple(map(fetch, loop.operands)), loop.detail))
        if loop.is_map:
            positions[loop] = value
        if loop in stored:
            shift = fetch(loop.operands[-1]) if loop.scattered else None
            kernel.stores.append(Store(Access(loop.buffer, loop.target), value, loop.combine, shift))
    return kernel
