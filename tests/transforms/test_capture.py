"""Graphs with named sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl


def test_a_captured_model_serves_any_batch_and_follows_its_weights():
    model = tl.nn.Sequential(tl.nn.Linear(4, 8), tl.nn.ReLU(), tl.nn.Linear(8, 2))
    graph = tl.capture(model, tl.placeholder(("batch", 4), tl.float32))
    assert "float32(batch, 8) = relu(" in repr(graph)
    for batch in (0, 1, 7):
        x = tl.arange(batch * 4, dtype=tl.float32).reshape(batch, 4)
        model[0].weight.data += 0.1
        assert_allclose(graph(x).numpy(), model(x).numpy(), rtol=1e-5)
    graph(x).sum().backward()
    through_graph = model[0].weight.grad
    model.zero_grad()
    model(x).sum().backward()
    assert_allclose(through_graph, model[0].weight.grad, rtol=1e-5)


def test_a_captured_training_step_trains_when_called_and_not_before():
    w = tl.ones(2, requires_grad=True)
    optimizer = tl.optim.SGD([w], lr=0.25, momentum=0.5)

    def step(x):
        optimizer.zero_grad()
        loss = (x @ w).mean()
        loss.backward()
        optimizer.step()
        return loss

    graph = tl.capture(step, tl.placeholder(("n", 2), float))
    assert (w.tolist(), w.grad) == ([1, 1], None)
    assert [graph(np.ones((count, 2))) for count in (2, 4)] == [2, 1.5]
    assert (w.tolist(), w.grad.tolist()) == ([0.375] * 2, [1, 1])


def test_a_captured_gradient_can_be_differentiated_batched_and_compiled():
    graph = tl.capture(tl.grad(lambda x: (x**3).sum()), tl.placeholder("n", float))
    x = np.array([1.0, 2.0])
    assert_allclose(tl.grad(lambda x: graph(x).sum())(x), 6 * x)
    assert_allclose(tl.vmap(graph)(np.stack([x, x])), [3 * x * x] * 2)
    compiled = tl.jit(lambda x: graph(x) + 1, strict=True)
    assert_allclose([compiled(x), compiled(2 * x)], [3 * x * x + 1, 12 * x * x + 1])


@pytest.mark.parametrize(
    "f", [lambda x: x * 2 if x.sum() > 0 else -x, lambda x: x[x > 0], lambda x: [*x], lambda x: x.shape[0] == 2]
)
def test_what_depends_on_values_or_sizes_is_never_baked_in(f):
    with pytest.raises(tl.TraceError):
        tl.capture(f, tl.placeholder("n", float))


def test_a_wrong_input_is_named():
    x, y = tl.placeholder(("n", 2), float, name="x"), tl.placeholder("n", int, name="labels")
    graph = tl.capture(lambda x, y: x[2:][:, y].sum(), x, y)
    with pytest.raises(ValueError, match=r"int64\(n,\) for labels"):
        graph(np.ones((3, 2)), np.ones(4, int))
    with pytest.raises(TypeError, match="for x, not float32"):
        graph(np.ones((3, 2), np.float32), np.ones(3, int))
    with pytest.raises(TypeError, match="x, labels"):
        graph(np.ones((3, 2)))
    with pytest.raises(IndexError, match="index 2"):
        graph(np.ones((3, 2)), np.full(3, 2))
    with pytest.raises(ValueError, match=r"does not hold for \{'n': 1\}"):
        graph(np.ones((1, 2)), np.ones(1, int))


def test_instructions_keep_their_scope_and_line_through_transforms():
    class Net(tl.nn.Module):
        def __init__(self):
            self.blocks = tl.nn.ModuleList([tl.nn.Sequential(tl.nn.Tanh())])

        def forward(self, x):
            with tl.name_scope("inner"):
                return tl.nn.ReLU()(self.blocks[0](x))

    graph = tl.capture(tl.name_scope("outer")(lambda x: Net()(x)), tl.placeholder(3, float))
    again = tl.capture(graph, tl.placeholder(3, float))
    line = __file__, Net.forward.__code__.co_firstlineno + 2
    for each in (graph, again):
        assert [instruction.origin[:2] for instruction in each._recording.program.instructions] == [
            (("outer", "Net", "inner", "blocks.0", "0"), line),
            (("outer", "Net", "inner", "ReLU"), line),
        ]


def test_a_model_compiles_within_a_scope():
    model = tl.nn.Sequential(tl.nn.Linear(2, 2), tl.nn.ReLU())
    x = tl.ones((1, 2), tl.float32)
    with tl.name_scope("a"):
        assert_allclose(tl.jit(model, strict=True)(x).numpy(), model(x).numpy(), rtol=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x[: x.shape[0] // 2] * (1 / x.shape[0]) / x.shape[0] ** 0.5,
        lambda x: x[1::2].sum() + x[::-3].mean() + tl.arange(x.shape[0], 1, -2, dtype=tl.float32),
        lambda x: x.reshape(-1, 3),
        lambda x: tl.nn.functional.max_pool1d(x[None, None], 3, 2),
    ],
)
def test_arithmetic_on_named_sizes_is_that_of_python(f):
    graph = tl.capture(f, tl.placeholder("n", tl.float32))
    for n in (6, 9):
        x = tl.arange(n, dtype=tl.float32)
        assert_allclose(graph(x).numpy(), f(x).numpy(), rtol=1e-6, strict=True)
