"""Convolution, pooling and attention on inputs large enough to be cut into pieces, and the memory that they take."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.nn import functional as F
from tensorlite.ops.neural.attention import attention_with_weights
from tests.rig.oracles import assert_gradient, assert_same, mix
from tests.rig.records.neural import attention, conv2d, windows


def normals(*shapes, dtype=float):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


def peak_bytes(f, *arrays):
    """Return the most memory that a forward and a backward pass hold at once."""
    inputs = [tl.tensor(array, requires_grad=True) for array in arrays]
    tracemalloc.start()
    try:
        f(*inputs).sum().backward()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_convolution_of_several_runs_of_images_and_its_adjoints_agree_with_the_definition():
    x, w, dx, dw, g = normals(*[(11, 8, 40, 40), (2, 8, 3, 3)] * 2, (11, 2, 40, 40))
    assert_allclose(F.conv2d(x, w, padding=1), conv2d(x, w, padding=(1, 1)), atol=1e-12)
    of_x, of_w = tl.grad(lambda x, w: (F.conv2d(x, w, padding=1) * g).sum(), (0, 1))(x, w)
    assert_allclose(np.vdot(of_x, dx), np.vdot(g, conv2d(dx, w, padding=(1, 1))))
    assert_allclose(np.vdot(of_w, dw), np.vdot(g, conv2d(x, dw, padding=(1, 1))))


def test_the_numpy_convolutions_workspace_does_not_grow_with_the_batch(monkeypatch):
    monkeypatch.setattr("tensorlite.graph.eager_fusion.fused", lambda *arguments: None)

    def workspace(batch):
        x, w = normals((batch, 4, 32, 32), (1, 4, 5, 5), dtype=np.float32)
        return peak_bytes(F.conv2d, x, w) - 2 * x.nbytes  # Unfolding all of it would take 19 times its size.

    assert workspace(128) <= workspace(16)


def test_max_pooling_of_many_planes_keeps_nans_and_gives_ties_to_the_first():
    (x,) = normals((3, 30, 64, 64))
    x[2, 29, 5, 5] = np.nan
    values, indices = F.max_pool2d(x, 3, 2, 1, return_indices=True)
    assert_same(values, windows(x, (3, 3), (2, 2), (1, 1), fill=-np.inf).max((-2, -1)))
    assert_same(values.ravel(), np.take_along_axis(x.reshape(90, -1), indices.numpy().reshape(90, -1), 1).ravel())
    assert tl.grad(lambda x: F.max_pool1d(x, 3).sum())(np.ones((1, 3))).tolist() == [[1, 0, 0]]


def test_what_max_pooling_leaves_out_contributes_nothing():
    gradient = tl.grad(lambda x: F.max_pool1d(tl.sqrt(x), 2).sum())(np.array([[0.0, 4.0]]))
    assert gradient.tolist() == [[0, 0.25]]


@pytest.mark.parametrize("dropout", [0, 0.3])
@pytest.mark.parametrize(("queries", "keys", "causal"), [(150, 600, False), (300, 140, True), (140, 300, True)])
def test_attention_in_blocks_agrees_with_whole_matrices(queries, keys, causal, dropout):
    *qkv, bias = normals((2, 2, queries, 4), (2, 2, keys, 4), (2, 2, keys, 3), (2, 1, 1, keys))

    def with_gradients(attend):
        tl.manual_seed(0)
        return tl.value_and_grad(lambda *qkv: mix(tl, attend(*qkv, bias, dropout, causal)), (0, 1, 2))(*qkv)

    whole = with_gradients(lambda *arguments: attention_with_weights(*arguments)[0])
    assert_same(with_gradients(F.scaled_dot_product_attention), whole, 1000)
    assert_same(F.scaled_dot_product_attention(*qkv, bias, is_causal=causal), attention(*qkv, bias, causal), 64)


def test_attention_with_dropout_has_the_right_mean_and_second_derivatives():
    arrays = normals((4, 2), (5, 2), (5, 3), (4, 5))

    def loss(*arrays):
        tl.manual_seed(0)
        return mix(tl, F.scaled_dot_product_attention(*arrays, dropout_p=0.4))

    def of_gradients(*arrays):
        return mix(tl, tl.grad(loss, (0, 1, 2, 3))(*map(tl.asarray, arrays)))

    for at, gradient in enumerate(tl.grad(of_gradients, (0, 1, 2, 3))(*arrays)):
        assert_gradient(gradient, lambda x: of_gradients(*arrays[:at], x, *arrays[at + 1 :]).item(), arrays[at])
    spared = F.scaled_dot_product_attention(np.zeros((200, 1)), np.zeros((100, 1)), np.eye(100), dropout_p=0.4) * 60
    assert_allclose(np.unique(spared.numpy()), [0, 1])
    assert abs(spared.mean() - 0.6) < 0.02 and spared.mean(0).std() < 0.05


def test_a_query_that_may_see_no_key_gets_zeros_and_no_gradient():
    q, k, v = (tl.tensor(array, requires_grad=True) for array in normals((2, 3), (4, 3), (4, 3)))
    output = F.scaled_dot_product_attention(q, k, v, np.array([[False], [True]]))
    output.sum().backward()
    assert not output[0].any() and not q.grad[0].any() and np.isfinite(k.grad).all()


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_attentions_memory_is_linear_in_the_length(dropout):
    def peak(length):
        visible = np.arange(length) < length - 3
        attend = lambda *qkv: F.scaled_dot_product_attention(*qkv, visible, dropout, is_causal=True)
        return peak_bytes(attend, *normals(*[(length, 8)] * 3, dtype=np.float32))

    assert peak(2048) < 4.5 * peak(512)
