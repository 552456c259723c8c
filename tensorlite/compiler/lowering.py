"""Turning a program's instructions into loops, products and library calls."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np

from tensorlite.compiler import convolution, piecewise, pooling, triangular
from tensorlite.compiler.builder import INDEX, Builder, Supports, Unsupported, broadcast
from tensorlite.compiler.operations import Array, Call, Literal, Operation, Ref
from tensorlite.compiler.steps import Access, Buffer
from tensorlite.core.layout import Layout
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import layout_of
from tensorlite.primitives import indexing, pointwise, products, reductions, shapes
from tensorlite.primitives.pointwise import SIMPLE_POWERS

_COMBINE = {reductions.sum: "add", reductions.prod: "multiply", reductions.max: "maximum", reductions.min: "minimum"}
_ARG_REDUCTIONS = {reductions.argmax: "maximum", reductions.argmin: "minimum"}
_RULES = convolution.LOWERINGS | pooling.LOWERINGS | triangular.LOWERINGS
_UFUNCS = {primitive: ufunc for ufunc, primitive in pointwise.UFUNCS.items()}
# Operands that change no value, be it NaN or -0. Adding 0 is not among them.
_NEUTRAL = {(pointwise.multiply, 0): 1, (pointwise.multiply, 1): 1, (pointwise.divide, 1): 1, (pointwise.power, 1): 1}


class Lowering(Builder):
    """Lowers a whole program as it is constructed. `arrays` then has the array of each of its variables."""

    def __init__(self, program: Program, supports: Supports, library_calls: Collection[str] = ()) -> None:
        super().__init__(supports)
        self.inputs = [Buffer(var.size, var.dtype, slot) for slot, var in enumerate(program.inputs)]
        self.arrays: dict[Var, Array] = {
            var: Ref(Operation(buffer), layout_of(var)) for var, buffer in zip(program.inputs, self.inputs, strict=True)
        }
        for var, value in program.constants.items():
            self.arrays[var] = self.constant(value.device.to_host(value.data))
        for instruction in program.instructions:
            operands = [self.arrays[x] if type(x) is Var else x for x in instruction.operands]
            name, params = instruction.primitive.name, instruction.params
            rule: Any = _RULES.get(name)
            try:
                if name in library_calls:
                    raise Unsupported
                results = rule(self, *operands, **params) if rule else [self.lower(instruction, operands)]
            except Unsupported:
                results = self.call(instruction, operands)
            self.arrays.update(zip(instruction.results, results, strict=True))

    def lower(self, instruction: Instruction, operands: list[Any]) -> Array:
        primitive, params = instruction.primitive, instruction.params
        if primitive.multiple:
            raise Unsupported
        shape, dtype, x = instruction.results[0].shape, instruction.results[0].dtype, operands[0]
        if primitive is shapes.reshape:
            return self.reshape(x, shape)
        if primitive.view:
            return x._replace(layout=primitive.view(x.layout, **params))
        if primitive is shapes.copy:
            return x  # Values never change, and outputs get memory of their own later.
        if primitive is shapes.full:
            return broadcast(x, shape)
        if primitive is shapes.iota:
            return self.constant(np.arange(params["size"], dtype=dtype))
        if primitive.pointwise:
            return self.pointwise(instruction, operands)
        if primitive in _COMBINE:
            return self.reduce(_COMBINE[primitive], x, params["axes"], shape)
        if primitive in _ARG_REDUCTIONS:
            return self.arg_reduce(_ARG_REDUCTIONS[primitive], x, params["axes"], shape)
        if primitive is products.matmul:
            return self.matmul(x, operands[1], shape)
        if primitive is shapes.concatenate:
            return piecewise.concatenate(self, operands, shape, **params)
        if primitive is indexing.gather:
            source = self.stored(x)
            layout, offsets = self.locate(source.layout, operands[1:])
            return self.map("gather", [Ref(source.source, layout), offsets], dtype)
        if primitive is indexing.assign or primitive is indexing.accumulate:
            combine = "add" if primitive is indexing.accumulate else None
            return self.write(x, self.cast(operands[1], dtype), operands[2:], params["path"], combine)
        raise Unsupported

    def pointwise(self, instruction: Instruction, operands: list[Any]) -> Array:
        primitive, params = instruction.primitive, instruction.params
        if primitive is pointwise.cast:
            return self.cast(operands[0], params["dtype"])
        *dtypes, result = pointwise.LOOPS[primitive](*instruction.operands, **params)
        operands = [self.cast(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        shape = instruction.results[0].shape
        if primitive in _UFUNCS and all(type(x) is Literal for x in operands):
            with np.errstate(all="ignore"), suppress(ValueError):  # What NumPy refuses is left to raise when it runs.
                number = _UFUNCS[primitive](*(x.number for x in operands))
                return Literal(number, Layout(shape, (0,) * len(shape)))
        for at, x in enumerate(operands):
            if type(x) is Literal and result.kind in "fiu" and _NEUTRAL.get((primitive, at)) == x.number:
                return broadcast(operands[1 - at], shape)
        if primitive is pointwise.power and type(operands[1]) is Literal and not operands[1].layout.shape:
            if result.kind == "f" and operands[1].number in SIMPLE_POWERS:
                return self.simple_power(operands[0], float(operands[1].number))
            if result.kind in "iu" and operands[1].number in (2, 3, 4):
                return self.simple_power(operands[0], int(operands[1].number))
        detail = (params["low"], params["high"], params["what"] is not None) if primitive is pointwise.bounded else None
        return self.map(primitive.name, operands, result, detail)

    def simple_power(self, x: Array, exponent: float) -> Array:
        """Return a small whole or half power from products, a square root and a quotient."""
        dtype, flag = x.dtype, np.dtype(bool)
        if exponent % 1 and exponent != 0.5:  # `pow`, unlike a root, takes -0 for 0 and -inf for inf.
            lowest = self.map("equal", [x, self.cast(-np.inf, dtype)], flag)
            x = self.map("add", [x, self.cast(0, dtype)], dtype)
            x = self.map("where", [lowest, self.cast(np.inf, dtype), x], dtype)
        power, *factors = [x] * int(abs(exponent)) + ([self.map("sqrt", [x], dtype)] if exponent % 1 else [])
        for factor in factors:
            power = self.map("multiply", [power, factor], dtype)
        return power if exponent > 0 else self.map("divide", [self.cast(1, dtype), power], dtype)

    def arg_reduce(self, combine: str, x: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
        """Return the first position along one axis that holds the extreme value, or a NaN."""
        if len(axes) != 1:
            raise Unsupported
        domain, flag = x.layout.shape, np.dtype(bool)
        extreme = self.reduce(combine, x, axes, reductions.reduced_shape(domain, axes, True))
        hit = self.map("logical_or", [self.map("equal", [x, extreme], flag), self.map("isnan", [x], flag)], flag)
        counts = self.constant(np.arange(domain[axes[0]], dtype=INDEX).reshape(-1, *[1] * (len(domain) - 1 - axes[0])))
        candidates = self.map("where", [hit, counts, self.cast(domain[axes[0]], INDEX)], INDEX)
        return self.reduce("minimum", candidates, axes, shape)

    def write(self, base: Array, values: Array, indices: list[Array], path: Any, combine: str | None) -> Array:
        if combine and not self.supports(combine, [base.dtype] * 3):
            raise Unsupported
        target = Layout.dense(base.layout.shape)
        for position, (view, params) in enumerate(path):
            if (layout := view.view(target, **params)) is None:
                # A reshape that strides cannot express: write into a copy of that part, and put it back.
                whole = self.whole(base)
                part = Ref(self.copy(Ref(whole.source, target)).source, Layout.dense(params["shape"]))
                changed = self.whole(self.write(part, values, indices, path[position + 1 :], combine))
                return self.update(whole, Ref(changed.source, Layout.dense(target.shape)), target)
            target = layout
        if not indices and not combine and target.size == base.layout.size and target.is_contiguous:
            return self.reshape(broadcast(values, target.shape), base.layout.shape)
        if not indices and (result := piecewise.overlay(self, base, values, target, combine)):
            return result
        target, shift = self.locate(target, indices) if indices else (target, None)
        return self.update(self.whole(base), values, target, combine, shift)

    def call(self, instruction: Instruction, operands: list[Any]) -> list[Array]:
        for position, x in enumerate(operands):
            if type(x) is Literal or (type(x) is Ref and not x.source.buffer.in_arena):
                operands[position] = self.copy(x)
        results = [Access.temporary(var.shape, var.dtype) for var in instruction.results]
        call = Call(
            results[0].buffer, operands, primitive=instruction.primitive, params=instruction.params, results=results
        )
        for access in [*results, *(ref.access for ref in call.refs)]:
            access.buffer.pinned = True
        parts = [Operation(access.buffer, [Ref(call, results[0].layout)]) for access in results]
        self.operations += [call, *parts]
        return [Ref(part, access.layout) for part, access in zip(parts, results, strict=True)]
