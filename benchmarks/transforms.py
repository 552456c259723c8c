"""Jacobians, Hessians, per-example gradients and `scan`: eager beside torch.func, and compiled beside JAX.

python transforms.py [eager] [compiled] [scan]
"""

import itertools
import statistics
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import torch

import tensorlite as tl

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
TORCH = {"jacobian": torch.func.jacrev, "hessian": torch.func.hessian, "vmap": torch.func.vmap, "grad": torch.func.grad}


def dense(xp, x, w1, w2):
    return xp.tanh(xp.tanh(x @ w1) @ w2)


def rectified(xp, x, w1, w2):
    for _ in range(3):
        x = xp.where((y := x @ w1) > 0, y, 0) @ w2 + x
    return x


def chain(xp, x, w1, w2):
    scale, shift = w1[0] + 1, w2[0]
    for _ in range(20):
        x = xp.tanh(x * scale + shift)
    return x


def jacobian(xp, transforms, network):
    return transforms["jacobian"](lambda x, w1, w2: network(xp, x, w1, w2))


def hessian(xp, transforms, network):
    return transforms["hessian"](lambda x, w1, w2: (network(xp, x, w1, w2) ** 2).sum())


def per_example(xp, transforms, network):
    slope = transforms["grad"](lambda w1, x, w2: (network(xp, x, w1, w2) ** 2).sum())
    return lambda xs, w1, w2: transforms["vmap"](slope, (None, 0, None))(w1, xs, w2)


def recurrence(xp, scan):
    return lambda w, xs: scan(lambda h, x: (xp.tanh(h @ w + x), h.sum()), xs[0], xs)[1].sum()


def pendulum(xp, scan):
    def loss(w, xs):
        def turn(state, push):
            speed = state[1] - 0.01 * (xp.sin(state[0]) + w[0, 0] ** 2 * state[1] - push)
            return (state[0] + 0.01 * speed, speed), state[0] ** 2

        return scan(turn, (xs[0, 0], xs[0, 1]), xs[:, 0])[1].sum()

    return loss


def milliseconds(call):
    call()
    times, end = [], time.perf_counter() + 0.1
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def compare(name, ours, peer, theirs, convert, arrays):
    mine, other = [tl.tensor(array) for array in arrays], [convert(array) for array in arrays]
    np.testing.assert_allclose(ours(*mine).numpy(), np.asarray(theirs(*other)), rtol=1e-7, atol=1e-9)
    calls = lambda: ours(*mine), lambda: getattr(result := theirs(*other), "block_until_ready", lambda: result)()
    a, b = map(min, zip(*([milliseconds(call) for call in calls] for _ in range(2))))
    print(f"{name}: {b / a:.2f}x | tensorlite {a:.3f} ms | {peer} {b:.3f} ms", flush=True)


def derivatives(compiled):
    ours, jaxs = ({name: getattr(library, name) for name in TORCH} for library in (tl, jax))
    for build, network in itertools.product((jacobian, hessian, per_example), (dense, rectified, chain)):
        for size, width, batch in (("small", 8, 16), ("large", 256, 64)):
            x = rng.normal(size=(batch, width) if build is per_example else width)
            arrays = [x, *rng.normal(size=(2, width, width)) / width**0.5]
            name, f = f"{build.__name__} of {network.__name__}, {size}", build(tl, ours, network)
            if compiled:
                theirs = jax.jit(build(jnp, jaxs, network))
                compare(f"{name}, compiled", tl.jit(f, strict=True), "JAX", theirs, jnp.array, arrays)
            else:
                compare(f"{name}, eager", f, "torch.func", build(torch, TORCH, network), torch.tensor, arrays)


def scans():
    arrays = [rng.normal(size=(4, 4)) / 4, rng.normal(size=(10_000, 4))]
    for build in (recurrence, pendulum):
        f, g, name = build(tl, tl.scan), build(jnp, jax.lax.scan), f"{build.__name__} of 10,000 steps"
        compare(name, tl.jit(f, strict=True), "JAX", jax.jit(g), jnp.array, arrays)
        compare("its gradient", tl.jit(tl.grad(f), strict=True), "JAX", jax.jit(jax.grad(g)), jnp.array, arrays)


if __name__ == "__main__":
    parts = {"eager": lambda: derivatives(False), "compiled": lambda: derivatives(True), "scan": scans}
    for part in sys.argv[1:] or parts:
        parts[part]()
