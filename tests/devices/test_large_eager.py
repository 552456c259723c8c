"""The paths that eager kernels take only for large arrays."""

import itertools

import numpy as np
import pytest
import scipy.special

import tensorlite as tl
from tensorlite.devices.cpu import llvm
from tensorlite.graph import eager_fusion
from tests.rig.oracles import assert_same

F = tl.nn.functional
PROGRAMS = {
    "pairs": (lambda x: tl.exp(-((x[:, None] - x) ** 2).sum(-1)) / 3.5, [(301, 3)]),
    "broadcasts": (lambda x, m, s: tl.tanh((x[:, None] - m) * s).max(-1), [(2001, 5), (7, 5), (5,)]),
    "columns first": (lambda x, y: tl.sqrt(abs(x.T * y.T) + 1).sum(0), [(601, 457), (601, 457)]),
    "layers": (
        lambda x, w, b: F.log_softmax(F.layer_norm(F.gelu(x @ w + b), (131,))),
        [(3, 67, 45), (45, 131), (131,)],
    ),
    "selections": (lambda x, y: tl.where(x > y, F.relu(x), 0) + tl.maximum(x, y) ** 1.0, [(301, 233), (233,)]),
    "images": (lambda x, w: F.max_pool2d(F.conv2d(x, w, None, 2, 1), 3, 2), [(5, 6, 47, 43), (19, 6, 3, 3)]),
    "depthwise": (lambda x, w: F.avg_pool2d(F.conv2d(x, w, groups=9), 3, 2, 1), [(5, 9, 47, 43), (9, 1, 3, 2)]),
    "elementary": (lambda x, y: tl.arctan2(tl.log1p(tl.cosh(x)), tl.logaddexp(x, y)), [(301, 233), (233,)]),
    "powers": (
        lambda x: (x * x + 0.5) ** -1.5 + x**3 + (x % (1 + abs(x[0]))) + tl.linalg.norm(x, axis=0),
        [(301, 233)],
    ),
    "rows": (lambda table: table[np.arange(999) ** 2 % 301] * 1.5, [(301, 33)]),
    "attention": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), [(3, 171, 9)] * 3),
    "factors": (
        lambda x, b: tl.scipy.linalg.solve_triangular(tl.linalg.cholesky(x @ x.T + 99 * tl.eye(131)), b, lower=True),
        [(131, 131), (131, 2)],
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_native_kernels_give_the_values_and_gradients_of_numpys(name, monkeypatch):
    function, shapes = PROGRAMS[name]
    arrays = [np.random.default_rng(seed).normal(size=shape) for seed, shape in enumerate(shapes)]
    both = tl.value_and_grad(lambda *xs: (tl.sin(y := function(*xs)).sum(), y), range(len(arrays)), has_aux=True)
    loads = []
    monkeypatch.setattr(llvm, "load_steps", lambda steps, load=llvm.load_steps: loads.append(steps) or load(steps))
    native = both(*arrays)
    monkeypatch.setattr("tensorlite.graph.eager_fusion.fused", lambda *arguments: None)
    assert loads
    assert_same(native, both(*arrays), 2000)


@pytest.mark.parametrize("name", ["fft", "ifft2", "rfft", "irfft"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_fourier_transforms_are_numpys(name, dtype):
    x = np.random.default_rng(0).normal(size=(301, 240)).astype(dtype)
    assert_same(
        getattr(tl.fft, name)(tl.tensor(x, requires_grad=True), norm="ortho"),
        getattr(np.fft, name)(x, norm="ortho"),
        16,
    )


def test_without_gradients_large_arrays_get_numpys_bits():
    x = np.random.default_rng(0).normal(size=(600, 500))
    t = tl.tensor(x)
    assert_same([tl.exp(t), t @ t.T, t.sum(), t - t[0]], [np.exp(x), x @ x.T, x.sum(), x - x[0]])


def test_a_native_result_is_laid_out_and_warns_as_numpys():
    x = np.asfortranarray(np.ones((600, 500)))
    assert tl.log(tl.tensor(x, requires_grad=True)).strides == np.log(x).strides
    x[7, 7] = 0
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        tl.log(tl.tensor(x, requires_grad=True))
    with pytest.raises(ValueError, match="broadcast"):
        tl.tensor(x, requires_grad=True) + tl.ones((500, 600))


def test_once_shapes_keep_changing_only_those_that_recur_are_planned(monkeypatch):
    plans = []
    monkeypatch.setattr(eager_fusion, "_shapes_seen", itertools.count(eager_fusion.FREE_PLANS - 1))
    monkeypatch.setattr(
        eager_fusion, "_build", lambda *key, build=eager_fusion._build: plans.append(key) or build(*key)
    )
    for size in [20_001, 20_002, 20_003, *[20_004] * 30]:
        assert_same(F.sigmoid(tl.zeros(size)), np.full(size, 0.5))
    assert [kinds[0][0] for _, _, kinds, _ in plans] == [(20_001,), (20_004,)]


def test_another_size_uses_the_same_code(monkeypatch):
    def run(rows):
        x, w = tl.ones((rows, 160), requires_grad=True), tl.ones((160, 96), requires_grad=True)
        F.gelu(x @ w).sum().backward()

    run(24 * 47)
    monkeypatch.setattr(llvm, "load", None)
    run(24 * 53)


def test_a_fused_formula_gives_the_same_values():
    x = np.linspace(-40, 40, 3 * 33_333).reshape(3, -1)
    assert_same(tl.nn.functional.gelu(x), x * scipy.special.ndtr(x), 4)


def test_adding_many_rows_matches_numpy_and_checks_first():
    rng = np.random.default_rng(0)
    rows, values = rng.integers(-7, 7, (5, 9)), rng.normal(size=(9, 1, 4))
    ours, theirs = tl.zeros((7, 3, 4)), np.zeros((7, 3, 4))
    for target in (ours, theirs):
        np.add.at(target, rows, values)
    with pytest.raises(IndexError, match="out of bounds"):
        np.add.at(ours, rows + 1 + (rows > 0), values)
    assert_same(ours, theirs)


@pytest.mark.parametrize("side", [4, 80])
def test_images_have_one_layout_whatever_their_size(side):
    images = F.conv2d(tl.ones((4, 5, side, side)), tl.ones((6, 5, 3, 3)), padding=1)
    assert all(x.transpose(0, 2, 3, 1).flags.c_contiguous for x in (images, F.max_pool2d(images, 2)))
