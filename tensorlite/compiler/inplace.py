"""In-place updates: each write reuses its base's buffer, after a copy of the old values that are still needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tensorlite.compiler.operations import Call, Loop, Operation, Ref
from tensorlite.compiler.steps import Buffer, Statement
from tensorlite.compiler.strides import unbroadcast
from tensorlite.core.layout import Layout


def _copy(ref: Ref) -> Loop:
    layout = ref.layout.squeeze()
    body, target = [Statement("load", ref.dtype, (), 0)], Layout.dense(layout.shape)
    return Loop(Buffer(layout.size, ref.dtype), [Ref(ref.source, layout)], body=body, value=0, target=target)


def in_place(operations: Sequence[Operation], outputs: Sequence[Operation]) -> list[Operation]:
    """Return the operations with the copies that let every write share its base's buffer.

    Where little of the base is read later, only that part is copied, so that a fill loop stays linear.
    """
    readers: dict[Operation, list[tuple[Operation, int]]] = defaultdict(list)
    needed_whole = set(outputs)
    backwards: list[Operation] = []
    for operation in reversed(operations):
        backwards.append(operation)
        for position, operand in enumerate(operation.operands):
            if type(operand) is Ref:
                readers[operand.source].append((operation, position))
        if not isinstance(operation, Loop) or operation.base is None:
            continue
        base, size = operation.base, operation.buffer.size
        later = readers[base]
        if operation.shift is None and not operation.indirect:  # It may read the element that it is about to replace.
            later = [
                pair
                for pair in later
                if pair[0] is not operation or pair[0].operands[pair[1]].layout != operation.target
            ]
        parts = {unbroadcast(reader.operands[position].layout) for reader, position in later}
        indirect = any(isinstance(reader, Loop) and at in reader.indirect for reader, at in later)
        if base in needed_whole or indirect or sum(part.size for part in parts) >= max(size, 1):
            operation.base = _copy(Ref(base, Layout.dense((size,))))
            backwards.append(operation.base)
        else:
            saved = {part: _copy(Ref(base, part)) for part in parts}
            for reader, position in later:
                layout = reader.operands[position].layout
                part = unbroadcast(layout)
                reader.operands[position] = Ref(saved[part], Layout.dense(part.shape).broadcast(layout.shape))
                saved[part].buffer.pinned |= isinstance(reader, Call)
            backwards += saved.values()
        needed_whole.add(base)

    ordered = backwards[::-1]
    for operation in ordered:
        if isinstance(operation, Loop) and operation.base is not None:
            operation.base.buffer.pinned |= operation.buffer.pinned
            operation.buffer = operation.base.buffer
    return ordered
