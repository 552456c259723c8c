"""`tl.random` against `np.random`."""

import copy
import inspect
import operator
import pickle
import random

import numpy as np
import pytest
import scipy.stats

import tensorlite as tl
from tests.rig.oracles import assert_gradient, assert_same, mix

COVARIANCE = [[2.0, 0.5], [0.5, 1.0]]
PARAMETERS = {
    **dict.fromkeys("exponential gumbel laplace logistic lognormal normal poisson random rayleigh uniform".split(), ()),
    **dict.fromkeys("standard_cauchy standard_exponential standard_normal".split(), ()),
    **dict.fromkeys("chisquare gamma pareto power standard_gamma standard_t weibull zipf".split(), ([2.0, 3.0],)),
    **dict.fromkeys("beta f noncentral_chisquare vonmises wald".split(), ([2.0, 3.0], 1.5)),
    **dict.fromkeys("binomial negative_binomial".split(), ([5, 9], 0.4)),
    **dict.fromkeys("geometric logseries".split(), (0.4,)),
    **dict.fromkeys("hypergeometric noncentral_f".split(), (5, 6, 4)),
    "choice": ([4.0, 5.0, 6.0],),
    "dirichlet": ([1.0, 2.0],),
    "multinomial": (9, [0.3, 0.7]),
    "multivariate_normal": ([1.0, 2.0], COVARIANCE),
    "triangular": (0, 1, [2, 3]),
}
SOURCES = {
    "Generator": lambda xp: xp.random.default_rng(5),
    "RandomState": lambda xp: xp.random.RandomState(5),
    "functions": lambda xp: xp.random.seed(5) or xp.random,
}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def assert_alike(ours, theirs):
    """Python numbers stay so, because they promote differently from arrays."""
    assert isinstance(ours, tl.Tensor if isinstance(theirs, np.ndarray | np.generic) else type(theirs))
    assert_same(ours, theirs)


@each_source
@pytest.mark.parametrize("size", [None, (3, 2)])
def test_each_distribution_gives_numpys_numbers(source, size):
    ours, theirs = source(tl), source(np)
    for name, parameters in PARAMETERS.items():
        tensors = [tl.tensor(each) if isinstance(each, list) else each for each in parameters]
        assert_alike(getattr(ours, name)(*tensors, size=size), getattr(theirs, name)(*parameters, size=size))


def test_the_other_draws_give_numpys_numbers():
    def draws(xp):
        xp.random.seed(2)
        rng = xp.random.Generator(xp.random.Philox(3))
        legacy = [xp.random.rand(2, 3), xp.random.randn(3), xp.random.randint(9), xp.random.ranf(2)]
        child = rng.spawn(1)[0]
        return [*legacy, rng.integers(9, size=4), rng.random(3, xp.float32), rng.permutation(6), child.random(2)]

    for ours, theirs in zip(draws(tl), draws(np), strict=True):
        assert_alike(ours, theirs)


def test_names_and_signatures_are_numpys():
    assert sorted(tl.random.__all__) == sorted(np.random.__all__)
    assert inspect.signature(tl.random.normal) == inspect.signature(np.random.normal)
    assert inspect.signature(tl.random.default_rng().choice) == inspect.signature(np.random.default_rng().choice)


def test_manual_seed_seeds_the_functions_and_leaves_numpys_alone():
    np.random.seed(4)
    tl.manual_seed(4)
    assert_same(tl.random.rand(3), np.random.rand(3))


@each_source
def test_tensors_are_rearranged_as_numpy_would_and_keep_their_gradients(source):
    def rearranged(xp, x):
        rng, y = source(xp), x.copy()
        rng.shuffle(y)
        rng.shuffle(y[:, 1])
        return y, rng.permutation(x), rng.choice(x[0], 5), rng.choice(x[:, 0], 2, False, [0.1, 0.2, 0.3, 0.4])

    check_gradient(rearranged, np.arange(12.0).reshape(4, 3))


def test_a_generator_rearranges_along_any_axis():
    def rearranged(xp, x):
        rng, y = xp.random.default_rng(1), x.copy()
        rng.shuffle(y, axis=1)
        rng.permuted(y, axis=0, out=y)
        return y, rng.permutation(x, -1), rng.choice(x, (2, 2), axis=1), rng.choice(x), rng.permuted(x)

    check_gradient(rearranged, np.arange(12.0).reshape(4, 3))


def check_gradient(f, array):
    x = tl.tensor(array, requires_grad=True)
    results = f(tl, x)
    assert_same(results, f(np, array), ulps=4)
    mix(tl, results).backward()
    assert_gradient(x.grad, lambda x: mix(np, [np.asarray(each) for each in f(np, x)]), array)


@each_source
def test_locations_and_scales_have_gradients(source):
    def draws(xp, p):
        rng = source(xp)
        both = [getattr(rng, name)(p[0], p, (3, 2)) for name in "normal laplace logistic gumbel lognormal".split()]
        scales = [rng.exponential(p), rng.rayleigh(scale=p[1]), rng.gamma(2.0, p), rng.normal([p[0], 1.0])]
        return [*both, *scales, rng.uniform(p[0], p + 1), rng.multivariate_normal(p, COVARIANCE, 3)]

    check_gradient(draws, np.array([0.4, 0.7]))


def test_a_scale_of_zero_has_the_standard_draw_as_its_gradient():
    scale = tl.zeros(3, requires_grad=True)
    tl.random.default_rng(0).normal(1.0, scale).sum().backward()
    assert_same(scale.grad, np.random.default_rng(0).normal(size=3))


def test_bad_parameters_that_need_gradients_fail_as_in_numpy():
    p = tl.tensor([1.0, -1.0], requires_grad=True)
    for draw in (lambda: tl.random.normal(0, p), lambda: tl.random.normal(p, size=3)):
        with pytest.raises(ValueError, match=r"scale < 0|shape mismatch"):
            draw()


def test_no_gradient_is_dropped_silently():
    p = tl.tensor([1.0, 2.0], requires_grad=True)
    for draw in (tl.random.gamma, tl.random.dirichlet, lambda p: tl.random.multivariate_normal(p, p * tl.eye(2))):
        with pytest.raises(NotImplementedError, match="detach"):
            draw(p)
        with tl.no_grad():
            assert draw(p).shape == (2,)
    assert tl.random.choice(2, 5, p=p / 3).dtype.kind == "i"


def test_other_sequences_are_left_to_numpy():
    ours, theirs = list("abcde"), list("abcde")
    tl.random.default_rng(0).shuffle(ours)
    np.random.default_rng(0).shuffle(theirs)
    assert ours == theirs != list("abcde")
    assert tl.random.default_rng(0).choice(ours) == np.random.default_rng(0).choice(theirs)


def test_out_is_filled():
    out = tl.zeros((2, 3))
    assert tl.random.default_rng(0).random(out=out) is out
    assert_same(out, np.random.default_rng(0).random((2, 3)))
    tl.random.default_rng(0).standard_gamma(2.0, out=out.T)
    assert_same(out.T, np.random.default_rng(0).standard_gamma(2.0, (3, 2)))


def test_a_misfitting_out_is_refused_as_in_numpy():
    with pytest.raises(TypeError, match="type"):
        tl.random.default_rng(0).random(out=tl.zeros(3, int))
    with pytest.raises(ValueError, match="size"):
        tl.random.default_rng(0).random(1, out=tl.zeros(3))


@pytest.mark.parametrize("make", [tl.random.default_rng, tl.random.RandomState])
def test_generators_copy_and_serve_scipy(make):
    rng = make(0)
    rng.standard_normal()
    twins = [copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))]
    expected = rng.standard_normal(3)
    assert [twin.standard_normal(3).tolist() for twin in twins] == [expected.tolist()] * 2
    assert scipy.stats.norm.rvs(size=4, random_state=rng).shape == (4,)


@each_source
def test_jit_never_repeats_a_draw(source):
    rng = source(tl)
    noisy = tl.jit(lambda x: x + rng.normal(size=2))
    with pytest.warns(tl.EagerFallbackWarning):
        draws = [noisy(tl.zeros(2)) for _ in range(3)]
    assert_same(tl.stack(draws), source(np).normal(size=(3, 2)))


@each_source
def test_vmap_refuses_one_draw_for_all_examples(source):
    rng = source(tl)
    with pytest.raises(tl.TraceError, match="same random numbers"):
        tl.vmap(lambda x: x + rng.normal())(tl.zeros(3))


def test_scan_refuses_one_draw_for_all_turns():
    with pytest.raises(tl.TraceError, match="same random numbers"):
        tl.scan(lambda position, _: (position + tl.random.randn(), position), 0.0, length=4)


def test_a_checkpointed_draw_is_the_same_in_backward():
    x = tl.ones(3, requires_grad=True)
    y = tl.checkpoint(lambda x: x * tl.random.rand(3))(x)
    y.sum().backward()
    assert_same(x.grad, y)


FOREIGN_SHUFFLES = {
    "legacy": lambda x: np.random.RandomState(0).shuffle(x),
    "generator": lambda x: np.random.default_rng(0).shuffle(x),
    "python": lambda x: random.Random(0).shuffle(x),
}


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("name", FOREIGN_SHUFFLES)
@pytest.mark.parametrize("shape", [(2, 3), (50,), (50, 3), (9, 2, 2)])
@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[::-1], lambda x: tl.asarray(x.numpy())])
def test_other_libraries_shuffle_rows_without_losing_any(name, shape, part):
    array, order = np.arange(np.prod(shape)).reshape(shape), list(range(shape[0]))
    x = part(tl.tensor(array))
    before = x.copy()
    FOREIGN_SHUFFLES[name](x)
    FOREIGN_SHUFFLES[name](order)
    assert x.tolist() == before[order].tolist()


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("name", FOREIGN_SHUFFLES)
def test_gradients_follow_the_rows_that_other_libraries_shuffle(name):
    x, order = tl.ones((6, 2), requires_grad=True), list(range(6))
    y = x.copy()
    FOREIGN_SHUFFLES[name](y)
    FOREIGN_SHUFFLES[name](order)
    (y * np.arange(6)[:, None]).sum().backward()
    assert x.grad[order, 0].tolist() == list(range(6))


def test_a_swap_of_rows_that_is_written_out_copies_one_as_in_numpy():
    def by_statement(x):
        x[0], x[1] = x[1], x[0]

    def by_calls(x):
        second, first = x[1], x[0]
        operator.setitem(x, 0, second)
        operator.setitem(x, 1, first)

    for swap in by_statement, by_calls:
        ours, theirs = tl.eye(3), np.eye(3)
        swap(ours), swap(theirs)
        assert ours.tolist() == theirs.tolist()
