"""What the compiler hands to a device."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.core.primitive import Primitive


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements: one of the call's arrays, a constant, or a part of the arena."""

    size: int
    dtype: DType
    slot: int | None = None
    """Its position among the inputs and then the outputs."""
    constant: Any = None
    start: int = 0
    """Its first byte in the arena."""
    pinned: bool = False
    """A library call uses it, so it must be in the arena."""

    @property
    def in_arena(self) -> bool:
        return self.slot is None and self.constant is None


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout


class Statement(NamedTuple):
    """One scalar operation in a kernel. `operands` are the positions of earlier statements.

    `name` is a pointwise primitive's, or one of

    - "literal", whose `detail` is the number;
    - "load", whose `detail` is an Access, moved by the operand if there is one.
    """

    name: str
    dtype: DType
    operands: tuple[int, ...]
    detail: Any = None


class Store(NamedTuple):
    access: Access
    value: int
    combine: str | None = None
    """The operation that joins values. It reduces the kernel's `reduced` axes, or else adds to what is there."""
    shift: int | None = None
    """A statement whose value moves the address."""


@dataclass
class Kernel:
    """A loop nest. All loads of one iteration see memory as it was before that iteration's stores."""

    extents: tuple[int, ...]
    body: list[Statement] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)
    reduced: tuple[int, ...] = ()

    @property
    def reads(self) -> list[Access]:
        return [statement.detail for statement in self.body if statement.name == "load"]

    @property
    def writes(self) -> list[Access]:
        return [store.access for store in self.stores]

    @property
    def fallible(self) -> bool:
        return any(statement.name == "bounded" for statement in self.body)

    @property
    def can_raise(self) -> bool:
        """Say whether a failure here may end in an error, as opposed to the same call made another way."""
        return any(statement.name == "bounded" and statement.detail[2] for statement in self.body)


@dataclass
class Product:
    """A matrix product. All three layouts have the same leading axes, and the result's rows are contiguous.

    With `left`, that is the left operand's layout within the first read, apart from two tables of offsets, which
    are the last reads: one for each row, and one for each of the equal runs that the inner axis is cut into.
    """

    reads: list[Access]
    writes: list[Access]
    left: Layout | None = None
    fallible = can_raise = False


@dataclass
class LibraryCall:
    """A primitive that the device's ordinary kernel runs, on Accesses and Python numbers."""

    primitive: Primitive
    operands: list[Any]
    params: dict[str, Any]
    writes: list[Access]
    fallible = can_raise = True

    @property
    def reads(self) -> list[Access]:
        return [operand for operand in self.operands if type(operand) is Access]


Step = Kernel | Product | LibraryCall


def copy_kernel(source: Access, target: Access) -> Kernel:
    source, target = (Access(buffer, layout.squeeze()) for buffer, layout in (source, target))
    return Kernel(target.layout.shape, [Statement("load", source.buffer.dtype, (), source)], [Store(target, 0)])
