"""The cost of eager operations on 16 elements, forward and backward, beside PyTorch; and the time to import.

python overhead.py
"""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np
import torch

import tensorlite as tl

ROUNDS = 30


def chain(xp, x, w):
    for _ in range(20):
        x = xp.tanh(x * w + w)
    return x.sum()


def scalars(xp, x, w):
    for _ in range(20):
        x = 0.5 * x + 0.1 - w / 3
    return (x**2).mean()


def functions(xp, x, w):
    for _ in range(10):
        x = xp.log(xp.exp(xp.sin(x) * xp.cos(w)) + xp.sqrt(x * x + 1))
    return x.sum()


def matrices(xp, x, w):
    x, w = x.reshape(4, 4), w.reshape(4, 4)
    for _ in range(20):
        x = xp.tanh(x @ w)
    return x.sum()


def reductions(xp, x, w):
    for _ in range(15):
        x = x * w - x.mean() + x.sum() * 0.01
    return x.sum()


def slices(xp, x, w):
    total = w[0]
    for i in range(15):
        total = total + x[i] * (w[1:] - x[:-1]).sum()
    return total


def short(xp, x, w):
    return ((x * w - 1) ** 2).sum()


def step(xp, program, x, w):
    x.grad = w.grad = None
    program(xp, x, w).backward()


def microseconds(calls):
    """Time the calls in turn, so that a change in the machine's speed touches them alike."""
    times = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, found in zip(calls, times, strict=True):
            start = time.perf_counter()
            for _ in range(20):
                call()
            found.append((time.perf_counter() - start) / 20 * 1e6)
    return [statistics.median(found) for found in times]


def import_seconds(module):
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    ratios = []
    for program in (chain, scalars, functions, matrices, reductions, slices, short):
        arrays = np.random.default_rng(0).uniform(0.1, 0.5, (2, 16))
        inputs = {xp: [xp.tensor(array, requires_grad=True) for array in arrays] for xp in (tl, torch)}
        ours, theirs = microseconds([partial(step, xp, program, *inputs[xp]) for xp in inputs])
        np.testing.assert_allclose(inputs[tl][1].grad.numpy(), inputs[torch][1].grad.numpy(), rtol=1e-9)
        ratios.append(theirs / ours)
        print(f"{program.__name__}: {ratios[-1]:.2f}x | tensorlite {ours:.0f} us | PyTorch {theirs:.0f} us")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x")
    rounds = [(import_seconds("tensorlite"), import_seconds("numpy")) for _ in range(9)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"import: {ours / theirs:.2f} times NumPy's | tensorlite {ours * 1e3:.0f} ms | NumPy {theirs * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
