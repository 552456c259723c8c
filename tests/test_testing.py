"""`tl.testing`."""

import numpy as np
import pytest

import tensorlite as tl

COMPARISONS = "assert_allclose assert_almost_equal assert_array_almost_equal assert_array_equal assert_equal".split()


@pytest.mark.parametrize("name", COMPARISONS)
def test_an_assertion_reads_tensors_that_need_gradients(name):
    check, x = getattr(tl.testing, name), tl.tensor([1.0, np.nan], requires_grad=True)
    check(x * 2, [2.0, np.nan])
    check([x[0], x[1]], np.array([1.0, np.nan]))
    with pytest.raises(AssertionError):
        check(x * 2, x)


def test_strict_comparison_sees_the_dtype():
    with pytest.raises(AssertionError, match="dtype"):
        tl.testing.assert_array_equal(tl.ones(2, tl.float32), tl.ones(2), strict=True)


def test_nests_are_compared_leaf_by_leaf():
    tl.testing.assert_equal({"a": [tl.ones(2), "text"]}, {"a": [np.ones(2), "text"]})
    with pytest.raises(AssertionError, match="key='a'"):
        tl.testing.assert_equal({"a": tl.ones(2)}, {"a": tl.zeros(2)})


def test_jit_does_not_skip_an_assertion():
    checked = tl.jit(lambda x: tl.testing.assert_array_less(x, 1))
    with pytest.warns(tl.EagerFallbackWarning):
        checked(tl.zeros(2))
    with pytest.raises(AssertionError):
        checked(tl.ones(2))
