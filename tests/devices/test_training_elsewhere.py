"""Layers, optimizers, checkpoints and transforms on a second device, while new Tensors go to the CPU."""

import copy

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tests.rig.oracles import assert_same

F = nn.functional
X = np.random.default_rng(0).standard_normal((4, 3, 6), np.float32)


LAYERS = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 4, 2, padding=1, padding_mode="reflect"), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(6, 6), nn.LayerNorm(6), nn.GroupNorm(1, 3), nn.PReLU()),
    "resizing": lambda: nn.Sequential(nn.Linear(6, 7), nn.AdaptiveAvgPool1d(3), nn.Upsample(5, mode="linear")),
    "dropout": lambda: nn.Sequential(nn.Linear(6, 6), nn.Dropout(), nn.GELU(), nn.Dropout1d()),
    "lstm": lambda: nn.LSTM(6, 4, 2, dropout=0.3, bidirectional=True),
    "gru": lambda: nn.GRU(6, 4),
    "transformer": lambda: nn.TransformerEncoderLayer(6, 2, 8),
}


def training(make, optimizer_type, device, run=lambda f: f):
    tl.manual_seed(0)
    model = make().to(device)
    optimizer = optimizer_type(model.parameters(), lr=0.01)
    schedule = tl.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)

    @run
    def step(x):
        optimizer.zero_grad()
        out = model(x)
        loss = tl.sin(out[0] if isinstance(out, tuple) else out).sum()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return loss

    return model, optimizer, lambda: (step(X).item(), schedule.step())[0]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("run", [lambda f: f, tl.jit(strict=True)], ids=["eager", "jit"])
def test_a_layer_trains_as_on_the_cpu(name, run, second_device):
    losses = []
    for device, how in ("cpu", lambda f: f), (second_device, run):
        step = training(LAYERS[name], tl.optim.SGD, device, how)[2]
        losses.append([step() for _ in range(3)])
    np.testing.assert_allclose(*losses, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adagrad"])
def test_a_compiled_run_resumes_from_its_checkpoint(name, second_device, tmp_path):
    model, optimizer, step = training(LAYERS["dropout"], getattr(tl.optim, name), second_device, tl.jit(strict=True))
    step()
    tl.save([model.state_dict(), optimizer.state_dict(), tl.get_rng_state()], tmp_path / "run")
    expected = [step(), step()]
    for place in None, "cpu":
        weights, moments, random = tl.load(tmp_path / "run", map_location=place)
        assert {each.device for each in weights.values()} == {tl.device(place or second_device)}
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        tl.set_rng_state(random)
        assert [step(), step()] == expected
    assert next(copy.deepcopy(model).parameters()).device is second_device


TRANSFORMS = {
    "grad": lambda f, x: tl.grad(lambda x: f(x).sum())(x),
    "jvp": lambda f, x: tl.jvp(f, (x,), (X[1],)),
    "vjp": lambda f, x: tl.vjp(f, x)[1](X[1]),
    "jacobian": lambda f, x: tl.jacobian(f)(x),
    "hessian": lambda f, x: tl.hessian(lambda x: f(x).sum())(x[0]),
    "hvp": lambda f, x: tl.hvp(lambda x: f(x).sum(), (x,), (X[1],)),
    "vmap": lambda f, x: tl.vmap(lambda x: F.dropout(f(x)))(x),
    "scan": lambda f, x: tl.scan(lambda h, row: (F.dropout(f(h + row)), h), X[1, 0], x),
    "checkpoint": lambda f, x: tl.grad(lambda x: tl.checkpoint(lambda x: F.dropout(f(x)))(x).sum())(x),
    "jit": lambda f, x: tl.jit(f, strict=True)(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("as_tensor", [True, False])
def test_a_transform_follows_its_arguments_or_the_weights(name, as_tensor, second_device):
    results = []
    for device in "cpu", second_device:
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 6), nn.Tanh()).to(device)
        results.append(TRANSFORMS[name](model, tl.tensor(X[0], device=device) if as_tensor else X[0]))
    assert_same(*results, 64)


def test_a_compiled_call_writes_into_its_ndarray_argument(second_device):
    @tl.jit(strict=True)
    def add(total, x):
        total += x

    total = np.zeros(2)
    for _ in range(3):
        add(total, tl.ones(2, device=second_device))
    assert total.tolist() == [3, 3]


def test_a_compiled_step_may_move_between_devices(second_device):
    weight = tl.ones(3, device=second_device, requires_grad=True)

    @tl.jit(strict=True)
    def step(x):
        (x.to(second_device) * weight).to("cpu").sum().backward()
        weight.data -= weight.grad
        weight.grad = None
        return weight.detach().to("cpu") if x[0] > 1 else x * 2

    assert [step(tl.full(3, x)).tolist()[0] for x in (1.0, 1.0, 2.0, 2.0)] == [2, 2, -3, -5]
    through = tl.jit(lambda x: (x.to(second_device) * weight).to("cpu").sum(), strict=True)
    assert tl.grad(through)(tl.ones(3)).tolist() == [-5, -5, -5]
