"""A long `scan`, out of whose body some work is hoisted, gives what a Python loop does."""

import functools
import tracemalloc

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.transforms.scan.primitive import Loop
from tests.rig.oracles import assert_same, mix
from tests.transforms.test_control import looped

RNG = np.random.default_rng(0)
W, H, XS = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=3), RNG.normal(size=(17, 3))

# Each takes the weights, two carried values and a slice.
BODIES = {
    "recurrent": lambda w, a, b, x: ((tl.tanh(a @ w + tl.sin(x) @ w.T), b - a * a), a.sum()),
    "swapped": lambda w, a, b, x: ((b, tl.sin(a) * x), tl.stack([a, b, w[0]])),
    "twins": lambda w, a, b, x: ((c := tl.cos(a * x + b), c), c),
    "only sums": lambda w, a, b, x: ((a + (x[:, None] @ x[None] * w).sum(0), x.sum() + b), x[::-1]),
    "from the other side": lambda w, a, b, x: ((x - a, b + a[0] + 1), w[1]),
    "forgetful": lambda w, a, b, x: ((x, w[0] * 2), a * b),
    "checked": lambda w, a, b, x: ((tl.sin(a + w[x.argmax()]), b + tl.linalg.solve(w, a)), a[x.argmin()]),
    "stopped": lambda w, a, b, x: ((tl.sin(a + (x * w[0]).detach()), b + (a @ w).detach() * x), a * w[1]),
    "left out": lambda w, a, b, x: ((tl.sin(a @ w) + tl.where(x > 0, tl.sqrt(x) * w[0], 0), b), a),
}
ALL = (0, 1, 2)
TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: tl.value_and_grad(f, ALL),
    "jit of grad": lambda f: tl.jit(tl.grad(f, ALL), strict=True),
    "hessian": lambda f: tl.hessian(f, 0),
    "vmap of grad": lambda f: lambda w, h, xs: tl.vmap(tl.grad(f, ALL), (None, 0, None))(w, np.stack([h, -h]), xs),
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", BODIES)
def test_it_matches_a_loop(name, transform):
    def with_loop(loop):
        def f(w, h, xs):
            w, h, xs = map(tl.asarray, (w, h, xs))
            carry, ys = loop(lambda carry, x: BODIES[name](w, *carry, x), (h, h * 2), xs, reverse=len(name) % 2 == 0)
            return mix(tl, [*carry, ys])

        return TRANSFORMS[transform](f)(W, H, XS)

    assert_same(with_loop(tl.scan), with_loop(looped), 4096)


def test_the_weights_gradient_is_one_product_after_the_loop(monkeypatch):
    loops, run = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop, *arrays: loops.append(loop) or run(loop, *arrays))
    tl.grad(lambda w: tl.scan(lambda h, x: (tl.tanh(h @ w + x), None), H, XS)[0].sum())(W)
    forward, backward = loops
    assert [each.primitive.name for each in backward.body.instructions].count("matmul") == 1
    assert (forward.carried, backward.carried) == (1, 1)


def test_a_loop_that_is_there_to_save_memory_still_does():
    points = tl.tensor(RNG.normal(size=20_000))
    tracemalloc.start()
    total, _ = tl.scan(lambda total, x: (total + tl.exp(points * x).sum(), None), 0.0, np.linspace(0, 1, 500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * points.nbytes
    assert np.isclose(total, sum(np.exp(points.numpy() * x).sum() for x in np.linspace(0, 1, 500)))


def test_results_that_were_one_value_can_be_written_apart():
    xs = tl.ones((20, 2))
    _, (old, new, again, given) = tl.scan(lambda a, x: (b := a + x, (a, b, b, x)), tl.zeros(2), xs)
    new[:] = -1
    given[:] = -2
    assert (old[-1, 0], again[-1, 0], xs[0, 0]) == (19, 20, 1)


def test_a_scan_is_compiled_once_and_follows_every_change(monkeypatch):
    compiled, cpu = [], tl.device("cpu")
    monkeypatch.setattr(cpu, "compile", lambda *given, run=cpu.compile: compiled.append(1) or run(*given))

    def f(w, scale=2.0, column=0):
        return tl.scan(lambda h, x: (tl.cos(h * w) * scale + x[column], None), 0.0, XS)[0]

    def expected(w, scale=2.0, column=0):
        return functools.reduce(lambda h, x: np.cos(h * w) * scale + x[column], XS, 0.0)

    tl.grad(f)(0.1)
    compiled.clear()
    assert np.isclose(tl.grad(f)(0.2), (expected(0.2 + 1e-6) - expected(0.2 - 1e-6)) / 2e-6)
    assert not compiled
    for change in ({}, {"scale": 0.5}, {"column": 1}):
        assert np.isclose(f(0.3, **change), expected(0.3, **change))
