"""`scan`, `checkpoint`, `custom_vjp` and primitives of the user's own."""

import tracemalloc

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.ops.random import draw_uniform
from tests.rig.oracles import assert_same, mix

RNG = np.random.default_rng(0)
W, H, XS = RNG.normal(size=(3, 3)) / 2, RNG.normal(size=3), RNG.normal(size=(5, 3))


def looped(f, carry, xs, reverse=False):
    ys = []
    for x in xs[::-1] if reverse else xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, tl.stack(ys[::-1] if reverse else ys)


def recurrence(loop, reverse, library_call):
    def f(w, h, xs):
        def cell(carry, x):
            state = tl.tanh(w @ carry["state"] + (x.cumsum() if library_call else x))
            return {"state": state, "count": carry["count"] + 1}, state[carry["count"] % 3] * x

        carry, ys = loop(cell, {"state": h, "count": tl.tensor(0)}, xs, reverse=reverse)
        return mix(tl, [carry["state"], ys])

    return f


ALL = (0, 1, 2)
TRANSFORMS = {
    "value": lambda f: f,
    "grad": lambda f: tl.grad(f, ALL),
    "grad of one": lambda f: tl.grad(f, 2),
    "jit of grad": lambda f: tl.jit(tl.grad(f, ALL), strict=True),
    "grad of jit": lambda f: tl.grad(tl.jit(f, strict=True), ALL),
    "jvp": lambda f: lambda *xs: tl.jvp(f, xs, xs),
    "hessian": lambda f: tl.hessian(f, 1),
    "vmap of grad": lambda f: (
        lambda w, h, xs: tl.vmap(tl.grad(f, ALL), (0, None, 0))(np.stack([w, w.T]), h, np.stack([xs, -xs]))
    ),
    "grad of vmap": lambda f: tl.grad(
        lambda w, h, xs: tl.vmap(f, (None, 0, None))(w, tl.stack([h, -h]), xs).prod(), ALL
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("reverse", "library_call"), [(False, False), (True, False), (True, True)])
def test_scan_matches_a_loop(transform, reverse, library_call):
    ours, theirs = (TRANSFORMS[transform](recurrence(loop, reverse, library_call)) for loop in (tl.scan, looped))
    assert_same(ours(W, H, XS), theirs(W, H, XS), 256)


def test_scan_takes_a_length_numbers_and_no_turns():
    assert tl.scan(lambda a, _: (a * 2, None), 1, None, length=10) == (1024, None)
    total, running = tl.scan(lambda a, x: (a + x, a), 0, np.float32([1, 2, 3]))
    assert (total.dtype, running.tolist()) == (np.float32, [0, 1, 3])
    assert tl.scan(lambda a, x: (a + x, x), 1.0, np.zeros(0))[0] == 1


def test_a_scans_program_does_not_grow_with_its_length():
    f = tl.grad(lambda w, h, xs: tl.scan(lambda h, x: (tl.tanh(w @ h + x), h), h, xs)[1].sum())
    assert len({repr(tl.capture(f, W, H, np.ones((length, 3)))).count("\n") for length in (50, 5000)}) == 1
    graph = tl.capture(f, W, H, tl.placeholder(("length", 3), float))
    assert_allclose(graph(W, H, XS), f(W, H, XS))


def test_scan_carries_what_its_body_writes_outside():
    calls = tl.zeros(1)
    _, draws = tl.scan(lambda a, _: (a, draw_uniform((), np.float64, calls.__iadd__(1).device)), tl.zeros(()), length=4)
    assert calls.tolist() == [4]
    assert len(set(draws.tolist())) == 4


@pytest.mark.parametrize(
    ("f", "kind", "text"),
    [
        (lambda a, x: (tl.stack([a, x]), x), TypeError, r"float64\(\) into float64\(2,\)"),
        (lambda a, x: a, TypeError, "pair"),
        (lambda a, x: (a if x > 0 else x, x), tl.TraceError, "tl.where"),
        (lambda a, x: (a + tl.ones(2)[x.astype(int)], x), IndexError, "index 2"),
    ],
)
def test_a_bad_scan_is_explained(f, kind, text):
    with pytest.raises(kind, match=text):
        tl.scan(f, np.float64(0), np.arange(4.0))


def test_scan_refuses_a_draw_that_every_turn_would_repeat():
    with pytest.raises(tl.TraceError, match="same random numbers"):
        tl.scan(lambda _, __: (None, tl.random.rand(2)), None, length=3)


def test_checkpoint_repeats_the_same_draws_and_not_the_side_effects():
    gradients, calls = [], []
    for wrap in (lambda f: f, tl.checkpoint):
        tl.manual_seed(3)
        w, x = tl.tensor(W, requires_grad=True), tl.tensor(XS, requires_grad=True)

        def block(x):
            calls.append(1)
            return tl.tanh(x @ w) * (draw_uniform(x.shape, x.dtype, x.device) < 0.7) + tl.random.rand(3)

        total = (wrap(block)(wrap(block)(x)) ** 2).sum()
        (first,) = tl.autograd.grad(total, w, create_graph=True)
        (first**2).sum().backward()
        gradients.append([total, first, w.grad, x.grad])
    assert_same(*gradients, 64)
    assert len(calls) == 4


def test_checkpoint_keeps_only_its_inputs():
    def block(x):
        for _ in range(10):
            x = tl.tanh(x)
        return x

    peaks = []
    for segment in (block, tl.checkpoint(block)):
        x = tl.ones(100_000, requires_grad=True)
        tracemalloc.start()
        y = x
        for _ in range(10):
            y = segment(y)
        y.sum().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] / 3


@tl.custom_vjp
def doubled_sine(x, scale):
    """Its stated slope in x is twice the true one, to tell which was used."""
    return tl.sin(x) * scale


doubled_sine.defvjp(
    lambda x, scale: (doubled_sine(x, scale), (tl.cos(x), x, scale)),
    lambda kept, g: (2 * g * kept[0] * kept[2], (g * tl.sin(kept[1])).sum()),
)


def test_a_custom_derivative_is_used_under_every_transform():
    def f(x, scale=3.0):
        return doubled_sine(x, scale).sum()

    slope = 6 * np.cos(H)
    for gradient in (tl.grad(f), tl.jit(tl.grad(f), strict=True), tl.grad(tl.jit(f, strict=True)), tl.jacobian(f)):
        assert_allclose([gradient(H), gradient(H)], [slope] * 2)
    assert_allclose(tl.jvp(f, (H,), (H,))[1], slope @ H)
    assert_allclose(tl.vmap(tl.grad(f))(XS), 6 * np.cos(XS))
    by_x, by_scale = tl.grad(lambda xs, scale: tl.vmap(f, (0, None))(xs, scale).sum(), (0, 1))(XS, 3.0)
    assert_allclose([*by_x.flat, by_scale], [*(6 * np.cos(XS)).flat, np.sin(XS).sum()])
    assert_allclose(tl.hessian(f)(H), np.diag(-6 * np.sin(H)))


def test_a_custom_vjp_may_leave_for_scipy():
    gamma = tl.custom_vjp(lambda x: scipy.special.gamma(np.asarray(x)))
    gamma.defvjp(lambda x: (y := gamma(x), y * scipy.special.digamma(np.asarray(x))), lambda slope, g: (g * slope,))
    assert tl.gradcheck(gamma, np.array([0.5, 3.0]))


def test_a_bad_custom_vjp_is_explained():
    outside = tl.tensor(1.0, requires_grad=True)
    for fun, bwd, kind, text in [
        (tl.sin, lambda _, g: (g[:1],), ValueError, r"\(1,\) as the gradient of float64\(3,\)"),
        (tl.sin, lambda _, g: g, TypeError, "tuple of 1"),
        (lambda x: x * outside, lambda _, g: (g,), RuntimeError, "pass that as an argument"),
    ]:
        f = tl.custom_vjp(fun)
        f.defvjp(lambda x: (fun(x), None), bwd)
        with pytest.raises(kind, match=text):
            tl.grad(lambda x: f(x).sum())(H)


@pytest.mark.parametrize("infer", [None, lambda x, y, power: (np.broadcast_shapes(x.shape, y.shape), x.dtype)])
def test_a_primitive_of_ones_own_differentiates_batches_and_compiles(infer):
    def vjp(g, out, x, y, power):
        return g * power * out / x, g * x**power

    scaled = tl.Primitive("scaled_power", infer=infer, vjp=vjp)
    with pytest.raises(NotImplementedError, match="no kernel on cpu"):
        scaled(H, H, power=3)
    tl.register_kernel(scaled, "cpu", lambda x, y, power: x**power * y)
    for transform in (tl.grad, tl.hessian, lambda f: tl.jit(tl.grad(f), strict=True)):
        ours = transform(lambda xs: tl.vmap(lambda x: scaled(x, tl.cos(x), power=3))(xs).sum())
        assert_same(ours(XS), transform(lambda xs: (xs**3 * tl.cos(xs)).sum())(XS), 64)


def test_a_custom_rule_behind_a_compiled_call_follows_its_state():
    factor, f = [2.0], tl.custom_vjp(tl.sin)
    f.defvjp(lambda x: (tl.sin(x), None), lambda _, g: (g * factor[0],))
    slope = tl.grad(tl.jit(f, strict=True))
    for factor[0] in (2.0, 3.0):
        assert slope(0.5) == factor[0]


@pytest.mark.parametrize(
    "bwd",
    [lambda x, g: (g.numpy() * np.cos(x.numpy()),), lambda x, g: (g.clip(-0.5, 0.5),)],
    ids=["leaves the tape", "is not linear"],
)
def test_forward_mode_refuses_a_rule_that_it_cannot_transpose(bwd):
    f = tl.custom_vjp(tl.sin)
    f.defvjp(lambda x: (tl.sin(x), x), bwd)
    for forward in (lambda x: tl.jvp(f, (x,), (x,)), tl.jacobian(lambda x: tl.tile(f(x) + x, 3))):
        with pytest.raises(RuntimeError, match="linear in its gradient"):
            forward(H)


def test_forward_mode_takes_a_rule_that_stops_the_gradient():
    f = tl.custom_vjp(tl.sin)
    f.defvjp(lambda x: (tl.sin(x), None), lambda _, g: (tl.zeros(g.shape),))
    assert_allclose(tl.jvp(lambda x: f(x) + 1j * x, (H,), (H,))[1], 1j * H)
