"""First and second derivatives at zeros, edges of domains, infinities, and huge and tiny numbers.

The references are closed forms in extended precision, whose range holds every square that occurs here.
"""

import numpy as np
import pytest
import scipy.special

import tensorlite as tl

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="this platform has no extended precision"),
]

SIZES = [1e-200, 1e-100, 1e-9, 0.5, 1 - 1e-12, 1, 1 + 1e-12, 30, 700, 1e100, 1e200, np.inf]
POINTS = np.array([0, *SIZES, *(-size for size in SIZES)])

SLOPES = {
    "exp": (np.exp, np.exp),
    "expm1": (np.exp, np.exp),
    "log": (lambda x: 1 / x, lambda x: -1 / x**2),
    "log1p": (lambda x: 1 / (1 + x), lambda x: -1 / (1 + x) ** 2),
    "sqrt": (lambda x: 0.5 / np.sqrt(x), lambda x: -0.25 / np.sqrt(x) ** 3),
    "cbrt": (lambda x: 1 / (3 * np.cbrt(x) ** 2), lambda x: -2 / (9 * np.cbrt(x) ** 5)),
    "square": (lambda x: 2 * x, lambda x: np.full_like(x, 2)),
    "reciprocal": (lambda x: -1 / x**2, lambda x: 2 / x**3),
    "sin": (np.cos, lambda x: -np.sin(x)),
    "sinh": (np.cosh, np.sinh),
    "cosh": (np.sinh, np.cosh),
    "arcsin": (lambda x: ((1 - x) * (1 + x)) ** -0.5, lambda x: x * ((1 - x) * (1 + x)) ** -1.5),
    "arccos": (lambda x: -(((1 - x) * (1 + x)) ** -0.5), lambda x: -x * ((1 - x) * (1 + x)) ** -1.5),
    "arctan": (lambda x: 1 / (1 + x * x), lambda x: -2 * x / (1 + x * x) ** 2),
    "arcsinh": (lambda x: (1 + x * x) ** -0.5, lambda x: -x * (1 + x * x) ** -1.5),
    "arccosh": (lambda x: ((x - 1) * (x + 1)) ** -0.5, lambda x: -x * ((x - 1) * (x + 1)) ** -1.5),
    "arctanh": (lambda x: 1 / ((1 - x) * (1 + x)), lambda x: 2 * x / ((1 - x) * (1 + x)) ** 2),
    "tanh": (lambda x: np.cosh(x) ** -2, lambda x: -2 * np.tanh(x) / np.cosh(x) ** 2),
}

# These rules add terms of size 1, so near a zero of the derivative they are right only to that rounding.
ROUNDING = {("tanh", 1), ("tanh", 2), ("arcsin", 2), ("arccos", 2), ("arctanh", 2)}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", SLOPES)
def test_a_derivative_is_right_wherever_it_is_a_finite_number(name, order):
    f = getattr(tl, name)
    for _ in range(order):
        f = tl.grad(f)
    expected = SLOPES[name][order - 1](POINTS.astype(np.longdouble)).astype(float)
    found = np.array([f(x) for x in POINTS])
    defined = np.isfinite(expected) & ~np.isnan(getattr(np, name)(POINTS))
    floor = 1e-15 if (name, order) in ROUNDING else 1e-290
    np.testing.assert_allclose(found[defined], expected[defined], rtol=1e-12, atol=floor)
    assert not np.isfinite(found[np.isinf(expected) & ~np.isnan(getattr(np, name)(POINTS))]).any()


def test_binary_rules_at_zeros_ties_and_extremes():
    for f, point, expected in [
        (tl.power, (0.0, 2.0), (0, 0)),
        (tl.power, (0.0, 1.0), (1, 0)),
        (tl.hypot, (3e200, 4e200), (0.6, 0.8)),
        (tl.hypot, (0.0, 0.0), (0, 0)),
        (tl.arctan2, (3e-200, 4e-200), (0.16e200, -0.12e200)),
        (tl.divide, (1e-200, 1e-200), (1e200, -1e200)),
        (tl.logaddexp, (1e300, 1e300), (0.5, 0.5)),
        (tl.logaddexp, (-np.inf, -np.inf), (0.5, 0.5)),
        (tl.minimum, (np.inf, np.inf), (0.5, 0.5)),
    ]:
        np.testing.assert_allclose(tl.grad(f, (0, 1))(*point), expected)
    for power, bend in [(1.0, 0), (2.0, 2), (3.0, 0)]:
        assert tl.hessian(lambda x: x ** tl.tensor(power))(0.0) == bend


SQUARED_KINKS = {
    "abs": lambda x: (abs(x) ** 2).sum(),
    "fabs of a difference": lambda x: np.fabs(x[0] - x[1]) ** 2,
    "complex abs": lambda x: abs(x[0] + 1j * x[1]) ** 2,
    "copysign": lambda x: (np.copysign(x, -1.0) ** 2).sum(),
    "hypot": lambda x: np.hypot(x[0], x[1]) ** 2,
    "norm": lambda x: np.linalg.norm(x) ** 2,
    "norms of rows": lambda x: (np.linalg.norm(x[:, None] * [1, 2j], axis=1) ** 2).sum(),
    "std": lambda x: x.std() ** 2,
    "nanstd": lambda x: np.nanstd(x, ddof=1) ** 2,
    "softplus": lambda x: (np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))).sum(),
}
FIRST = np.array([1.0, 0])
CURVATURES = {
    "hessian": lambda f, x: tl.hessian(f)(x)[0],
    "forward over reverse": lambda f, x: tl.jvp(tl.grad(f), (x,), (FIRST,))[1],
    "reverse over forward": lambda f, x: tl.grad(lambda x: tl.jvp(f, (x,), (FIRST,))[1])(x),
    "around jit": lambda f, x: tl.grad(lambda x: tl.jit(tl.grad(f))(x)[0])(x),
    "vmap": lambda f, x: tl.vmap(lambda x: tl.hvp(f, x, FIRST))(x[None])[0],
}


@pytest.mark.parametrize("way", CURVATURES)
@pytest.mark.parametrize("name", SQUARED_KINKS)
def test_a_second_derivative_through_a_kink_is_nan_and_not_zero(name, way):
    f = SQUARED_KINKS[name]
    assert tl.grad(f)(np.zeros(2)).tolist() == [0.5 if name == "softplus" else 0] * 2
    assert np.isnan(CURVATURES[way](f, np.zeros(2))[0])
    near = np.array([1e-3, -2e-3])
    expected = (tl.grad(f)(near + 1e-6 * FIRST) - tl.grad(f)(near - 1e-6 * FIRST)) / 2e-6
    np.testing.assert_allclose(CURVATURES[way](f, near), expected, atol=1e-7)


@pytest.mark.parametrize("way", [lambda f: f, tl.jit])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_the_slope_of_a_norm_survives_squares_that_overflow_or_underflow(dtype, way):
    info = np.finfo(dtype)
    sizes = np.array([info.smallest_subnormal, info.tiny, info.tiny**0.5, 1, info.max**0.5, info.max / 8], dtype)
    with np.errstate(all="ignore"):
        slopes = way(tl.grad(lambda x: np.linalg.norm(x, axis=1).sum()))(sizes[:, None] * np.array([3, -4], dtype))
    np.testing.assert_allclose(slopes, [[0.6, -0.8]] * len(sizes), rtol=4 * info.eps)


def test_a_kink_spoils_no_second_derivative_that_does_not_depend_on_it():
    x = np.array([0.0, 2.0])
    assert tl.jvp(lambda x: abs(x) ** 2, (x,), (np.ones(2),))[1].tolist() == [0, 4]
    assert tl.hessian(lambda x: (abs(x) + x * x).sum())(x).tolist() == [[2, 0], [0, 2]]
    np.testing.assert_equal(tl.hessian(lambda x: (abs(x) ** 2).sum())(x), [[np.nan, 0], [0, 2]])
    assert tl.hessian(lambda x: np.where(x == 0, x * x, abs(x) ** 2).sum())(x).tolist() == [[2, 0], [0, 2]]
    # Each point is at distance 0 from itself, however it moves.
    assert tl.hessian(lambda x: (abs(x[:, None] - x) ** 2).sum())(x).tolist() == [[4, -4], [-4, 4]]


@pytest.mark.parametrize("name", ["j0", "j1", "i0", "i1"])
def test_bessel_slopes_of_low_order_stay_accurate_near_zero(name):
    x, slope = np.array([0, 1e-9, 0.049, 0.051, -0.3, 9]), getattr(tl.scipy.special, name)
    for times in (1, 2, 3):
        slope = tl.grad(lambda x, f=slope: f(x).sum())
        expected = getattr(scipy.special, f"{name[0]}vp")(int(name[1]), x, times)
        np.testing.assert_allclose(slope(x), expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_selection_against_zero_drops_whatever_it_leaves_out(dtype):
    x = np.resize(np.array([np.nan, -np.inf, -1.5, 2], dtype), (2, 5000))[:, ::-1]
    for mask in np.arange(5000) % 3 == 0, False:
        assert tl.where(mask, tl.tensor(x), 0).tobytes() == np.where(mask, x, 0).tobytes()
