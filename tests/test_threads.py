"""Eight threads at once give what they would one after another. benchmarks/stress.py runs these for more `rounds`."""

import copy
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.nn import functional as F
from tests.rig.training import INPUTS, LABELS, Trainer

THREADS = 8
WAYS = {"eager": lambda f: f, "compiled": tl.jit(strict=True)}
each_way = pytest.mark.parametrize("way", WAYS)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def together(work, rounds=1):
    """Return the results of `rounds` calls of `work(number)` in each thread, which Python switches between often."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(number):
        barrier.wait()
        return [work(number) for _ in range(rounds)]

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            return list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


@each_way
def test_each_thread_trains_its_own_model(way, rounds=5):
    first = Trainer(dropout=0)
    steps = [WAYS[way](copy.deepcopy(first).step) for _ in range(THREADS)]
    losses = together(lambda number: steps[number](INPUTS[:16], LABELS[:16]).item(), rounds)
    expected = [first.step(INPUTS[:16], LABELS[:16]).item() for _ in range(rounds)]
    assert_allclose(losses, [expected] * THREADS, atol=1e-3)


@each_way
def test_a_shared_model_gives_each_thread_its_results_in_its_own_mode(way, rounds=5):
    model = Trainer().model.eval()
    predict, slope = WAYS[way](model), WAYS[way](tl.grad(lambda model, x: model(x).sum()))

    def work(number):
        if number % 2:
            return slope(model, INPUTS[number : number + 4])[0].weight.numpy()
        with tl.no_grad() if number % 4 else tl.device("cpu"):
            result = predict(INPUTS[number : number + 4])
            assert result.requires_grad == (number % 4 == 0)
            return result.numpy()

    for number, results in enumerate(together(work, rounds)):
        assert_allclose(results, [work(number)] * rounds, atol=1e-5)


@each_way
def test_backward_into_a_shared_leaf_loses_nothing(way, rounds=40):
    w = tl.zeros(5000, requires_grad=True)
    add = WAYS[way](lambda x: (w * x).sum().backward())
    together(lambda number: add(tl.full(5000, number + 1.0)), rounds)
    assert set(w.grad.tolist()) == {rounds * 36}


@pytest.mark.parametrize("way", [*WAYS, "mapped", "scanned"])
def test_no_two_dropout_masks_are_the_same(way, rounds=15):
    draw = WAYS[way](F.dropout) if way in WAYS else tl.vmap(F.dropout)
    if way == "scanned":
        draw = lambda xs: tl.scan(lambda _, x: (None, F.dropout(x)), None, xs)[1]
    masks = together(lambda number: draw(tl.ones((2, 100))).numpy().tobytes(), rounds)
    assert len({mask for each in masks for mask in each}) == THREADS * rounds


def test_threads_can_trace_and_run_one_function_at_once(rounds=8):
    scale, rng = tl.full((), 2.0), np.random.default_rng(0)
    compiled = tl.jit(lambda x, rate: tl.tanh(x @ x).sum(0) * scale * rate, strict=True)

    def work(number):
        x, rate = rng.normal(size=(100 + 50 * (number % 3),) * 2) / 10, rng.random()
        assert_allclose(compiled(x, rate), np.tanh(x @ x).sum(0) * 2 * rate, atol=1e-10)

    together(work, rounds)


def test_a_function_that_runs_eagerly_may_wait_for_another_threads_backward():
    w = tl.zeros(2, requires_grad=True)

    def in_a_thread():
        thread = threading.Thread(target=w.sum().backward, daemon=True)
        thread.start()
        thread.join(20)

    with pytest.warns(tl.EagerFallbackWarning):
        tl.jit(lambda: (w.sum().backward(), in_a_thread()))()
    assert w.grad.tolist() == [2, 2]


FIRST_USES = """if True:
    import random, sys, threading, tensorlite as tl
    x = tl.ones((2, 2))
    uses = [
        lambda: tl.jit(tl.sin, strict=True)(x), lambda: tl.nn.Linear(2, 2)(x), lambda: tl.optim.Adam([x]),
        lambda: tl.vmap(tl.grad(tl.sin))(x[0]), lambda: tl.median(x), lambda: x.to("tpu") @ x.to("tpu"),
        lambda: tl.linalg.det(x) + tl.random.rand(), lambda: tl.capture(tl.cos, x)(x),
    ]
    random.Random(sys.argv[1]).shuffle(uses)
    sys.setswitchinterval(1e-4)
    done = []
    threads = [threading.Thread(target=lambda use=use: done.append(use())) for use in uses]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(done) == len(uses)
"""


def test_first_uses_may_race_each_other(rounds=1):
    for seed in range(rounds):
        subprocess.run([sys.executable, "-c", FIRST_USES, str(seed)], check=True)


def go_on(trainer, step):
    trainer.assert_goes_on_like_a_copy(step)
    fresh = tl.jit(lambda x: tl.tanh(x @ x.T).sum(0), strict=True)
    assert_allclose(fresh(INPUTS), tl.tanh(INPUTS @ INPUTS.T).sum(0), atol=1e-3)
    assert "Eager calls: 0" in fresh.explain()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_of_a_busy_process_train_and_compile(rounds=3, method="fork"):
    trainer, done = Trainer(), threading.Event()
    step, product = tl.jit(trainer.step, strict=True), tl.jit(lambda x: F.dropout(x @ x.T), strict=True)
    go_on(trainer, step)

    def keep_busy():
        while not done.is_set():
            product(INPUTS)
            by = np.random.rand()
            tl.jit(lambda x, by=by: F.dropout(x) * by)(INPUTS)

    context = multiprocessing.get_context(method)
    children = [context.Process(target=go_on, args=(trainer, step), daemon=True) for _ in range(rounds)]
    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            for process in children:
                process.start()
        finally:
            done.set()
    for process in children:
        process.join(100)
    assert [process.exitcode for process in children] == [0] * rounds
    assert [each.result() for each in busy] == [None, None]
