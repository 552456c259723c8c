"""What `grad` and `vmap` take and return, and how they nest."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import tensorlite as tl


def test_nests_argnums_and_aux():
    def loss(params, scale):
        return (params["w"] ** 2).sum() * scale, {"count": 2, "w": params["w"] + params["unused"][0]}

    given = {"w": np.array([1.0, 2.0]), "unused": (1.0,)}
    (value, aux), (slopes, by_scale) = tl.value_and_grad(loss, (0, 1), has_aux=True)(given, 3.0)
    assert (value, by_scale, slopes["unused"], aux["count"]) == (15, 5, (0,), 2)
    assert (type(value), type(slopes["w"]), type(aux["w"])) == (np.float64, np.ndarray, np.ndarray)
    assert_allclose(slopes["w"], [6, 12])


def test_scipy_minimizes_with_value_and_grad():
    def rosenbrock(x):
        return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    for f in (tl.value_and_grad(rosenbrock), tl.jit(tl.value_and_grad(rosenbrock), strict=True)):
        assert_allclose(scipy.optimize.minimize(f, np.zeros(4), jac=True).x, 1, atol=1e-5)


def test_nested_gradients_do_not_confuse_their_variables():
    assert tl.grad(lambda x: x * tl.grad(lambda y: x + y)(x))(1.0) == 1
    assert tl.grad(lambda x: x * tl.grad(lambda y: x * y)(2.0))(3.0) == 6
    assert_allclose(tl.grad(tl.grad(tl.grad(tl.sin)))(0.5), -np.cos(0.5))


def test_backward_flows_through_grad_to_what_it_closed_over():
    w = tl.tensor(2.0, requires_grad=True)
    slope = tl.grad(lambda x: w * w * x * x)(3.0)
    assert w.grad is None
    slope.backward()
    assert w.grad == 24


def test_create_graph_makes_a_gradient_differentiable():
    x = tl.tensor([2.0], requires_grad=True)
    (x**3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    first.sum().backward()
    assert (first.tolist(), x.grad.tolist()) == ([12], [12])


def test_grad_works_under_no_grad_and_leaves_its_argument_alone():
    def f(x):
        x *= x
        return x.sum()

    for x in (np.array([3.0]), tl.tensor([3.0], requires_grad=True)):
        with tl.no_grad():
            assert np.asarray(tl.grad(f)(x)).tolist() == [6]
        assert x.tolist() == [3]


def test_a_complex_gradient_points_uphill():
    assert_allclose(tl.grad(lambda z: abs(z) ** 2)(1 + 2j), 2 + 4j)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda: tl.grad(tl.sin)(np.ones(2)), RuntimeError, r"one real number.*\(2,\)"),
        (lambda: tl.grad(tl.sin)(1), TypeError, "float or complex"),
        (lambda: tl.grad(lambda x: (x, x))(1.0), TypeError, "has_aux"),
        (lambda: tl.grad(tl.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: tl.ones(1).backward(), RuntimeError, "requires_grad"),
        (lambda: tl.vmap(tl.add)(np.ones(2), np.ones(3)), ValueError, r"\[2, 3\]"),
        (lambda: tl.vmap(lambda x: x if x > 0 else -x)(np.ones(2)), tl.TraceError, r"test_grad_and_vmap.*tl\.where"),
    ],
)
def test_misuse_is_explained(call, kind, text):
    with pytest.raises(kind, match=text):
        call()


def test_vmap_nests_and_places_its_axes():
    a, b = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    product = tl.vmap(tl.vmap(tl.dot, (None, 1)), (0, None), out_axes=1)(a, b)
    assert_allclose(product, (a @ b).T)
    result = tl.vmap(lambda p: {"sum": p["x"] + p["y"], "y": p["y"]}, ({"x": 0, "y": None},))({"x": a, "y": 1.0})
    assert_allclose(result["y"], [1, 1])


def test_gradients_flow_through_vmap_except_where_they_are_stopped():
    w, x = tl.tensor(2.0, requires_grad=True), tl.tensor([1.0, 3.0], requires_grad=True)

    def f(x):
        with tl.no_grad():
            constant = x * w
        return constant * w + x.detach() * x

    tl.vmap(f)(x).sum().backward()
    assert (w.grad.item(), x.grad.tolist()) == (8, [1, 3])


def test_vmap_refuses_to_write_a_mapped_value_outside():
    total, calls = tl.zeros(1), tl.zeros(1)
    with pytest.raises(tl.TraceError, match="all examples share"):
        tl.vmap(lambda x: total.__iadd__(x))(np.ones((3, 1)))
    tl.vmap(lambda x: x + calls.__iadd__(1))(np.ones(3))
    assert (total.tolist(), calls.tolist()) == ([0], [1])


def test_per_example_gradients_are_off_the_tape_unless_something_outside_needs_one():
    w, xs = tl.ones(2), tl.ones((3, 2))
    each = tl.vmap(tl.grad(lambda w, x: (tl.exp(w) * x**2).sum()), (None, 0))
    assert not each(w, xs).requires_grad
    each(w, xs.requires_grad_()).sum().backward()
    assert np.allclose(xs.grad, 2 * np.e)


def test_an_error_under_vmap_speaks_of_one_example():
    with pytest.raises(ValueError, match=r"\(2,\) \(3,\)"):
        tl.vmap(lambda x: x + tl.ones(3))(tl.ones((5, 2)))


def test_a_tensor_that_leaks_out_of_vmap_cannot_be_used():
    leaked = []
    tl.vmap(lambda x: leaked.append(x * 2))(tl.ones(3))
    for use in (lambda x: x * 2, tl.sin, lambda x: tl.vmap(lambda y: x * y)(tl.ones(3))):
        with pytest.raises(tl.TraceError):
            use(leaked[0])


def test_writes_under_vmap_spare_the_argument_and_earlier_results():
    def f(x):
        x[0] = 5
        before = x.copy()
        kept = x[1:] * 1
        x[1] = 6
        x.T.reshape(-1)[0] = 7  # This reshape is a copy.
        x.reshape(-1)[1] = 8
        return before, kept, x

    xs = np.arange(12.0).reshape(2, 3, 2)
    given = tl.tensor(xs)
    for found, expected in zip(tl.vmap(f)(given), zip(*map(f, xs.copy()), strict=True), strict=True):
        assert found.tolist() == np.stack(expected).tolist()
    assert given.tolist() == xs.tolist()
