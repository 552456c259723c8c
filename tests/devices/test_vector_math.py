"""The generated elementary functions against the same in higher precision."""

import math

import numpy as np
import pytest
import scipy.special

import tensorlite as tl
from tests.rig.oracles import compiled_call

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]
UNARY = "exp exp2 expm1 log log2 log1p erf sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"
each_unary = pytest.mark.parametrize("name", UNARY.split())


def ours(name, *xs):
    return compiled_call(tl.scipy.special.erf if name == "erf" else getattr(tl, name), *xs)


def exact_erf(x):
    """Sum the series of erf(x) * exp(x**2), whose terms are all positive, since SciPy has no long double."""
    if x.dtype == np.float64 or np.finfo(np.longdouble).eps == np.finfo(np.float64).eps:
        return scipy.special.erf(x.astype(np.float64))
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for k in range(281, 1, -2):
        total = 1 + total * (2 * x * x / k)
    return total * x * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def exact(name, *xs):
    wide = [x.astype(np.float64 if x.dtype == np.float32 else np.longdouble) for x in xs]
    return (exact_erf if name == "erf" else getattr(np, name))(*wide)


def ulps(name, x, *others):
    """Return the error at each point, after checking that infinities, NaNs and zeros' signs are the right ones."""
    result, wanted = ours(name, x, *others), exact(name, x, *others)
    rounded = wanted.astype(x.dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(result[finite]), np.signbit(rounded[finite]))
    return np.where(finite, abs(result - wanted) / np.spacing(np.nextafter(abs(rounded), 0)), 0)


@each_unary
def test_the_error_is_within_four_ulp_over_the_whole_range(name, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(100_000), dtype)
    spans = [rng.uniform(-top, top, 10_000) for top in (0.3, 1, 2, 7, 110, 750, 2e5, 2e9)]
    near_zeros = np.concatenate([np.arange(3000), rng.integers(10**9, size=3000)]) * (math.pi / 2)
    edges = np.array([0, info.smallest_subnormal, info.tiny, 1, info.max, np.inf, np.nan], dtype)
    edges = np.concatenate([edges, np.log(edges)])
    edges = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    x = np.concatenate([any_bits, *spans, near_zeros, edges, -edges], dtype=dtype)
    assert ulps(name, x).max() <= 4


def awkward_pairs(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = np.array([0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, info.max, np.inf, np.nan], dtype)
    every_pair = np.reshape(np.meshgrid(*[np.concatenate([edges, -edges])] * 2), (2, -1))
    any_bits = np.frombuffer(rng.bytes(160_000), dtype).reshape(2, -1)
    pairs = np.concatenate([every_pair, any_bits, rng.uniform(-9, 9, (2, 20_000))], 1, dtype=dtype)
    pairs[np.isnan(pairs)] = np.nan  # The C library tells signalling NaNs from quiet ones.
    return pairs


@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_division_with_a_remainder_is_numpys_to_the_bit(name, dtype):
    steps = np.random.default_rng(0).uniform(-3, 3, 5000).astype(dtype)
    x, y = np.concatenate([awkward_pairs(dtype), [steps * np.arange(5000, dtype=dtype), steps]], 1)
    result, expected = ours(name, x, y), getattr(np, name)(x, y)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("name", ["arctan2", "hypot", "power", "logaddexp"])
def test_the_error_is_within_four_ulp_for_two_operands(name, dtype):
    pairs = awkward_pairs(dtype)
    if name == "logaddexp":  # Below 0 the sum cancels, in NumPy too.
        pairs = pairs[:, (pairs.max(0) > 0) | ~np.isfinite(pairs).all(0)]
    assert ulps(name, *pairs).max() <= 4


def test_whole_powers_are_exact(dtype):
    n = np.arange(-120, 120, dtype=dtype)
    np.testing.assert_array_equal(ours("exp2", n), np.exp2(n))
    np.testing.assert_array_equal(ours("log2", np.exp2(n)), n)
    bases, exponents = np.arange(11, dtype=dtype)[:, None], np.arange(8, dtype=dtype)
    np.testing.assert_array_equal(ours("power", bases, exponents), bases.astype(int) ** exponents.astype(int))
    np.testing.assert_array_equal(ours("hypot", 3 * n, 4 * n), 5 * abs(n))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos"])
def test_round_values_are_exact_and_bounds_hold(name, dtype):
    x = np.array([0, 1 if name == "log" else 0, -np.inf, np.inf, -1e4, 1e4], dtype)[: 4 if name != "tanh" else 6]
    np.testing.assert_array_equal(ours(name, x), exact(name, x).astype(dtype))
    if name not in ("exp", "log"):
        assert abs(ours(name, np.linspace(-25, 25, 200_001, dtype=dtype))).max() <= 1


@each_unary
def test_a_rare_value_does_not_change_its_neighbours(name, dtype):
    x = np.random.default_rng(0).uniform(0, 9, 1001).astype(dtype)
    mixed = x.copy()
    mixed[::3] = np.resize([1e30, 0, np.nan, -1, 1e-42, np.inf], 334)
    np.testing.assert_array_equal(ours(name, mixed)[1::3], ours(name, x)[1::3])


def test_simple_powers_are_within_four_ulp_with_numpys_special_values(dtype):
    x = np.concatenate([[0, -0.0, np.inf, -np.inf, np.nan], np.random.default_rng(0).uniform(-9, 99, 999)], dtype=dtype)
    exponents = [twice / 2 for twice in range(-8, 9)]
    for exponent, result in zip(exponents, tl.jit(lambda x: [x**y for y in exponents], strict=True)(x), strict=True):
        expected = (x.astype(np.longdouble) ** exponent).astype(dtype)
        np.testing.assert_allclose(result, expected, rtol=4 * np.finfo(dtype).eps)
