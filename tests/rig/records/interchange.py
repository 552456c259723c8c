"""Records for random draws."""

import numpy as np

import tensorlite as tl
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import wrap
from tensorlite.primitives.random import STEP, uniform
from tests.rig.case import Case, ints


def scrambled(bits):
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> shift) * factor
    return bits


def counter_based(xp, keys):
    keys = keys.astype(np.uint64)
    if xp is tl:
        return wrap(uniform(value_of(keys), shape=(4,), dtype=np.dtype(np.float64)))
    return (scrambled(scrambled(keys)[:, None] + np.arange(4, dtype=np.uint64) * STEP) >> 11) / 2**53


CASES = [Case("uniform", ints(3), call=counter_based, in_numpy=False)]
