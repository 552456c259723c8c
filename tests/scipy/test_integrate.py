"""`odeint` against SciPy, closed forms and finite differences."""

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose

import tensorlite as tl
from tests.rig.oracles import finite_difference

TIMES = np.array([0, 0.4, 0.4, 1.5, 3])


def pendulum(y, t, damping):
    angle, speed = y
    return [speed, -damping * speed - 5 * np.sin(angle) + np.cos(t)]


@pytest.mark.parametrize("times", [TIMES, -TIMES], ids=["forwards", "backwards"])
def test_values_are_scipys_and_gradients_those_of_finite_differences(times):
    def solve(odeint, p, **options):
        return odeint(pendulum, p[:2], times * p[3], args=(p[2],), **options)

    def exact(p):
        return solve(scipy.integrate.odeint, p, rtol=1e-13, atol=1e-13)

    p = np.array([1.0, 0.0, 0.3, 1.0])
    ours, pullback = tl.vjp(lambda p: solve(tl.scipy.integrate.odeint, p), p)
    assert_allclose(ours, exact(p), atol=1e-6)
    assert_allclose(solve(tl.scipy.integrate.odeint, p), solve(scipy.integrate.odeint, p))
    assert_allclose(pullback(ours)[0], finite_difference(lambda p: (exact(p) ** 2).sum() / 2, p, 1e-4), rtol=1e-5)


def test_derivatives_are_right_where_the_state_rests():
    def end(p):
        return tl.scipy.integrate.odeint(lambda y, t: -3 * y + p[1] * np.cos(20 * t), p[0], [0, 2])[1, 0]

    forced = (3 * np.cos(40) + 20 * np.sin(40) - 3 * np.exp(-6)) / 409
    assert_allclose(tl.grad(end)(np.zeros(2)), [np.exp(-6), forced], rtol=1e-5)


def test_second_derivatives():
    decay = lambda k: tl.scipy.integrate.odeint(lambda y, t: -k * y, 1.0, [0, 2])[1, 0]
    assert_allclose(tl.hessian(decay)(0.5), 4 * np.exp(-1), rtol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_solution_that_blows_up_is_an_error(requires_grad):
    with pytest.raises(RuntimeError, match="odeint"):
        tl.scipy.integrate.odeint(lambda y, t: y * y, tl.ones(1, requires_grad=requires_grad), [0, 2])


def remaining(rate, start=1.0):
    return tl.scipy.integrate.odeint(lambda y, t: -rate * y, start, [0, 2])[1, 0]


def test_it_compiles_and_follows_new_values():
    value, slope = tl.jit(remaining, strict=True), tl.jit(tl.grad(remaining), strict=True)
    for rate in (tl.tensor(0.5), tl.tensor(3.0)):
        assert_allclose(value(rate), remaining(rate), rtol=1e-12)
        assert_allclose([slope(rate), tl.grad(value)(rate)], -2 * np.exp(-2 * rate.item()), rtol=1e-5)


def test_each_example_of_a_batch_takes_its_own_steps():
    rates = np.array([0.1, 4.0])
    assert_allclose(tl.vmap(remaining)(rates), np.exp(-2 * rates), rtol=1e-4)
    assert_allclose(tl.vmap(tl.grad(remaining))(rates), -2 * np.exp(-2 * rates), rtol=1e-4)
    assert_allclose(tl.vmap(tl.hessian(remaining))(rates), 4 * np.exp(-2 * rates), rtol=1e-4)
    total = tl.grad(lambda rate: tl.vmap(remaining, (None, 0))(rate, rates).sum())(0.5)
    assert_allclose(total, -2 * np.exp(-1) * rates.sum(), rtol=1e-5)


def test_a_func_that_branches_makes_jit_run_eagerly():
    def end(start):
        return tl.scipy.integrate.odeint(lambda y, t: -y if t < 1 else 0 * y, start, [0, 2])[1]

    with pytest.warns(tl.EagerFallbackWarning):
        assert_allclose(tl.jit(end)(tl.ones(1)), np.exp(-1), rtol=1e-5)


def test_scipys_other_options_work_where_no_gradient_is_lost():
    options = {"args": (0.3,), "hmax": 0.05, "full_output": True}
    solution, report = tl.scipy.integrate.odeint(pendulum, [1.0, 0.0], TIMES, **options)
    expected = scipy.integrate.odeint(pendulum, [1.0, 0.0], TIMES, **options)
    assert_allclose(solution.numpy(), expected[0])
    assert report["nst"].tolist() == expected[1]["nst"].tolist()
    with pytest.raises(NotImplementedError, match="odeint with hmax"):
        tl.scipy.integrate.odeint(pendulum, tl.ones(2, requires_grad=True), TIMES, (0.3,), hmax=0.05)
    damping = tl.tensor(0.3, requires_grad=True)
    with pytest.raises(RuntimeError, match="gradient"):
        tl.scipy.integrate.odeint(lambda y, t: pendulum(y, t, damping), [1.0, 0.0], TIMES, hmax=0.05)
