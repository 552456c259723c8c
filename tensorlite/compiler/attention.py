"""Attention over short sequences as plain products and loops. Longer ones keep their frugal kernels."""

from __future__ import annotations

from typing import Any

from tensorlite.core.program import Instruction
from tensorlite.primitives.attention import Scoring, attention, attention_gradients, dropper, weights_of

_MOST_KEYS_PER_FEATURE = 8  # So the scores take at most this many times the memory of the queries.


def _forward(xp: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring) -> Any:
    drop = dropper(xp, seeds, key.shape[-2], scoring)
    return xp.matmul(drop(weights_of(xp, query, key, bias, scoring)), value)


def _backward(xp: Any, g: Any, query: Any, key: Any, value: Any, bias: Any, seeds: Any, *, scoring: Scoring) -> Any:
    weights, drop = weights_of(xp, query, key, bias, scoring), dropper(xp, seeds, key.shape[-2], scoring)
    slopes = drop(xp.matmul(g, value.mT))
    slopes = weights * (slopes - xp.sum(weights * slopes, axes=(g.ndim - 1,), keepdims=True)) * scoring.scale
    return xp.matmul(slopes, key), xp.matmul(slopes.mT, query), xp.matmul(drop(weights).mT, g)


def choose(instruction: Instruction) -> Any:
    """Return the decomposition to use for an instruction, if it is attention that should have one."""
    if instruction.primitive not in (attention, attention_gradients):
        return None
    key = instruction.operands[-4]
    if key.dtype.char not in "fd" or not 0 < key.shape[-2] <= _MOST_KEYS_PER_FEATURE * key.shape[-1]:
        return None
    return _forward if instruction.primitive is attention else _backward
