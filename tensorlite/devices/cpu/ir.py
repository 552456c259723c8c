"""Writing LLVM IR as text, with Python operators on values that are one number or a vector of them."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from tensorlite.core.dtypes import DType

BOOL, I64 = np.dtype(bool), np.dtype(np.int64)
FLOATS = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}


@cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    """Return LLVM's type for values in registers. Dtypes that we only ever move are plain bits."""
    element = "i1" if dtype.kind == "b" else FLOATS.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _in_memory(dtype: DType) -> DType:
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype


class Function:
    """The body of a step: `void (ptr bases, ptr arguments, i64 task)`.

    The arguments are its `numbers`. If it is `general`, its sizes and strides are among those, so that the same code
    serves other shapes.
    """

    def __init__(self, general: bool = False) -> None:
        self.general = general
        self.numbers: list[int] = []
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.task = Lanes(self, "%task", I64)
        self._count = 0

    def text(self) -> str:
        return "\n".join([*self.entry, *self.lines, "ret void"])

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def let(self, instruction: str) -> str:
        name = f"%{self._name()}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def constant(self, number: Any, dtype: DType = I64) -> Lanes:
        if dtype is I64 and type(number) is int and abs(number) < 2**63:  # Most are offsets.
            return Lanes(self, str(number), dtype)
        number = np.asarray(number).astype(dtype)
        if dtype in FLOATS:
            text = f"0x{struct.pack('>d', number).hex()}"
        else:
            text = str(int(number) if dtype.kind == "b" else int.from_bytes(number.tobytes(), "little", signed=True))
        return Lanes(self, text, dtype)

    def number(self, size: int) -> Index:
        """Return a size or a stride."""
        return self.parameter(size) if self.general and size not in (0, 1) else size

    def parameter(self, number: int) -> Lanes:
        """Return a number that the code takes as an argument."""
        name, place = f"%{self._name()}", len(self.numbers)
        self.entry += [f"{name}at = getelementptr i64, ptr %arguments, i64 {place}", f"{name} = load i64, ptr {name}at"]
        self.numbers.append(number)
        return Lanes(self, name, I64)

    def index(self, number: Index) -> Lanes:
        return number if isinstance(number, Lanes) else self.constant(number)

    def call(self, name: str, *arguments: Lanes) -> Lanes:
        """Call a function whose result has its first argument's type."""
        first = arguments[0]
        self.declarations.add(f"declare {first.type} @{name}({', '.join(each.type for each in arguments)})")
        return first.like(f"call {first.type} @{name}({', '.join(each.typed for each in arguments)})")

    def pointer(self, slot: Index, offset: Index, dtype: DType) -> Pointer:
        """Return the address so many bytes into one of the bases."""
        base = self.let(f"load ptr, ptr {self.let(f'getelementptr ptr, ptr %bases, {self.index(slot).typed}')}")
        return Pointer(self, self.let(f"getelementptr i8, ptr {base}, {self.index(offset).typed}"), dtype)

    def scratch(self, dtype: DType, count: int) -> Pointer:
        name = f"%{self._name()}"
        self.entry.append(f"{name} = alloca [{count} x {type_name(_in_memory(dtype))}], align 64")
        return Pointer(self, name, dtype)

    def variable(self, start: Lanes) -> Variable:
        name = f"%{self._name()}"
        self.entry.append(f"{name} = alloca {start.type}")
        variable = Variable(name, start)
        variable.set(start)
        return variable

    @contextmanager
    def when(self, condition: Lanes, rarely: bool = False) -> Iterator[None]:
        inside, after = self._name(), self._name()
        odds = ', !prof !{!"branch_weights", i32 1, i32 2000}' * rarely
        self.lines += [f"br {condition.typed}, label %{inside}, label %{after}{odds}", f"{inside}:"]
        yield
        self.lines += [f"br label %{after}", f"{after}:"]

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Lanes]:
        start, stop = self.index(start), self.index(stop)
        counter, top, after = self.variable(start), self._name(), self._name()
        self.lines += [f"br {(start < stop).typed}, label %{top}, label %{after}", f"{top}:"]
        index = counter.get()
        yield index
        following = index.like(f"add nsw {index.typed}, {self.index(step).text}")
        counter.set(following)
        self.lines += [f"br {(following < stop).typed}, label %{top}, label %{after}", f"{after}:"]


class Variable:
    def __init__(self, address: str, like: Lanes) -> None:
        self.address = address
        self.like = like

    def get(self) -> Lanes:
        return self.like.like(f"load {self.like.type}, ptr {self.address}")

    def set(self, value: Lanes) -> None:
        value.function.lines.append(f"store {value.spread(self.like.lanes).typed}, ptr {self.address}")


def _arithmetic(floating: str, integer: str, reflected: bool = False) -> Any:
    def method(self: Lanes, other: Any) -> Lanes:
        a, b = align(other, self) if reflected else align(self, other)
        return a.like(f"{floating if a.dtype in FLOATS else integer} {a.typed}, {b.text}")

    return method


def _comparison(floating: str, integer: str) -> Any:
    def method(self: Lanes, other: Any) -> Lanes:
        a, b = align(self, other)
        sign = "" if integer in ("eq", "ne") else "s" if a.dtype.kind == "i" else "u"
        test = f"fcmp {floating}" if a.dtype in FLOATS else f"icmp {sign}{integer}"
        return a.like(f"{test} {a.typed}, {b.text}", BOOL)

    return method


class Lanes:
    """A value in registers. One with a single lane is the same for every lane of the vectors that it meets."""

    def __init__(self, function: Function, text: str, dtype: DType, lanes: int = 1) -> None:
        self.function = function
        self.text = text
        self.dtype = dtype
        self.lanes = lanes
        self.type = type_name(dtype, lanes)
        self.typed = f"{self.type} {text}"

    def like(self, instruction: str, dtype: DType | None = None, lanes: int | None = None) -> Lanes:
        """Add an instruction, whose result has our dtype and lanes unless others are given."""
        return Lanes(
            self.function, self.function.let(instruction), self.dtype if dtype is None else dtype, lanes or self.lanes
        )

    def convert(self, how: str, dtype: Any) -> Lanes:
        return self.like(f"{how} {self.typed} to {type_name(np.dtype(dtype), self.lanes)}", np.dtype(dtype))

    def intrinsic(self, name: str, *others: Any) -> Lanes:
        arguments = align(self, *others)
        suffix = f"f{8 * self.dtype.itemsize}"
        lanes = arguments[0].lanes
        return self.function.call(f"llvm.{name}.{suffix if lanes == 1 else f'v{lanes}{suffix}'}", *arguments)

    def spread(self, lanes: int) -> Lanes:
        if self.lanes == lanes:
            return self
        if not self.text.startswith("%"):
            return Lanes(self.function, f"splat ({self.typed})", self.dtype, lanes)
        first = self.like(f"insertelement {type_name(self.dtype, lanes)} poison, {self.typed}, i32 0", lanes=lanes)
        return first.shuffle([0] * lanes)

    def lane(self, position: int) -> Lanes:
        return self if self.lanes == 1 else self.like(f"extractelement {self.typed}, i32 {position}", lanes=1)

    def shuffle(self, positions: Sequence[int], other: Lanes | None = None) -> Lanes:
        """Pick lanes from ours and then `other`'s, or zeros where there is no other."""
        if len(positions) == 1:
            return self.lane(positions[0])
        if self.lanes == 1:
            return self.spread(2).shuffle([2 * position for position in positions])
        mask = f"<{len(positions)} x i32> <{', '.join(f'i32 {position}' for position in positions)}>"
        second = other.typed if other else f"{self.type} zeroinitializer"
        return self.like(f"shufflevector {self.typed}, {second}, {mask}", lanes=len(positions))

    def resize(self, lanes: int) -> Lanes:
        """Keep the first lanes, or add lanes of zeros."""
        return self if lanes == self.lanes else self.shuffle([min(lane, self.lanes) for lane in range(lanes)])

    def any(self) -> Lanes:
        mask = self.function.let(f"bitcast {self.typed} to i{self.lanes}")
        return self.like(f"icmp ne i{self.lanes} {mask}, 0", lanes=1)

    def select(self, if_true: Any, if_false: Any) -> Lanes:
        a, b = align(if_true, if_false)
        lanes = max(a.lanes, self.lanes)
        a, b = a.spread(lanes), b.spread(lanes)
        return a.like(f"select {self.typed}, {a.typed}, {b.typed}")

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    # For indices, which are never negative.
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__ = _comparison("olt", "lt"), _comparison("ole", "le")
    __gt__, __ge__ = _comparison("ogt", "gt"), _comparison("oge", "ge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __rshift__(self, other: Any) -> Lanes:
        a, b = align(self, other)
        return a.like(f"{'ashr' if a.dtype.kind == 'i' else 'lshr'} {a.typed}, {b.text}")

    def __neg__(self) -> Lanes:
        return self.like(f"fneg {self.typed}") if self.dtype in FLOATS else 0 - self

    def __invert__(self) -> Lanes:
        return self ^ -1


Index = int | Lanes


def align(*values: Any) -> list[Lanes]:
    """Give values, of which some may be Python numbers, one dtype and one number of lanes."""
    widest = max([value for value in values if isinstance(value, Lanes)], key=attrgetter("lanes"))
    constant, dtype, lanes = widest.function.constant, widest.dtype, widest.lanes
    return [(value if isinstance(value, Lanes) else constant(value, dtype)).spread(lanes) for value in values]


def assemble(parts: Sequence[Lanes]) -> Lanes:
    """Return the vector of these single lanes."""
    if len(parts) == 1:
        return parts[0]
    vector = Lanes(parts[0].function, "poison", parts[0].dtype, len(parts))
    for position, part in enumerate(parts):
        vector = vector.like(f"insertelement {vector.typed}, {part.typed}, i32 {position}")
    return vector


class Pointer:
    """An address of elements of one dtype."""

    def __init__(self, function: Function, text: str, dtype: DType) -> None:
        self.function = function
        self.text = text
        self.dtype = dtype

    def __add__(self, count: Index) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        step = f"getelementptr [{self.dtype.itemsize} x i8], ptr {self.text}, {self.function.index(count).typed}"
        return Pointer(self.function, self.function.let(step), self.dtype)

    def load(self, lanes: int = 1, stride: int = 1) -> Lanes:
        if lanes > 1 and stride != 1:
            step = self.function.number(stride)
            return assemble([(self + lane * step).load() for lane in range(lanes)]) if stride else self.load()
        dtype = _in_memory(self.dtype)
        text = self.function.let(f"load {type_name(dtype, lanes)}, ptr {self.text}, align 1")
        value = Lanes(self.function, text, dtype, lanes)
        return value.differs(0) if self.dtype.kind == "b" else value

    def store(self, value: Lanes, lanes: int = 1, stride: int = 1) -> None:
        if lanes > 1 and stride != 1:
            step = self.function.number(stride)
            for lane in range(lanes):
                (self + lane * step).store(value.lane(lane))
            return
        value = value.convert("zext", np.uint8) if self.dtype.kind == "b" else value
        self.function.lines.append(f"store {value.spread(lanes).typed}, ptr {self.text}, align 1")
