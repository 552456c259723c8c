"""The paths that eager kernels take only for large arrays."""

import numpy as np
import pytest
import scipy.special

import tensorlite as tl
from tests.rig.oracles import assert_same


def test_a_formula_in_blocks_gives_the_same_values():
    x = np.linspace(-40, 40, 3 * 33_333).reshape(3, -1)
    assert_same(tl.nn.functional.gelu(x), x * scipy.special.ndtr(x), 4)


def test_adding_many_rows_matches_numpy_and_checks_first():
    rng = np.random.default_rng(0)
    rows, values = rng.integers(-7, 7, (5, 9)), rng.normal(size=(9, 1, 4))
    ours, theirs = tl.zeros((7, 3, 4)), np.zeros((7, 3, 4))
    for target in (ours, theirs):
        np.add.at(target, rows, values)
    with pytest.raises(IndexError, match="out of bounds"):
        np.add.at(ours, rows + 1 + (rows > 0), values)
    assert_same(ours, theirs)
