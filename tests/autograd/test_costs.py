"""Memory stays flat, and a fill loop never copies its array. These count bytes; benchmarks take the times."""

import gc
import tracemalloc

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.compiler.schedule import schedule
from tensorlite.devices.cpu.scalars import supports


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def fills(h, x, t):
    previous = h[t]
    h[t + 1] = tl.tanh(previous * x[t])


def adds_through_a_transpose(h, x, t):
    h.T[:, t + 1] += h[t] * x.T[:, t]


def indexes_with_arrays(h, x, t):
    h[np.array([t + 1])] = h[np.array([t])] * x[t]


def shifts(h, x, t):
    h[t + 1] = h[t]
    h[t + 1][0] = x[t, 0] * h[t, 0]


@pytest.mark.parametrize(
    "differentiate",
    [
        lambda f, x: f(x.requires_grad_()).backward(),
        lambda f, x: tl.vmap(tl.grad(f))(x[None]),
        lambda f, x: tl.grad(lambda xs: tl.vmap(f)(xs).sum())(x[None]),
    ],
    ids=["backward", "vmap of grad", "grad of vmap"],
)
@pytest.mark.parametrize("step", [fills, adds_through_a_transpose, indexes_with_arrays, shifts])
def test_a_fill_loop_makes_no_copy_per_step(step, differentiate, monkeypatch):
    def loss(x):
        h = tl.ones((201, 4))
        for t in range(200):
            step(h, x, t)
        return h.sum()

    x = tl.ones((200, 4))
    cpu, large = tl.device("cpu"), []

    def counting(kernel):
        def counted(*arrays, **params):
            result = kernel(*arrays, **params)
            large.extend([kernel] * (result.size >= x.size and not np.shares_memory(result, arrays[0])))
            return result

        return counted

    for primitive, kernel in cpu.kernels.items():
        monkeypatch.setitem(cpu.kernels, primitive, counting(kernel))
        monkeypatch.setattr(cpu.namespace, primitive.name, counting(kernel))
    differentiate(loss, x)
    assert len(large) <= 8


def test_a_compiled_fill_loop_does_work_in_proportion_to_its_steps():
    def points(count):
        def loss(x):
            h = tl.ones((count + 1, 4))
            for t in range(count):
                fills(h, x, t)
            return h.sum()

        program = tl.capture(tl.grad(loss), tl.ones((count, 4)))._recording.program
        return sum(np.prod(kernel.extents) for kernel in schedule(program, {}, supports))

    assert points(200) < 2.1 * points(100)


@pytest.mark.parametrize("compiled", [False, True])
def test_memory_is_flat_over_training_with_the_collector_off(compiled, no_collector):
    model = tl.nn.Sequential(tl.nn.Linear(4, 4), tl.nn.ReLU(), tl.nn.Linear(4, 3))
    optimizer = tl.optim.Adam(model.parameters())
    data, labels = tl.ones((64, 4), tl.float32), tl.zeros(64, int)

    def step(x, y):
        optimizer.zero_grad()
        loss = tl.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    run = tl.jit(step, strict=True) if compiled else step

    def train(steps):
        for at in range(steps):
            run(data[at % 56 :][:8], labels[:8])

    tracemalloc.start()
    train(2000)  # Until the interpreter's free lists are full.
    before = tracemalloc.get_traced_memory()[0]
    train(1000)
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    assert growth < 16_000  # Less than one pointer and one small object for each step.


def test_nothing_forms_a_cycle(no_collector):
    def step():
        x = tl.tensor([1.0, 2.0], requires_grad=True)
        y = x * x
        y[1:][0] = tl.vmap(tl.grad(tl.sin))(x).sum()
        tl.tanh(y).sum().backward(create_graph=True)
        tl.vmap(tl.grad(lambda a: tl.sin(a * x).sum()))(x)  # Its tape is never made.

    step()
    gc.collect()
    step()
    assert gc.collect() == 0


def test_a_view_of_a_view_of_a_view_keeps_a_short_route():
    x = rest = tl.zeros(500)
    for count in range(499):
        rest = rest[1:]
        rest[0] = count
    assert x[1:].tolist() == list(range(499))
    assert len(rest._memory.steps) <= 4


def test_backward_frees_saved_arrays_as_it_goes():
    x, held = tl.ones(100_000, requires_grad=True), []
    tracemalloc.start()
    y = x * 1
    y.register_hook(lambda g: held.append(tracemalloc.get_traced_memory()[0]))
    for _ in range(30):
        y = tl.tanh(y)
    y.sum().backward()
    tracemalloc.stop()
    assert held[0] < 7 * x.nbytes


def test_a_pass_that_fails_after_freeing_has_used_up_its_graph():
    x = tl.ones(100_000, requires_grad=True)
    y = x * 1
    hook = y.register_hook(lambda g: 1 / 0)
    total = tl.tanh(tl.tanh(tl.tanh(y))).sum()
    with pytest.raises(ZeroDivisionError):
        total.backward()
    hook.remove()
    with pytest.raises(RuntimeError, match="used up"):
        total.backward()
    assert x.grad is None
