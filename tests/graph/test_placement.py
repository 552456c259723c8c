"""Graphs over the CPU and two emulated TPUs."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn

FIRST, SECOND = tl.device("tpu"), tl.tpu.device()
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def crossings(graph):
    return re.findall(r"send \S+ from (\S+) -> receive .* on (\S+)", str(graph))


def places(graph):
    """Return the device of each operation in the listing."""
    found, device = [], None
    for line in str(graph).splitlines():
        device = heading[1] if (heading := re.fullmatch(r"  on (\S+):", line)) else device
        found += [(name, device) for name in re.findall(r" = (\w+)\(", line)]
    return found


def across(x, w, first, second):
    with tl.device(first):
        h = tl.tanh(x @ w)
    with tl.device(second):
        y = tl.sin(h) * tl.cos(h) + x
    return tl.exp(y).mean()


def test_operations_run_where_their_blocks_say_and_each_value_crosses_once():
    w = tl.tensor(X[:3], requires_grad=True)
    with tl.Graph() as graph:
        graph.output(across(tl.placeholder(("n", 3), tl.float32, "x"), w, FIRST, SECOND))
    one, two = FIRST.name, SECOND.name
    assert graph.devices == ["cpu", FIRST, SECOND]
    assert places(graph) == [("matmul", one), ("tanh", one)] + [
        (name, two) for name in "sin cos multiply add exp sum divide".split()
    ]
    assert sorted(crossings(graph)) == [("cpu", one), ("cpu", one), ("cpu", two), (one, two)]

    x = tl.tensor(X, requires_grad=True)
    with tl.profile() as profile:
        result = graph(x=x)
    assert result.device == SECOND
    assert [event.name for event in profile.events].count("from_host") == 4
    expected = across(x, w, "cpu", "cpu")
    assert_allclose(result.item(), expected.item(), rtol=1e-5)
    result.backward()
    for leaf, gradient in zip((x, w), tl.autograd.grad(expected, (x, w)), strict=True):
        assert leaf.grad.device == "cpu"
        assert_allclose(leaf.grad.numpy(), gradient.numpy(), 1e-4, 1e-6)


def test_a_training_step_over_three_devices_leaves_its_state_where_it_was():
    def trained(first, second, make):
        tl.manual_seed(0)
        lower, upper = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Dropout()), nn.Linear(5, 3).to(second)
        optimizer = tl.optim.SGD([*lower.parameters(), *upper.parameters()], 0.1, 0.9)

        def step(x):
            optimizer.zero_grad()
            with tl.device(first):
                h = lower(x)
            loss = ((upper(h)[:, 1:] - x[:, :1]) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        step = make(step)
        return step, [step(tl.tensor(X)).item() for _ in range(3)], [*lower.parameters(), *lower.buffers()], upper

    graph, losses, state, upper = trained(FIRST, SECOND, lambda f: tl.capture(f, tl.placeholder(("n", 3), tl.float32)))
    _, expected, plain_state, _ = trained("cpu", "cpu", lambda f: f)
    assert_allclose(losses, expected, rtol=1e-4)
    for ours, theirs in zip(state, plain_state, strict=True):
        assert ours.device == "cpu"
        assert_allclose(ours.numpy(), theirs.numpy(), 1e-4, 1e-6)
    assert upper.weight.device == upper.weight.grad.device == SECOND
    assert {device for name, device in places(graph) if name == "matmul"} == {FIRST.name, SECOND.name}
    assert crossings(graph).count((SECOND.name, FIRST.name)) >= 1


def test_an_operation_goes_to_a_device_that_has_its_kernel_unless_a_block_forbids_it():
    double = tl.Primitive("double_on_the_host")
    tl.register_kernel(double, "cpu", lambda x: 2 * x)
    graph = tl.capture(lambda x: double(tl.exp(x)), tl.tensor(X, device=FIRST))
    assert {("exp", FIRST.name), ("double_on_the_host", "cpu")} <= set(places(graph))
    assert_allclose(graph(X), 2 * np.exp(X), rtol=1e-6)
    with pytest.raises(NotImplementedError, match=r"test_placement.py:\d+: double_on_the_host has no kernel on tpu:0"):  # noqa: SIM117
        with tl.Graph(), FIRST:
            double(tl.placeholder(3, float))


def test_loops_and_maps_are_placed_with_what_they_close_over():
    w, lstm = tl.tensor(X[:3], requires_grad=True), nn.LSTM(3, 3)

    def f(x, device):
        with tl.device(device):
            last, _ = tl.scan(lambda h, row: (tl.tanh(h @ w + row), None), x[0], x)
            return (tl.vmap(lambda row: row @ w)(lstm(x)[0]) * last).sum() / x.shape[0]

    graph = tl.capture(f, tl.placeholder(("n", 3), tl.float32), SECOND)
    assert {device for _, device in places(graph)} == {SECOND.name}
    x = tl.tensor(X)
    ours, expected = (tl.autograd.grad(result, [w, lstm.weight_hh_l0]) for result in (graph(x), f(x, "cpu")))
    for pair in zip(ours, expected, strict=True):
        assert_allclose(*(gradient.numpy() for gradient in pair), 1e-4, 1e-6)


def test_a_value_that_is_read_with_and_without_its_gradient_crosses_once():
    def f(x):
        with FIRST:
            with tl.no_grad():
                scale = x * 2
            return (x * scale).sum()

    graph = tl.capture(f, tl.tensor(X, requires_grad=True))
    assert crossings(graph) == [("cpu", FIRST.name)]
    assert_allclose(tl.grad(graph)(tl.tensor(X)).numpy(), 2 * X)


def test_eager_code_still_refuses_mixed_devices():
    with FIRST, pytest.raises(RuntimeError, match="move one"):
        tl.ones(2) + tl.ones(2, device="cpu")
