"""Records for random draws, and for the functions that other records reach only as methods."""

import numpy as np

import tensorlite as tl
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import wrap
from tensorlite.primitives.random import STEP, uniform
from tests.rig.case import Case, floats, ints


def scrambled(bits):
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * factor
    return bits


def counter_based(xp, keys):
    keys = keys.astype(np.uint64)
    if xp is tl:
        return wrap(uniform(value_of(keys), shape=(4,), dtype=np.dtype(np.float64)))
    return (scrambled(scrambled(keys)[:, None] + np.arange(4, dtype=np.uint64) * STEP) >> 11) / 2**53


def rearranged(xp, x):
    return xp.transpose(x), xp.permute_dims(x, (1, 2, 0)), xp.swapaxes(x, 0, 2), xp.squeeze(x, 1), xp.ravel(x)


def remade(xp, x):
    return xp.diagonal(x), xp.repeat(x, 2, 0), xp.astype(x, complex), xp.full_like(x, x[0, 0])


CASES = [
    Case("uniform", ints(3), call=counter_based, in_numpy=False),
    Case("views by function", floats(3, 1, 2), call=rearranged),
    Case("copies by function", floats(2, 2), call=remade),
    Case("fromfunction", floats(), call=lambda xp, x: xp.fromfunction(lambda i, j: x * i + j, (2, 2))),
    Case("from_dlpack", floats(3), call=lambda xp, x: xp.from_dlpack(x), dispatches=False),
]
