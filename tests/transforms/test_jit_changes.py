"""What changes from call to call is followed, and costs a new trace only where it must."""

import collections
import dataclasses
import functools
import gc
import math
import random
import re
import time
import types
import warnings
import weakref

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F
from tensorlite.transforms.jit import cache, first_call
from tests.rig.oracles import assert_same, leaves

RATES = [0.1 + step / 32 for step in range(24)]


def counts(compiled):
    """Return the number of traces and that of eager calls."""
    return tuple(map(int, re.findall(r": (\d+)\.", compiled.explain().partition("\n")[0])))


def vector(seed=0, dtype=np.float32):
    return tl.tensor(np.random.default_rng(seed).normal(size=4).astype(dtype))


# Float arguments


def assigned(x, a):
    x = x.copy()
    x[1], x[2:] = a, 2 * a
    x *= a
    return x


def integrated(x, dt):
    return tl.scan(lambda y, _: (y - dt / 2 * y, y), x, length=3)


FOLLOWED = [
    lambda x, a: x * a,
    lambda x, a: (1 - a) * x + a**2 / 6 - abs(-a),
    lambda x, a: (a / x, x**2 > a, a < x, abs(x) ** a, a**x),
    lambda x, a: x.astype(np.int32) * a,
    lambda x, a: x.astype(np.float16) + a,
    lambda x, a: x * 1j * a,
    lambda x, a: (tl.where(x > 0, x, a), tl.maximum(x, a), tl.clip(x, -a, a)),
    lambda x, a: (x * np.exp(-a), x * np.float32(2) * a, np.ones(4, np.float32) * a * x, np.float64(2) * a * x),
    lambda x, a: (tl.full(3, a), tl.array([a, 1.0]), tl.sin(a)),
    lambda x, a: x * a if isinstance(a, float) and a > 0 else x,
    lambda x, a: (x, a + 1, a),
    lambda x, a: tl.grad(lambda x: (a * abs(x) ** a).sum())(x),
    lambda x, a: tl.vmap(lambda x: x * a)(x),
    assigned,
    integrated,
]


@pytest.mark.parametrize("f", FOLLOWED)
def test_a_changing_float_is_an_input_and_stays_weak(f):
    compiled, x = tl.jit(f, strict=True), vector()
    for rate in RATES:
        ours, theirs = compiled(x, rate), f(x, rate)
        assert_same(ours, theirs, 8)
        assert list(map(type, leaves(ours))) == list(map(type, leaves(theirs)))
    assert counts(compiled) == (2, 0)


def with_a_custom_rule(x, a):
    f = tl.custom_vjp(lambda x: x * 2)
    f.defvjp(lambda x: (x * 2, None), lambda _, g: (g * a,))
    return f(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, a: x * min(a, 0.3),
        lambda x, a: x * a if a < 0.35 else x - a,
        lambda x, a: x * math.exp(a),
        lambda x, a: x[: int(a * 5)] * round(a, 1),
        lambda x, a: x * float(f"{a:.1f}") + a.real,
        lambda x, a: x * {0.25: 2}.get(a, 3),
        lambda x, a: x * (type(a) is float),
        lambda x, a: x + 1j * a,
        lambda x, a: x * (a - 0.3) ** 0.5,
        lambda x, a: x * math.copysign(1, a),
        lambda x, a: (F.leaky_relu(x, a), F.layer_norm(x, (4,), eps=abs(a)), tl.linspace(0, a, 4)),
        lambda x, a: (x * 1, np.sqrt(abs(a)), np.ones(2) * a),
        with_a_custom_rule,
    ],
)
def test_what_python_learns_of_a_float_is_guarded(f):
    compiled = tl.jit(f, strict=True)
    for rate in (0.5, 0.75, 0.25, 0.4, 0.0, -0.0, 0.5, 1, 0.6):
        outcomes = []
        for function in (compiled, f):
            x = vector().requires_grad_()
            results = leaves(function(x, rate))
            tl.real(results[0]).sum().backward()
            outcomes.append((results, x.grad))
        assert_same(*outcomes, 8)
        assert list(map(type, outcomes[0][0])) == list(map(type, outcomes[1][0]))


def test_a_branch_on_a_float_needs_one_trace_for_each_side_and_python_errors_remain():
    compiled = tl.jit(lambda x, *, rate: x * (1 / rate if rate < 0.5 else rate), strict=True)
    assert [compiled(tl.tensor(1.0), rate=rate) for rate in RATES] == [1 / a if a < 0.5 else a for a in RATES]
    assert counts(compiled) == (3, 0)
    with pytest.raises(ZeroDivisionError):
        compiled(tl.tensor(1.0), rate=0.0)


def test_a_function_that_keeps_its_float_gets_a_real_one():
    holder = types.SimpleNamespace(rate=0.0)

    def f(x, rate):
        holder.rate = rate * 2
        return x * holder.rate

    compiled = tl.jit(f)
    with pytest.warns(tl.EagerFallbackWarning):
        for rate in [0.0] + [rate for rate in RATES[:4] for _ in range(4)]:
            assert compiled(tl.tensor(1.0), rate) == holder.rate == rate * 2
            assert type(holder.rate) is float


def test_a_learning_rate_can_be_an_argument():
    def train(wrap):
        w = vector().requires_grad_()
        optimizer = tl.optim.SGD([w], lr=0.1)

        @wrap
        def step(rate):
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            tl.sin(w).sum().backward()
            optimizer.step()

        for rate in RATES:
            step(rate)
        return w, step

    w, step = train(tl.jit(strict=True))
    assert_same(w, train(lambda f: f)[0], 16)
    assert counts(step) == (2, 0)


# Objects that are replaced by their like


@dataclasses.dataclass
class Batch:
    x: tl.Tensor
    y: tl.Tensor


Pair = collections.namedtuple("Pair", "x y")
DATA = tl.arange(200.0).reshape(50, 4)


def scaled(by):
    return lambda x: x * by


HOLDERS = [
    (lambda a, b: a, lambda held: held),
    (lambda a, b: (a, (b, 2)), lambda held: held[0] - held[1][0] * held[1][1]),
    (lambda a, b: [{"a": a}, b], lambda held: held[0]["a"] - held[1]),
    (lambda a, b: [a] * 99 + [b], lambda held: held[98] - held[99]),
    (Pair, lambda held: held.x - held.y),
    (Batch, lambda held: held.x - held.y),
    (lambda a, b: types.SimpleNamespace(inner=Batch(a, b)), lambda held: held.inner.x - held.inner.y),
    (lambda a, b: scaled(a), lambda held: held(2)),
    (lambda a, b: functools.partial(scaled(a), b), lambda held: held()),
    (lambda a, b: nn.Linear(4, 2).forward, lambda held: held(tl.ones(4))),
]


@pytest.mark.parametrize("passed", [False, True])
@pytest.mark.parametrize("make", [vector, DATA.__getitem__, lambda seed: vector(seed)[::-1]])
@pytest.mark.parametrize(("hold", "use"), HOLDERS)
def test_new_tensors_in_new_holders_need_no_new_trace(hold, use, make, passed):
    held = None
    compiled = tl.jit((lambda held: use(held) * 2) if passed else (lambda: use(held) * 2), strict=True)
    for step in range(20):
        held = hold(make(step), make(step + 20))
        assert_same(compiled(*[held] * passed), use(held) * 2, 4)
    assert counts(compiled) in ([(1, 0)] if make is vector else [(1, 0), (2, 0)])


def test_a_replacement_that_differs_in_any_way_is_noticed():
    shared, leaf = vector(9), vector(8).requires_grad_()
    state = types.SimpleNamespace(a=None, b=None)
    constants = (shared,)

    def f():
        with tl.no_grad():
            state.a += 1
            return state.a * state.b + constants[0] + (state.a is state.b)

    base = tl.arange(8, dtype=np.float32)
    pairs = [(vector(0), vector(1)), (vector(2), vector(3)), (shared, vector()), (vector(), shared), (leaf, leaf)]
    pairs += [(vector(), vector(0, float)), (vector(), vector()[:1]), (tl.array(1.0), vector()), (vector(), 2.0)]
    pairs += [(base[:4], base[2:6]), (base[1:5], base[2:6]), (base[4:], vector()), (vector(), base[4:])]
    compiled = tl.jit(f, strict=True)
    for state.a, state.b in pairs + pairs[::-1]:
        before = state.a.detach().copy()
        ours, after = compiled(), state.a.detach().copy()
        state.a.data[...] = before
        assert_same((ours, after), (f(), state.a))


def test_another_function_in_the_place_of_a_closure_is_noticed():
    compiled, x = tl.jit(lambda f, x: f(x), strict=True), vector()
    for f in (scaled(vector(1)), scaled(vector(2)), lambda x: x + 1, scaled(2), tl.sin, scaled(3), scaled(x)):
        assert_same(compiled(f, x), f(x), 4)


def test_a_tensor_that_is_replaced_in_one_place_of_two_is_noticed():
    a = vector()
    pair = (a, 1)
    compiled = tl.jit(lambda: a - 2 * pair[0], strict=True)
    for step in range(6):
        assert_same(compiled(), a - 2 * pair[0])
        a = vector(step + 1)
        pair = (a, 1) if step % 3 == 1 else pair


def test_rebound_parameters_get_their_own_gradients_and_are_not_kept_alive():
    params, kept = [vector().requires_grad_()], []
    compiled = tl.jit(lambda x: (params[0] ** 2 * x).sum().backward(), strict=True)
    for step in range(5):
        compiled(vector(step))
        assert_same(params[0].grad, 2 * params[0] * vector(step), 2)
        kept.append(weakref.ref(params[0]))
        params = [(params[0] - params[0].grad).detach().requires_grad_()]
    gc.collect()
    assert counts(compiled) == (1, 0)
    assert [each() for each in kept[1:]] == [None] * 4


def test_recording_keeps_no_argument_alive_even_until_the_next_collection():
    compiled, x = tl.jit(lambda x, rate: x * rate, strict=True), vector()
    compiled(x, 1.0), compiled(x, 2.0)
    kept = weakref.ref(x)
    del x
    assert kept() is None


def test_results_may_be_dataclasses_and_ndarrays_and_each_call_gets_its_own():
    @dataclasses.dataclass(frozen=True, slots=True)
    class Result:
        batch: Batch
        gram: np.ndarray
        source: object

    matrix, source = np.eye(2), types.SimpleNamespace()
    compiled = tl.jit(lambda x: Result(Batch(x + 1, x), matrix.T @ matrix, source), strict=True)
    for step in range(3):
        result = compiled(x := vector(step))
        assert_same((result.batch.x, result.gram), (x + 1, matrix))
        assert result.batch.y is x
        assert result.source is source
        result.gram[0] = 7
        source = types.SimpleNamespace()


# Training


@pytest.mark.parametrize("change", [lambda model: model.requires_grad_(), lambda model: model.double()])
def test_the_step_after_an_unfreeze_or_a_cast_compiles(change):
    def train(wrap):
        tl.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 3).requires_grad_(False), nn.Linear(3, 1))
        optimizer = tl.optim.Adam(model.parameters(), lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (model(x) ** 2).sum().backward()
            optimizer.step()

        for number in range(6):
            step(vector(number))
            if number == 2:
                change(model)
        return [parameter.astype(np.float32) for parameter in model.parameters()], step

    parameters, step = train(tl.jit(strict=True))
    assert_same(parameters, train(lambda f: f)[0], 100)
    assert counts(step) == (2, 0)


def test_what_a_trainer_keeps_beside_its_model_costs_no_trace():
    class Trainer(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.batches, self.losses, self.steps = nn.Linear(4, 1), map(vector, range(20)), [], 0

        @tl.jit(strict=True)
        def step(self, x):
            self.zero_grad()
            loss = self.layer(x).sum()
            loss.backward()
            nn.utils.clip_grad_norm_(self.parameters(), 100.0)
            return loss

    trainer = Trainer()
    for x in trainer.batches:
        trainer.losses.append(trainer.step(x))
        trainer.steps += 1
        assert_same(trainer.layer.weight.grad[0], x, 4)
    assert counts(trainer.step) == (1, 0)


def test_an_effect_on_a_path_not_taken_does_no_harm_until_it_is_taken(capsys):
    verbose = False

    def f(x):
        if verbose:
            print("at", time.time() > 0)
        if x.sum() < 0:
            warnings.warn("negative", stacklevel=1)
        return x + 1

    compiled = tl.jit(f)
    compiled(tl.ones(2)), compiled(tl.ones(2))
    assert counts(compiled) == (1, 0)
    verbose = True
    with pytest.warns(tl.EagerFallbackWarning, match="time.time"):
        compiled(tl.ones(2)), compiled(tl.ones(2))
    assert capsys.readouterr().out == "at True\n" * 2


# Limits, and what explain tells


def test_the_cache_is_bounded_and_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(cache, "MOST_TRACES", 4)
    compiled = tl.jit(lambda x, count: x * count, strict=True)
    for count in range(1, 10):
        for each in (0, *[count] * 5):
            assert compiled(tl.tensor(1), each) == each
    assert counts(compiled) == (10, 0)
    assert compiled.explain().count("Calls:") == 4


def test_traces_that_are_never_used_again_stop_even_between_calls_that_fit(monkeypatch):
    monkeypatch.setattr(cache, "MOST_TRACES", 4)
    compiled = tl.jit(lambda x, count: x * count)
    with pytest.warns(tl.EagerFallbackWarning, match="keeps needing new traces"):
        assert all(compiled(tl.tensor(1), each) == each for count in range(100) for each in (0, count))
    assert counts(compiled)[0] < 12


def test_calls_that_raise_do_not_count_as_retraces():
    compiled = tl.jit(lambda x, at: x[at], strict=True)
    for _ in range(20):
        with pytest.raises(IndexError):
            compiled(vector(), tl.tensor(4))


def test_a_function_past_the_limit_runs_eagerly_and_the_warning_names_scan(monkeypatch):
    monkeypatch.setattr(first_call, "MOST_OPERATIONS", 50)

    def f(x):
        for _ in range(200):
            x = x + 1
        x.sum().backward()
        return x

    x = tl.zeros(2, requires_grad=True)
    with pytest.warns(tl.EagerFallbackWarning, match="over 50 operations.*tl.scan"):
        assert tl.jit(f)(x).tolist() == [200, 200]
    assert x.grad.tolist() == [1, 1]


def test_explain_gives_the_traces_their_kernels_and_every_reason():
    settings, log = types.SimpleNamespace(depth=1, logs=False), []

    @tl.jit
    def step(x):
        log.extend([1] * settings.logs)
        return tl.tanh(x @ x.T * settings.depth) if x.sum() > 0 else tl.linalg.inv(x)

    x = tl.eye(40)
    step(x), step(x), step(x.astype(np.float32)), step(-x)
    settings.depth = 2
    step(x)
    settings.logs = True
    with pytest.warns(tl.EagerFallbackWarning):
        step(x)
    text = step.explain()
    assert counts(step) == (4, 1)
    expected = [
        "(float64(40, 40))",
        "Calls: 2",
        "product",
        "tanh",
        "argument 0 has another shape, dtype",
        "a branch",
        "inv",
    ]
    expected += ["`settings.depth` has changed from 1 to 2", "it changes `log`"]
    assert re.search(".*".join(map(re.escape, expected)), text, re.DOTALL), text


# Random changes


def eventful_run(seed, wrap):
    """Call one function while its surroundings change at random, and return all that can be seen on the way."""
    choose, seen = random.Random(seed), []
    tensors = [vector(at, float) for at in range(3)]

    def tensor():
        kind, old = choose.random(), choose.choice(tensors)
        new = old if kind < 0.3 else old[::-1] if kind < 0.45 else vector(choose.randrange(99), float)
        tensors.append(new.requires_grad_() if kind > 0.9 else new)
        return new

    def holder():
        return Batch(tensor(), (tensor(), choose.choice([1, 1, 1, 2])))

    holders = [holder(), holder()]
    writes = choose.random() < 0.5

    def f(argument, other, rate):
        with tl.no_grad():
            if writes:
                holders[0].x += other.y[0] * rate
                argument[0] = holders[1].x[1]
            total = sum((at + 1) * each.x - each.y[0] * each.y[1] for at, each in enumerate([*holders, other]))
            return total * min(rate, 0.5) + argument + (other is holders[0]), holders[1].x

    compiled, arguments = wrap(f), [tensor(), holder(), 0.25]
    changes = [
        lambda: setattr(choose.choice(holders), "x", tensor()),
        lambda: setattr(choose.choice([*holders, arguments[1]]), "y", (tensor(), 1)),
        lambda: holders.__setitem__(choose.randrange(2), choose.choice([holder(), holder(), *holders])),
        lambda: arguments.__setitem__(0, tensor()),
        lambda: arguments.__setitem__(1, choose.choice([holder(), holder(), *holders])),
        lambda: arguments.__setitem__(2, choose.randrange(8) / 8),
        holders.reverse,
        lambda: None,
    ]
    for _ in range(14):
        choose.choice(changes)()
        total, same = compiled(*arguments)
        assert same is holders[1].x or same.base is holders[1].x.base is not None
        seen += [total, same.detach().copy(), tl.array([each.detach() for each in tensors])]
    return seen


@pytest.mark.parametrize("seed", range(8))
def test_no_series_of_replacements_and_aliases_makes_a_trace_stale(seed):
    assert_same(eventful_run(seed, tl.jit(strict=True)), eventful_run(seed, lambda f: f), 8)
