"""Values, dtypes, errors and warnings against NumPy's, where the records' random floats do not reach."""

import itertools
import warnings

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same

pytestmark = pytest.mark.usefixtures("either_way")

METHODS = (
    "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf closest_observation "
    "interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased"
).split()
DATA = np.array([[3, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]])
SPOILED = np.where(DATA == 9, np.nan, np.where(DATA == 8, np.inf, DATA))
ARRAYS = [DATA, DATA.astype(np.uint8), DATA.astype(np.float32), DATA > 3, SPOILED, SPOILED.T]
KINDS = (TypeError, IndexError, ValueError, ZeroDivisionError, RuntimeError)


def assert_agree(call, *arrays, ulps=8):
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = call(np, *(array.copy("K") for array in arrays))
        except KINDS as error:
            with pytest.raises(next(kind for kind in KINDS if isinstance(error, kind))):
                call(tl, *map(tl.tensor, arrays))
        else:
            assert_same(call(tl, *map(tl.tensor, arrays)), expected, ulps)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
def test_every_quantile_method_agrees(name, method):
    for array, q, axis in itertools.product(ARRAYS, [0.3, 1, [0, 0.25, 0.5, 0.625, 0.9, 1]], [None, 1]):
        assert_agree(lambda xp, x: getattr(xp, name)(x, q, axis, method=method, keepdims=True), array)


@pytest.mark.parametrize("name", "add subtract divide maximum fmin logaddexp power logical_xor gcd arctan2".split())
def test_every_ufunc_has_every_method(name):
    def applied_at(xp, x):
        getattr(xp, name).at(x, ([0, 2, 0], [1, 1, 1]), [2, 1, 3])
        return x

    for array in ARRAYS:
        assert_agree(lambda xp, x: getattr(xp, name).reduce(x, 1, keepdims=True), array)
        assert_agree(lambda xp, x: getattr(xp, name).reduce(x, None, initial=1), array)
        assert_agree(lambda xp, x: getattr(xp, name).reduce(x, initial=1, where=x > 2), array)
        assert_agree(lambda xp, x: getattr(xp, name).accumulate(x), array)
        assert_agree(lambda xp, x: getattr(xp, name).reduceat(x, [0, 2, 1]), array)
        assert_agree(applied_at, array)


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_convolutions_align_as_numpys_for_all_lengths(name):
    for n, m, mode in itertools.product(range(5), range(5), ["full", "same", "valid"]):
        assert_agree(lambda xp, a, v: getattr(xp, name)(a, v, mode), DATA[0, :n], DATA[1, :m] + 1j)


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.add(x, x, signature="dd->d"),
        lambda xp, x: xp.add(x, DATA, casting="no"),
        lambda xp, x: xp.add(x, 3, casting="equiv"),
        lambda xp, x: xp.negative(x, order="F").ravel("K"),
        lambda xp, x: xp.frexp(x, xp.zeros(x.shape), xp.zeros(x.shape, int)),
        lambda xp, x: xp.clip(x, 2, 5, out=xp.zeros(x.shape), where=x > 1),
        lambda xp, x: xp.nan_to_num(x, copy=False, posinf=7) + x,
        lambda xp, x: xp.gradient(x, *map(np.arange, x.shape), edge_order=2),
        lambda xp, x: xp.histogram(x, 4, (1, 6), weights=xp.ones(x.shape, int)),
        lambda xp, x: xp.histogram(x),
        lambda xp, x: xp.average(x, weights=x * 0.0),
        lambda xp, x: xp.quantile(x, 1.5),
        lambda xp, x: xp.nanpercentile(x, [0, 40], 0, weights=xp.ones(x.shape), method="inverted_cdf"),
        lambda xp, x: [xp.array_equiv(x[[0, 0]], other) for other in (x[0], x[1], x[0, :2])],
        lambda xp, x: xp.digitize(x, [1, 3, 2]),
        lambda xp, x: xp.searchsorted(x[0], x, sorter=xp.argsort(x[0])),
        lambda xp, x: xp.unique(x, True, True, True),
    ],
)
def test_keywords_and_refusals_agree(call):
    for array in ARRAYS:
        assert_agree(call, array)


@pytest.mark.filterwarnings("error")
def test_what_where_leaves_out_causes_no_warning():
    x = tl.tensor([0.0, 2.0])
    assert tl.divide(1, x, out=tl.zeros(2), where=x != 0).tolist() == [0, 0.5]


def test_a_descending_sort_keeps_equal_elements_in_order():
    x = tl.tensor([[1, 3, 1, 3]])
    assert tl.argsort(x, descending=True).tolist() == [[1, 3, 0, 2]]
    assert tl.sort(x, descending=True).tolist() == [[3, 3, 1, 1]]


@pytest.mark.parametrize("values", [[2, np.nan, 5, -1, 3], np.uint8([2, 0, 255, 1, 3]), [-(2**63), 4, 0, 9, 1]])
def test_the_largest_come_first_and_nan_last(values):
    expected = sorted(values, key=lambda x: (x != x, -float(x)))
    np.testing.assert_equal(tl.sort(values, descending=True).tolist(), expected)
    assert tl.partition(values, 1, descending=True)[:2].tolist() == expected[:2]
    assert values[tl.argpartition(values, 2, descending=True)[2]] == expected[2]
    for k in range(5):
        found, places = tl.top_k(values, k)
        assert found.tolist() == [values[at] for at in places] == expected[:k]
        assert tl.top_k(values, k, mode="smallest")[0].tolist() == np.sort(values)[:k].tolist()


@pytest.mark.parametrize("way", [lambda f: f, tl.jit(strict=True)])
def test_top_k_and_minmax_pass_gradients_to_what_they_pick(way):
    x = np.array([[1.0, 7], [5, 2], [3, 4]])
    assert way(tl.grad(lambda x: (tl.top_k(x, 2, axis=0)[0].T @ [10, 1]).sum()))(x).tolist() == [
        [0, 10],
        [10, 0],
        [1, 1],
    ]
    assert way(tl.grad(lambda x: tl.subtract(*tl.minmax(x))))(x).tolist() == [[1, -1], [0, 0], [0, 0]]
    assert [each.tolist() for each in tl.minmax(x, 1, initial=(2, 6))] == [[1, 2, 2], [7, 6, 6]]
    with pytest.raises(ValueError, match="a k up to 2"):
        tl.top_k(x, 3)


def test_compiled_code_warns_and_raises_about_values():
    mean, quantile = tl.jit(lambda x: tl.nanmean(x), strict=True), tl.jit(lambda x: tl.quantile(x, x[0]), strict=True)
    for _ in range(2):
        assert mean(tl.tensor([1.0, np.nan])) == 1
        assert quantile(tl.tensor([0.5, 1.5])) == 1
    with pytest.warns(RuntimeWarning, match="empty slice"):
        assert tl.isnan(mean(tl.tensor([np.nan, np.nan])))
    with pytest.raises(ValueError, match="must be in the range"):
        quantile(tl.tensor([2.0, 1.5]))


@pytest.mark.parametrize(
    "call",
    [
        lambda xp: xp.isclose(xp.array([1, 9], np.uint8), 2, atol=1),
        lambda xp: xp.isclose(xp.array([1], np.int8), 1000),
        lambda xp: xp.array_equal(xp.ones(2), None),
        lambda xp: xp.array_equal([[1], [1, 2]], xp.ones(2)),
        lambda xp: xp.array_equiv(xp.ones(2), "ab"),
        lambda xp: xp.array_equal(["a"], ["a"]),
        lambda xp: xp.may_share_memory((x := xp.arange(6))[::2], x[1::2]),
        lambda xp: xp.shares_memory((x := xp.arange(6))[::2], x[1::2]),
    ],
)
def test_comparisons_answer_as_numpys_do(call):
    assert np.asarray(call(tl)).tolist() == np.asarray(call(np)).tolist()
