"""Whole models and training steps as ONNX files, and what happens when one cannot be written."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn
from tensorlite.graph.onnx import builder, export
from tensorlite.nn import functional as F
from tests.rig.oracles import assert_same

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def test_layers_become_onnxs_own_operators(exported):
    layers = {
        "Conv": nn.Conv2d(2, 4, 3, padding=1),
        "BatchNormalization": nn.BatchNorm2d(4),
        "Relu": nn.ReLU(),
        "MaxPool": nn.MaxPool2d(2),
        "ConvTranspose": nn.ConvTranspose2d(4, 3, 2, 2),
        "PRelu": nn.PReLU(3),
        "AveragePool": nn.AvgPool2d(2),
        "Elu": nn.ELU(),
        "GlobalAveragePool": nn.AdaptiveAvgPool2d(1),
        "Flatten": nn.Flatten(),
        "Gemm": nn.Linear(3, 6),
        "LayerNormalization": nn.LayerNorm(6),
        "Gelu": nn.GELU(),
        "LeakyRelu": nn.LeakyReLU(),
        "Clip": nn.ReLU6(),
        "Softmax": nn.Softmax(-1),
    }
    model = nn.Sequential(layers).eval()
    for tensor in (*model.parameters(), model[1].running_mean, model[1].running_var):
        tensor.data[...] = RNG.uniform(0.1, 0.9, tensor.shape)
    file = exported(tl.capture(model, tl.placeholder(("batch", 2, 8, 8), tl.float32, "images")))
    shaping = ("Shape", "Gather", "Unsqueeze", "Concat", "Reshape")
    assert [kind for kind in file.operators if kind not in shaping] == [kind for kind in layers if kind != "Flatten"]
    assert [(x.name, x.shape) for x in file.session.get_inputs()] == [("images", ["batch", 2, 8, 8])]
    assert [(x.name, x.shape) for x in file.session.get_outputs()] == [("output", ["batch", 6])]
    assert set(dict(model.named_parameters())) <= {each.name for each in onnx.load(file.path).graph.initializer}
    assert_same(file(x := floats(5, 2, 8, 8)), model(x), 256)


@pytest.mark.parametrize(
    ("model", "operator"),
    [
        (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), "LSTM"),
        (lambda: nn.GRU(3, 4), "GRU"),
        (lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False), "RNN"),
        (lambda: nn.LSTM(3, 4).double(), "Loop"),
    ],
)
def test_a_recurrent_layer_takes_any_length_and_batch(model, operator, exported):
    model = model()
    graph = tl.capture(model, tl.placeholder(("a", "b", 3), tl.float32))
    file = exported(graph)
    assert {operator} == {"LSTM", "GRU", "RNN", "Loop"} & set(file.operators)
    assert_same(file(x := floats(7, 5, 3)), model(x), 64)
    assert_same(graph(tl.tensor(x)), model(x), 64)
    assert_same(file(x := x[:0] if model.batch_first else x[:, :0]), model(x))


def test_a_transformer_takes_any_batch_and_length_and_refuses_a_bad_token(exported):
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gpt2.py"))["GPT2"](50, 12, 16, 2, 2).eval()
    file = exported(tl.capture(model, tl.placeholder(("batch", "length"), tl.int64)))
    assert (file.operators.count("LayerNormalization"), file.operators.count("Softmax")) == (5, 2)
    for shape in [(1, 1), (3, 12)]:
        assert_same(file(tokens := RNG.integers(50, size=shape)), model(tl.tensor(tokens)), 256)
    with pytest.raises(Exception, match="index is outside the range 0 to 49"):
        file(np.array([[3, -1]]))


def test_a_query_that_sees_no_key_gets_zeros(exported):
    x, mask = floats(2, 3, 4), np.array([[True, False, True], [False] * 3, [True] * 3])
    f = lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask, is_causal=True)
    assert_same(exported(tl.capture(f, x, mask))(x, mask), f(x, mask), 16)


def test_arithmetic_on_named_sizes_stays_symbolic(exported):
    def f(x):
        n, m = x.shape[:2]
        flat = x.reshape(n, -1)
        return {"half": flat[: n // 2] / m**0.5, "steps": tl.arange(n * m + 1), "mean": x.mean() * (1 / n), "n": n}

    file = exported(tl.capture(f, tl.placeholder(("n", "m", 2), tl.float32)))
    assert [(x.name, x.shape) for x in file.session.get_outputs()][:2] == [
        ("half", ["(n // 2)", "2*m"]),
        ("steps", ["m*n + 1"]),
    ]
    for x in (floats(7, 3, 2), floats(2, 1, 2)):
        assert_same(file(x), list(f(tl.tensor(x)).values()), 16)


def test_a_size_too_small_for_a_slice_fails_in_the_runtime_too(exported):
    file = exported(tl.capture(lambda x: x[:40].mean(), tl.placeholder("n", float)))
    assert file(np.arange(50.0)) == [19.5]
    with pytest.raises(Exception, match="not 40 long"):
        file(np.arange(5.0))


def test_inputs_that_disagree_on_a_named_size_fail_in_the_runtime(exported):
    file = exported(tl.capture(lambda x, y: x + y, tl.placeholder("n", float), tl.placeholder("n", float)))
    with pytest.raises(Exception, match="axis 0 of y is not the n of x"):
        file(np.ones(3), np.ones(1))


def test_a_spectrogram_has_real_operators_alone(exported):
    f = lambda x: tl.log1p(abs(tl.fft.rfft(x * np.hanning(12).astype(np.float32))))
    file = exported(tl.capture(f, tl.placeholder(("frames", 12), tl.float32)))
    assert "DFT" in file.operators
    assert_same(file(x := floats(5, 12)), f(tl.tensor(x)), 64)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_gradient_are_loops(reverse, exported):
    def loss(w, xs):
        last, hs = tl.scan(lambda h, x: (tl.tanh(h @ w + x) / xs.shape[0], h), tl.zeros(3), xs, reverse=reverse)
        return (last.sum() + (hs * xs).sum()), hs

    f, w = tl.value_and_grad(loss, (0, 1), has_aux=True), RNG.normal(size=(3, 3))
    file = exported(tl.capture(f, w, tl.placeholder(("steps", 3), float)))
    assert "Loop" in file.operators
    assert_same(file(w, xs := RNG.normal(size=(9, 3))), f(w, xs), 64)


def test_a_training_step_takes_its_state_in_and_gives_it_out(exported):
    model = nn.Sequential(
        nn.Conv1d(1, 3, 2, bias=False), nn.BatchNorm1d(3), nn.Dropout(0.3), nn.Flatten(), nn.Linear(9, 2)
    )
    optimizer = tl.optim.Adam(model.parameters(), 0.05)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return {"loss": loss}

    graph = tl.capture(step, tl.placeholder(("n", 1, 4), tl.float32), tl.placeholder("n", int))
    assert {"0.weight", "0.weight.exp_avg", "1.running_mean", "step", "random_state"} <= graph.state.keys()
    assert graph.outputs == ["loss", *(f"next.{name}" for name in graph.state)]
    file, state = exported(graph), {}
    for count in (6, 9, 4):
        batch = floats(count, 1, 4), RNG.integers(2, size=count)
        loss, *following = file(*batch, **state)
        state = dict(zip(graph.state, following, strict=True))
        assert_allclose(loss, step(*map(tl.tensor, batch))["loss"].item(), rtol=1e-4)
    for name, tensor in graph.state.items():
        assert_allclose(state[name], tensor.numpy(), 1e-3, 1e-6, err_msg=name)


def test_a_step_whose_gradient_is_mere_rounding_passes_the_check(tmp_path):
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8))  # The norm cancels the bias.
    optimizer = tl.optim.Adam(model.parameters(), 0.1, eps=1e-12)

    def step(x):
        optimizer.zero_grad()
        tl.exp(model(x)).mean().backward()
        optimizer.step()

    tl.capture(step, floats(16, 3)).export(tmp_path / "step.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["step.onnx"]


def test_a_placed_graph_exports_with_the_weights_that_it_has_now(exported):
    w = tl.tensor(floats(3, 3))
    with tl.Graph() as graph:
        x = tl.placeholder(("n", 3), tl.float32, 'the "x" <input>')
        with tl.device(tl.tpu.device(precision="bfloat16")):
            graph.output(y=x @ w, w=w)
    w *= 2
    assert_same(exported(graph)(x := floats(2, 3)), [x @ w.numpy(), w], 16)


def test_large_weights_go_into_a_file_beside_the_model(exported, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MOST_BYTES", 100_000)
    model = nn.Sequential(nn.Linear(200, 150), nn.Linear(150, 201))
    file = exported(tl.capture(model, x := floats(2, 200)))
    assert {path.name: path.stat().st_size > 200_000 for path in tmp_path.iterdir()} == {
        "model.onnx": False,
        "model.onnx.data": True,
    }
    assert_same(file(x), model(x), 64)


def test_a_branch_on_an_input_is_refused_at_its_line():
    f = lambda x: x * 2 if x.sum() > 0 else -x
    with pytest.raises(tl.TraceError, match=rf"test_onnx_models.py:{f.__code__.co_firstlineno}: a branch"):
        tl.capture(f, tl.tensor([1.0, 2.0]))


def test_a_failed_export_names_the_line_and_leaves_the_old_file(tmp_path, monkeypatch):
    (path := tmp_path / "model.onnx").write_bytes(b"old")
    count = tl.zeros(1)

    def counting(x):
        count[...] += 1
        return x if count[0] < 5 else -x

    inverting = lambda x: tl.linalg.inv(x)
    for f, line, cause in [(counting, 2, "branches on a value"), (inverting, 0, "inv")]:
        with pytest.raises(tl.TraceError, match=rf"test_onnx_models.py:{f.__code__.co_firstlineno + line}: .*{cause}"):
            tl.capture(f, np.eye(2)).export(path)
    # Right at the first size that is checked, and wrong at any other.
    monkeypatch.setitem(builder.RULES, "sum", lambda xp, x, **params: x[0] + x[1])
    with pytest.raises(tl.TraceError, match="total differs from eager"):
        tl.capture(lambda x: {"total": x.sum()}, tl.placeholder("n", float)).export(path)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("model.onnx", b"old")]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, export.__name__)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match=r'pip install ".\[onnx\]"'):
        tl.capture(tl.sin, np.ones(2)).export("never.onnx")
