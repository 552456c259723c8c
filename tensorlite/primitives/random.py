"""Counter-based random numbers: a draw is a pure function of one 64-bit key.

Element `i` of a draw is the `i`th output of the SplitMix64 generator that starts from the scrambled key. It needs
no other element, so a draw fuses into whatever uses it, and every device gives the same numbers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core.device import Kernel
from tensorlite.core.dtypes import DType, is_bfloat16
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import Shape
from tensorlite.core.value import PRIMITIVES, Spec, Value

STEP = 0x9E3779B97F4A7C15
"""The distance between neighbouring counters: the odd number nearest to 2**64 over the golden ratio."""

_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_LAST_SHIFT = 31
_BLOCK = 2**14


def _precision(dtype: DType) -> int:
    """Return how many random bits a float can hold, such that none rounds up to 1."""
    return 8 if is_bfloat16(dtype) else {2: 11, 4: 24}.get(dtype.itemsize, 53)


def _scrambled(xp: Any, bits: Any) -> Any:
    for shift, factor in _ROUNDS:
        bits = xp.multiply(xp.bitwise_xor(bits, xp.right_shift(bits, shift)), factor)
    return xp.bitwise_xor(bits, xp.right_shift(bits, _LAST_SHIFT))


def split(key: Value, number: Value) -> Value:
    """Return the key of the `number`th of many independent draws that come from one key."""
    xp = PRIMITIVES
    bits = _scrambled(xp, xp.reshape(key, shape=(1,)))  # An array wraps around without the warning that a scalar gives.
    return xp.reshape(xp.add(bits, xp.cast(number, dtype=key.dtype)), shape=())


def _decompose(xp: Any, key: Any, *, shape: Shape, dtype: DType) -> Any:
    # One short count for each axis, so that no array of counters is ever stored.
    counters = _scrambled(xp, xp.reshape(key, shape=(*key.shape, *(1,) * len(shape))))
    for axis, size in enumerate(shape):
        count = xp.reshape(xp.iota(key, size=size), shape=(size, *(1,) * (len(shape) - axis - 1)))
        counters = xp.add(counters, xp.multiply(xp.multiply(count, math.prod(shape[axis + 1 :])), STEP))
    precision = _precision(dtype)
    top = xp.right_shift(_scrambled(xp, counters), 64 - precision)
    signed = xp.cast(top, dtype=np.dtype(np.int32 if precision < 32 else np.int64))  # Processors convert these faster.
    return xp.cast(xp.multiply(xp.cast(signed, dtype=np.promote_types(dtype, "f4")), 2.0**-precision), dtype=dtype)


def _kernel(xp: Any) -> Kernel:
    """Return the decomposition's numbers, worked out in place on blocks that stay in the cache."""

    def uniform(key: Any, *, shape: tuple[int, ...], dtype: DType) -> Any:
        starts = _scrambled(xp, xp.reshape(key, (-1, 1)))
        size, precision = math.prod(shape), _precision(dtype)
        draws = xp.empty((len(starts), size), np.promote_types(dtype, "f4"))
        steps = xp.arange(min(size, _BLOCK), dtype=np.uint64) * STEP
        for at in range(0, size, _BLOCK):
            bits = steps[: size - at] + (starts + at * STEP % 2**64)
            for shift, factor in _ROUNDS:
                bits ^= bits >> shift
                bits *= factor
            if precision > _LAST_SHIFT:  # The last step changes only the lower bits.
                bits ^= bits >> _LAST_SHIFT
            bits >>= 64 - precision
            draws[:, at : at + _BLOCK] = bits.view(np.int64)
        draws *= 2.0**-precision
        return draws.astype(dtype, copy=False).reshape((*key.shape, *shape))

    return uniform


def _batch(size: Any, batched: Sequence[bool], key: Any, **params: Any) -> Any:
    return uniform(key, **params)


uniform: Primitive = Primitive(
    "uniform",
    "key",
    infer=lambda key, shape, dtype: Spec((*key.shape, *shape), dtype),
    vjp="its only operand is an integer",
    batch=_batch,
    kernel=_kernel,
    decompose=_decompose,
)
"""For each uint64 in `key`, an array of this `shape` and `dtype` whose elements are uniform in [0, 1)."""
