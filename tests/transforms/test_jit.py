"""`jit` changes the speed and nothing else."""

import builtins
import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import random
import sys
import time
import types
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.devices.cpu.executable import NativeProgram
from tests.rig.oracles import assert_same

SCALE = 2.0


@pytest.fixture
def native_calls(monkeypatch):
    calls, run = [], NativeProgram.__call__
    monkeypatch.setattr(NativeProgram, "__call__", lambda self, arrays: calls.append(self) or run(self, arrays))
    return calls


def through_a_global():
    return lambda x: x * SCALE, lambda: globals().update(SCALE=SCALE + 1)


def through_a_closure():
    scale = 2

    def change():
        nonlocal scale
        scale = 2.0 if type(scale) is int else 3

    return lambda x: x.astype(int) * scale, change


def through_a_default():
    def f(x, scale=2.0):
        return x * scale

    return f, lambda: setattr(f, "__defaults__", (5.0,))


def through_containers():
    config = {"layers": [(1, collections.deque([2.0]))]}
    return lambda x: x * sum(config["layers"][0][1]), lambda: config["layers"][0][1].append(1.0)


def through_a_property_of_a_slotted_dataclass():
    @dataclasses.dataclass(slots=True)
    class Config:
        width: float

        @property
        def scale(self):
            return math.sqrt(self.width)

    config = Config(4.0)
    return lambda x: x * config.scale, lambda: setattr(config, "width", 9.0)


def through_an_inherited_class_attribute():
    class Base:
        scale = 2.0

        def __call__(self, x):
            return x * self.scale

    class Derived(Base):
        pass

    return Derived(), lambda: setattr(Derived, "scale", 3.0)


def through_a_replaced_method():
    model = tl.nn.Sequential(tl.nn.Linear(3, 3), tl.nn.ReLU())
    return tl.no_grad(model), lambda: setattr(model[1], "forward", tl.sin)


def through_a_computed_attribute_name():
    holder = types.SimpleNamespace(scale1=2.0)
    return lambda x: x * getattr(holder, f"scale{x.ndim}"), lambda: setattr(holder, "scale1", 3.0)


def through_another_module():
    module = types.ModuleType("settings")
    exec("scale = 2.0\ndef scaled(x): return x * scale", vars(module))
    return lambda x: module.scaled(x), lambda: setattr(module, "scale", 3.0)


def through_a_shadowed_builtin():
    namespace = {}
    exec("def f(x): return abs(x)", namespace)
    return namespace["f"], lambda: namespace.update(abs=tl.cos)


def through_a_partial_and_an_inner_jit():
    options = [2.0]
    return functools.partial(tl.jit(lambda options, x: x * options[0]), options), lambda: options.insert(0, 3.0)


def through_an_ndarray_that_numpy_works_on():
    matrix = np.eye(3)
    return lambda x: (matrix.T @ matrix) @ x, lambda: matrix.__setitem__((0, 1), 2)


def through_a_tensor_and_its_view():
    weights = tl.ones(6)
    view = weights[::2]
    return lambda x: x * view + weights[1], lambda: weights.__imul__(3)


def through_a_tensor_that_shares_an_ndarray():
    array = np.ones(3)
    shared = tl.asarray(array)
    return lambda x: x * shared, lambda: array.fill(3)


def through_an_enum_and_a_context_manager():
    class Scale(enum.Enum):
        SMALL = 1.0
        LARGE = [2.0]

    @contextlib.contextmanager
    def scale():
        yield Scale.LARGE.value[0]

    def f(x):
        with scale() as factor:
            return x * factor

    return f, lambda: Scale.LARGE.value.insert(0, 5.0)


def through_a_frozen_distribution():
    mean = tl.zeros(3)
    return tl.scipy.stats.norm(mean, 2.0).logpdf, lambda: mean.__iadd__(1)


def through_a_vectorized_function():
    scale = [2.0]
    return tl.vectorize(lambda x: x * scale[0]), lambda: scale.insert(0, 3.0)


def through_a_custom_vjp():
    scale = tl.ones(3)
    f = tl.custom_vjp(lambda x: x * scale)
    f.defvjp(lambda x: (f(x), None), lambda _, g: (g * scale,))
    return tl.grad(lambda x: f(x).sum()), lambda: scale.__imul__(2)


def through_eval():
    class Model(tl.nn.Module):
        def forward(self, x):
            return x * 2 if self.training else x

    model = tl.nn.Sequential(Model())
    return model, model.eval


def through_an_attribute_that_a_module_lacked():
    module = types.ModuleType("settings")
    return lambda x: x * getattr(module, "scale", 1), lambda: setattr(module, "scale", 3)


def through_a_literal_attribute_name_beside_an_iterator():
    holder = types.SimpleNamespace(loader=iter([]))
    return lambda x: x * getattr(holder, "scale", 2), lambda: setattr(holder, "scale", 3)


def through_a_dict_whose_keys_are_attributes():
    class Settings(dict):
        __getattr__ = dict.__getitem__

    settings = Settings(scale=2)
    return lambda x: x * settings.scale, lambda: settings.update(scale=3)


def through_a_new_base_class():
    old, new = (type("Base", (), {"scale": scale}) for scale in (2, 3))
    holder = type("Holder", (old,), {})()
    return lambda x: x * holder.scale, lambda: setattr(type(holder), "__bases__", (new,))


def through_a_comparison_of_namespaces():
    a, b = types.SimpleNamespace(scale=1), types.SimpleNamespace(scale=1)
    return lambda x: x * (a == b), lambda: setattr(a, "scale", 2)


def through_a_parameter_that_joins_a_list_beside_a_generator():
    model = tl.nn.Linear(2, 2)
    model.rng, model.extras = np.random.default_rng(0), [[1.0]]
    change = lambda: model.extras[0].append(tl.nn.Parameter([5.0]))
    return lambda x: x * sum(p.sum() for p in model.parameters()), change


def through_an_ndarray_that_scipy_works_on():
    matrix = np.eye(3)
    return lambda x: x @ scipy.linalg.inv(matrix) * scipy.special.comb(4, 2), lambda: matrix.__imul__(2)


def through_the_shape_of_a_shared_ndarray():
    array = np.arange(6.0).reshape(2, 3).copy()
    shared = tl.asarray(array)
    return lambda x: x * shared[1, 0], lambda: array.resize(array.shape[::-1])


def through_the_text_of_a_namespace():
    holder = types.SimpleNamespace(scale=1)
    return lambda x: x * len(f"{[holder]}"), lambda: setattr(holder, "scale", 10 * holder.scale)


def through_a_namespace_that_only_an_error_would_show():
    holder = types.SimpleNamespace(scale=1, loader=iter([]))

    def f(x):
        if x.ndim != 1 or isinstance(x, str):
            raise ValueError(f"{x.shape} does not suit {holder}")
        return x * holder.scale

    return f, lambda: setattr(holder, "scale", 3)


def through_a_field_of_a_template():
    holder, template = type("Holder", (), {})(), "{0.scale}"
    holder.scale = 1
    return lambda x: x * int(template.format(holder)), lambda: setattr(holder, "scale", 3)


def through_the_print_options():
    array = np.array([1.23456])
    return lambda x: x * len(str(array)), lambda: np.set_printoptions(precision=2)


def through_an_object_of_numpys():
    polynomial = np.poly1d([1.0, 2.0])
    return lambda x: x * polynomial(2.0), lambda: polynomial.coeffs.fill(3)


def through_numpys_vectorize():
    scale = [2.0]
    f = np.vectorize(lambda x: x * scale[0])
    return lambda x: x * f(np.ones(3)), lambda: scale.insert(0, 3.0)


def through_a_slice_in_an_itemgetter():
    start = np.array(1)
    get = operator.itemgetter(slice(start, None))
    return lambda x: get(x) * 2, lambda: start.fill(2)


def through_the_base_of_an_ndarray():
    view = np.ones(6)[:3]
    return lambda x: x * view.base[4], lambda: view.base.put(4, 3)


def through_a_builtin():
    builtins._ = 2  # The interactive interpreter's last result.
    return eval("lambda x: x * _", {}), lambda: setattr(builtins, "_", 3)


def through_the_mixin_of_an_enum():
    scale = [2.0]
    kind = enum.Enum("Kind", "A", type=type("Mixin", (), {"scale": lambda self: scale[0]}))
    return lambda x: x * kind.A.scale(), lambda: scale.insert(0, 3.0)


def through_an_attribute_of_a_wrapper():
    f = tl.jit(tl.sin)
    f.scale = 2
    return lambda x: f(x) * f.scale, lambda: setattr(f, "scale", 3)


def through_a_new_kernel():
    operation = tl.Primitive("scaled")
    tl.register_kernel(operation, "cpu", lambda x: x * 2)
    return lambda x: operation(x) + 1, lambda: tl.register_kernel(operation, "cpu", lambda x: x * 3)


def through_a_gradient():
    w = tl.ones(3, requires_grad=True)
    return lambda x: x if w.grad is None else x * w.grad, lambda: (3 * w).sum().backward()


@pytest.mark.parametrize("scenario", [f for name, f in list(globals().items()) if name.startswith("through_")])
@np.printoptions()
def test_a_change_in_what_the_function_reaches_is_followed(scenario, native_calls):
    f, change = scenario()
    compiled, x = tl.jit(f, strict=True), tl.tensor([1.0, -2.0, 3.0])
    for _ in range(2):
        compiled(x)
        native_calls.clear()
        ours = compiled(x)
        assert native_calls
        assert_same(ours, f(x), 8)
        change()
        assert_same(compiled(x), f(x), 8)


@pytest.mark.filterwarnings("ignore::tensorlite.EagerFallbackWarning")
def test_an_errstate_that_begins_after_the_recording_is_obeyed():
    compiled, heard = tl.jit(lambda x: 1 / x), []
    compiled(tl.ones(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        compiled(tl.zeros(2))
    with np.errstate(divide="call", call=lambda kind, flag: heard.append(kind)):
        compiled(tl.zeros(2))
    with np.errstate(divide="ignore"):
        assert compiled(tl.zeros(2))[0] == np.inf
    assert heard == ["divide by zero"]
    assert "Traces: 1." in compiled.explain()


def effects():
    """Return functions whose results depend on how often they have run, each with what its warning must name."""
    rng, log, counter, holder = np.random.default_rng(0), [], itertools.count(), types.SimpleNamespace(calls=0)
    array, dice, count = np.zeros(1), random.Random(0), 0
    cached, record = functools.cache(lambda: 1), np.ones(1, [("scale", float)])[0]

    def rebinds(x):
        nonlocal count
        count += 1
        return x + count

    def sets_attribute(x):
        holder.calls += 1
        return x + holder.calls

    def imports(x):
        import time

        return x + (time.time() > 0)

    def catches(x):
        try:
            return x[x.astype(int) + 5]
        except IndexError:
            return x

    return [
        (lambda x: x + rng.random(), "rng"),
        (lambda x: x + dice.random(), "dice"),
        (lambda x: x + 0 * np.random.rand(), "np.random.rand"),
        (lambda x: (log.append(1), x + len(log))[1], "log"),
        (lambda x: x + next(counter), "counter"),
        (lambda x: x + (time.perf_counter() > 0), "time.perf_counter"),
        (lambda x: print(end="") or x, "print"),
        (lambda x: x + np.add(array, 1, out=array), "array"),
        (lambda x: x + cached(), "cached"),
        (lambda x: x + x.item(), ".item()"),
        (lambda x: x[x > 0].sum(), "boolean mask"),
        (lambda x: x + tl.asarray(array).__imul__(1), "ndarray"),
        (lambda x: x + 0 * tl.scipy.stats.norm.rvs(), "draws"),
        (lambda x: x + 0 * tl.scipy.linalg.clarkson_woodruff_transform(np.ones((2, 1)), 1)[0], "draws"),
        (lambda x: x + record["scale"], "record"),
        (rebinds, "count"),
        (sets_attribute, "holder.calls"),
        (imports, "time.time"),
        (catches, "catches"),
    ]


@pytest.mark.parametrize("which", range(len(effects())))
def test_what_cannot_be_checked_runs_eagerly_with_one_warning(which):
    (f, name), (reference, _) = effects()[which], effects()[which]
    compiled = tl.jit(f)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for value in range(5):
            assert_same(compiled(tl.tensor([value + 1.0])), reference(tl.tensor([value + 1.0])))
    assert [(each.category, each.filename) for each in caught] == [(tl.EagerFallbackWarning, __file__)]
    assert name in str(caught[0].message)
    with pytest.raises(tl.TraceError, match=r"test_jit\.py:\d+"):
        tl.jit(f, strict=True)(tl.ones(1))


def test_state_that_is_set_up_once_compiles_afterwards(native_calls):
    cache = {}
    compiled = tl.jit(lambda x: x * cache.setdefault("scale", tl.full(2, 3.0)))
    with pytest.warns(tl.EagerFallbackWarning):
        results = [compiled(tl.ones(2)).tolist() for _ in range(4)]
    assert results == [[3, 3]] * 4
    assert native_calls


def test_endless_retracing_stops_with_a_warning_and_right_results():
    compiled = tl.jit(lambda x, rate: x * math.sqrt(rate))
    with pytest.warns(tl.EagerFallbackWarning, match="takes its value; pass what changes as a Tensor"):
        results = [compiled(tl.tensor(1.0), rate / 8) for rate in range(40)]
    assert results == [math.sqrt(rate / 8) for rate in range(40)]


def test_a_profiler_keeps_its_hook():
    def hook(frame, event, argument):
        pass

    sys.setprofile(hook)
    try:
        with pytest.warns(tl.EagerFallbackWarning, match="profiler"):
            assert tl.jit(tl.square)(tl.tensor(3)) == 9
        assert sys.getprofile() is hook
    finally:
        sys.setprofile(None)


def test_each_side_of_a_branch_is_compiled_and_stores_only_its_own(native_calls):
    count = tl.zeros(2)

    @tl.jit(strict=True)
    def f(x):
        count[0] += 1
        if x.sum() > 0:
            count[1] += 1
            return x * 2
        return -x

    assert [f(tl.tensor([v])).item() for v in (1.0, 2.0, -3.0, 4.0, -5.0)] == [2, 4, 3, 8, 5]
    assert count.tolist() == [5, 3]
    assert len(set(native_calls)) == 2


@pytest.mark.parametrize(
    "choose",
    [
        lambda x, y: (x, y),
        lambda x, y: (x, x),
        lambda x, y: (x, x[::-1]),
        lambda x, y: (x[:2], x[1:3]),
        lambda x, y: (x[2:], x[1:3]),
        lambda x, y: (x[::2], y[1::2]),
        lambda x, y: (x.reshape(2, 2).T.copy("K"), y.reshape(2, 2)),
    ],
)
def test_writes_to_arguments_are_those_of_eager_code_however_they_alias(choose):
    def f(a, b):
        a += 1
        b[0] = a[1] * b[0]
        return a, b[1:], a + b

    compiled = tl.jit(f, strict=True)
    for pick in (lambda x, y: (x, y), lambda x, y: (x[:2], y[:2]), choose, choose, choose):
        outcomes = []
        for function in (f, compiled):
            x, y = tl.arange(4.0), tl.arange(4.0) + 9
            arguments = pick(x, y)
            results = function(*arguments)
            assert results[0] is arguments[0]
            results[1][...] *= 2
            outcomes.append([x, y, arguments, results])
        assert_same(*outcomes)


def test_ndarray_arguments_are_written_in_place_and_give_numpy_results():
    def f(a, b):
        a += 1
        return (a * b).sum()

    compiled, array = tl.jit(f), np.zeros(2)
    assert [compiled(array, np.ones(2)) for _ in range(3)] == [2, 4, 6]
    assert type(compiled(array, np.ones(2))) is np.float64
    with pytest.warns(tl.EagerFallbackWarning, match="another array"):
        assert compiled(array, array[::-1][::-1]) == 50


def test_a_boolean_element_takes_the_truth_of_a_vector_of_one():
    flags = tl.zeros(2, bool)
    tl.jit(lambda x: flags.__setitem__(1, x), strict=True)(tl.ones(1))
    assert flags.tolist() == [False, True]


def test_swapped_state_and_earlier_results_survive():
    a, b = tl.zeros(3), tl.ones(3)

    @tl.jit(strict=True)
    def step():
        old = a.copy()
        a[...] = b[::-1] + tl.arange(3)
        b[...] = old
        return old

    pending = (a * tl.ones(3, requires_grad=True), a.detach().copy())
    results = [step() for _ in range(4)]
    assert [each.tolist() for each in results] == [[0, 0, 0], [1, 2, 3], [0, 1, 2], [3, 3, 3]]
    assert pending[1].tolist() == [0, 0, 0]


def test_a_compiled_update_leaves_a_pending_backward_its_old_values():
    w, x = tl.ones(2, requires_grad=True), tl.ones(2, requires_grad=True)
    double = tl.jit(tl.no_grad(lambda: w.__imul__(2)), strict=True)
    double(), double()
    loss = (w * x).sum()
    double()
    loss.backward()
    assert (x.grad.tolist(), w.tolist()) == ([4, 4], [8, 8])


def training(optimizer_type=tl.optim.Adam, clear=True):
    tl.manual_seed(1)
    model = tl.nn.Sequential(tl.nn.Linear(5, 33), tl.nn.ReLU(), tl.nn.Linear(33, 3))
    optimizer = optimizer_type(model.parameters(), lr=0.01)

    def step(x, y):
        if clear:
            optimizer.zero_grad()
        loss = tl.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def batch(seed, size=16):
    rng = np.random.default_rng(seed)
    return tl.tensor(rng.normal(size=(size, 5))), tl.tensor(rng.integers(0, 3, size))


@pytest.mark.parametrize("optimizer_type", [tl.optim.Adam, functools.partial(tl.optim.SGD, momentum=0.9)])
@pytest.mark.parametrize("clear", [True, False])
def test_a_training_step_is_one_native_call_and_matches_eager(optimizer_type, clear, native_calls):
    histories = []
    for wrap in (lambda f: f, functools.partial(tl.jit, strict=True)):
        model, optimizer, step = training(optimizer_type, clear)
        step, history = wrap(step), []
        for seed in range(12):
            optimizer.param_groups[0]["lr"] = 0.01 if seed < 8 else 0.001
            loss = step(*batch(seed, 7 if seed % 4 == 3 else 16))
            history += [float(loss), model[0].weight.grad if seed % 3 == 0 else model[0].weight.grad.copy()]
        histories.append([*history, *model.parameters()])
    for ours, theirs in zip(*histories, strict=True):
        assert_allclose(tl.tensor(ours).numpy(), tl.tensor(theirs).numpy(), rtol=1e-4, atol=1e-6)
    assert len(native_calls) >= 7
    assert all(len(program._idle[0][0]) == 1 for program in native_calls)


@pytest.mark.parametrize(
    ("spoil", "kind", "text"),
    [
        (lambda x, y: (x, y + 3), IndexError, "label"),
        (lambda x, y: (x, y - 3), IndexError, "label"),
        (lambda x, y: (x[:, :4], y), ValueError, r"linear.*\(33, 5\).*\(16, 4\)"),
        (lambda x, y: (x, y * 1.0), ValueError, r"cross_entropy.*float64\(16,\)"),
    ],
)
def test_a_bad_batch_raises_and_leaves_every_tensor_as_it_was(spoil, kind, text):
    model, optimizer, step = training()
    step = tl.jit(step, strict=True)

    def state():
        moments = [tensor for each in optimizer.state.values() for tensor in each.values()]
        return [tensor.tolist() for tensor in (*model.parameters(), *(p.grad for p in model.parameters()), *moments)]

    for seed in range(3):
        step(*batch(seed))
    before = state()
    with pytest.raises(kind, match=text):
        step(*spoil(*batch(0)))
    assert state() == before


@pytest.mark.parametrize("index", [3, -4, 2**40, -(2**63)])
@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: x.__setitem__(i, 0), lambda x, i: x[i] is None])
def test_an_index_out_of_range_raises_in_compiled_code_before_any_write(use, index):
    x, calls = tl.ones(3), tl.zeros(())
    compiled = tl.jit(lambda i: (calls.__iadd__(1), use(x, i)), strict=True)
    for _ in range(2):
        compiled(tl.tensor([0, 0]))
    before = x.tolist()
    with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
        compiled(tl.tensor([1, index]))
    assert (x.tolist(), calls.item()) == (before, 2)


def test_jit_composes_with_grad_and_vmap():
    cube = tl.jit(lambda x: x**3, strict=True)
    for x in (1.0, 2.0, 3.0):
        assert tl.grad(tl.grad(cube))(np.array(x)) == 6 * x
        assert_allclose(tl.vmap(tl.grad(cube))(np.array([x, 1])), [3 * x * x, 3])


def test_a_jitted_method_belongs_to_each_instance():
    class Scaled(tl.nn.Module):
        def __init__(self, scale):
            self.scale = tl.nn.Parameter(scale)

        @tl.jit(strict=True)
        def forward(self, x):
            return x * self.scale

    models = [Scaled(2.0), Scaled(3.0)]
    for model in models * 3:
        model(model(tl.tensor(1.0))).backward()
    assert [model.scale.grad.item() for model in models] == [12, 18]
