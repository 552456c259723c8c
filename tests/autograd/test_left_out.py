"""An element that a selection leaves out contributes exactly 0, and no other 0 times inf does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 4.0, 0.0, 9.0])
KEEP = X > 0
DATA = np.array([[np.nan, 1.0], [1.0, 2.0], [np.inf, 0.0], [3.0, -1.0]])
ROOTS = np.array([0, 1 / 4, 0, 1 / 6])
CURVES = np.array([0, -1 / 32, 0, -1 / 108])


def overwritten(x):
    y = tl.sqrt(x)
    y[::2] = 5
    return y.sum()


def overwritten_through_a_view(x):
    y = tl.sqrt(x).reshape(2, 2).copy()
    y.T[0] = 5
    return y.sum()


def through_a_scan(x):
    return tl.scan(lambda total, each: (total, tl.sqrt(each)), 0.0, x)[1][KEEP].sum()


compiled_root = tl.jit(tl.sqrt, strict=True)

SELECTIONS = {
    "where": lambda x: tl.where(x > 0, tl.sqrt(x), 0).sum(),
    "mask": lambda x: tl.sqrt(x)[KEEP].sum(),
    "indices": lambda x: tl.sqrt(x)[[1, 3]].sum(),
    "slice": lambda x: tl.sqrt(x)[1::2].sum(),
    "elements": lambda x: (y := tl.sqrt(x))[1] + y[3],
    "overwrite": overwritten,
    "overwrite through a view": overwritten_through_a_view,
    "where=": lambda x: tl.sqrt(x).sum(where=KEEP),
    "ufunc where=": lambda x: tl.sqrt(x, out=tl.zeros(4), where=KEEP).sum(),
    "maximum": lambda x: tl.maximum(tl.sqrt(tl.maximum(x, 0)), 1).sum(),
    "clip": lambda x: tl.sqrt(abs(x)).clip(1.5, 5).sum(),
    "triu": lambda x: tl.triu(tl.sqrt(x)[np.array([[1, 3], [0, 1]])] * np.array([[1, 1], [1, 0]])).sum(),
    "rearrangements": lambda x: tl.concatenate([tl.sqrt(x).reshape(2, 2).T, tl.log(x)[None, :2]])[1].sum(),
    "sums": lambda x: (tl.sqrt(x).reshape(2, 2).sum(0) * 2)[1] / 2,
    "matmul": lambda x: (tl.ones((1, 2)) @ tl.sqrt(x).reshape(2, 2))[0, 1],
    "stacked matmul": lambda x: (tl.sqrt(x).reshape(4, 1, 1) @ tl.ones((1, 2)))[1::2, 0, 0].sum(),
    "compiled part": lambda x: compiled_root(x)[KEEP].sum(),
    "checkpoint": lambda x: tl.checkpoint(tl.sqrt)(x)[KEEP].sum(),
    "scan": through_a_scan,
}


def by_backward(f):
    def gradient(x):
        x = tl.tensor(x, requires_grad=True)
        f(x).backward()
        return x.grad.numpy()

    return gradient


@pytest.mark.parametrize("name", SELECTIONS)
def test_in_every_mode_and_at_second_order(name):
    f = SELECTIONS[name]
    for gradient in (by_backward(f), tl.grad(f), tl.jit(tl.grad(f), strict=True), tl.grad(tl.jit(f, strict=True))):
        gradient(abs(X) + 1)  # So that a trace without NaN comes first.
        assert_allclose(gradient(X), ROOTS)
    assert_allclose(tl.vmap(tl.grad(f))(X[None]), [ROOTS])
    assert_allclose(tl.jvp(f, (X,), (np.ones(4),))[1], ROOTS.sum())
    for hessian in (tl.hessian(f), tl.jit(tl.hessian(f), strict=True)):
        assert_allclose(hessian(X), np.diag(CURVES))
    assert_allclose(tl.hvp(f, X, np.ones(4)), CURVES)


def test_missing_rows_are_masked_after_a_product():
    def loss(w):
        return (tl.tanh(DATA @ w) ** 2)[KEEP].sum()

    w = np.array([[0.1, 0.2], [0.3, -0.1]])
    expected = tl.grad(lambda w: (tl.tanh(DATA[KEEP] @ w) ** 2).sum())(w)
    for gradient in (tl.grad(loss), tl.jit(tl.grad(loss), strict=True)):
        assert_allclose(gradient(w), expected)


def test_a_compiled_step_that_meets_a_left_out_nan_updates_once():
    w = tl.tensor(2.0, requires_grad=True)
    optimizer = tl.optim.SGD([w], lr=0.25)

    @tl.jit(strict=True)
    def step(observed):
        optimizer.zero_grad()
        tl.where(tl.isnan(observed), 0, (w - observed) ** 2).sum().backward()
        optimizer.step()

    for observed in ([2.0, 2.0], [1.0, np.nan], [np.nan, 1.0]):
        step(tl.tensor(observed))
    assert (w.item(), w.grad.item()) == (1.25, 1)


def test_distances_with_the_diagonal_overwritten():
    def energy(points):
        distances = tl.sqrt(((points[:, None] - points) ** 2).sum(-1))
        distances[[0, 1], [0, 1]] = np.inf
        return (1 / distances).sum()

    assert_allclose(tl.grad(energy)(np.array([[0.0, 0.0], [3.0, 4.0]])), np.array([[3, 4], [-3, -4]]) * 2 / 125)


def test_a_jacobian_keeps_one_bad_element_to_itself():
    for f in (tl.sqrt, lambda x: tl.sqrt(tl.concatenate([x, x]))):  # Reverse mode, and forward.
        np.testing.assert_array_equal(tl.jacobian(f)(np.array([0.0, 4.0]))[:2], [[np.inf, 0], [0, 0.25]])


def test_a_zero_that_no_selection_made_does_not_win():
    slope = tl.grad(lambda x: tl.where(True, tl.cbrt(x) ** 3, 0))(0.0)
    assert np.isnan(slope) or slope == 1
    assert tl.grad(tl.grad(lambda x: tl.where(True, tl.sin(x) ** 2, 0)))(0.0) == 2


def test_a_hook_is_called_once_and_sees_no_left_out_nan():
    x, seen = tl.tensor(X, requires_grad=True), []
    y = x * 1
    y.register_hook(lambda g: seen.append(g.tolist()) or 2 * g)
    total = tl.sqrt(y)[KEEP].sum()
    total.register_hook(lambda g: seen.append(g.item()))
    total.backward()
    assert seen == [1, ROOTS.tolist()]
    assert_allclose(x.grad, 2 * ROOTS)


F = tl.nn.functional
RNG = np.random.default_rng(0)
FILTERS, SAMPLES = RNG.normal(size=(2, 2, 3)), RNG.normal(size=(3, 2, 6))
LAYERS = {
    "conv": lambda x, w: F.conv1d(tl.tanh(F.conv1d(x, w, padding=1)), w, stride=2),
    "grouped conv": lambda x, w: F.conv1d(x * w[0, 0, 0], w[:, :1], groups=2),
    "transposed conv": lambda x, w: F.conv_transpose1d(tl.tanh(F.conv_transpose1d(x, w)), w, stride=2),
    "pooling": lambda x, w: F.avg_pool1d(tl.tanh(F.max_pool1d(F.conv1d(x, w), 2)), 2),
    "layer norm": lambda x, w: F.layer_norm(x * w.ravel()[:6], (6,), w.ravel()[6:]),
    "group norm": lambda x, w: F.group_norm(F.conv1d(x, w), 1),
    "attention": lambda x, w: F.scaled_dot_product_attention(x.mT @ w[0], x.mT @ w[1], x.mT @ w[0], is_causal=True),
    "cross attention": lambda x, w: F.scaled_dot_product_attention(x[:, :, :3] * w[0], w[1], w[0]),
    "solve": lambda x, w: tl.linalg.solve(x[:, :, :2] + w[0, :, :2], w[1]),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_sample_of_nan_that_the_loss_drops_is_as_good_as_absent(name):
    padded = np.insert(SAMPLES, 1, np.nan, axis=0)
    ours, theirs = (
        lambda w: tl.sin(LAYERS[name](tl.tensor(padded), w))[[0, 2, 3]].sum(),
        lambda w: tl.sin(LAYERS[name](tl.tensor(SAMPLES), w)).sum(),
    )
    for transform in (tl.grad, lambda f: tl.jit(tl.grad(f), strict=True), lambda f: lambda w: tl.hvp(f, w, w)):
        assert_allclose(transform(ours)(FILTERS), transform(theirs)(FILTERS), rtol=1e-9, atol=1e-12)


def test_the_padded_end_of_a_sequence_does_not_reach_a_convolutions_weights():
    def loss(w, x):
        return F.conv1d(tl.tanh(F.conv1d(x, w)), w)[..., :2].sum()

    padded = np.pad(SAMPLES, ((0, 0), (0, 0), (0, 4)), constant_values=np.nan)
    assert_allclose(tl.grad(loss)(FILTERS, padded), tl.grad(loss)(FILTERS, SAMPLES))


@pytest.mark.parametrize("name", SELECTIONS)
def test_masks_come_through_a_graph_that_was_freed_on_the_way(name, monkeypatch):
    monkeypatch.setattr("tensorlite.autograd.plain.LARGE", 0)
    monkeypatch.setattr("tensorlite.autograd.freeing._ENTRY", 0)

    def f(x):
        total = SELECTIONS[name](x)
        return F.relu(tl.log(tl.exp(total * tl.ones(4)))).mean()

    for gradient in (by_backward(f), tl.grad(f)):
        assert_allclose(gradient(X), ROOTS)


def test_a_large_network_leaves_out_what_relu_and_pooling_did_and_no_more():
    pixels = np.abs(RNG.normal(size=(16, 2, 4096))).round(1)  # With zeros, at which a root has an infinite slope.

    def loss(x, root):
        y = F.max_pool1d(F.relu(root(x) * 2 - 1), 2)
        return (tl.tanh(tl.tanh(y) * y) ** 2).sum()

    expected = tl.grad(loss)(pixels + 1e-9 * (pixels == 0), tl.sqrt)
    assert_allclose(tl.grad(loss)(pixels, tl.sqrt), expected)
    assert np.isnan(tl.grad(loss)(pixels, lambda x: tl.cbrt(x) ** 3 + 1)).any()


def test_later_factors_do_not_spoil_an_early_running_product():
    assert tl.grad(lambda x: tl.cumprod(x)[1])(np.array([2, 3, np.inf, np.nan])).tolist() == [3, 2, 0, 0]


def test_a_point_that_is_left_out_of_an_interpolation_contributes_nothing():
    x, knots, values = np.array([0.5, np.nan, 1.5]), np.arange(3.0), np.array([0.0, 2, 6])
    found = tl.grad(lambda *operands: np.nansum(np.interp(*operands)), (0, 1, 2))(x, knots, values)
    assert [each.tolist() for each in found] == [[2, 0, 4], [-1, -3, -2], [0.5, 1, 0.5]]
