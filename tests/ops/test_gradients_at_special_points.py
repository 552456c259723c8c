"""Gradients where finite differences cannot judge: at ties, kinks, NaN and removable singularities."""

import math

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_gradient

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAN = math.nan


def slopes(f, x):
    return tl.grad(lambda x: f(x).sum())(np.array(x, float)).tolist()


def test_equal_elements_are_sorted_in_their_stable_order():
    weights = np.arange(1.0, 6)
    assert slopes(lambda x: tl.sort(x) * weights, [2, 1, 2, 1, 2]) == [3, 1, 4, 2, 5]
    assert slopes(lambda x: tl.sort(x, descending=True) * weights, [2, 1, 2, 1, 2]) == [1, 4, 2, 5, 3]


@pytest.mark.parametrize("count", [1, 3, 9])
def test_quantiles_choose_among_ties_as_sort_does(count):
    x, ranks = np.random.default_rng(0).integers(0, 3, 17), np.arange(count) * 2
    weights = np.arange(1.0, count + 1)
    expected = slopes(lambda x: tl.sort(x)[ranks] * weights, x)
    assert slopes(lambda x: tl.quantile(x, ranks / 16, method="lower") * weights, x) == expected


def test_ties_in_extremes_split_evenly():
    def largest_at_zero(x):
        result = x[:1].copy()
        tl.maximum.at(result, [0, 0, 0], x[1:])
        return result

    assert slopes(tl.nanmax, [2, NAN, 2, 1]) == [0.5, 0, 0.5, 0]
    assert slopes(lambda x: tl.fmax(x[:2], x[2:]), [2, NAN, 2, 1]) == [0.5, 0, 0.5, 1]
    assert slopes(largest_at_zero, [2, 1, 2, 2]) == pytest.approx([1 / 3, 0, 1 / 3, 1 / 3])


@pytest.mark.parametrize(
    "f",
    [
        *(tl.nansum, tl.nanprod, tl.nanmean, tl.nanvar, tl.nanstd, tl.nanmax, tl.nanmin, tl.nanmedian, tl.nan_to_num),
        lambda x: tl.nancumprod(x)[-1],
        lambda x: tl.nanquantile(x, [0.2, 1.0]),
        lambda x: tl.fmax(x, 0),
        lambda x: tl.fmin.accumulate(x)[-1],
        lambda x: tl.sort(x)[:3],
    ],
)
def test_a_nan_that_is_left_out_spoils_no_gradient(f):
    first, second, third = slopes(lambda x: f(tl.sqrt(x)), [4, 9, 2])
    assert slopes(lambda x: f(tl.sqrt(x)), [4, -1, 9, 2]) == pytest.approx([first, 0, second, third])


def test_a_slice_of_nan_alone_spoils_no_other():
    for f in (tl.nanmean, tl.nanstd, tl.nanmedian, tl.nanmax):
        assert slopes(lambda x: tl.nansum(f(x, 1)), [[NAN, NAN], [1, 3]]) == [[0, 0], slopes(f, [1, 3])]


def test_clip_splits_a_tie_with_its_bound():
    assert slopes(lambda x: tl.clip(x[:3], x[3], x[4]), [0, 1, 3, 0, 3]) == [0.5, 1, 0.5, 0.5, 0.5]


def test_sinc_is_smooth_at_zero():
    assert slopes(tl.sinc, [0, 1e-9]) == pytest.approx([0, -(math.pi**2) / 3e9], rel=1e-12, abs=0)
    assert tl.grad(tl.grad(tl.sinc))(0.0) == pytest.approx(-(math.pi**2) / 3)


def test_interp_has_one_sided_slopes_at_knots_and_none_outside():
    assert slopes(lambda x: tl.interp(x, [0, 1, 2], [0, 2, 7]), [-1, 0, 1, 2, 3, np.inf]) == [0, 2, 5, 5, 0, 0]
    assert slopes(lambda values: tl.interp([-1, 0, 2, 3, 3], [0, 1, 2], values), [0, 2, 7]) == [2, 0, 3]


def test_a_polynomial_object_carries_gradients():
    def area(coefficients):
        return tl.polyint(tl.poly1d(coefficients))(2.0)

    assert slopes(area, [1, 2, 3]) == pytest.approx([8 / 3, 2, 2])


def test_leading_zeros_keep_their_gradients():
    assert slopes(lambda p: tl.polyval(tl.polymul(p, [1, 1]), 2), [0, 0, 1]) == [12, 6, 3]
    assert slopes(lambda p: tl.polyval(tl.polydiv(p, [1, 0, 0])[1], 2), [1, 0, 1]) == [0, 2, 1]
    with pytest.raises(ValueError, match="first coefficient of 0"):
        slopes(tl.roots, [0, 1, 2])


def test_a_root_at_zero_moves_with_the_last_coefficient():
    x = np.array([1.0, -3.0, 0.0])
    assert_gradient(tl.grad(lambda p: tl.roots(p).real.min())(x), lambda p: np.roots(p).real.min(), x)


@pytest.mark.parametrize("length", [1, 2, 7, 8, 13])
def test_accumulate_differentiates_at_any_length(length):
    x, weights = np.random.default_rng(0).uniform(1, 2, (2, length))
    gradient = tl.grad(lambda x: tl.logaddexp.accumulate(x) @ weights)(x)
    assert_gradient(gradient, lambda x: np.logaddexp.accumulate(x) @ weights, x)
