"""Decomposing attention into matrix products and loops, a block of queries at a time if the scores are large."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensorlite.core.program import Instruction
from tensorlite.primitives.neural.attention import (
    Scoring,
    attention,
    attention_gradients,
    composed_attention,
    composed_gradients,
)
from tensorlite.primitives.shapes import join, subscript

_MOST_QUERIES_PER_FEATURE = 8  # So a block's scores take at most this many times the memory of the keys.
_CAUSAL_QUERIES = 128  # Each block skips the keys that lie ahead of it, so smaller blocks save work.
_MOST_BLOCKS = 16  # Each is compiled. Beyond this, the ordinary kernel does the looping.


def _block_size(query: Any, scoring: Scoring) -> int:
    most = _MOST_QUERIES_PER_FEATURE * query.shape[-1]
    return min(most, max(_CAUSAL_QUERIES, -(-query.shape[-2] // 4))) if scoring.causal else most


def _rows(span: slice) -> dict[str, Any]:
    return {"index": (..., span, slice(None))}


def _blocks(size: int, scoring: Scoring, *operands: Any) -> Iterator[tuple[slice, slice, list[Any]]]:
    """Yield the queries of each block, the keys that they see, and those parts of the operands."""
    query, key, value, bias, seeds = operands
    for start in range(0, query.shape[-2], size):
        run, seen = slice(start, start + size), slice(0, start + size if scoring.causal else None)
        parts = [subscript(query, **_rows(run)), *(subscript(x, **_rows(seen)) for x in (key, value)), bias, seeds]
        if type(bias) is not int:
            parts[3] = subscript(bias, index=(..., run if bias.shape[-2] > 1 else slice(None), seen))
        if type(seeds) is not int:
            parts[4] = subscript(seeds, index=(..., run))
        yield run, seen, parts


def _forward(xp: Any, *operands: Any, scoring: Scoring) -> Any:
    blocks = _blocks(_block_size(operands[0], scoring), scoring, *operands)
    results = [composed_attention(xp, *parts, scoring=scoring, first=run.start) for run, _, parts in blocks]
    return join(results, results[0].ndim - 2) if len(results) > 1 else results[0]


def _backward(xp: Any, g: Any, *operands: Any, scoring: Scoring) -> Any:
    size = _block_size(operands[0], scoring)
    if size < g.shape[-2]:
        size //= 2  # The backward pass holds two arrays of scores for each block.
    of_queries, totals = [], [xp.full(xp.cast(0, dtype=x.dtype), shape=x.shape) for x in operands[1:3]]
    for run, seen, parts in _blocks(size, scoring, *operands):
        of_query, *shares = composed_gradients(xp, subscript(g, **_rows(run)), *parts, scoring=scoring, first=run.start)
        of_queries.append(of_query)
        write, path = xp.accumulate if run.start else xp.assign, ((subscript, _rows(seen)),)
        totals = [write(total, share, path=path) for total, share in zip(totals, shares, strict=True)]
    return join(of_queries, g.ndim - 2) if len(of_queries) > 1 else of_queries[0], *totals


def choose(instruction: Instruction) -> Any:
    """Return the decomposition to use for an instruction, if it is attention that should have one."""
    if instruction.primitive not in (attention, attention_gradients):
        return None
    query, key = instruction.operands[-5:-3]
    if key.dtype.char not in "fd" or not query.size or not key.size:
        return None
    if query.shape[-2] > _MOST_BLOCKS * _block_size(query, instruction.params["scoring"]):
        return None
    return _forward if instruction.primitive is attention else _backward
