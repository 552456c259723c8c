"""Modules, and the loss's options against plain NumPy."""

import copy
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
        self.heads = [nn.Linear(2, 2, bias=False), nn.Linear(2, 1)]
        self.heads[0].weight = self.body[0].weight


def test_parameters_are_found_once_each_under_their_names():
    names = [name for name, _ in Tied().named_parameters()]
    assert names == ["body.0.weight", "body.0.bias", "heads.1.weight", "heads.1.bias"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_keeps_tied_weights_tied_and_is_independent(duplicate):
    model = Tied()
    twin = duplicate(model)
    twin.body[0].weight.data[...] = 0
    assert twin.heads[0].weight is twin.body[0].weight
    assert model.body[0].weight.any()


def test_linear_has_pytorchs_layout_and_range_and_casts_its_input():
    layer = nn.Linear(100, 50)
    weight = layer.weight.numpy()
    assert (weight.shape, weight.dtype) == ((50, 100), np.float32)
    assert 0.099 < abs(weight).max() <= 0.1
    x = np.ones((2, 3, 100))
    assert layer(x).dtype == np.float32
    assert_allclose(layer.to(float)(x).numpy(), x @ weight.T + layer.bias.numpy())


def test_manual_seed_repeats_the_initial_weights():
    weights = []
    for seed in (1, 1, 2):
        tl.manual_seed(seed)
        weights.append(nn.Linear(2, 2).weight.tolist())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weight", [None, np.array([1.0, 2.0, 0.5])])
def test_cross_entropy_options(smoothing, weight):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)) * 400, np.array([2, -100, 0, 1])
    scale, counted = np.ones(3) if weight is None else weight, labels >= 0
    targets = (1 - smoothing) * np.eye(3)[labels * counted] + smoothing / 3
    each = -(scipy.special.log_softmax(logits, 1) * targets * scale).sum(1)

    def loss(target, reduction):
        return nn.functional.cross_entropy(logits, target, weight, reduction=reduction, label_smoothing=smoothing)

    assert_allclose(loss(labels, "none"), each * counted)
    assert_allclose(loss(labels, "sum"), each[counted].sum())
    assert_allclose(loss(labels, "mean"), each[counted].sum() / scale[labels[counted]].sum())
    assert_allclose(loss(np.eye(3)[labels * counted], "mean"), each.mean())
