"""What the compiler hands to a device."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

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

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout


class Statement(NamedTuple):
    """One scalar operation in a kernel. `operands` are the positions of earlier statements.

    `name` is a pointwise primitive's, or one of

    - "literal", whose `detail` is the number;
    - "load", whose `detail` is an Access, moved by the operand if there is one;
    - "position", whose value is the offset that a load of its `detail` would read. It changes along one axis at most;
    - "piecewise", which selects by position. It takes a position and then its parts: loads, literals or other
      "piecewise" statements. Its `detail` holds the positions at which each part ends and the next begins. A load
      that is not selected may lie outside its buffer, and must not be executed.
    """

    name: str
    dtype: DType
    operands: tuple[int, ...]
    detail: Any = None

    @property
    def has_layout(self) -> bool:
        return self.name in ("load", "position")


_COSTLY = {"exp": 12, "log": 20, "tanh": 20, "erf": 25, "sin": 25, "cos": 25, "divide": 8, "sqrt": 8, "literal": 0}
_CHEAP = {
    *("load", "position", "piecewise", "cast", "where", "wrap", "bounded", "add", "subtract", "multiply", "negative"),
    *("square", "absolute", "maximum", "minimum", "isnan", "equal", "not_equal", "less", "less_equal", "greater"),
    *("greater_equal", "logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("invert", "left_shift", "right_shift", "sign", "isinf", "isfinite", "positive", "conjugate", "floor", "ceil"),
}


def cost(body: list[Statement]) -> int:
    """Return about how many additions take as long as these statements."""
    return sum([1 if each.name in _CHEAP else _COSTLY.get(each.name, 60) for each in body])


class Store(NamedTuple):
    access: Access
    value: int
    combine: str | None = None
    """The operation that joins values. It reduces the `reduced` axes, or with none it adds to what is there."""
    shift: int | None = None
    """A statement whose value moves the address."""

    @property
    def reduced(self) -> list[int]:
        reduces = self.combine and self.shift is None
        return [axis for axis, stride in enumerate(self.access.layout.strides) if reduces and not stride]


def identity(combine: str, dtype: DType) -> Any:
    """Return the number that a reduction starts from."""
    if combine in ("add", "multiply"):
        return combine == "multiply"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
    return combine == "minimum" if dtype.kind == "b" else -math.inf if combine == "maximum" else math.inf


@dataclass
class Kernel:
    """A loop nest. All loads of one iteration see memory as it was before that iteration's stores."""

    extents: tuple[int, ...]
    body: list[Statement] = field(default_factory=list)
    stores: list[Store] = field(default_factory=list)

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

    def can_overwrite(self, store: Store, old: Buffer) -> bool:
        """Say whether a store may lie over a buffer, because each point loads only what it then replaces."""
        loads = [each for each in self.body if each.name == "load" and each.detail.buffer is old]
        in_step = all(not each.operands and each.detail.layout == store.access.layout for each in loads)
        return in_step and not store.combine and store.shift is None


def breakpoints(position: Layout, edges: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """Yield the axis and the index at each place where a "piecewise" moves on to another of its parts."""
    for axis, (size, stride) in enumerate(zip(*position[:2], strict=True)):
        for edge in edges if stride else ():
            ahead = edge - position.offset
            index = -(-ahead // stride) if stride > 0 else ahead // stride + 1
            if 0 < index < size:
                yield axis, index


@dataclass
class MatmulStep:
    """A matrix product. All three layouts have the same leading axes, and the result's rows are contiguous.

    With `left`, that is the left operand's layout within the first operand, apart from two tables of offsets, which
    are the last operands: one for each row, and one for each of the equal runs that the inner axis is cut into.
    """

    operands: list[Access]
    result: Access
    left: Layout | None = None
    epilogue: Kernel | None = None
    """Runs over the result's points, each once it is complete. It neither reduces, joins nor fails."""
    packed: Access | None = None
    """A copy of the right operand that a device has arranged for itself."""
    fallible = can_raise = False

    @property
    def reads(self) -> list[Access]:
        return self.operands + (self.epilogue.reads if self.epilogue else []) + ([self.packed] if self.packed else [])

    @property
    def writes(self) -> list[Access]:
        return [self.result] + (self.epilogue.writes if self.epilogue else [])


@dataclass
class TriangularStep:
    """Solves for small stacks of right sides, the first read, with lower triangles, the second.

    With no triangles, it gives the upper Cholesky factors in the upper triangles of the result. Where a matrix is
    not positive definite, a 0 is left on the diagonal.
    """

    reads: list[Access]
    writes: list[Access]
    unit: bool
    """The triangles' diagonals count as ones."""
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


Step = Kernel | MatmulStep | TriangularStep | LibraryCall


def copy_kernel(source: Access, target: Access) -> Kernel:
    source, target = (Access(buffer, layout.squeeze()) for buffer, layout in (source, target))
    return Kernel(target.layout.shape, [Statement("load", source.buffer.dtype, (), source)], [Store(target, 0)])
