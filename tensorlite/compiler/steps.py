"""The compiler's output: buffers, and the steps that a device generates code for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.core.primitive import Primitive

_UFUNCS: dict[Any, Any] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
}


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
    """A strided view of a buffer."""

    buffer: Buffer
    layout: Layout

    @staticmethod
    def temporary(shape: tuple[int, ...], dtype: DType) -> Access:
        """Return the whole of a new arena buffer, in C order."""
        return Access(Buffer(math.prod(shape), dtype), Layout.dense(shape))


class Statement(NamedTuple):
    """One scalar operation in a kernel. `operands` are the positions of earlier statements.

    `name` is a pointwise primitive's, or one of

    - "literal", whose `detail` is the number;
    - "load", whose `detail` is an Access. An operand, if it has one, is added to the offset, which makes a gather;
    - "position", whose value is the offset that a load of its `detail` would read. It changes along one axis at most;
    - "wrap", which adds its `detail`, the size of an axis, to a negative index;
    - "piecewise", which selects by position. It takes a position and then its parts: loads, literals or other
      "piecewise" statements. Its `detail` holds the positions at which each part ends and the next begins. A load
      that is not selected may lie outside its buffer, and must not be executed.

    The `detail` of "bounded", the range check, is the two limits and whether a failure is the user's error.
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
    """The operation that reduces the `reduced` axes. With no such axis, it combines the value with the old one."""
    shift: int | None = None
    """A statement whose value is added to the offset, which makes a scatter."""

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
        """Whether a failed check here may end in an exception, and not just in a new trace."""
        return any(statement.name == "bounded" and statement.detail[2] for statement in self.body)

    @property
    def piecewise_parts(self) -> set[int]:
        """The statements that a "piecewise" selects among, which must be evaluated only where they are selected."""
        return {at for each in self.body if each.name == "piecewise" for at in each.operands[1:]}

    @property
    def plain_loads(self) -> dict[int, Access]:
        """By position, the loads that every iteration executes and that are no gathers."""
        parts, loads = self.piecewise_parts, [(at, each) for at, each in enumerate(self.body) if each.name == "load"]
        return {at: each.detail for at, each in loads if not each.operands and at not in parts}

    def with_layouts(self, change: Callable[[Layout], Layout]) -> tuple[tuple[int, ...], list[Statement], list[Store]]:
        """Return the extents, body and stores of the same kernel with its axes reshaped or permuted."""

        def changed(access: Access) -> Access:
            return Access(access.buffer, change(access.layout))

        body = [each._replace(detail=changed(each.detail)) if each.has_layout else each for each in self.body]
        stores = [store._replace(access=changed(store.access)) for store in self.stores]
        return change(Layout(self.extents, (0,) * len(self.extents))).shape, body, stores

    def can_overwrite(self, store: Store, old: Buffer) -> bool:
        """Say whether a store may reuse the memory of `old`: each iteration must load only the element it stores."""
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

    A convolution has `left`, the layout of its patches within the first operand, and two more operands. These are
    tables of offsets to add: one for each row, and one for each of the equal runs that the inner axis is cut into.
    """

    operands: list[Access]
    result: Access
    left: Layout | None = None
    epilogue: Kernel | None = None
    """Runs over the result's points, each once it is complete. It has no reduction, "piecewise" or check."""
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
    """Forward substitution on a stack of small matrices. `reads` has the right sides and the lower triangles.

    With one read, it is Cholesky's factorization instead, and writes the upper factors into the result's upper
    triangles. Where a matrix is not positive definite, a 0 is left on the diagonal.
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

    def bind(self, kernel: Callable[..., Any], view: Callable[[Access], Any]) -> Callable[..., bool]:
        """Return a function that runs the call on the arrays that `view` gives, and returns whether it raised."""
        operands = [view(operand) if type(operand) is Access else operand for operand in self.operands]
        targets = list(map(view, self.writes))
        kernel = _UFUNCS.get(kernel, kernel) if type(targets[0]) is np.ndarray else kernel  # A ufunc spares a copy.

        def run(*_: Any) -> bool:
            try:
                with np.errstate(all="ignore"):
                    if type(kernel) is np.ufunc:
                        kernel(*operands, out=targets[0])
                        return False
                    results = kernel(*operands, **self.params)
            except (ArithmeticError, IndexError, ValueError):
                return True  # The caller runs the function again, eagerly, and so raises at the user's line.
            for target, result in zip(targets, results if self.primitive.multiple else [results], strict=True):
                target[...] = result
            return False

        return run


Step = Kernel | MatmulStep | TriangularStep | LibraryCall


def constants_of(steps: Iterable[Step]) -> list[Buffer]:
    return list(dict.fromkeys(buffer for step in steps for buffer, _ in step.reads if buffer.constant is not None))


def copy_kernel(source: Access, target: Access) -> Kernel:
    source, target = (Access(buffer, layout.squeeze()) for buffer, layout in (source, target))
    return Kernel(target.layout.shape, [Statement("load", source.buffer.dtype, (), source)], [Store(target, 0)])
