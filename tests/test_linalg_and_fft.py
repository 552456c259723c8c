"""The public surface of `tl.linalg` and `tl.fft`, and gradients at the points where formulas break down."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tests.rig.oracles import assert_gradient, assert_same, compiled_call, finite_difference, mix

la = tl.linalg
rng = np.random.default_rng(0)
ROTATION = np.linalg.qr(rng.normal(size=(3, 3))).Q
REPEATED = [np.eye(3), ROTATION @ np.diag([1.0, 1.0, 3.0]) @ ROTATION.T]


@pytest.mark.parametrize("part", ["linalg", "fft"])
def test_every_name_has_numpys_signature(part):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(None if each.kind is each.POSITIONAL_ONLY else each.name, each.kind, each.default) for each in found]

    ours, theirs = getattr(tl, part), getattr(np, part)
    assert sorted(ours.__all__) == sorted(theirs.__all__)
    for name in set(ours.__all__) - {"LinAlgError"}:
        of_the_array_api = [("dtype", inspect.Parameter.KEYWORD_ONLY, None)] if name.endswith("freq") else []
        assert parameters(getattr(ours, name)) == parameters(getattr(theirs, name)) + of_the_array_api, name


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies_take_a_dtype(name):
    assert_same(getattr(tl.fft, name)(5, dtype=np.float32), getattr(np.fft, name)(5).astype(np.float32))


def test_numpys_functions_dispatch_in_a_fresh_process_without_scipy():
    code = (
        "import sys, numpy as np, tensorlite as tl\n"
        "g = tl.grad(lambda a: np.linalg.det(a) + np.fft.fft(a).real.sum())(np.eye(2))\n"
        "assert g.tolist() == [[3, 0], [2, 1]] and 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "a", [[[1.0, 2], [2, 4]], np.zeros((2, 2)), [[0.0]], np.arange(9.0).reshape(3, 3), np.outer([1j, 2, 3], [1, 1j, 2])]
)
def test_det_of_a_singular_matrix_has_two_right_derivatives(a):
    a = np.array(a)
    first = tl.grad(lambda a: la.det(a).real)
    assert_gradient(first(a), lambda a: np.linalg.det(a).real, a)
    assert_gradient(tl.grad(lambda a: mix(tl, first(a)))(a), lambda a: mix(np, first(a)), a)


def test_the_third_derivative_of_det_is_right_or_nan():
    second = tl.grad(lambda a: mix(tl, tl.grad(la.det)(a)))
    third, a = tl.grad(lambda a: mix(tl, second(a))), rng.normal(size=(3, 3))
    assert_gradient(third(a), lambda a: mix(np, second(a)), a)
    assert np.isnan(third(np.diag([1, 1, 1e-12]))).all()


def test_cholesky_gives_a_symmetric_matrix_a_symmetric_gradient():
    gradient = tl.grad(lambda a: 2 * tl.log(tl.diag(la.cholesky(a))).sum())(np.array([[2.0, 1], [1, 2]]))
    assert_allclose(gradient, np.array([[2, -1], [-1, 2]]) / 3)


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh"])
def test_a_triangle_that_stands_for_a_matrix_gets_the_whole_gradient(name):
    f, a = lambda xp, a: mix(xp, getattr(xp.linalg, name)(xp.tril(a))), np.array([[2.0, 1], [1, 3]])
    assert_gradient(tl.grad(lambda a: f(tl, a))(a), lambda a: f(np, a), a)


@pytest.mark.parametrize(
    ("shape", "ord"),
    [*((3, p) for p in (None, 1, 3, 0.5, np.inf)), *(((2, 2), p) for p in (None, "nuc", 2, -2, 1, np.inf))],
)
@pytest.mark.parametrize("dtype", [float, complex])
def test_the_slope_of_a_norm_is_zero_where_the_norm_is(shape, ord, dtype):
    assert not tl.grad(lambda x: la.norm(x, ord) + la.norm(x, ord) ** 2)(np.zeros(shape, dtype)).any()


def through_eigh(function):
    def f(xp, a):
        w, v = xp.linalg.eigh((a + a.T) / 2)
        return ((v * function(xp, w)) @ v.T)[0, 1]

    return f


def through_svd(power):
    def f(xp, a):
        u, s, vh = xp.linalg.svd(a, full_matrices=False)
        return ((u * s**power) @ vh)[0, 1]

    return f


def through_eig(xp, a):
    w, v = xp.linalg.eig(a)
    return ((v * w) @ xp.linalg.inv(v))[0, 1].real


@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize(
    "f",
    [
        through_eigh(lambda xp, w: xp.sqrt(w)),
        through_eigh(lambda xp, w: xp.log(w)),  # At the identity, every cotangent is 0.
        through_svd(0),
        through_svd(1),
        through_eig,
    ],
)
def test_vectors_of_repeated_values_give_nan(f, a):
    assert np.isnan(tl.grad(lambda a: f(tl, a))(a)).all()


@pytest.mark.parametrize("a", REPEATED)
@pytest.mark.parametrize(
    "f",
    [
        lambda xp, a: xp.log(xp.linalg.eigvalsh((a + a.T) / 2)).sum(),
        lambda xp, a: (xp.linalg.eigh((a + a.T) / 2).eigenvalues ** 3).sum(),
        lambda xp, a: (xp.linalg.svd(a).S ** 3).sum() + xp.linalg.norm(a, "nuc"),
        lambda xp, a: mix(xp, xp.linalg.pinv(a, 1e-8)),
        lambda xp, a: (xp.linalg.eigvals(a) ** 2).sum().real,
        lambda xp, a: mix(xp, xp.linalg.pinv(a)) + mix(xp, xp.linalg.lstsq(a, a[0])[0]),
    ],
)
def test_repeated_values_alone_have_a_gradient(f, a):
    assert_gradient(tl.grad(lambda a: f(tl, a))(a), lambda a: f(np, a), a)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (lambda a: la.eigvals(a).sum().real, ROTATION @ np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 3]]) @ ROTATION.T),
        (lambda a: mix(tl, la.qr(a)), np.arange(1.0, 10).reshape(3, 3) / 7),
        (lambda a: mix(tl, la.svd(a)), rng.normal(size=(4, 2))),
        (lambda a: mix(tl, la.svd(a, full_matrices=False)), np.outer([1.0, 2, 3], [1, 2])),
    ],
    ids=["defective", "dependent columns", "arbitrary basis", "vector of a zero singular value"],
)
def test_a_derivative_that_does_not_exist_is_nan(f, a):
    assert np.isnan(tl.grad(f)(a)).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, a: xp.linalg.eigh(a @ a.T).eigenvectors[:, -1] ** 2,
        lambda xp, a: xp.linalg.svd(a).U[:, :1] ** 2,
        lambda xp, a: xp.linalg.svd(a + 0j, full_matrices=False).Vh[0] ** 2,
        lambda xp, a: xp.linalg.pinv(a, 1e-3),
    ],
)
def test_repeated_values_do_no_harm_if_their_vectors_are_left_out(f):
    a, gradient = np.outer([1.0, 2, 3, 1], [2, 1, 3]), tl.grad(lambda a: mix(tl, f(tl, a)))
    assert_gradient(gradient(a), lambda a: mix(np, f(np, a)), a)
    assert_same(compiled_call(gradient, tl.tensor(a)), gradient(a), 64)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [la.det, la.inv, tl.fft.fft2])
def test_a_matrix_whose_result_is_left_out_gets_no_gradient_whatever_it_holds(f):
    stack = np.array([np.eye(2), np.full((2, 2), np.nan)])
    assert_same(
        tl.grad(lambda a: mix(tl, f(a)[0]))(stack),
        np.array([tl.grad(lambda a: mix(tl, f(a)))(stack[0]), np.zeros((2, 2))]),
    )


@pytest.mark.parametrize("shape", [(8, 2), (4, 3), (3, 3), (3, 4), (2, 8)])
def test_the_gradient_of_complex_singular_vectors_follows_lapacks_phases(shape):
    f, a = lambda xp, a: mix(xp, xp.linalg.svd(a, False)), rng.normal(size=shape) + 1j * rng.normal(size=shape)
    assert_gradient(tl.grad(lambda a: f(tl, a))(a), lambda a: f(np, a), a)


def test_a_real_matrix_with_complex_eigenvectors_has_a_gradient():
    f, a = lambda xp, a: mix(xp, xp.linalg.eig(a)), np.array([[0.2, -1, 0], [2, 0.1, 0.3], [0.5, 0, 3]])
    assert_gradient(tl.grad(lambda a: f(tl, a))(a), lambda a: f(np, a), a)


def test_pinv_of_a_deficient_matrix_differentiates_at_constant_rank():
    left, right = rng.normal(size=(4, 2)), rng.normal(size=(2, 3))
    f = lambda xp, left: mix(xp, xp.linalg.pinv(left @ right, rtol=None))
    assert_allclose(tl.grad(lambda x: f(tl, x))(left), finite_difference(lambda x: f(np, x), left), atol=1e-6)


def test_lstsq_reports_no_residuals_for_a_deficient_matrix():
    a, b = np.outer([1.0, 2, 3], [1, 2]), np.array([1.0, 0, 2])
    assert_same(la.lstsq(a, b), np.linalg.lstsq(a, b), 16)


@pytest.mark.parametrize("p", [None, 1, "fro"])
def test_cond_of_a_singular_matrix_is_infinite(p):
    stack = np.array([np.zeros((2, 2)), np.diag([1.0, 2])])
    assert_same(la.cond(stack, p), np.linalg.cond(stack, p), 4)


@pytest.mark.parametrize("f", [la.inv, la.cholesky, lambda a: la.solve(a, a)])
def test_a_singular_matrix_raises_eagerly_and_compiled(f):
    compiled = tl.jit(f)
    for _ in range(2):
        compiled(tl.eye(2))
    for each in (f, compiled):
        with pytest.raises(np.linalg.LinAlgError):
            each(tl.zeros((2, 2)))


@pytest.mark.parametrize("f", [la.svd, la.pinv, lambda a: la.lstsq(a, a[1]), tl.grad(lambda a: la.norm(a, "nuc"))])
def test_singular_vectors_of_an_infinite_matrix_raise_rather_than_hang(f):
    with pytest.raises(np.linalg.LinAlgError):
        f(np.array([[np.inf, 1, 2], [3, 4, 5], [6, 7, 9]]))


def test_integers_become_doubles_and_halves_are_refused():
    a = np.array([[2, 1], [1, 3]], np.int8)
    assert_same(la.solve(a, np.ones(2, np.float32)), np.linalg.solve(a, np.ones(2, np.float32)))
    assert_same([tl.fft.fft(a), la.norm(a)], [np.fft.fft(a), np.linalg.norm(a)], 4)
    with pytest.raises(TypeError, match="float16"):
        la.inv(a.astype(np.float16))
