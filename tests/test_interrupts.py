"""After Ctrl-C no mode is stuck, no lock is held, and the same work still gives the right values.

Here it comes at the worst moments, as a block is entered or left. Python then skips the block's exit, which the
transforms make up for. benchmarks/stress.py sends it at random moments, to all the scenarios.
"""

import gc
import itertools
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.core import locks
from tensorlite.core.modes import current
from tests.rig.training import INPUTS, LABELS, Trainer

# Each of these returns some work, and a check to make after that has been interrupted.


def eager_step():
    trainer = Trainer()
    return lambda: trainer.step(INPUTS[:16], LABELS[:16]), lambda: trainer.assert_goes_on_like_a_copy(trainer.step)


def compiled_step():
    trainer = Trainer()
    step = tl.jit(trainer.step, strict=True)
    step(INPUTS[:16], LABELS[:16])
    return lambda: step(INPUTS[:16], LABELS[:16]), lambda: trainer.assert_goes_on_like_a_copy(step)


def first_call():
    layer, latest = tl.nn.Sequential(tl.nn.Dropout(1e-9)), []

    def work():
        latest[:] = [tl.jit(lambda x: layer(x) * 2, strict=True)]
        latest[0](INPUTS[0])

    def check():
        for f in latest:
            assert_allclose(f(INPUTS[0]), INPUTS[0] * 2)
            assert "Eager calls: 0" in f.explain()

    return work, check


def blocks_and_writes():
    w = tl.zeros(4, requires_grad=True)
    view = w[1:]

    def work():
        with tl.no_grad(), tl.device("cpu"), tl.autocast(tl.float16), tl.name_scope("update"):
            w[...] += 1

    def check():
        w.grad = None
        (view * view).sum().backward()
        assert w.grad.tolist() == [0, *[2 * w[0].item()] * 3]

    return work, check


def transforms():
    def f(x):
        x = tl.checkpoint(tl.nn.functional.dropout, x, 1e-9)
        return tl.scan(lambda total, each: (total + each**2, None), tl.float32(0), x)[0]

    def work():
        return tl.vmap(tl.grad(f))(INPUTS[:2]) + tl.grad(f)(INPUTS[0]) + tl.capture(tl.negative, INPUTS[0])(INPUTS[0])

    return work, lambda: assert_allclose(work(), 2 * INPUTS[:2] + INPUTS[0], atol=1e-6)


def saving():
    folder, numbers = tempfile.TemporaryDirectory(), itertools.count()

    def work():
        tl.save([tl.full(1000, next(numbers))] * 2, Path(folder.name, "file"))

    def check():
        assert tl.ptp(tl.stack(tl.load(Path(folder.name, "file")))) == 0
        assert [each.name for each in Path(folder.name).iterdir()] == ["file"]

    work()
    return work, check


def loading_with_workers():
    loader = tl.data.DataLoader(tl.data.TensorDataset(INPUTS, LABELS), 64, shuffle=True, num_workers=2)
    return lambda: list(loader), lambda: assert_allclose(sum(y.sum() for _, y in loader), LABELS.sum())


SCENARIOS = [eager_step, compiled_step, first_call, blocks_and_writes, transforms, saving, loading_with_workers]


def is_free(lock):
    def attempt():
        return lock.acquire(timeout=5) and not lock.release()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(attempt).result()


def surroundings():
    free = is_free(locks.ACCUMULATORS) and is_free(locks.COMPILER)
    return current(), sys.getprofile(), gc.isenabled(), signal.getsignal(signal.SIGINT), free


def interrupt():
    signal.getsignal(signal.SIGINT)(signal.SIGINT, None)


def assert_survives(work, check):
    """Run work that may be interrupted, and say whether it was."""
    before = surroundings()
    try:
        work()
    except KeyboardInterrupt:
        assert surroundings() == before  # While the traceback is alive, as it stays in a notebook.
    else:
        return False
    check()
    assert surroundings() == before
    return True


@pytest.fixture
def default_handler():
    """A process that was started in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("scenario", [first_call, transforms, saving])
def test_an_interrupt_at_the_edge_of_any_block_in_a_transform_leaves_nothing_behind(scenario, default_handler):
    work, check = scenario()
    work()
    seen = set()

    def at_a_new_edge(frame, event, argument):
        caller = frame.f_back
        edge = frame.f_code, caller.f_code, caller.f_lasti
        if {"__enter__", "__exit__"} & {frame.f_code.co_name, caller.f_code.co_name} and edge not in seen:
            seen.add(edge)
            interrupt()

    def traced():
        before = sys.gettrace()
        sys.settrace(at_a_new_edge)
        try:
            work()
        finally:
            sys.settrace(before)

    while assert_survives(traced, check):
        pass
    assert seen


def test_an_interrupt_in_llvm_comes_once_that_has_finished(default_handler, monkeypatch):
    from tensorlite.devices.cpu import llvm

    prepared, finished = llvm.prepared, []
    monkeypatch.setattr(llvm, "prepared", lambda *args: (interrupt(), finished.append(1), prepared(*args))[-1])
    f = tl.jit(lambda x: x * 1.234567 - 7.654321, strict=True)
    assert assert_survives(lambda: f(INPUTS), monkeypatch.undo)
    assert finished
    assert_allclose(f(INPUTS), INPUTS * 1.234567 - 7.654321, rtol=1e-6)
