"""The optimizers against their published rules, written in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl

START = np.array([1.0, -2.0, 0.5])


def train(optimizer_type, **settings):
    w = tl.tensor(START, requires_grad=True)
    optimizer = optimizer_type([w], lr=0.1, **settings)
    for _ in range(20):
        optimizer.zero_grad()
        tl.sin(w).sum().backward()
        optimizer.step()
    return w.numpy()


@pytest.mark.parametrize(("momentum", "dampening", "nesterov"), [(0, 0, False), (0.9, 0.3, False), (0.9, 0, True)])
def test_sgd(momentum, dampening, nesterov):
    w, velocity = START, None
    for _ in range(20):
        g = np.cos(w) + 0.01 * w
        velocity = g if velocity is None else momentum * velocity + (1 - dampening) * g
        w = w - 0.1 * (g + momentum * velocity if nesterov else velocity)
    assert_allclose(
        train(tl.optim.SGD, momentum=momentum, dampening=dampening, nesterov=nesterov, weight_decay=0.01), w
    )


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam(amsgrad):
    w, m, v, peak = START, 0, 0, 0
    for t in range(1, 21):
        g = -np.cos(w) + 0.01 * w
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        peak = np.maximum(peak, v) if amsgrad else v
        w = w - 0.1 * m / (1 - 0.8**t) / (np.sqrt(peak / (1 - 0.9**t)) + 1e-3)
    settings = {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.01, "maximize": True}
    assert_allclose(train(tl.optim.Adam, amsgrad=amsgrad, **settings), w)


def test_groups_have_their_own_settings_and_unused_parameters_rest():
    a, b, unused = (tl.ones(1, requires_grad=True) for _ in range(3))
    optimizer = tl.optim.SGD([{"params": [a, unused]}, {"params": b, "lr": 0.5}], lr=0.25)
    optimizer.step(lambda: (a + b).backward())
    assert [a.item(), b.item(), unused.item()] == [0.75, 0.5, 1]


def test_bad_parameters_and_settings_are_refused():
    w = tl.ones(1, requires_grad=True)
    for params, settings, text in [
        ([], {}, "no param"),
        ([w * 2], {}, "leaves"),
        ([w, w], {}, "once"),
        ([w], {"lr": -1}, "lr"),
    ]:
        with pytest.raises(ValueError, match=text):
            tl.optim.Adam(params, **settings)
