"""Modules, their containers and their state; initial values; clipping."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensorlite as tl
from tensorlite import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
        self.heads = [nn.Linear(2, 2, bias=False), nn.Linear(2, 1)]
        self.heads[0].weight = self.body[0].weight
        self.register_buffer("count", 0)
        self.register_buffer("scale", tl.ones(2, tl.float32), persistent=False)


def snapshot(model):
    return {name: values.tolist() for name, values in model.state_dict().items()}


def test_parameters_are_found_once_each_under_their_names():
    names = [name for name, _ in Tied().named_parameters()]
    assert names == ["body.0.weight", "body.0.bias", "heads.1.weight", "heads.1.bias"]


def test_parameters_are_found_in_nested_containers():
    model = nn.Module()
    model.grid = [[nn.Linear(1, 1, bias=False)], {"gain": nn.Parameter([1.0])}]
    model.grid.append(model.grid)
    assert set(dict(model.named_parameters())) == {"grid.0.0.weight", "grid.1.gain"}


def test_state_holds_persistent_buffers_and_every_name_of_a_tied_weight():
    model = Tied()
    assert list(dict(model.named_buffers())) == ["count", "scale"]
    assert list(model.state_dict()) == [
        *("count", "body.0.weight", "body.0.bias"),
        *("heads.0.weight", "heads.1.weight", "heads.1.bias"),
    ]


def test_loading_copies_into_the_same_tensors():
    source, model = Tied().double(), Tied()
    source.count += 3
    weight = model.body[0].weight
    assert model.load_state_dict(source.state_dict()) == ([], [])
    assert snapshot(model) == snapshot(source)
    assert weight is model.heads[0].weight and weight.requires_grad and weight.dtype == np.float32


def test_loading_a_models_own_state_under_swapped_names_swaps_it():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    before, state = snapshot(model), model.state_dict()
    model.load_state_dict({"0.weight": state["1.weight"], "1.weight": state["0.weight"]})
    assert snapshot(model) == {"0.weight": before["1.weight"], "1.weight": before["0.weight"]}


def test_a_state_that_does_not_fit_names_every_fault_and_changes_nothing():
    model, state = Tied(), Tied().state_dict()
    before = snapshot(model)
    del state["count"]
    state.update({"extra": np.ones(1), "heads.1.bias": np.ones(5), "body.0.bias": "text"})
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(state)
    for part in ("missing key 'count'", "unexpected key 'extra'", "heads.1.bias", "(5,)", "(1,)", "body.0.bias"):
        assert part in str(caught.value)
    assert snapshot(model) == before
    assert model.load_state_dict({"extra": 1, "count": 2}, strict=False).unexpected_keys == ["extra"]
    assert model.count == 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_keeps_tied_weights_tied_and_is_independent(duplicate):
    model = Tied()
    twin = duplicate(model)
    twin.body[0].weight.data[...] = 0
    twin.count += 1
    assert twin.heads[0].weight is twin.body[0].weight
    assert model.body[0].weight.any() and model.count == 0


def test_casting_reaches_floats_and_gradients_and_spares_integers():
    model = Tied()
    weight = model.body[0].weight
    model.body(np.ones(2)).sum().backward()
    model.double()
    assert model.body[0].weight is weight
    assert (weight.dtype, weight.grad.dtype, model.scale.dtype, model.count.dtype) == (float, float, float, int)
    assert model.to("cpu", dtype=np.float32).scale.dtype == np.float32
    with pytest.raises(TypeError, match="float or complex"):
        model.to(int)


def test_apply_visits_children_first_and_eval_respects_an_override():
    class Frozen(nn.ReLU):
        def train(self, mode=True):
            return super().train(False)

    model, visited = nn.Sequential(nn.Sequential(nn.Linear(1, 1)), Frozen()), []
    model.apply(visited.append).train()
    assert visited == [model[0][0], model[0], model[1], model]
    assert [module.training for module in visited] == [True, True, False, True]


def test_hooks_replace_arguments_and_outputs_until_removed_also_under_jit():
    layer, x = nn.ReLU(), tl.tensor([-1.0, 2.0])
    compiled = tl.jit(lambda x: layer(x), strict=True)
    assert compiled(x).tolist() == compiled(x).tolist() == [0, 2]
    before = layer.register_forward_pre_hook(lambda module, args: -args[0])
    with layer.register_forward_hook(lambda module, args, output: output + args[0]):
        assert layer(x).tolist() == compiled(x).tolist() == [2, -2]
    assert layer(x).tolist() == compiled(x).tolist() == [1, 0]
    before.remove()
    assert layer(x).tolist() == compiled(x).tolist() == [0, 2]


def test_containers_name_their_children_as_pytorchs_do():
    first, second = nn.Linear(1, 1), nn.Linear(1, 2)
    listed = nn.ModuleList([second])
    listed.insert(0, first)
    model = nn.ModuleDict({"all": listed, "named": nn.Sequential({"one": first, "two": first})})
    assert list(model.state_dict())[::2] == ["all.0.weight", "all.1.weight", "named.one.weight", "named.two.weight"]
    model.named.two = second
    assert model["named"](np.ones(1)).shape == (2,) and model.get_submodule("named.two") is second
    assert listed.pop(0) is first and list(listed.state_dict()) == ["0.weight", "0.bias"]
    with pytest.raises(TypeError, match="unpack"):
        nn.Sequential([first])


def test_repr_counts_parameters():
    assert repr(nn.Sequential(nn.Linear(100, 10), nn.ReLU())).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=100, out_features=10)  # 1,010 parameters",
        "  (1): ReLU()",
        ")  # 1,010 parameters",
    ]


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_uniform_, math.sqrt(2 / 900)),
        (lambda w: nn.init.xavier_normal_(w, nn.init.calculate_gain("tanh")), 5 / 3 * math.sqrt(2 / 900)),
        (nn.init.kaiming_uniform_, math.sqrt(2 / 300)),
        (lambda w: nn.init.kaiming_normal_(w, mode="fan_out", nonlinearity="relu"), math.sqrt(2 / 600)),
        (lambda w: nn.init.trunc_normal_(w, 0, 2), 2 * 0.53956),
    ],
)
def test_initial_values_have_the_stated_spread(fill, std):
    tl.manual_seed(0)
    weight = nn.Parameter(tl.zeros((200, 100, 3), tl.float32))
    assert fill(weight) is weight and weight.requires_grad
    assert_allclose(weight.numpy().std(), std, rtol=0.02)


def test_orthogonal_rows_are_orthonormal():
    rows = nn.init.orthogonal_(tl.empty((3, 2, 4)), 2).reshape(3, 8)
    assert_allclose(rows @ rows.T, 4 * np.eye(3), atol=1e-12)


@pytest.mark.parametrize(("order", "norm"), [(1, 19), (2, 13), (math.inf, 12)])
def test_clipping_scales_large_gradients_alone_also_when_compiled(order, norm):
    a, b = nn.Parameter([1.0, 1.0]), nn.Parameter(1.0)

    @tl.jit(strict=True)
    def clipped(size):
        a.grad = b.grad = None
        (size * (3 * a[0] - 4 * a[1] + 12 * b)).backward()
        return nn.utils.clip_grad_norm_([a, b], 2.0, order)

    for size in (1.0, 0.01, 5.0):
        assert_allclose(clipped(tl.tensor(size)), size * norm)
        assert_allclose([*a.grad.tolist(), b.grad.item()], np.multiply([3, -4, 12], min(size, 2 / norm)), rtol=1e-6)
    nn.utils.clip_grad_value_(a, 0.1)
    assert_array_equal(a.grad, [0.1, -0.1])


def test_parameters_go_to_a_vector_and_back():
    model = nn.Linear(2, 2)
    nn.utils.vector_to_parameters(np.arange(6), model.parameters())
    assert model.bias.tolist() == [4, 5]
    assert nn.utils.parameters_to_vector(model.parameters()).tolist() == list(range(6))
