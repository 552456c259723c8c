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


def test_a_block_is_called_by_position_or_name_and_stays_connected_to_its_weights():
    w, frozen = tl.ones(2, requires_grad=True), tl.ones(4)
    part = frozen[1:3]
    with tl.Graph() as graph:
        x, scale = tl.placeholder(("n", 2), float, name="x"), tl.placeholder((), tl.float32, name="scale")
        h = x * w * part
        graph.output(before=h)
        h *= scale
        graph.output(total=h.sum())
    assert (graph.inputs, graph.outputs) == (["x", "scale"], ["before", "total"])
    frozen[1] = 5
    for results in (graph(tl.ones((3, 2)), 2), graph(scale=2.0, x=[[1, 1]] * 3)):
        assert (results["before"][0].tolist(), results["total"].item()) == ([5, 1], 36)
        results["total"].backward()
    assert w.grad.tolist() == [60, 12]


def test_a_block_can_be_a_training_step_and_takes_no_step_itself():
    def make():
        tl.manual_seed(0)
        model = tl.nn.Sequential(tl.nn.Linear(2, 3), tl.nn.BatchNorm1d(3), tl.nn.Dropout())
        optimizer = tl.optim.Adam(model.parameters(), 0.1)

        def step(x):
            optimizer.zero_grad()
            (loss := tl.exp(model(x)[:, 0] * x[:, 0]).mean()).backward()
            optimizer.step()
            return loss

        return step

    x, step = tl.arange(8, dtype=tl.float32).reshape(4, 2) / 8, make()
    with tl.Graph() as graph:
        graph.output(step(tl.placeholder(("n", 2), tl.float32)))
    assert "1.weight.exp_avg" in graph.state
    losses, step = [graph(x).item() for _ in range(4)], make()
    assert_allclose(losses, [step(x).item() for _ in range(4)], rtol=1e-4)


def test_a_block_follows_tensors_into_transforms_and_leaves_the_others_alone():
    w, count, flag, unrelated = tl.ones((2, 2), requires_grad=True), tl.zeros(1), tl.ones(1), tl.ones(2)
    column, before = w[:, 0], unrelated._value

    def turn(total, row):
        count[...] += 1
        return total + row @ w * count, None

    with tl.Graph() as graph:
        xs = tl.placeholder(("n", 2), float)
        slopes = tl.grad(lambda column: (column**2).sum())(column)
        graph.output(tl.scan(turn, tl.zeros(2), xs)[0], slopes if flag else -slopes, tl.vmap(tl.sum)(w))
    assert unrelated._value is before and before.var is None  # Another thread may be writing it.
    w.data *= 3
    assert [each.tolist() for each in graph(tl.ones((2, 2)))] == [[18, 18], [6, 6], [6, 6]]
    assert count.tolist() == [2]
    flag[0] = 0
    with pytest.raises(IndexError, match="branched"):
        graph(tl.ones((2, 2)))


def test_a_block_takes_gradients_in_either_way():
    with tl.Graph() as graph:
        x = tl.placeholder("n", float).requires_grad_()
        graph.output(*tl.autograd.grad((x**3).sum(), [x]), tl.grad(lambda x: (x**2).sum())(x))
    assert_allclose(graph(np.array([1.0, 2.0])), [[3, 12], [2, 4]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_covariance_of_too_few_observations_is_nan_for_a_named_size_too():
    assert np.isnan(tl.capture(tl.cov, tl.placeholder((2, "n"), float))(np.ones((2, 0)))).all()


def test_inputs_take_the_names_of_parameters_and_keys():
    def f(batch, scale, *, shift):
        return batch["image"] * scale + batch["mask"] + shift

    one = np.ones(2)
    graph = tl.capture(f, {"image": one, "mask": tl.placeholder(2, float, "mask")}, 3, shift=one)
    assert graph.inputs == ["batch.image", "mask", "shift"]
    assert graph({"mask": 0 * one, "image": one}, shift=one).tolist() == [4, 4]
    assert graph(**{"batch.image": one}, mask=one, shift=one).tolist() == [5, 5]
    for kind, message, call in [
        (TypeError, "nothing for shift", lambda: graph({"mask": one, "image": one})),
        (TypeError, "no input named 'shfit'", lambda: graph({"mask": one, "image": one}, shfit=one)),
        (TypeError, "mask twice", lambda: graph({"mask": one, "image": one}, mask=one)),
        (TypeError, "batch nested .* batch.mask", lambda: graph({"image": one}, shift=one)),
        (TypeError, "numbers for shift, not this str", lambda: graph({"mask": one, "image": one}, shift="one")),
        (ValueError, "3 for scale, which is now 4", lambda: graph({"mask": one, "image": one}, 4, shift=one)),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_a_block_that_fails_raises_at_its_line_and_changes_nothing():
    w = tl.ones(3)
    with pytest.raises(ValueError, match=r"\(n, 2\) and \(3,\)") as caught, tl.Graph() as graph:
        w += 1
        tl.placeholder(("n", 2), float) @ w
    assert "@ w" in str(caught.traceback[0].statement).splitlines()[-1]
    assert (w * 1).tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError, match="not finished"):
        graph(w)


def test_what_a_graph_could_not_follow_is_refused():
    outside = tl.placeholder(2, float)
    with pytest.raises(tl.TraceError, match="placeholder from outside"), tl.Graph() as graph:
        graph.output(outside * 2)
    with pytest.raises(tl.TraceError, match="draw outside"):
        tl.capture(lambda x: x + np.random.normal(size=2), outside)
    with pytest.raises(tl.TraceError, match="make weights and layers beforehand"), tl.Graph() as graph:
        w = tl.ones(2, requires_grad=True)
        graph.output(tl.placeholder(2, float) * w)

    w = tl.ones(2, requires_grad=True)
    scheduler = tl.optim.lr_scheduler.StepLR(optimizer := tl.optim.SGD([w], 0.1), 2)

    def step(x):
        optimizer.zero_grad()
        (x @ w).backward()
        optimizer.step()
        scheduler.step()

    with pytest.raises(tl.TraceError, match="change it between the calls"):
        tl.capture(step, outside)
