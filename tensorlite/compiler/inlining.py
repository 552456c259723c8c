"""Inlining: computing a loop's expression inside the loops that read it, where that beats storing it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from tensorlite.compiler.operations import MAX_CODE_LENGTH, Body, Call, Loop, Operation, Ref, code_length
from tensorlite.compiler.steps import Statement, cost
from tensorlite.compiler.strides import affine_map, reshaped, split_shape, unbroadcast

_CHEAP = 8  # Additions and loads that are quicker to do again than to fetch their result from beyond the cache.
_LONGEST_BODY = 48


def drop_dead(operations: Sequence[Operation], outputs: Collection[Operation]) -> list[Operation]:
    """Return the operations that an output or a check depends on."""
    live, kept = set(outputs), []
    for operation in reversed(operations):
        if operation in live or isinstance(operation, Call) or (isinstance(operation, Loop) and operation.fallible):
            live.update(ref.source for ref in operation.refs)
            if isinstance(operation, Loop) and operation.base:
                live.add(operation.base)
            kept.append(operation)
    return kept[::-1]


def inline(operations: Sequence[Operation], outputs: Collection[Operation]) -> list[Operation]:
    """Return the operations without the loops that their readers now compute for themselves."""
    place = {operation: at for at, operation in enumerate(operations)}
    readers: dict[Operation, dict[Operation, None]] = defaultdict(dict)
    for operation in operations:
        for ref in operation.refs:
            readers[ref.source][operation] = None
    last_read = {source: max(map(place.__getitem__, each)) for source, each in readers.items()}
    stored = {*outputs, *(each.base for each in operations if isinstance(each, Loop))}

    def is_worthwhile(loop: Loop, consumers: list[Loop]) -> bool:
        reads = [ref.layout.size for consumer in consumers for ref in consumer.refs if ref.source is loop]
        sizes = {
            ref: min(unbroadcast(ref.layout).size, ref.source.buffer.size) * ref.dtype.itemsize for ref in loop.refs
        }
        if sum(reads) > loop.target.size:
            is_broadcast = len(loop.body) > 1 and max(reads) > 2 * loop.target.size  # It would run many times over.
            return cost(loop.body) <= _CHEAP and _fits(sizes, loop) and not is_broadcast
        # It moves to a later time, so it must not keep more memory alive until then than its own result would.
        ending = [ref for ref in sizes if ref.source in place and ref.source not in outputs]
        return _fits({ref: sizes[ref] for ref in ending if last_read[ref.source] < last_read[loop]}, loop)

    kept = []
    for loop in operations:
        consumers = [each for each in readers[loop] if isinstance(each, Loop)]
        is_free = loop not in stored and len(consumers) == len(readers[loop])
        if is_free and isinstance(loop, Loop) and loop.is_map and not loop.fallible and is_worthwhile(loop, consumers):
            rewritten = [_with_inlined(consumer, loop) for consumer in consumers]
            if all(rewritten):
                for consumer, new in zip(consumers, filter(None, rewritten), strict=True):
                    consumer.become(new)
                for ref in loop.refs:
                    last_read[ref.source] = max(last_read[ref.source], last_read[loop])
                continue
        kept.append(loop)
    return kept


def _fits(sizes: dict[Ref, int], loop: Loop) -> bool:
    """Say whether operands take no more memory than the result, apart from small ones such as a bias."""
    by_source = {ref.source: size for ref, size in sorted(sizes.items(), key=lambda item: item[1])}
    return sum(by_source.values()) <= 1.5 * loop.buffer.bytes


def _with_inlined(reader: Loop, source: Loop) -> Loop | None:
    """Return a loop that computes `source` in place of loading it, unless that is impossible or too long."""
    if len(source.body) > _LONGEST_BODY or any(reader.operands[at].source is source for at in reader.indirect):
        return None
    for at, ref in enumerate(reader.operands):
        if ref.source is source and ref.layout != source.target:
            shape = split_shape(reader.operands[at].layout, source.target)
            reader = reader.with_layouts(lambda layout: reshaped(layout, shape))

    body, places = Body(), dict[Ref, int]()

    def fetch(statement: Statement, ref: Ref) -> int:
        return body.add(statement._replace(detail=places.setdefault(ref, len(places))))

    values = {}
    for at, (operand, layout) in enumerate(reader.operands):
        if operand is source:
            refs = source.operands
            if layout != source.target:
                if (route := affine_map(source.target, layout)) is None:
                    return None
                refs = [Ref(ref.source, route.through(ref.layout)) for ref in refs]
            values[at] = body.include(source, lambda each: fetch(each, refs[each.detail]))[source.value]
    moved = body.include(
        reader, lambda each: values[each.detail] if each.detail in values else fetch(each, reader.operands[each.detail])
    )
    shift = None if reader.shift is None else moved[reader.shift]
    result = replace(reader, operands=list(places), body=body.statements, value=moved[reader.value], shift=shift)
    cuts = result.cuts
    return None if cuts is None or (cuts and code_length(len(result.body), cuts) > MAX_CODE_LENGTH) else result
