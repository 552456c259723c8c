"""The optimizers against their published rules, written in plain NumPy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tests.optim.recipes import OPTIMIZERS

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
    with pytest.raises(ValueError, match="betas"):
        tl.optim.Adam([{"params": [w], "betas": (0.9, 1.0)}])
    with pytest.raises(TypeError, match="not in a set"):
        tl.optim.SGD({w})


def test_adamw():
    w, m, v = START, 0, 0
    for t in range(1, 21):
        g = np.cos(w)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        w = w - 0.1 * (0.2 * w + m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8))
    assert_allclose(train(tl.optim.AdamW, weight_decay=0.2), w)


@pytest.mark.parametrize(("centered", "momentum"), [(False, 0), (True, 0.5)])
def test_rmsprop(centered, momentum):
    w, m, v, velocity = START, 0, 0, 0
    for _ in range(20):
        g = np.cos(w)
        m, v = 0.9 * m + 0.1 * g, 0.9 * v + 0.1 * g * g
        velocity = momentum * velocity + g / (np.sqrt(v - centered * m * m) + 1e-8)
        w = w - 0.1 * velocity
    assert_allclose(train(tl.optim.RMSprop, alpha=0.9, centered=centered, momentum=momentum), w)


def test_adagrad():
    w, total = START, 0.5
    for t in range(20):
        g = np.cos(w)
        total = total + g * g
        w = w - 0.1 / (1 + 0.3 * t) * g / (np.sqrt(total) + 1e-10)
    assert_allclose(train(tl.optim.Adagrad, lr_decay=0.3, initial_accumulator_value=0.5), w)


@pytest.mark.parametrize("transform", [lambda step: step, tl.jit(strict=True)], ids=["eager", "jit"])
def test_a_parameter_that_skips_steps_counts_only_its_own(transform):
    busy, idle = (tl.tensor(START, requires_grad=True) for _ in range(2))
    optimizer = tl.optim.Adam([busy, idle], lr=0.1)

    @transform
    def step(both):
        optimizer.zero_grad()
        (tl.sin(busy) + (tl.sin(idle) if both else 0)).sum().backward()
        optimizer.step()

    for number in range(40):
        step(number % 2 == 1)
    assert [optimizer.state[param]["step"] for param in (busy, idle)] == [40, 20]
    assert_allclose(idle.numpy(), train(tl.optim.Adam))


def problem(name, settings):
    params = [tl.tensor(START * scale, tl.float32, requires_grad=True) for scale in (1, 2)]
    optimizer = getattr(tl.optim, name)(params, lr=0.05, **settings)

    def step():
        optimizer.zero_grad()
        tl.sin(params[0] * params[1]).sum().backward()
        optimizer.step()

    return params, optimizer, step


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
def test_a_compiled_step_follows_the_learning_rate_without_another_trace(name, settings, traces):
    results = []
    for transform in (lambda step: step, tl.jit(strict=True)):
        params, optimizer, step = problem(name, settings)
        step = transform(step)
        for rate in (0, 0.05, 0.01, np.float32(0.5), 0.02):
            optimizer.param_groups[0]["lr"] = rate
            step()
        results.append([param.numpy() for param in params])
    assert_allclose(*results, rtol=1e-4)
    assert len(traces) == 1
    assert type(optimizer.param_groups[0]["lr"]) is float


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
def test_a_state_dict_is_a_snapshot_from_which_training_goes_on_exactly(name, settings):
    params, optimizer, step = problem(name, settings)
    step()
    optimizer.param_groups[0]["lr"] = 0.03
    weights, state = [param.numpy() for param in params], optimizer.state_dict()
    step()
    twins, other, other_step = problem(name, settings)
    for twin, weight in zip(twins, weights, strict=True):
        twin.data[...] = weight
    other.load_state_dict(state)
    other_step()
    assert [twin.tolist() for twin in twins] == [param.tolist() for param in params]


def test_loading_a_state_dict_keeps_the_trace(traces):
    _, optimizer, step = problem("Adam", {})
    step, start = tl.jit(step, strict=True), optimizer.state_dict()
    step()
    optimizer.load_state_dict(start)
    step()
    assert len(traces) == 1
    assert [state["step"] for state in optimizer.state.values()] == [1, 1]


def test_a_state_dict_that_does_not_fit_is_refused_whole():
    _, optimizer, step = problem("Adam", {})
    state = optimizer.state_dict()
    step()
    state["param_groups"][0]["lr"] = 7.0
    state["state"][1]["exp_avg"] = tl.zeros(4)
    del state["state"][1]["exp_avg_sq"]
    with pytest.raises(ValueError, match=r"'exp_avg' of shape \(4,\), not \(3,\).*lacks 'exp_avg_sq'"):
        optimizer.load_state_dict(state)
    with pytest.raises(ValueError, match="lacks the setting 'betas'"):
        optimizer.load_state_dict(problem("SGD", {})[1].state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.05
    assert [state["step"] for state in optimizer.state.values()] == [1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_a_copy_of_an_optimizer_is_independent(clone):
    params, optimizer, step = problem("Adam", {})
    step()
    twins, other = clone((params, optimizer))
    optimizer.step()
    other.step()
    other.param_groups[0]["lr"] = 1.0
    assert [twin.tolist() for twin in twins] == [param.tolist() for param in params]
    assert optimizer.param_groups[0]["lr"] == 0.05


def test_a_compiled_function_that_reads_the_rate_gets_the_current_float():
    _, optimizer, _ = problem("SGD", {})
    scaled = tl.jit(lambda x: x * optimizer.param_groups[0]["lr"], strict=True)
    for rate in (0.5, 0.25, 0.5):
        optimizer.param_groups[0]["lr"] = rate
        result = scaled(tl.ones(1, tl.float32))
        assert (result.item(), result.dtype) == (rate, tl.float32)


def test_a_subclass_may_define_the_whole_step_with_state_of_its_own():
    class Counting(tl.optim.Optimizer):
        @tl.no_grad()
        def step(self):
            for group in self.param_groups:
                for param in group["params"]:
                    self.state[param]["calls"] = self.state[param].get("calls", 0) + 1
                    param -= group["lr"] * self.state[param]["calls"]

    w = tl.zeros(1, requires_grad=True)
    first, second = Counting([w], {"lr": 1.0}), Counting([w], {"lr": 0.0})
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert w.item() == -3


@pytest.mark.filterwarnings("ignore::tensorlite.EagerFallbackWarning")
@pytest.mark.parametrize("transform", [lambda f: f, tl.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("name", "setting", "value", "entry"),
    [
        ("RMSprop", "momentum", 0.5, "momentum_buffer"),
        ("RMSprop", "centered", True, "grad_avg"),
        ("Adam", "amsgrad", True, "max_exp_avg_sq"),
    ],
)
def test_a_setting_that_is_turned_on_later_starts_its_state_from_zero(name, setting, value, entry, transform):
    late, early = (tl.tensor([1.0, -2.0], requires_grad=True) for _ in range(2))
    optimizer, oracle = getattr(tl.optim, name)([late]), getattr(tl.optim, name)([early], **{setting: value})

    def step(w, optimizer):
        optimizer.zero_grad()
        (w**3).sum().backward()
        optimizer.step()

    run = transform(lambda: step(late, optimizer))
    run()
    early.data[...] = late.data
    oracle.state[early].update({key: held.copy() for key, held in optimizer.state[late].items()})
    optimizer.param_groups[0][setting] = value
    assert entry in copy.deepcopy(optimizer).state_dict()["state"][0]
    for _ in range(3):
        run()
        step(early, oracle)
    assert_allclose(late.numpy(), early.numpy())
