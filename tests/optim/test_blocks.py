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
