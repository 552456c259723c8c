"""Layers and losses against plain NumPy."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn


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
