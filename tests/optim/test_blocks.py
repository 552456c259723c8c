"""A large parameter is updated in blocks, to the same values."""

import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same


@pytest.mark.parametrize("make", [tl.optim.Adam, tl.optim.RMSprop, lambda params: tl.optim.SGD(params, momentum=0.9)])
def test_blocks_get_what_separate_parameters_would(make):
    start = tl.sin(tl.arange(601 * 700.0)).reshape(601, 700)
    whole, parts = start.copy().requires_grad_(), [x.copy().requires_grad_() for x in tl.array_split(start, 7)]
    optimizer = make([whole, *parts])
    for _ in range(3):
        optimizer.zero_grad()
        sum((x**3).sum() for x in (whole, *parts)).backward()
        optimizer.step()
    assert_same(whole, tl.concatenate(parts))


def test_a_rule_of_the_users_own_gets_whole_parameters():
    class Normalised(tl.optim.SGD):
        def update(self, param, grad, state, group):
            super().update(param, grad / abs(grad).max(), state, group)

    w = tl.zeros(400_000, requires_grad=True)
    w.grad = tl.linspace(0, 2, len(w))
    Normalised([w], lr=1.0).step()
    assert_same(w.detach(), -w.grad / 2)
