"""The derivative transforms, alone and in random stacks, and the tools for finding a bad gradient."""

import contextlib
import inspect
import itertools
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.core.modes import current
from tests.rig.oracles import assert_same, finite_difference, plain

POINT = np.array([0.3, -0.7, 0.5])
DIRECTION = np.array([1.0, 0.5, -2.0])


def rewritten(x):
    y = x.copy()
    y[1:] *= tl.cos(y[:-1])
    y[[0, 0]] = x[1:] * x[0]
    return y


def scanned(x):
    return tl.scan(lambda a, each: (tl.sin(a + each), a * each), x[0], x)[1]


PARTS = [
    tl.sin,
    rewritten,
    scanned,
    lambda x: x * x[::-1] / 2,
    lambda x: tl.outer(x, x) @ x / 3,
    lambda x: tl.where(POINT > 0, x, tl.exp(-x * x)),
    lambda x: (tl.exp(1j * x) * x[0]).imag,
    lambda x: x - tl.tanh(x.sum()),
    tl.checkpoint(lambda x: tl.tanh(x) * x),
]


def differences(f, x):
    return np.stack([finite_difference(lambda x: f(x)[at], x, 1e-5) for at in range(3)])


# Each takes a function from 3 numbers to 3, and gives another; its oracle does the same without the transform.
STACKABLE = {
    "grad": (lambda f: tl.grad(lambda x: f(x) @ DIRECTION), lambda f: lambda x: DIRECTION @ differences(f, x)),
    "vjp": (lambda f: lambda x: tl.vjp(f, x)[1](x)[0], lambda f: lambda x: x @ differences(f, x)),
    "jvp": (lambda f: lambda x: tl.jvp(f, (x,), (x,))[1], lambda f: lambda x: differences(f, x) @ x),
    "jacobian": (lambda f: lambda x: tl.jacobian(f)(x).sum(1), lambda f: lambda x: differences(f, x).sum(1)),
    "vmap": (lambda f: lambda x: tl.vmap(f)(tl.stack([x, x / 2])).sum(0), lambda f: lambda x: f(x) + f(x / 2)),
    "jit": (lambda f: tl.jit(f, strict=True), lambda f: f),
    "checkpoint": (tl.checkpoint, lambda f: f),
}


@given(
    st.lists(st.sampled_from(PARTS), min_size=1, max_size=3),
    st.lists(st.sampled_from([*STACKABLE]), min_size=2, max_size=3),
)
def test_each_transform_of_a_random_stack_agrees_with_its_oracle(parts, stack):
    def f(x):
        for part in parts:
            x = part(x)
        return x

    for name in stack:
        transform, oracle = STACKABLE[name]
        expected = oracle(lambda x: plain(f(tl.tensor(x))))(POINT)
        following = transform(f)
        assert_allclose(plain(following(tl.tensor(POINT))), expected, rtol=1e-5, atol=1e-7)
        f = following


def test_jacobians_are_nested_like_results_and_then_arguments_in_either_mode():
    a, b = np.arange(6.0).reshape(2, 3), np.array([1.0, 2.0, 3.0])
    for copies in (1, 9):
        blocks = tl.jacobian(lambda a, b: {"y": tl.tile(a @ b, (copies, 1))}, (0, 1))(a, b)["y"]
        assert_allclose(blocks[0], np.broadcast_to(np.eye(2)[:, :, None] * b, (copies, 2, 2, 3)))
        assert_allclose(blocks[1], np.broadcast_to(a, (copies, 2, 3)))
    assert_allclose(tl.jacobian(lambda x: tl.exp(1j * x))(b), np.diag(1j * np.exp(1j * b)))


def test_hessian_and_hvp_of_a_quadratic():
    matrix = np.array([[2.0, 1.0, 0.0], [0.0, 3.0, 1.0], [4.0, 0.0, 1.0]])
    f = lambda x: x @ matrix @ x
    assert_allclose(tl.hessian(f)(POINT), matrix + matrix.T)
    for product in (tl.hvp(f, (POINT,), (DIRECTION,)), tl.hvp(f)(POINT, DIRECTION)):
        assert_allclose(product, (matrix + matrix.T) @ DIRECTION)


def test_a_module_is_a_nest_of_its_parameters():
    model = tl.nn.Sequential(tl.nn.Linear(3, 4), tl.nn.ReLU(), tl.nn.Linear(4, 1))
    xs = np.random.default_rng(0).normal(size=(5, 3))
    loss = lambda model, x: (model(x) ** 2).sum()
    with tl.no_grad():
        each = tl.vmap(tl.grad(loss), (None, 0))(model, xs)
        compiled = tl.jit(tl.grad(loss), strict=True)
        whole = [tl.grad(loss)(model, xs), compiled(model, xs), compiled(model, xs)]
    assert model[0].weight.grad is None
    loss(model, xs).backward()
    for gradients in (*(list(m.parameters()) for m in whole), [p.sum(0) for p in each.parameters()]):
        assert_same(gradients, [p.grad for p in model.parameters()], 16)


@pytest.mark.parametrize("name", ["grad", "vjp", "jvp", "jacobian", "per example", "shared"])
def test_backward_goes_on_through_a_derivative_to_what_its_function_closes_over(name):
    transform = {
        "per example": lambda f: STACKABLE["vmap"][0](STACKABLE["grad"][0](f)),
        "shared": lambda f: lambda x: tl.vmap(lambda s: s * STACKABLE["grad"][0](f)(x))(x).sum(0),
    }.get(name) or STACKABLE[name][0]

    def penalty(w):
        f = lambda x: tl.where(POINT > 0, tl.sqrt(x) * w, rewritten(x * w))
        first = transform(f)(tl.tensor(POINT))
        return (first * transform(f)(tl.tensor(POINT)) * f(tl.tensor(POINT))).sum() + first[0]

    w = tl.tensor(DIRECTION, requires_grad=True)
    with np.errstate(invalid="ignore"):
        penalty(w).backward()
        assert_allclose(w.grad, finite_difference(lambda w: plain(penalty(tl.tensor(w))), DIRECTION, 1e-6), rtol=1e-5)


def test_a_derivative_whose_function_is_used_up_says_so():
    w = tl.ones(3, requires_grad=True)
    value, slope = tl.value_and_grad(lambda x: tl.sin(x * w).sum())(POINT)
    value.backward()
    with pytest.raises(RuntimeError, match="used up"):
        slope.sum().backward()


def test_autograd_grad_reaches_inner_tensors_and_leaves_grad_alone():
    x, unused = tl.tensor([1.0, 2.0], requires_grad=True), tl.ones(1, requires_grad=True)
    y = x * x
    by_y, by_x = tl.autograd.grad(y * x, [y, x], tl.ones(2), create_graph=True)
    assert (by_y.tolist(), by_x.tolist(), x.grad) == ([1, 2], [3, 12], None)
    assert tl.autograd.grad((3 * y).sum(), y)[0].tolist() == [3, 3]
    assert tl.autograd.grad(by_x.sum(), x)[0].tolist() == [6, 12]
    with pytest.raises(RuntimeError, match="allow_unused"):
        tl.autograd.grad(x.sum(), unused)


def test_detect_anomaly_names_the_operation_and_the_line():
    x = tl.tensor([0.0, 1.0], requires_grad=True)
    line = inspect.currentframe().f_lineno
    with pytest.raises(FloatingPointError, match=rf"test_derivatives.py:{line + 2}: log "), tl.detect_anomaly():
        tl.log(x - 1)
    with tl.detect_anomaly():
        y = tl.sqrt(x)
        assert tl.grad(lambda x: tl.sqrt(x)[1])(np.array([0.0, 4.0])).tolist() == [0, 0.25]
        with pytest.raises(FloatingPointError, match=rf"test_derivatives.py:{line + 4}: the gradient of sqrt"):
            y.sum().backward()


def test_detect_anomaly_sees_into_vmap_and_scan():
    line = inspect.currentframe().f_lineno
    root, fall = (lambda x: tl.sqrt(x)), (lambda x, _: (tl.log(x), x))
    with tl.detect_anomaly():
        with pytest.raises(FloatingPointError, match=rf"test_derivatives.py:{line + 1}: the gradient of sqrt"):
            tl.vmap(tl.grad(root))(np.array([1.0, 0.0]))
        with pytest.raises(FloatingPointError, match=rf"test_derivatives.py:{line + 1}: log "):
            tl.scan(fall, 2.0, length=30)
        assert_allclose(tl.scan(fall, 9.0, length=2, reverse=True)[1], [np.log(9), 9])
    with pytest.raises(tl.TraceError, match="around the whole call"):
        tl.vmap(tl.detect_anomaly()(tl.log))(POINT)


def test_gradcheck_finds_a_wrong_rule():
    assert tl.gradcheck(lambda z, x, n: (z * tl.sin(x) ** n, x.sum()), (POINT * 1j + 1, np.float32(POINT), 2))
    wrong = tl.custom_vjp(tl.sin)
    wrong.defvjp(lambda x: (tl.sin(x), x), lambda x, g: (g * tl.cos(x) * (x < 0.4),))
    with pytest.raises(AssertionError, match=r"element 2 by element \(2,\)"):
        tl.gradcheck(wrong, POINT)


def test_an_interrupted_backward_changes_nothing_and_can_be_repeated():
    a, b = tl.ones(2, requires_grad=True), tl.ones(2, requires_grad=True)
    middle = a * 2
    total = (middle * b).sum()

    def interrupt(g):
        raise KeyboardInterrupt

    hook = middle.register_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        total.backward()
    assert (a.grad, b.grad, current().outer) == (None, None, None)
    hook.remove()
    total.backward()
    assert a.grad.tolist() == b.grad.tolist() == [2, 2]


def test_an_interrupt_at_any_call_in_backward_adds_to_every_grad_or_to_none():
    outcomes = set()
    for moment in itertools.count():
        a, b, c = leaves = [tl.ones(2, requires_grad=True) for _ in range(3)]
        a.grad, b.grad = tl.zeros(2), tl.zeros(2)
        total, events = (a * b * c)[0], itertools.count()

        def interrupt(frame, event, argument):
            if event in ("call", "c_return") and next(events) == moment:  # Where Python looks for signals.
                raise KeyboardInterrupt

        with np.errstate(all="warn"), contextlib.suppress(KeyboardInterrupt):
            sys.setprofile(interrupt)
            total.backward()
            sys.setprofile(None)
        outcomes.add(tuple([leaf.grad is not None and leaf.grad[0].item() == 1 for leaf in leaves]))
        assert current().outer is None
        if next(events) <= moment:
            break
    assert outcomes == {(False,) * 3, (True,) * 3}


def test_tangents_and_cotangents_are_matched_by_key_and_not_by_order():
    point, only_a = {"a": 1.0, "b": 1.0}, {"b": 0.0, "a": 1.0}
    f = lambda p: 2 * p["a"] ** 2 + 3 * p["b"] ** 2
    assert tl.jvp(f, (point,), (only_a,))[1] == 4
    assert tl.hvp(f, point, only_a) == {"a": 4, "b": 0}
    pullback = tl.vjp(lambda x: {"a": 2 * x, "b": 3 * x}, 1.0)[1]
    assert pullback(only_a) == (2,)
    for other in ({"a": 1.0, "c": 0.0}, (1.0, 0.0)):
        with pytest.raises(ValueError, match="nested like"):
            pullback(other)


def test_the_gradients_of_a_custom_rule_are_matched_by_key():
    f = tl.custom_vjp(lambda p, n: n * p["a"] + p["b"], nondiff_argnums=(-1,))
    f.defvjp(lambda p, n: (f(p, n), None), lambda n, _, g: ({"b": g, "a": n * g},))
    assert tl.grad(f, np.int64(0))({"a": 1.0, "b": 1.0}, 5) == {"a": 5, "b": 1}


def test_a_python_number_follows_the_arrays_in_an_elementwise_primitive():
    plus = tl.Primitive("plus", vjp=lambda g, out, x, y: g)
    tl.register_kernel(plus, "cpu", np.add)
    x = tl.ones(2, np.float32).requires_grad_()
    assert plus(x, 2.0).dtype == np.float32
    with pytest.raises(TypeError, match="1 gradients for 2 operands"):
        plus(x, x).sum().backward()


def test_a_derivative_of_nothing_is_refused_by_name():
    x = tl.ones(2).requires_grad_()
    for call, message in [
        (lambda: tl.jacobian(lambda x: ())(x), "one result"),
        (lambda: tl.gradcheck(lambda x: x > 0, x), "float or complex result"),
        (lambda: tl.autograd.grad(x.sum(), np.ones(2)), "input 0 does not"),
        (lambda: tl.autograd.grad([x.sum(), x.prod()], x, [None]), "1 grad_outputs for 2 outputs"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()
