"""The compiler's intermediate form: whole-array operations that read each other through layouts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tensorlite.compiler.steps import Access, Buffer, Statement, breakpoints
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout

MAX_CODE_LENGTH = 1200  # Statements in a kernel. LLVM's time grows faster than a function's length.


@dataclass(eq=False)
class Operation:
    """Whatever fills a buffer. Inputs and constants are Operations that do nothing."""

    buffer: Buffer
    operands: list[Any] = field(default_factory=list)
    """Refs, and for a library call also Python numbers."""

    @property
    def refs(self) -> list[Ref]:
        return [operand for operand in self.operands if type(operand) is Ref]


class Ref(NamedTuple):
    """Some view of what an operation stores."""

    source: Operation
    layout: Layout

    @property
    def dtype(self) -> DType:
        return self.source.buffer.dtype

    @property
    def access(self) -> Access:
        return Access(self.source.buffer, self.layout)

    @property
    def is_whole(self) -> bool:
        return self.layout.size == self.source.buffer.size and not self.layout.offset and self.layout.is_contiguous


class Literal(NamedTuple):
    """The same number at every position. Only the layout's shape means anything."""

    number: Any
    layout: Layout

    @property
    def dtype(self) -> DType:
        return self.number.dtype


Array = Ref | Literal


@dataclass(eq=False, kw_only=True)
class Loop(Operation):
    """An expression at each point of `target.shape`, which every operand's layout has too.

    The `detail` of a load or a position in its body is the place of a Ref among the operands.
    """

    body: list[Statement]
    value: int
    target: Layout
    combine: str | None = None
    base: Operation | None = None
    """For a write into part of an array, what filled the buffer before."""
    shift: int | None = None
    """For a scatter, the statement whose value is added to each store's offset."""

    @property
    def is_map(self) -> bool:
        """Say whether each point yields one element of a whole array, so that a reader can take it directly."""
        return self.base is None and not self.combine

    @property
    def fallible(self) -> bool:
        return any(each.name == "bounded" for each in self.body)

    @property
    def indirect(self) -> set[int]:
        """The operands of gathers and of "piecewise" statements, whose layouts do not tell which elements are read."""
        body = self.body
        places = {each.detail for each in body if each.name == "load" and each.operands}
        joined = [body[at] for each in body if each.name == "piecewise" for at in each.operands]
        return places | {each.detail for each in joined if each.has_layout}

    @property
    def cuts(self) -> set[tuple[int, int]] | None:
        """The breakpoints of its "piecewise" statements, or None if the position of one varies along several axes."""
        points: set[tuple[int, int]] = set()
        for each in self.body:
            if each.name == "piecewise":
                position = self.operands[self.body[each.operands[0]].detail].layout
                if sum(map(bool, position.strides)) > 1:
                    return None
                points.update(breakpoints(position, each.detail))
        return points

    def with_layouts(self, change: Callable[[Layout], Layout]) -> Loop:
        """Return the same loop with its axes reshaped or permuted."""
        operands = [Ref(source, change(layout)) for source, layout in self.operands]
        return replace(self, operands=operands, target=change(self.target))

    def become(self, other: Loop) -> None:
        """Change in place, since other operations refer to this one."""
        vars(self).update(vars(other))


def code_length(statements: int, cuts: Iterable[tuple[int, int]]) -> int:
    """Return how many statements a body takes when it is written out for each region between its cuts."""
    return statements * math.prod(count + 1 for count in Counter(axis for axis, _ in cuts).values())


class Body:
    """Collects statements, and merges equal ones by value numbering."""

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self._places: dict[Any, int] = {}

    def add(self, statement: Statement) -> int:
        # By bytes, because 0.0 and -0.0 must differ.
        key = (statement.dtype, statement.detail.tobytes()) if statement.name == "literal" else statement
        place = self._places.setdefault(key, len(self.statements))
        if place == len(self.statements):
            self.statements.append(statement)
        return place

    def include(self, loop: Loop, fetch: Callable[[Statement], int]) -> list[int]:
        """Add a loop's statements, with `fetch` adding those that have a layout. Return where each went."""
        places: list[int] = []
        for statement in loop.body:
            if statement.operands:
                name, dtype, operands, detail = statement
                statement = Statement(name, dtype, tuple([places[at] for at in operands]), detail)
            places.append(fetch(statement) if statement.has_layout else self.add(statement))
        return places


@dataclass(eq=False, kw_only=True)
class Matmul(Operation):
    target: Layout
    left: Layout | None = None


@dataclass(eq=False, kw_only=True)
class Triangular(Operation):
    """Fills one block of a buffer. Its first operand, which it does not read, filled the earlier blocks."""

    target: Layout
    unit: bool


@dataclass(eq=False, kw_only=True)
class Call(Operation):
    """A library call. Its results are Operations that name it as their only operand."""

    primitive: Any
    params: dict[str, Any]
    results: list[Access]
