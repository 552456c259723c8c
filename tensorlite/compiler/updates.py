"""Making writes happen in place: each takes over its base's buffer, once nothing can miss the old values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from tensorlite.compiler.operations import Call, Loop, Operation, Ref
from tensorlite.compiler.steps import Buffer
from tensorlite.core.layout import Layout


def _copy(ref: Ref) -> Loop:
    layout = ref.layout.squeeze()
    return Loop(
        Buffer(layout.size, ref.dtype), [Ref(ref.source, layout)], name="copy", target=Layout.dense(layout.shape)
    )


def _distinct(layout: Layout) -> Layout:
    """Return a layout without its repeats."""
    return layout._replace(
        shape=tuple(size if stride else min(size, 1) for size, stride in zip(*layout[:2], strict=True))
    )


def in_place(operations: Sequence[Operation], outputs: Sequence[Operation]) -> list[Operation]:
    """Return the operations with the copies that let every write share its base's buffer.

    Where little of the base is read later, that part is set aside first, so that a fill loop stays linear.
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
        parts = {_distinct(reader.operands[position].layout) for reader, position in later}
        indirect = any(isinstance(reader, Loop) and reader.name == "gather" and not at for reader, at in later)
        if base in needed_whole or indirect or sum(part.size for part in parts) >= max(size, 1):
            operation.base = _copy(Ref(base, Layout.dense((size,))))
            backwards.append(operation.base)
        else:
            saved = {part: _copy(Ref(base, part)) for part in parts}
            for reader, position in later:
                layout = reader.operands[position].layout
                part = _distinct(layout)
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
