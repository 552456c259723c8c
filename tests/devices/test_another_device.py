"""A device defined outside the package gets gradients, transfers and clear errors for its few lines."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.core.device import Device
from tensorlite.primitives.kernels import array_kernels


class Annex(Device):
    from_host = to_host = staticmethod(np.array)
    empty = staticmethod(np.empty)


ANNEX = Annex("annex:0", array_kernels(np, np.array), np)


def test_gradients_flow_back_across_a_transfer():
    x = tl.tensor([1.0, 2.0], requires_grad=True)
    y = x.to(ANNEX) ** 2 * np.array([1.0, 3.0])
    y[1:].sum().backward()
    assert repr(y) == "tensor([ 1., 12.], device='annex:0', requires_grad=True)"
    assert (x.grad.tolist(), x.grad.device) == ([0, 12], "cpu")


def test_a_block_chooses_the_device_and_mixing_is_an_error():
    with ANNEX:
        x = tl.ones(2)
    with pytest.raises(RuntimeError, match=r"add got Tensors on annex:0 and on cpu"):
        x + tl.ones(2)


def test_a_model_trains_there_eagerly_since_it_cannot_compile():
    model = tl.nn.Linear(2, 3)
    optimizer = tl.optim.Adam(model.parameters(), lr=0.1)
    model.to(ANNEX)

    @tl.jit
    def step(x):
        optimizer.zero_grad()
        loss = tl.nn.functional.cross_entropy(model(x), [0, 2])
        loss.backward()
        optimizer.step()
        return loss

    with pytest.warns(tl.EagerFallbackWarning):
        losses = [step(tl.eye(2, device=ANNEX)).item() for _ in range(30)]
    assert losses[-1] < losses[0] / 10
