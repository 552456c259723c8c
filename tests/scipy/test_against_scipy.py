"""`tl.scipy` against SciPy: edges, options, frozen distributions, and the names that are only forwarded."""

import importlib
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.signal
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.scipy import linalg, signal, special, stats
from tests.rig.oracles import assert_gradient, assert_same, compiled_call, mix, plain

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
rng = np.random.default_rng(0)


# Special functions


def test_scipys_own_ufuncs_differentiate_in_a_fresh_process():
    code = (
        "import numpy as np, scipy.special, tensorlite as tl\n"
        "g = tl.grad(lambda x: (x * scipy.special.j0(x)).sum())(np.ones(1))\n"
        "assert abs(g[0] - 0.32514710081303305) < 1e-15"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (special.j1, 0.0, 0.5),
        (special.i1, 0.0, 0.5),
        (special.log_ndtr, -1e6, 1e6 + 1e-6),
        (special.log_ndtr, 50.0, 0),
        (special.erfcx, 1e9, -1e-18 / np.sqrt(np.pi)),
        (special.log_expit, -800.0, 1),
        (lambda y: special.xlogy(0, y), 0.0, 0),
        (lambda y: special.xlog1py(0, y), -1.0, 0),
        (lambda b: special.logsumexp([0.0, 1.0], b=tl.stack([1, b])), 0.0, np.e),
        (lambda x: special.logsumexp([special.logsumexp(x - np.full(2, np.inf)), x]), 0.0, 1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1),
        (lambda p: stats.binom.logpmf(3, 3, p), 1.0, 3),
        (stats.laplace.cdf, 0.0, 0.5),
        (lambda a: stats.gamma.pdf(-1, a) + stats.gamma.cdf(-1, a), 2.0, 0),
    ],
)
def test_slopes_hold_where_the_plain_formula_fails(f, x, slope):
    assert_allclose(tl.grad(f)(np.array(x)), slope, rtol=1e-12)


@pytest.mark.parametrize(("a", "x"), [(0.05, 0.3), (2.5, 1.0), (3.0, 40.0), (400.0, 430.0)])
def test_the_slope_of_the_incomplete_gamma_in_its_shape_is_the_integrals(a, x):
    def integrand(t):
        return (np.log(t) - scipy.special.psi(a)) * scipy.stats.gamma.pdf(t, a)

    expected = scipy.integrate.quad(integrand, x, x + 300, epsabs=0, epsrel=1e-12)[0]
    assert_allclose(tl.grad(special.gammaincc)(a, x), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["gammainc", "betainc", "stdtr", "jv", "yv", "iv", "kv", "ive", "kve"])
def test_shapes_and_orders_have_gradients(name):
    point = np.array([1.7, 2.2, 0.4][-getattr(scipy.special, name).nin :])
    gradient = tl.grad(lambda at: getattr(special, name)(*at))(point)
    assert_gradient(gradient, lambda at: getattr(scipy.special, name)(*at), point)


def test_special_functions_take_integers_numbers_and_out():
    out = tl.zeros(2)
    assert special.gamma(np.array([3, 5]), out=out) is out
    assert_same(
        [out, special.beta(1, 2), special.polygamma([0, 1], 2)],
        [np.array([2.0, 24]), np.float64(0.5), scipy.special.polygamma([0, 1], 2)],
    )


@pytest.mark.parametrize("a", [[1000.0, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [1, 2], 3.0])
def test_logsumexp_matches_at_the_extremes(a):
    assert_same(special.logsumexp(a), scipy.special.logsumexp(a), 2)


# Linear algebra


@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize(("lower", "unit", "trans"), list(itertools.product([False, True], [False, True], "NTC")))
def test_solve_triangular_takes_stacks(size, lower, unit, trans):
    a, b = np.eye(size) * 2 + rng.normal(size=(2, size, size)) * (0.1 + 0.1j), rng.normal(size=(2, size, 2))
    assert_same(
        linalg.solve_triangular(a, b, trans, lower, unit), scipy.linalg.solve_triangular(a, b, trans, lower, unit), 64
    )


@pytest.mark.parametrize("assume_a", ["sym", "her", "pos", "tridiagonal", "upper triangular", "lower triangular"])
@pytest.mark.parametrize("lower", [False, True])
def test_solve_reads_what_its_assumption_calls_for(assume_a, lower):
    a, b = rng.normal(size=(3, 3)) + 1j * rng.normal(size=(3, 3)), rng.normal(size=3)
    np.fill_diagonal(a, 6)
    assert_same(linalg.solve(a, b, lower, assume_a=assume_a), scipy.linalg.solve(a, b, lower, assume_a=assume_a), 16)


def test_sqrtm_has_a_gradient_at_repeated_eigenvalues_and_none_at_a_singular_matrix():
    corner = tl.grad(lambda a: linalg.sqrtm(a)[0, 1])
    assert_allclose(corner(np.eye(2)), [[0, 0.5], [0, 0]])
    assert np.isnan(corner(np.diag([1.0, 0]))).all()


def test_the_gradient_of_expm_is_accurate_for_a_huge_cotangent():
    a, weights = rng.normal(size=(2, 3, 3))
    gradient = tl.grad(lambda a: (linalg.expm(a) * weights).sum() * 1e30)(a)
    assert_allclose(gradient / 1e30, scipy.linalg.expm_frechet(a.T, weights)[1], rtol=1e-11)


# Convolutions

SHAPES = [((5,), (2,)), ((2,), (5,)), ((4, 5), (2, 3)), ((2, 3), (4, 4)), ((3, 1, 2), (2, 1, 2)), ((7, 8), (6, 6))]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("unit", [1, 0.5, 0.5 + 1j])
def test_convolutions_match_in_every_mode(shapes, mode, unit):
    a, b = (rng.integers(-5, 5, shape) * unit for shape in shapes)
    calls = [(name, {"method": each}) for name in ("convolve", "correlate") for each in ("auto", "direct", "fft")]
    calls += [("fftconvolve", {})]
    if a.ndim == 2:
        edges = [{"fillvalue": 2}, {"boundary": "wrap"}, {"boundary": "symm"}]
        calls += [(name, edge) for name in ("convolve2d", "correlate2d") for edge in edges]
    for name, options in calls:
        assert_same(
            getattr(signal, name)(a, b, mode, **options), getattr(scipy.signal, name)(a, b, mode, **options), 64
        )


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_fftconvolve_broadcasts_the_other_axes(mode):
    a, b = rng.normal(size=(1, 2, 5)), rng.normal(size=(3, 2, 2))
    assert_same(signal.fftconvolve(a, b, mode, -1), scipy.signal.fftconvolve(a, b, mode, -1), 16)


# Distributions

PARAMETERS = {
    **dict.fromkeys(["norm", "cauchy", "laplace", "logistic", "gumbel_r", "uniform", "expon"], ()),
    **dict.fromkeys(["t", "gamma", "chi2", "invgamma", "lognorm", "weibull_min", "pareto"], ([-1, 0.5, 1, 3],)),
    "beta": ([-1, 0.5, 1, 3], 2),
    "poisson": ([-1, 0, 2.5],),
    "bernoulli": ([-1, 0, 0.3, 1],),
    "geom": ([0, 0.3, 1],),
    "binom": ([3, 3, 3, 0, 2.5], [0, 0.3, 1, 0.5, 0.5]),
    "nbinom": ([2.5, 2, -1], [0.3, 1, 0.5]),
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_a_distribution_matches_at_and_beyond_the_edges_of_its_support_and_parameters(name):
    discrete = isinstance(getattr(scipy.stats, name), scipy.stats.rv_discrete)
    placed = {"loc": 1} if discrete else {"loc": 1, "scale": 2}
    ours, theirs = (getattr(module, name)(*PARAMETERS[name], **placed) for module in (stats, scipy.stats))
    x = np.array([-np.inf, -3, 1, 1.5, 2, 3, 4, 9, np.nan])[:, None]
    for method in [*(("pmf", "logpmf") if discrete else ("pdf", "logpdf")), "cdf", "sf", "logcdf", "logsf"]:
        expected = getattr(theirs, method)(x[1:] if "pdf" in method else x)
        actual = getattr(ours, method)(x[1:] if "pdf" in method else x)
        if method == "logcdf":  # Beyond a discrete support, SciPy gives 0 here even for invalid parameters.
            expected[np.isnan(theirs.cdf(x))] = np.nan
        assert_allclose(plain(actual), expected, rtol=1e-10, atol=1e-15, err_msg=method)


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [(0.5, None, 2), ([0.5, 1], 1, 2), ([0.5, 1], [0, 1], [2, 3]), (np.ones((2, 1, 2)), None, [[2, 1], [1, 2]])],
)
def test_multivariate_normal_takes_scipys_shapes(x, mean, cov):
    assert_same(stats.multivariate_normal(mean, cov).pdf(x), scipy.stats.multivariate_normal(mean, cov).pdf(x), 16)


def test_a_frozen_distribution_follows_its_parameters_under_jit():
    loc = tl.zeros(1)
    frozen = stats.norm(loc, scale=2)
    compiled = tl.jit(lambda x: frozen.logpdf(x), strict=True)
    for _ in range(3):
        loc += 1
        assert_same(compiled(tl.ones(2)), scipy.stats.norm(plain(loc), 2).logpdf(np.ones(2)), 4)


def test_a_frozen_distribution_pickles():
    frozen = stats.gamma(tl.tensor(2.0), scale=3)
    assert_same(pickle.loads(pickle.dumps(frozen)).cdf(1), frozen.cdf(1))


def test_a_censored_likelihood_differentiates_in_shape_and_scale():
    def likelihood(module, p):
        lifetime = module.gamma(p[0], scale=p[1])
        return lifetime.logpdf(np.array([0.5, 2])).sum() + lifetime.logsf(3)

    p = np.array([1.5, 0.8])
    gradient = compiled_call(tl.grad(lambda p: likelihood(stats, p)), tl.tensor(p))
    assert_gradient(gradient, lambda p: likelihood(scipy.stats, p), p)


@pytest.mark.parametrize(
    "call", [lambda: stats.gamma.pdf(1), lambda: stats.norm.pdf(1, 0, loc=0), lambda: stats.norm.pdf(1, mu=0)]
)
def test_wrong_parameters_are_named(call):
    with pytest.raises(TypeError, match="loc, scale"):
        call()


# Forwarding


@pytest.mark.parametrize(
    "call",
    [
        lambda sp, x: sp.special.struve(1, x),
        lambda sp, x: sp.linalg.hankel(x),
        lambda sp, x: sp.signal.detrend(x),
        lambda sp, x: sp.stats.skew(x),
        lambda sp, x: sp.stats.gamma.ppf(0.3, x),
        lambda sp, x: sp.stats.gamma(x).mean(),
        lambda sp, x: sp.ndimage.gaussian_filter1d(x, 1),
        lambda sp, x: sp.interpolate.make_interp_spline([0, 1, 2], x, 1)(0.5),
    ],
)
def test_other_names_run_in_scipy_and_raise_where_a_gradient_would_be_lost(call):
    x = np.array([1.0, 2, 4])
    assert_same(call(tl.scipy, tl.tensor(x)), call(scipy, x))
    with pytest.raises(NotImplementedError, match=r"scipy\..* has no gradient"):
        mix(tl, call(tl.scipy, tl.tensor(x, requires_grad=True)))


@pytest.mark.parametrize("ours", [special, linalg, signal, stats], ids=lambda module: module.__name__)
def test_no_import_of_ours_hides_one_of_scipys_names(ours):
    theirs = importlib.import_module(ours.__name__.removeprefix("tensorlite."))
    for name in set(vars(ours)) & set(theirs.__all__):
        found = getattr(ours, name)
        assert str(getattr(found, "__module__", None) or found.__name__).startswith(("tensorlite.scipy", "scipy")), name


def test_a_forwarded_subpackage_can_be_imported():
    optimize = importlib.import_module("tensorlite.scipy.optimize")
    found = optimize.minimize(tl.value_and_grad(lambda x: ((x - 2) ** 2).sum()), tl.zeros(2), jac=True)
    assert_allclose(plain(found.x), 2)
    with pytest.raises(AttributeError, match="no attribute 'maximize'"):
        _ = optimize.maximize


def test_a_star_import_gives_scipys_names_and_no_others():
    names = {}
    exec("from tensorlite.scipy.special import *", names)
    assert names.keys() - {"__builtins__"} == set(scipy.special.__all__)
    assert names["erf"] is special.erf


def test_a_frozen_distribution_has_the_ends_of_its_support():
    frozen, expected = stats.binom(5, 0.5), scipy.stats.binom(5, 0.5)
    assert (frozen.a, frozen.b) == (expected.a, expected.b)
