"""Native code against NumPy: every scalar operation at its special values, and random programs of odd sizes."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorlite as tl
from tensorlite.devices.cpu import llvm
from tensorlite.primitives.pointwise import UFUNCS
from tests.devices import random_programs
from tests.rig.oracles import assert_same, compiled_call

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = [bool, np.int8, np.uint8, np.int32, np.uint64, np.int64, np.float16, np.float32, np.float64, np.complex64]


def special_values(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind in "iu":
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 63, 64, info.max, info.min, *((-1, -7) if kind == "i" else ())], dtype)
    info = np.finfo(dtype)
    sizes = [0.0, info.smallest_subnormal, info.tiny, 1e-3, 0.5, 1, 1.5, 2.5, 7, 88.5, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def assert_within_ulps(ours, theirs, ulps):
    """Compare each element on its own scale."""
    assert ours.dtype == theirs.dtype
    if theirs.dtype.kind != "f":
        return np.testing.assert_array_equal(ours, theirs)
    finite = np.isfinite(theirs)
    np.testing.assert_array_equal(ours[~finite], theirs[~finite])
    return np.testing.assert_array_max_ulp(ours[finite], theirs[finite], ulps)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_ufunc_matches_numpy_at_special_values(dtype):
    values = special_values(dtype)
    x, y = np.repeat(values, len(values)), np.tile(values, len(values))
    expected = {}
    for ufunc in UFUNCS:
        try:
            expected[ufunc.__name__] = ufunc(*(x, y)[: ufunc.nin])
        except (TypeError, ValueError):
            continue
    functions = {name: getattr(tl, name) for name in expected}
    results = compiled_call(lambda *pair: {name: f(*pair[: f.nin]) for name, f in functions.items()}, x, y)
    for name, theirs in expected.items():
        try:
            assert_within_ulps(results[name], theirs, 4)
        except AssertionError as error:
            raise AssertionError(name) from error


@pytest.mark.parametrize("source", DTYPES[:-1])
def test_casts_match_numpy(source):
    x = np.array([0, 1, 1.9, 2.5, 100, 127]).astype(source)
    assert_same(
        compiled_call(lambda x: [x.astype(dtype) for dtype in DTYPES], x), [x.astype(dtype) for dtype in DTYPES]
    )


@pytest.mark.parametrize(
    ("shape", "total"),
    [
        ((3_000_001,), lambda x: x.sum()),
        ((3_000_001,), lambda x: x[::3].mean()),
        ((3_000_001,), lambda x: x.var()),
        ((5, 600_001), lambda x: (x * x).sum(1)),
        ((600_001, 5), lambda x: x.sum(0)),
        ((60, 60, 60, 15), lambda x: x.sum()),
        ((60, 60, 60, 15), lambda x: x[1:, 1:, 1:, 1:].sum()),
        ((60, 60, 60, 15), lambda x: x.transpose(3, 0, 1, 2).sum((1, 2, 3))),
        ((3_000_001,), lambda x: x @ x),
        ((300_001, 3), lambda x: x.T @ x),
    ],
)
def test_a_long_float32_sum_is_as_accurate_as_numpys(shape, total):
    x = np.random.default_rng(0).uniform(0, 1, shape).astype(np.float32)
    exact = total(x.astype(np.float64))
    ours, theirs = (abs(result / exact - 1).max() for result in (compiled_call(total, x), total(x)))
    assert ours <= max(theirs, np.finfo(np.float32).eps)


@pytest.mark.parametrize("target", [llvm.Target(16, 32), llvm.Target(32, 16), llvm.Target(64, 32)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(1, 40, 33), (7, 9, 10), (13, 300, 17), (130, 70, 67), (411, 523, 3), (64, 600, 128)]
)
def test_products_are_right_for_any_strides_and_vector_width(shape, dtype, target, monkeypatch):
    monkeypatch.setattr(llvm, "host", lambda: target)
    rows, inner, columns = shape
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, size).astype(dtype) for size in ((rows, inner), (inner, columns)))
    lefts, rights = ([x, np.asfortranarray(x), np.repeat(x[::-1], 2, 1)[::-1, ::2]] for x in (a, b))
    pairs = [*zip(lefts, rights, strict=True), (a, rights[1]), (np.stack([a, a, a]), b)]
    for product in compiled_call(lambda pairs: [x @ y for x, y in pairs], pairs):
        np.testing.assert_array_equal(product, np.broadcast_to(a @ b, product.shape))


@pytest.mark.parametrize("shape", [(1_000_003,), (3, 100_001), (100_001, 3), (701, 523), (67, 5, 1031), (3, 301, 1024)])
def test_threaded_reductions_match_numpy(shape):
    x = np.random.default_rng(0).integers(-99, 100, shape).astype(np.float64)
    subsets = [axes for count in range(len(shape)) for axes in itertools.combinations(range(len(shape)), count + 1)]

    def reductions(x):
        y = x * 2
        return y, [(y.sum(axes), (x - 1).max(axes), (y > -190).all(axes)) for axes in subsets]

    assert_same(compiled_call(reductions, x), reductions(x))


@pytest.mark.parametrize("first", range(0, 90, 10))
def test_random_programs_give_the_same_compiled_as_eager(first):
    assert not random_programs.main(first, 10)


@settings(max_examples=30)
@given(st.data())
def test_convolution_and_pooling_compile_to_what_their_kernels_give(data):
    def draw(low, high, count=None):
        numbers = st.integers(low, high)
        return data.draw(numbers if count is None else st.tuples(*[numbers] * count))

    groups, size = draw(1, 2), draw(1, 3, 2)
    options = {"stride": draw(1, 2, 2), "padding": draw(0, 3, 2), "dilation": draw(1, 2, 2), "groups": groups}
    channels, outputs = (data.draw(st.sampled_from([1, 3, 19, 130])) for _ in range(2))
    rng = np.random.default_rng(0)
    shapes = (draw(1, 3), groups * channels, *draw(9, 12, 2)), (groups * outputs, channels, *size)
    x, weight = (rng.integers(-3, 4, shape).astype(np.float64) for shape in shapes)
    pooling = draw(2, 3), draw(1, 3), draw(0, 1)
    sum_pool = functools.partial(tl.nn.functional.avg_pool2d, divisor_override=1)

    def loss(x, weight):
        y = tl.nn.functional.conv2d(x, weight, **options)
        pooled = [pool(y + 1, *pooling) for pool in (tl.nn.functional.max_pool2d, sum_pool)]
        return sum((each * each).sum() for each in (y, *pooled))

    both = tl.value_and_grad(loss, (0, 1))
    assert_same(compiled_call(both, x, weight), both(x, weight))


@pytest.mark.parametrize(
    ("image", "weight", "stride"),
    [((2, 512, 7, 7), (70, 512, 3, 3), 1), ((2, 3, 113, 113), (20, 3, 11, 11), 4), ((1, 8, 300, 300), (9, 8, 3, 3), 1)],
)
def test_large_convolutions_compile_to_what_their_kernels_give(image, weight, stride):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-2, 3, shape).astype(np.float64) for shape in (image, weight))
    both = tl.value_and_grad(lambda x, w: (tl.nn.functional.conv2d(x, w, None, stride, 1) ** 2).sum(), (0, 1))
    assert_same(compiled_call(both, x, w), both(x, w))
