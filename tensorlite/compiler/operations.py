"""The graph between lowering and fusion: whole-array operations that read each other through layouts."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorlite.compiler.steps import Access, Buffer
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout


@dataclass(eq=False)
class Operation:
    """Whatever fills a buffer. Inputs and constants are Operations that do nothing."""

    buffer: Buffer
    operands: list[Any] = field(default_factory=list)
    """Refs and Literals."""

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
    """One scalar operation at each point of `target.shape`, which every operand's layout has too.

    "copy" passes its operand on, and "gather" loads its first operand at the offset that its second holds.
    """

    name: str
    target: Layout
    detail: Any = None
    combine: str | None = None
    reduced: tuple[int, ...] = ()
    base: Operation | None = None
    """For a write into part of an array, what filled the buffer before."""
    scattered: bool = False
    """The last operand holds offsets that move each store."""

    @property
    def is_map(self) -> bool:
        """Say whether each point yields one element of a whole array, so that a reader can take it directly."""
        return self.base is None and not self.combine


@dataclass(eq=False, kw_only=True)
class Matmul(Operation):
    target: Layout
    left: Layout | None = None


@dataclass(eq=False, kw_only=True)
class Call(Operation):
    """A library call. Its results are Operations that name it as their only operand."""

    primitive: Any
    params: dict[str, Any]
    results: list[Access]
