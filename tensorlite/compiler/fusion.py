"""Loop fusion: grouping loops into kernels, in one pass and without computing anything twice.

A loop joins the kernel, or the epilogue of the product, that produces its newest operand, if each iteration can then
read the element that the same iteration produced. Failing that, it joins a kernel that loads one of its operands
anyway. A value is stored only if a later step reads it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from tensorlite.compiler.operations import (
    MAX_CODE_LENGTH,
    Body,
    Call,
    Loop,
    Matmul,
    Operation,
    Ref,
    Triangular,
    code_length,
)
from tensorlite.compiler.steps import (
    Access,
    Buffer,
    Kernel,
    LibraryCall,
    MatmulStep,
    Statement,
    Step,
    Store,
    TriangularStep,
)
from tensorlite.compiler.strides import matching_order, reshaped, split_shape
from tensorlite.core.layout import Layout

_SMALL = 1024  # Points. Unrelated loops of this size share a kernel, which saves compiling one.


class Group:
    """Operations that run as one step: loops over the same points, perhaps after a product, or one library call."""

    def __init__(self, index: int, first: Operation) -> None:
        self.index = index
        self.first = first
        self.loops: list[Loop] = []
        self.is_open = isinstance(first, Matmul) or (isinstance(first, Loop) and first.shift is None)
        self.shape = first.target.squeeze().shape if isinstance(first, Loop | Matmul) else ()
        self.produced: dict[Operation, Layout] = {first: first.target.squeeze()} if isinstance(first, Matmul) else {}
        """The layout in which it produces each array that a further loop could take from registers."""
        self.loaded: dict[Operation, Layout] = {}
        self.operands: set[Ref] = set()
        self.cuts: set[tuple[int, int]] = set()
        self.length = 0

    def add(self, loop: Loop) -> None:
        self.loops.append(loop)
        self.loaded.update(ref for ref in loop.operands if all(ref.layout.strides))
        self.operands.update(ref for ref in loop.operands if any(ref.layout.strides))
        if loop.is_map:
            self.produced[loop] = loop.target
        self.cuts |= loop.cuts or set()
        self.length += len(loop.body)

    def try_add(self, loop: Loop, anchor: Ref | None, is_mine: Callable[[Operation], bool]) -> bool:
        """Add a loop if it can be fused, with its axes rearranged to read `anchor` in this group's order."""
        fitted, shape = (loop, loop.target.shape) if anchor is None else self._aligned(loop, anchor)
        if fitted is None or (cuts := fitted.cuts) is None:
            return False
        if shape != self.shape and (anchor is None or self.cuts or isinstance(self.first, Matmul)):
            return False
        if code_length(self.length + len(loop.body), self.cuts | cuts) > MAX_CODE_LENGTH:
            return False
        if isinstance(self.first, Matmul) and not _suits_epilogue(fitted):
            return False
        for at, (source, layout) in enumerate(fitted.operands):
            if is_mine(source) and (source not in self.produced or layout != reshaped(self.produced[source], shape)):
                return False
            if is_mine(source) and at in fitted.indirect:
                return False
        if shape != self.shape:
            self.shape = shape
            for member in self.loops:
                member.become(member.with_layouts(lambda layout: reshaped(layout, shape)))
            for views in (self.produced, self.loaded):
                views.update({source: reshaped(layout, shape) for source, layout in views.items()})
        loop.become(fitted)
        self.add(loop)
        return True

    def _aligned(self, loop: Loop, anchor: Ref) -> tuple[Loop | None, tuple[int, ...]]:
        """Return a loop over this group's points, and their shape, which may cut some of the group's axes."""
        mine, theirs = anchor.layout, self.produced.get(anchor.source) or self.loaded.get(anchor.source)
        if mine == theirs or theirs is None:
            return theirs and loop, self.shape
        cut, shape = split_shape(mine, theirs), split_shape(theirs, mine)
        order = matching_order(reshaped(mine, cut), reshaped(theirs, shape))
        if order is None:
            return None, shape
        loop = loop.with_layouts(lambda layout: reshaped(layout, cut).permute(order))
        if all(layout.reshape(self.shape) for layout in (loop.target, *(ref.layout for ref in loop.operands))):
            return loop.with_layouts(lambda layout: reshaped(layout, self.shape)), self.shape
        return loop, shape


def _suits_epilogue(loop: Loop) -> bool:
    along_rows = loop.target.strides[-1] == 1 and all(ref.layout.strides[-1] in (0, 1) for ref in loop.operands)
    return along_rows and all(loop.target.strides) and not loop.indirect and not loop.fallible


def fuse(
    operations: Sequence[Operation], outputs: Collection[Operation], state: Mapping[Operation, Buffer | None]
) -> list[Step]:
    """Return the steps. Outputs in `state` wait for earlier checks, and for readers of the input they replace."""
    groups: list[Group] = []
    group_of: dict[Operation, Group] = {}
    last_user: dict[Buffer, Group] = {}
    by_shape: dict[tuple[int, ...], Group] = {}
    stored = set(outputs)
    after_checks = after_errors = 0  # The first group after every check so far, and after every one that may raise.

    def place(loop: Loop) -> Group | None:
        earliest = max([group_of[ref.source].index for ref in loop.operands if ref.source in group_of], default=0)
        if loop.base is not None and loop.buffer in last_user:
            earliest = max(earliest, last_user[loop.buffer].index + 1)
        if loop in state:
            earliest = max(earliest, after_errors if state[loop] is None else after_checks)
            if (old := state[loop]) and (reader := last_user.get(old)):
                earliest = max(earliest, reader.index + (not isinstance(reader.first, Loop)))
        whole = [ref for ref in loop.operands if all(ref.layout.strides)]
        choices: list[tuple[Group | None, Ref | None]] = [(group_of.get(ref.source), ref) for ref in whole]
        choices += [(last_user.get(ref.source.buffer), ref) for ref in whole]
        alike = by_shape.get(loop.target.shape)
        if alike and (
            loop.target.size <= _SMALL or alike is groups[-1] or not alike.operands.isdisjoint(loop.operands)
        ):
            choices.append((alike, None))
        for group, anchor in dict.fromkeys(choices):
            is_ready = group is not None and group.is_open and group.index >= earliest
            if group and is_ready and group.try_add(loop, anchor, lambda source: group_of.get(source) is group):
                return group
        return None

    for operation in operations:
        if type(operation) is Operation:  # One of a library call's results.
            group_of[operation] = last_user[operation.buffer] = group_of[operation.operands[0].source]
            continue
        group = place(operation) if isinstance(operation, Loop) and operation.shift is None else None
        if group is None:
            group = Group(len(groups), operation)
            groups.append(group)
            if isinstance(operation, Loop):
                group.add(operation)
                by_shape[group.shape] = group
        group_of[operation] = group
        stored.update(ref.source for ref in operation.refs if group_of.get(ref.source) is not group)
        for buffer in (operation.buffer, *(ref.source.buffer for ref in operation.refs)):
            if last_user.setdefault(buffer, group).index < group.index:
                last_user[buffer] = group
        if isinstance(operation, Loop) and operation.base is not None:
            stored.add(operation.base)
        checks = [each.detail[2] for each in getattr(operation, "body", ()) if each.name == "bounded"]
        if checks or isinstance(operation, Call):
            after_checks = max(after_checks, group.index + 1)
            after_errors = max(after_errors, (group.index + 1) * (any(checks) or not checks))
    return [_step(group, stored) for group in groups]


def _step(group: Group, stored: Collection[Operation]) -> Step:
    first = group.first
    if isinstance(first, Call):
        operands = [x.access if type(x) is Ref else x for x in first.operands]
        return LibraryCall(first.primitive, operands, first.params, first.results)
    if isinstance(first, Triangular):
        return TriangularStep([ref.access for ref in first.refs[1:]], [Access(first.buffer, first.target)], first.unit)
    if not isinstance(first, Matmul):
        return _kernel(group, stored, {})
    product = MatmulStep([ref.access for ref in first.refs], Access(first.buffer, first.target), first.left)
    if group.loops:
        for loop in group.loops:
            loop.become(loop.with_layouts(lambda layout: reshaped(layout, first.target.shape)))
        # A product that only its epilogue reads needs no buffer: it accumulates in the epilogue's output.
        targets = [
            loop for loop in group.loops if loop in stored and loop.is_map and loop.buffer.dtype == first.buffer.dtype
        ]
        if targets and first not in stored:
            product.result = Access(targets[0].buffer, targets[0].target)
        product.epilogue = _kernel(group, stored, {first: product.result})
    return product


def _kernel(group: Group, stored: Collection[Operation], moved: Mapping[Operation, Access]) -> Kernel:
    body, stores = Body(), []
    values: dict[Operation, int] = {}
    for loop in group.loops:

        def fetch(statement: Statement) -> int:
            ref = loop.operands[statement.detail]
            if ref.source in values:
                return values[ref.source]
            return body.add(statement._replace(detail=moved.get(ref.source) or ref.access))

        places = body.include(loop, fetch)
        if loop.is_map:
            values[loop] = places[loop.value]
        if loop in stored:
            shift = None if loop.shift is None else places[loop.shift]
            stores.append(Store(Access(loop.buffer, loop.target), places[loop.value], loop.combine, shift))
    return Kernel(group.loops[0].target.shape, body.statements, stores)
