"""Mapping the compiler's kernels to GPU launches, whose threads may run in any order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tensorlite.compiler.builder import INDEX
from tensorlite.compiler.steps import Access, Buffer, Kernel, Statement, Store
from tensorlite.core.layout import Layout
from tensorlite.primitives.neural.windows import summing_dtype

WARP = 32
_ENOUGH_THREADS = 1 << 17  # About what a large GPU holds at once.
_FEWEST_TURNS = 16  # Of a thread in a reduction.
_FEWEST_WIDE = 1 << 12
_LONGEST_WIDE = 200  # Statements, which a wide thread has four times over.


@dataclass
class Launch(Kernel):
    """A kernel whose reductions all have the same axes.

    With none, a thread takes `width` neighbouring points. Otherwise the points of each result are dealt to `parts`
    teams of `team` threads, and each team stores its own total, at the result's address plus its number.
    """

    width: int = 1
    team: int = 1
    parts: int = 1
    condition: int | None = None
    """A statement that says whether a point stores."""

    @property
    def reduced(self) -> list[int]:
        return next((store.reduced for store in self.stores if store.reduced), [])

    @property
    def kept(self) -> list[int]:
        reduced = self.reduced
        return [axis for axis in range(len(self.extents)) if axis not in reduced]

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    @property
    def threads(self) -> int:
        return self.count(self.kept) // self.width * self.team * self.parts


def launches(kernel: Kernel) -> list[Launch]:
    """Return launches that do a kernel's work when they run one after another."""
    if 0 in kernel.extents:
        return []
    kernel = Kernel(*kernel.with_layouts(Layout.squeeze))
    if any(_may_collide(store) for store in kernel.stores):
        return _last_wins(kernel)
    groups: dict[tuple[int, ...], list[Store]] = {}
    for store in kernel.stores:
        groups.setdefault(tuple(store.reduced), []).append(store)
    # Plain stores may overwrite what the kernel reads, so they go with the last launch that reads it.
    plain = groups.pop((), [])
    *earlier, last = list(groups.values()) or [[]]
    return [each for stores in (*earlier, last + plain) for each in _with_threads(_only(kernel, stores))]


def _only(kernel: Kernel, stores: list[Store], condition: int | None = None) -> Launch:
    """Return a launch with these stores, and just the statements that they or a check need."""
    needed = {condition, *(at for store in stores for at in (store.value, store.shift))}
    for at, statement in reversed(list(enumerate(kernel.body))):
        if at in needed or statement.name == "bounded":
            needed.update((at, *statement.operands))
    places = {old: new for new, old in enumerate(sorted(at for at in needed if at is not None))}

    def moved(at: int | None) -> int | None:
        return None if at is None else places[at]

    body = [kernel.body[at]._replace(operands=tuple([places[x] for x in kernel.body[at].operands])) for at in places]
    stores = [store._replace(value=places[store.value], shift=moved(store.shift)) for store in stores]
    return Launch(kernel.extents, body, stores, condition=moved(condition))


def _with_threads(launch: Launch) -> list[Launch]:
    """Choose the threads, such that neighbours read neighbours. Teams' totals are combined by a further launch."""
    extents, reduced, results = launch.extents, launch.reduced, launch.count(launch.kept)
    if not reduced:
        wide = results >= _FEWEST_WIDE and extents[-1] % 4 == 0 and len(launch.body) <= _LONGEST_WIDE
        return [replace(launch, width=4 if wide and all(store.shift is None for store in launch.stores) else 1)]
    terms = launch.count(reduced)
    team = WARP if reduced[-1] == len(extents) - 1 and terms >= WARP // 2 else 1
    parts = min(_ENOUGH_THREADS // (results * team), terms // (team * _FEWEST_TURNS))
    if parts < 4:
        return [replace(launch, team=team)]
    kept = launch.kept
    totals = Layout.dense((*(extents[axis] for axis in kept), parts))
    strides = dict(zip(kept, totals.strides, strict=False))
    spread = Layout(extents, tuple([strides.get(axis, 0) for axis in range(len(extents))]))
    stores, rest = [], Kernel(totals.shape)
    for store in launch.stores:
        if store.reduced:
            buffer, layout = store.access
            partial = Buffer(totals.size, summing_dtype(buffer.dtype))
            final = Layout(totals.shape, (*layout.permute(kept).strides, 0), layout.offset)
            rest.stores.append(Store(Access(buffer, final), len(rest.body), store.combine))
            rest.body.append(Statement("load", partial.dtype, (), Access(partial, totals)))
            store = store._replace(access=Access(partial, spread))
        stores.append(store)
    return [replace(launch, stores=stores, team=team, parts=parts), *launches(rest)]


def _may_collide(store: Store) -> bool:
    return store.shift is not None and not store.combine and not all(store.access.layout.strides)


def _last_wins(kernel: Kernel) -> list[Launch]:
    """Scatter in three launches: clear a mark at each target, atomically keep the last writer's number, then store."""
    (store,) = kernel.stores
    assert store.shift is not None
    points = Layout.dense(kernel.extents)
    dtype = np.dtype(np.int32) if points.size < 2**31 else INDEX
    marks = Access(Buffer(store.access.buffer.size, dtype), store.access.layout)
    zero, turn, mark, wins = range(len(kernel.body), len(kernel.body) + 4)
    more = [
        Statement("literal", dtype, (), 0),
        Statement("position", dtype, (), Access(Buffer(0, dtype), points)),
        Statement("load", dtype, (store.shift,), marks),
        Statement("equal", np.dtype(bool), (turn, mark)),
    ]
    kernel = Kernel(kernel.extents, kernel.body + more)
    return [
        _only(kernel, [Store(marks, zero, None, store.shift)]),
        _only(kernel, [Store(marks, turn, "maximum", store.shift)]),
        _only(kernel, [store], wins),
    ]
