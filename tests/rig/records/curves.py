"""The record of GELU's approximation."""

import numpy as np

import tensorlite as tl
from tests.rig.case import Case, floats


def tanh_gelu(xp, x):
    if xp is tl:
        return tl.nn.functional.gelu(x, approximate="tanh")
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


CASES = [Case("tanh gelu", floats(3, 4), call=tanh_gelu, ulps=4, in_numpy=False)]
