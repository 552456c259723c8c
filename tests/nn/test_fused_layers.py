"""Large layers run as one compiled operation, and behave as their parts do."""

import re

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.ops import fusion
from tensorlite.primitives.calls import call
from tests.rig.oracles import assert_same, leaves, mix
from tests.rig.records import CASES, everyday, neural

F = tl.nn.functional
IN_SCIPY = [case for case in CASES if re.match(r"scipy.special.(.*softmax|logsumexp)", case.name)]
rng = np.random.default_rng(0)


@pytest.fixture
def both_ways(monkeypatch):
    """Check that a function gives the same with every layer fused as with none."""

    def check(function):
        monkeypatch.setattr(fusion, "FUSED", np.inf)
        expected = function()
        monkeypatch.setattr(fusion, "FUSED", 0)
        assert_same(function(), expected, ulps=64)

    return check


@pytest.mark.parametrize("case", neural.CASES + everyday.NEURAL + IN_SCIPY, ids=repr)
def test_values_layouts_and_gradients_are_those_of_the_parts(case, both_ways):
    def run():
        tl.manual_seed(0)
        inputs = [tl.tensor(x, requires_grad=x.dtype.kind == "f") for x in case.arrays()]
        results = leaves(case.call(tl, *inputs))
        if (total := mix(tl, results)).requires_grad:
            total.backward()
        return results, [x.flags.c_contiguous for x in results], [x.grad for x in inputs if x.grad is not None]

    both_ways(run)


def network(x, weight):
    return F.mish(F.layer_norm(F.elu(x), 4, weight))


def loss(x, weight):
    return F.smooth_l1_loss(network(x, weight), tl.ones_like(x))


@pytest.mark.parametrize(
    "transform",
    [
        lambda x, w: tl.jacobian(network, (0, 1))(x, w),
        lambda x, w: tl.hessian(loss)(x, w),
        lambda x, w: tl.jvp(network, (x, w), (x * x, w + 1)),
        lambda x, w: tl.grad(lambda w: (tl.grad(loss)(x, w) ** 2).sum())(w),
        lambda x, w: tl.vmap(tl.vjp(network, x, w)[1])(tl.stack([x, 2 * x])),
        lambda x, w: tl.jit(tl.vjp(network, x, w)[1])(x),
        lambda x, w: tl.grad(tl.checkpoint(loss))(x, w),
    ],
    ids=["jacobian", "hessian", "jvp", "grad of grad", "vmap of vjp", "jit of vjp", "checkpoint"],
)
@pytest.mark.filterwarnings("ignore::tensorlite.EagerFallbackWarning")
def test_transforms_go_through_a_fused_layer(transform, both_ways):
    x, w = tl.tensor(rng.normal(size=(3, 4))), tl.tensor(rng.normal(size=4))
    both_ways(lambda: transform(x, w))


def test_a_large_layer_is_one_node_in_which_left_out_elements_count_for_nothing():
    x = tl.tensor(rng.normal(size=(3000, 4)))
    x[0] = np.nan
    x.requires_grad_()
    y = network(x, tl.ones(4))
    assert y._value.node.parents[0].derivative.primitive is call
    y[1:].sum().backward()
    assert not x.grad[0].any()
    assert_same(x.grad[1:9], tl.grad(lambda x: network(x, tl.ones(4)).sum())(x[1:9].detach()), ulps=64)


def test_settings_that_keep_changing_or_hold_tensors_are_followed():
    x = tl.full(10_000, -1.0)
    assert [F.leaky_relu(x, slope)[0].item() for slope in np.linspace(2, 3, 3)] == [-2, -2.5, -3]
    scale = tl.tensor(2.0, requires_grad=True)
    F.layer_norm(tl.tile(tl.arange(2.0), (5000, 1)), 2, (1.0, scale), eps=0.0).sum().backward()
    assert scale.grad == 5000


def test_a_mistake_in_a_large_layer_gets_its_usual_error():
    with pytest.raises(IndexError, match="label 9"):
        F.cross_entropy(tl.zeros((3000, 4)), tl.full(3000, 9))
    with pytest.raises(ValueError, match="weight must have shape"):
        F.layer_norm(tl.zeros((3000, 4)), 4, tl.ones(3))
