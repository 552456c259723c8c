"""L-BFGS and its line search, on problems with known answers."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.optim.linesearch import Trial, strong_wolfe
from tests.optim.recipes import rosenbrock


def minimiser(loss, params, **settings):
    optimizer = tl.optim.LBFGS(params, **settings)

    def closure():
        optimizer.zero_grad()
        (value := loss(*params)).backward()
        return value

    return optimizer, closure


@pytest.mark.parametrize("transform", [lambda closure: closure, tl.jit(strict=True)], ids=["eager", "jit"])
def test_it_finds_the_minimum_of_rosenbrock_and_returns_the_first_loss(transform):
    x = tl.tensor([-1.2, 1.0], requires_grad=True)
    optimizer, closure = minimiser(rosenbrock, [x], max_iter=100, line_search_fn="strong_wolfe")
    assert optimizer.step(transform(closure)).item() == pytest.approx(24.2)
    assert_allclose(x.numpy(), 1, atol=1e-4)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_it_solves_least_squares_with_complex_scalar_and_unused_parameters(search):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(9, 3)) + 1j * rng.normal(size=(9, 3)), rng.normal(size=9)
    z, offset, unused = (tl.tensor(start, requires_grad=True) for start in (np.zeros(3, complex), 0.0, [1.0]))
    loss = lambda z, offset, _: (abs(a @ z - b) ** 2).sum() + (offset - 2) ** 2
    optimizer, closure = minimiser(loss, [z, offset, unused], max_iter=50, line_search_fn=search)
    optimizer.step(closure)
    assert_allclose([*z.numpy(), offset.item(), unused.item()], [*np.linalg.lstsq(a, b)[0], 2, 1], atol=1e-4)


def test_it_goes_on_exactly_from_a_state_dict():
    x = tl.tensor([-1.2, 1.0], requires_grad=True)
    optimizer, closure = minimiser(rosenbrock, [x], max_iter=5, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    twin = tl.tensor(x.numpy(), requires_grad=True)
    other, other_closure = minimiser(rosenbrock, [twin])
    other.load_state_dict(optimizer.state_dict())
    optimizer.step(closure)
    other.step(other_closure)
    assert twin.tolist() == x.tolist()


@pytest.mark.parametrize("first", [1e-4, 0.3, 3.0, 1e3])
def test_the_search_meets_both_conditions_and_backs_away_from_nan(first):
    def probe(t):
        if t >= 5:
            return Trial(t, math.nan, math.nan, None)
        return Trial(t, -2 * t - math.log(5 - t), -2 + 1 / (5 - t), None)

    start = probe(0)
    found = strong_wolfe(probe, start, first, 1e-9, 25)
    assert found.loss <= start.loss + 1e-4 * found.distance * start.slope
    assert abs(found.slope) <= 0.9 * abs(start.slope)


def test_misuse_is_refused():
    a, b = (tl.ones(1, requires_grad=True) for _ in range(2))
    with pytest.raises(ValueError, match="one group"):
        tl.optim.LBFGS([{"params": [a]}, {"params": [b]}])
    with pytest.raises(ValueError, match="line_search_fn"):
        tl.optim.LBFGS([a], line_search_fn="armijo")
    with pytest.raises(TypeError, match="closure"):
        tl.optim.LBFGS([a]).step()
