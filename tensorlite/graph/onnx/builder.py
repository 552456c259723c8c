"""The namespace `xp` in which calling a primitive writes ONNX nodes, so that any decomposition translates itself."""

from __future__ import annotations

import itertools
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.device import device
from tensorlite.core.dtypes import DType, real_dtype, result_type
from tensorlite.core.errors import TraceError
from tensorlite.core.primitive import Primitive, Rule
from tensorlite.core.program import NOWHERE, Program, Var
from tensorlite.core.sizes import Shape, Size, names_in, same
from tensorlite.core.value import PRIMITIVES, Spec
from tensorlite.primitives.pointwise import LOOPS

BOOL, INT32, INT64, UINT64, FLOAT32, FLOAT64 = map(np.dtype, ("?", "i4", "i8", "u8", "f4", "f8"))
_FOLDED = 1024  # Up to this many elements, what is computed from constants is stored.

RULES: dict[str, Rule] = {}
"""By a primitive's name, `rule(xp, *operands, **params)`. It may return NotImplemented to ask for the decomposition.

What it returns is cast to the result's dtype. A pointwise rule gets Wires, in their loop's dtypes made `wide`.
"""

COMPLEX_RULES: dict[str, Rule] = {}
"""The rules for where an operand or the result is complex."""

PATTERNS: dict[str, list[Rule]] = {}
"""By a primitive's name, rules that look back at how its operands were made, and may return one operator for it all."""


class Unsupported(Exception):
    """ONNX has nothing for an operation."""


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _operator(name: str, reflected: bool = False) -> Any:
    if reflected:
        return lambda self, other: getattr(self.xp, name)(other, self)
    return lambda self, *other: getattr(self.xp, name)(self, *other)


class Wire(Spec):
    """A value in the model."""

    __slots__ = ("array", "is_shared", "is_weight", "name", "parts", "source", "xp")

    def __init__(self, xp: Builder, name: str, shape: Shape, dtype: DType) -> None:
        super().__init__(shape, dtype)
        self.xp = xp
        self.name = name
        self.array: Any = None
        """Its elements, if they are known."""
        self.is_weight = False
        """Whether those come from a weight, which keeps its name and its one copy in the file."""
        self.is_shared = False
        """Whether the program reads it more than once."""
        self.parts: list[Wire] = []
        """The real and the imaginary part of a complex value, which is not itself in the model."""
        self.source: tuple[str, Sequence[Any], dict[str, Any]] = "", (), {}
        """The name, the operands and the params of the primitive that made it."""

    @property
    def mT(self) -> Wire:
        return self.xp.permute(self, axes=(*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def __getitem__(self, index: Any) -> Wire:
        return self.xp.subscript(self, index=index if type(index) is tuple else (index,))

    def reshape(self, *shape: Any) -> Wire:
        return self.xp.reshape(self, shape=shape)

    def to(self, dtype: DType) -> Wire:
        if self.dtype == dtype:
            return self
        if self.array is not None and not self.is_weight:
            return self.xp.constant(self.array.astype(dtype))
        return self.xp.op("Cast", self, dtype=dtype, to=dtype)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("remainder"), _operator("power")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("invert"), _operator("absolute")


def wide(dtype: DType) -> DType:
    """Return the dtype to compute in. Runtimes have few kernels for the narrow ones."""
    if dtype.kind in "fV":
        return FLOAT64 if dtype.itemsize == 8 else FLOAT32
    return dtype if dtype.itemsize == 8 else INT64 if dtype == np.uint32 else INT32


def widened(x: Wire) -> Wire:
    """Return `x` in a dtype that every operator takes. A uint64 becomes the int64 with its bits."""
    return x.to(INT64 if x.dtype == UINT64 else wide(x.dtype))


class Node(NamedTuple):
    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    is_check: bool = False
    """Whether it is there to fail, although nothing reads its result."""


class Body(NamedTuple):
    """The model's graph, or that of a loop."""

    inputs: list[tuple[str, Spec]]
    nodes: list[Node]
    outputs: list[tuple[str, Spec]]


class Builder:
    """Its attributes are the primitives. The names that it makes up are none of those that are `taken`."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.nodes: list[Node] = []
        self.arrays: dict[str, np.ndarray] = {}
        self.origin = NOWHERE
        self._axes: dict[str, tuple[str, int]] = {}
        self._made: ChainMap[Any, list[str]] = ChainMap()
        self._taken = set(taken)
        self._numbers = itertools.count()

    def __getattr__(self, name: str) -> Any:
        return partial(self.apply, getattr(PRIMITIVES, name))

    def _name(self, label: str) -> str:
        while (name := "/".join([*self.origin.scope, f"{label}_{next(self._numbers)}"])) in self._taken:
            pass
        return name

    # Values

    def input(self, name: str, like: Spec) -> Wire:
        """Return an input. Its named sizes must be what they are in earlier ones, which no runtime sees to."""
        for axis, size in enumerate(like.shape):
            if type(size) is Size and self._axes.setdefault(str(size), (name, axis)) != (name, axis):
                fault = f"axis {axis} of {name} is not the {size} of {self._axes[str(size)][0]}"
                self.forbid(self.not_equal(self._extent(name, axis), size), fault)
        return Wire(self, name, like.shape, like.dtype)

    def constant(self, array: Any, weight: str | None = None) -> Wire:
        array = np.asarray(array)
        if array.dtype.kind == "c":
            return self.from_parts([self.constant(array.real), self.constant(array.imag)], array)
        name = weight or self._name("constant")
        if not weight and array.size <= _FOLDED:
            (name,) = self._made.maps[-1].setdefault((array.dtype, array.shape, array.tobytes()), [name])
        self.arrays[name] = array
        wire = Wire(self, name, array.shape, array.dtype)
        wire.array, wire.is_weight = array, bool(weight)
        return wire

    def from_parts(self, parts: Sequence[Wire], like: Any) -> Wire:
        spec = Spec(like.shape, real_dtype(like.dtype))
        fitted = [self.broadcast(part.to(spec.dtype), shape=spec.shape) for part in parts]
        wire = Wire(self, " ".join(part.name for part in fitted), like.shape, like.dtype)
        wire.parts, wire.array = fitted, like if isinstance(like, np.ndarray) else None
        return wire

    def wire(self, x: Any, dtype: DType) -> Wire:
        """Return a Wire, a Python number or a named size as a Wire of this dtype."""
        if type(x) is Size:
            x = x.evaluate(self._length)
        return x.to(dtype) if type(x) is Wire else self.constant(np.asarray(x).astype(dtype))

    def _length(self, name: str) -> Wire:
        if name not in self._axes:
            raise Unsupported(f"no input has an axis of the size {name}")
        return self._extent(*self._axes[name])

    def _extent(self, holder: str, axis: int) -> Wire:
        shape = self.op("Shape", Wire(self, holder, (), INT64))
        return self.op("Gather", shape, self.constant(np.int64(axis)))

    def vector(self, sizes: Sequence[Any]) -> Wire:
        """Return integers and named sizes as a vector of int64."""
        if not names_in(tuple(sizes)):
            return self.constant(np.array(sizes, INT64))
        parts = [self.op("Unsqueeze", self.wire(n, INT64), [0]) if type(n) is Size else [n] for n in sizes]
        return self.op("Concat", *parts, shape=(len(sizes),), axis=0)

    # Nodes

    def op(self, kind: str, *inputs: Any, shape: Shape | None = None, dtype: Any = None, **attributes: Any) -> Wire:
        """Add a node whose result is like its first input, unless told. A list or tuple stands for its `vector`."""
        wires = [self.vector(x) if isinstance(x, list | tuple) else x for x in inputs]
        like = Spec(wires[0].shape if shape is None else shape, wires[0].dtype if dtype is None else dtype)
        return self.ops(kind, wires, [like], **attributes)[0]

    def ops(self, kind: str, inputs: Sequence[Wire | None], results: Sequence[Spec], **attributes: Any) -> list[Wire]:
        """Add a node with several results, unless there is such a one already."""
        names = [x.name if x else "" for x in inputs]
        key = kind, *names, len(results), next(self._numbers) if "body" in attributes else repr(attributes)
        if key not in self._made:
            self._made[key] = outputs = [self._name(kind) for _ in results]
            checks = "body" in attributes and any(node.is_check for node in attributes["body"].nodes)
            self.nodes.append(Node(kind, outputs[0], names, outputs, attributes, checks))
        return [Wire(self, name, like.shape, like.dtype) for name, like in zip(self._made[key], results, strict=True)]

    def forbid(self, faults: Wire, message: str) -> None:
        """Make the runtime fail if any of `faults` is true. ONNX cannot assert, but it can read past an array's end."""
        if faults.array is None:
            count = self.op("ReduceSum", faults.to(INT64))
            name = self._name(f"check that fails if {message}")
            self.nodes.append(Node("Gather", name, [self.vector([0]).name, count.name], [name], {}, is_check=True))

    def loop(self, turns: Any, turn: Callable[..., Sequence[Wire]], *starts: Wire) -> list[Wire]:
        """Call `turn(number, *carried)` in a Loop. Return the last carried values, and its further results stacked."""
        outer, self.nodes, self._made = self.nodes, [], self._made.new_child()
        specs = [Spec((), INT64), Spec((), BOOL), *starts]
        number, going, *carried = inputs = [Wire(self, self._name("turn"), x.shape, x.dtype) for x in specs]
        ends = [going, *turn(number, *carried)]
        outputs = [(self._name("Identity"), Spec(x.shape, x.dtype)) for x in ends]
        self.nodes += [Node("Identity", name, [x.name], [name], {}) for (name, _), x in zip(outputs, ends, strict=True)]
        body = Body([(x.name, Spec(x.shape, x.dtype)) for x in inputs], self.nodes, outputs)
        self.nodes, self._made = outer, self._made.parents
        stacked = [Spec((turns, *x.shape), x.dtype) for x in ends[1 + len(starts) :]]
        given = [self.wire(turns, INT64), self.constant(True), *starts]
        results = self.ops("Loop", given, [*starts, *stacked], body=body)
        # After no turns, a runtime cannot tell the shape of what it would have stacked.
        return [*results[: len(starts)], *(self.op("Reshape", x, x.shape, allowzero=1) for x in results[len(starts) :])]

    # Primitives

    def apply(self, primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
        params.pop("donate", None)
        specs = primitive.infer(*operands, **params)
        array = None if primitive.multiple else _folded(primitive, operands, params)
        is_weight = any(type(x) is Wire and x.is_weight for x in operands)
        if array is not None and not is_weight and array.size <= _FOLDED:
            return self.constant(array)
        try:
            made = self._translate(primitive, operands, params, specs if primitive.multiple else [specs])
        except Unsupported:
            if array is None:
                raise
            return self.constant(array)
        if primitive.multiple:
            results = [self._fitted(*pair) for pair in zip(made, specs, strict=True)]
            if results:
                results[0].source = primitive.name, operands, params
            return tuple(results)
        result = self._fitted(made, specs)
        given = [x for x in operands if type(x) is Wire and x.name == result.name]
        result.source = given[0].source if given else (primitive.name, operands, params)
        result.array, result.is_weight = array, is_weight
        return result

    def _fitted(self, made: Any, spec: Spec) -> Wire:
        if spec.dtype.kind == "c":
            return self.from_parts(made.parts if type(made) is Wire else made, spec)
        return Wire(self, made.to(spec.dtype).name, spec.shape, spec.dtype)

    def _translate(self, primitive: Primitive, operands: Any, params: dict[str, Any], specs: Sequence[Spec]) -> Any:
        if any(result_type(x).kind == "c" for x in (*operands, *specs)):
            if primitive.name in COMPLEX_RULES:
                return COMPLEX_RULES[primitive.name](self, *operands, **params)
            if primitive.decompose is None:
                raise Unsupported("ONNX has no operator for it on complex numbers")
            return primitive.decompose(self, *operands, **params)
        if not primitive.multiple and same(specs[0].size, 0):
            return self.op("Expand", self.wire(0, wide(specs[0].dtype)), specs[0].shape)
        for layer in PATTERNS.get(primitive.name, ()):
            if (made := layer(self, *operands, **params)) is not None:
                return made
        if primitive.name in RULES:
            given = operands
            if primitive.pointwise:
                loop = LOOPS[primitive](*operands, **params)[:-1]
                dtypes = [each if each == BOOL else wide(each) for each in loop]
                # A Python float is rounded as it would be in NumPy. An integer may lie outside the loop's range.
                narrow = [old if old.kind in "fV" else new for old, new in zip(loop, dtypes, strict=True)]
                given = [self.wire(x, old).to(new) for x, old, new in zip(operands, narrow, dtypes, strict=True)]
            if (made := RULES[primitive.name](self, *given, **params)) is not NotImplemented:
                return made
        if primitive.decompose is None:
            raise Unsupported("ONNX has no operator for it")
        return primitive.decompose(self, *operands, **params)

    def run(self, program: Program, inputs: Sequence[Wire], wholes: Mapping[Var, Any] | None = None) -> list[Wire]:
        """Translate a program. `wholes` gives, for some of its values, a function of the earlier ones that makes it."""
        wires = dict(zip(program.inputs, inputs, strict=True))
        wires.update({var: self.constant(x.device.to_host(x.data)) for var, x in program.constants.items()})
        reads = Counter(x for each in program.instructions for x in each.operands if type(x) is Var)
        reads.update(program.outputs)
        outer = self.origin
        for instruction in program.instructions:
            primitive, origin = instruction.primitive, instruction.origin
            self.origin = origin._replace(scope=outer.scope + origin.scope)
            operands = [wires[x] if type(x) is Var else x for x in instruction.operands]
            try:
                made = self.apply(primitive, *operands, **instruction.params)
            except Unsupported as error:
                where = "{}:{}: ".format(*origin.line) if origin.line else ""
                raise TraceError(f"{where}cannot export {primitive}: {error}") from None
            for var, wire in zip(instruction.results, made if primitive.multiple else [made], strict=True):
                wires[var] = (wholes and var in wholes and wholes[var](self, wires)) or wire
                wires[var].is_shared = reads[var] > 1
        self.origin = outer
        return [wires[var] for var in program.outputs]


def _folded(primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """Return a primitive's result, if all that it depends on is known."""
    arrays = [x.array if type(x) is Wire else x for x in operands]
    kernel = device("cpu").kernels.get(primitive)
    if kernel is None or any(x is None or type(x) is Size for x in arrays) or names_in(params):
        return None
    return np.asarray(arrays[0] if primitive.name == "transfer" else kernel(*arrays, **params))
