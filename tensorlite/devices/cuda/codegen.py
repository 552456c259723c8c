"""Generating CUDA C for a launch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.compiler.steps import Access, Statement, Store, identity
from tensorlite.core.layout import Layout
from tensorlite.devices.cuda import scalars
from tensorlite.devices.cuda.launches import WARP, Launch
from tensorlite.devices.cuda.scalars import memory_type, value_type
from tensorlite.primitives.neural.windows import summing_dtype

BLOCK = 256
OPTIONS = ("--std=c++17", "--fmad=false")
"""A value that two kernels both compute must round alike, or a maximum would not equal the element that it chose."""


def module(functions: Iterable[str]) -> str:
    """Return the source of some functions, which are named `k0`, `k1` and so on."""
    heading = f'extern "C" __global__ void __launch_bounds__({BLOCK})'
    return "\n".join([scalars.PRELUDE, *(f"{heading} k{at}{text}" for at, text in enumerate(functions))])


def _reach(layout: Layout) -> int:
    return sum(abs(stride) * size for size, stride in zip(layout.shape, layout.strides, strict=True))


class Function:
    """`text` takes the address of the failure flag, those of the `accesses`, and then the `numbers`.

    If it is `general`, sizes and strides are among the numbers, so that other shapes share the code. If it is
    `guarded`, it stores nothing into the call's arrays once the flag is set. No thread leaves early for that, so a
    warp always meets at its shuffles.
    """

    def __init__(self, launch: Launch, general: bool, guarded: bool) -> None:
        self.launch, self.general, self.guarded = launch, general, guarded
        self.accesses = list(dict.fromkeys(launch.reads + launch.writes))
        self.numbers: list[Any] = []
        self.blocks = -(-launch.threads // BLOCK)
        layouts = [each.detail.layout for each in launch.body if each.has_layout] + [x.layout for x in launch.writes]
        largest = max(launch.threads, Layout.dense(launch.extents).size, *map(_reach, layouts))
        self._index = np.int32 if largest < 2**30 else np.int64
        self._pointers = {access: f"p{at}" for at, access in enumerate(self.accesses)}
        self._names: dict[int, str] = {}
        self._lazy = launch.piecewise_parts
        self._vectors: dict[Access, str] = {}

        lines = [
            f"typedef {self._index.__name__} Index;",
            f"Index thread = (Index)blockIdx.x * {BLOCK} + (Index)threadIdx.x;",
            f"if (thread >= {self._number(launch.threads)}) return;",
            *["const bool no_failure = !*failed;"] * guarded,
            *(self._reduction() if launch.reduced else self._wide() if launch.width > 1 else self._plain()),
        ]
        parameters = [
            "int32* failed",
            *(f"{memory_type(access.buffer.dtype)}* {name}" for access, name in self._pointers.items()),
            *(f"{self._index.__name__} n{at}" for at in range(len(self.numbers))),
        ]
        self.text = f"({', '.join(parameters)}) {{\n  " + "\n  ".join(lines) + "\n}"

    def _number(self, number: int) -> str:
        if not self.general:
            return f"(Index){number}"
        self.numbers.append(self._index(number))
        return f"n{len(self.numbers) - 1}"

    def _coordinates(self, flat: str, axes: list[int]) -> list[str]:
        """Take a count apart into `i0`, `i1` and so on."""
        lines = [f"Index {flat}_rest = {flat};"]
        for axis in reversed(axes[1:]):
            size = self._number(self.launch.extents[axis])
            lines.append(f"Index i{axis} = {flat}_rest % {size}; {flat}_rest /= {size};")
        return lines + [f"Index i{axis} = {flat}_rest;" for axis in axes[:1]]

    def _offset(self, layout: Layout) -> str:
        moving = [(axis, stride) for axis, stride in enumerate(layout.strides) if stride]
        return " + ".join(f"i{axis}" if by == 1 else f"i{axis} * {self._number(by)}" for axis, by in moving) or "0"

    def _address(self, access: Access, *shifts: str) -> str:
        return " + ".join([self._pointers[access], f"({self._offset(access.layout)})", *shifts])

    def _plain(self) -> list[str]:
        return [*self._coordinates("thread", self.launch.kept), *self._point()]

    def _wide(self) -> list[str]:
        launch, last = self.launch, f"i{len(self.launch.extents) - 1}"
        loads = [access for access in launch.plain_loads.values() if access.layout.strides[-1] == 1]
        stores = {at: x for at, x in enumerate(launch.stores) if not x.combine and x.access.layout.strides[-1] == 1}
        self._vectors = {access: f"in_{self._pointers[access]}" for access in loads}
        return [
            "Index first = 4 * thread;",
            *self._coordinates("first", launch.kept),
            *(f"auto {name} = load_four({self._address(access)});" for access, name in self._vectors.items()),
            *(f"Four<{memory_type(store.access.buffer.dtype)}> out{at};" for at, store in stores.items()),
            "#pragma unroll",
            f"for (int lane = 0; lane < 4; lane++, {last}++) {{",
            *self._point(stores),
            "}",
            f"{last} -= 4;",
            *(self._guard(x, f"store_four({self._address(x.access)}, out{at});") for at, x in stores.items()),
        ]

    def _reduction(self) -> list[str]:
        launch = self.launch
        results, stride = self._number(launch.count(launch.kept)), self._number(launch.team * launch.parts)
        starts, ends = [], []
        for at, store in enumerate(launch.stores):
            if not store.reduced:
                continue
            total, combine, dtype = f"total{at}", str(store.combine), summing_dtype(store.access.buffer.dtype)
            starts.append(f"{value_type(dtype)} {total} = {scalars.literal(identity(combine, dtype), dtype)};")
            if launch.team > 1:
                ends += [
                    f"for (int gap = {WARP // 2}; gap; gap /= 2) {{",
                    f"  {value_type(dtype)} other = __shfl_down_sync(0xffffffffu, +{total}, gap);",
                    f"  {total} = {scalars.expression(combine, [total, 'other'], dtype, dtype)};",
                    "}",
                ]
            write = f"*({self._address(store.access, 'part')}) = {scalars.stored(total, store.access.buffer.dtype)};"
            ends.append(f"if (member == 0) {self._guard(store, write)}")
        return [
            f"Index member = thread % {launch.team}, team = thread / {launch.team};",
            f"Index result = team % {results}, part = team / {results};",
            *self._coordinates("result", launch.kept),
            *starts,
            f"for (Index term = part * {launch.team} + member; term < {self._number(launch.count(launch.reduced))};"
            f" term += {stride}) {{",
            *self._coordinates("term", launch.reduced),
            *self._point(),
            "}",
            *ends,
        ]

    def _point(self, wide: Iterable[int] = ()) -> list[str]:
        """Return the work of one point, in which every load comes before every store."""
        lines, names = [], self._names
        for at, statement in enumerate(self.launch.body):
            text = self._expression(statement, at)
            if at in self._lazy and statement.name in ("load", "piecewise"):
                names[at] = text  # It is evaluated only where it is chosen.
                continue
            if statement.name == "bounded":
                lines.append(f"if ({self._outside(statement)}) *failed = 1;")
            names[at] = f"v{at}"
            lines.append(f"const {value_type(statement.dtype)} v{at} = {text};")
        stores = list(enumerate(self.launch.stores))
        lines += [f"const auto s{at} = {names[store.value]};" for at, store in stores]
        for at, store in stores:
            dtype = store.access.buffer.dtype
            if store.reduced:
                total, dtype = f"total{at}", summing_dtype(dtype)
                lines.append(f"{total} = {scalars.expression(str(store.combine), [total, f's{at}'], dtype, dtype)};")
            elif at in wide:
                lines.append(f"out{at}.at[lane] = {scalars.stored(f's{at}', dtype)};")
            else:
                lines.append(self._guard(store, self._store(store, f"s{at}")))
        return lines

    def _outside(self, statement: Statement) -> str:
        x = self._names[statement.operands[0]]
        # As int64, since a limit may be beyond a narrower dtype.
        dtype = statement.dtype if statement.dtype.itemsize == 8 else np.dtype(np.int64)
        low, high = (self._limit(limit, dtype) for limit in statement.detail[:2])
        return f"{x} < {low} || {x} > {high}"

    def _limit(self, limit: int, dtype: Any) -> str:
        limit = min(max(limit, np.iinfo(dtype).min), np.iinfo(dtype).max)
        return self._number(limit) if abs(limit) < 2**30 else scalars.literal(limit, dtype)

    def _expression(self, statement: Statement, at: int) -> str:
        name, dtype, positions, detail = statement
        operands = [self._names[each] for each in positions]
        if name == "literal":
            return scalars.literal(detail, dtype)
        if name == "position":
            return f"{detail.layout.offset} + {self._offset(detail.layout)}"
        if name == "load":
            in_four = detail in self._vectors and not operands and at not in self._lazy
            text = f"{self._vectors[detail]}.at[lane]" if in_four else f"(*({self._address(detail, *operands)}))"
            return scalars.loaded(text, dtype)
        if name == "piecewise":
            position, *parts = operands
            choices = [f"{position} < {self._number(edge)} ? {x} : " for edge, x in zip(detail, parts, strict=False)]
            return f"({''.join(choices)}{parts[len(detail)]})"
        if name == "bounded":  # Later steps still run, and must stay within their arrays.
            return f"{self._outside(statement)} ? {self._limit(detail[0], dtype)} : {operands[0]}"
        if name == "wrap":
            detail = self._limit(detail, dtype)
        return scalars.expression(name, operands, self.launch.body[positions[0]].dtype, dtype, detail)

    def _store(self, store: Store, value: str) -> str:
        dtype = store.access.buffer.dtype
        address = self._address(store.access, *([] if store.shift is None else [self._names[store.shift]]))
        if store.combine and store.shift is not None:
            return scalars.atomic(store.combine, address, value, dtype)
        if store.combine:
            there = scalars.loaded(f"(*({address}))", dtype)
            value = scalars.expression(store.combine, [there, value], dtype, dtype)
        return f"*({address}) = {scalars.stored(value, dtype)};"

    def _guard(self, store: Store, statement: str) -> str:
        conditions = ["no_failure"] * (self.guarded and store.access.buffer.slot is not None)
        if self.launch.condition is not None:
            conditions.append(self._names[self.launch.condition])
        return f"if ({' && '.join(conditions)}) {statement}" if conditions else statement
