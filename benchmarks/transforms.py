"""Jacobians, Hessians, per-example gradients and `scan`: eager beside torch.func, and compiled beside JAX.

python transforms.py
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np
import torch

import tensorlite as tl

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
TORCH = {"jacobian": torch.func.jacrev, "hessian": torch.func.hessian, "vmap": torch.func.vmap, "grad": torch.func.grad}


def network(xp, x, w1, w2):
    return xp.tanh(xp.tanh(x @ w1) @ w2)


def jacobian(xp, transforms):
    return transforms["jacobian"](lambda x, w1, w2: network(xp, x, w1, w2))


def hessian(xp, transforms):
    return transforms["hessian"](lambda x, w1, w2: (network(xp, x, w1, w2) ** 2).sum())


def per_example(xp, transforms):
    slope = transforms["grad"](lambda w1, x, w2: (network(xp, x, w1, w2) ** 2).sum())
    return lambda xs, w1, w2: transforms["vmap"](slope, (None, 0, None))(w1, xs, w2)


def recurrence(xp, scan):
    return lambda w, xs: scan(lambda h, x: (xp.tanh(h @ w + x), h.sum()), xs[0], xs)[1].sum()


def milliseconds(call):
    call()
    times, end = [], time.perf_counter() + 0.3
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


def main():
    ours, jaxs = ({name: getattr(library, name) for name in TORCH} for library in (tl, jax))
    for build in (jacobian, hessian, per_example):
        for size, width, batch in (("small", 8, 16), ("large", 256, 64)):
            x = rng.normal(size=(batch, width) if build is per_example else width)
            arrays = [x, *rng.normal(size=(2, width, width)) / width**0.5]
            name, f = f"{build.__name__}, {size}", build(tl, ours)
            compare(f"{name}, eager", f, "torch.func", build(torch, TORCH), torch.tensor, arrays)
            compare(f"{name}, compiled", tl.jit(f, strict=True), "JAX", jax.jit(build(jnp, jaxs)), jnp.array, arrays)
    arrays = [rng.normal(size=(4, 4)) / 4, rng.normal(size=(10_000, 4))]
    f, g = recurrence(tl, tl.scan), recurrence(jnp, jax.lax.scan)
    compare("scan of 10,000 steps", tl.jit(f, strict=True), "JAX", jax.jit(g), jnp.array, arrays)
    compare("its gradient", tl.jit(tl.grad(f), strict=True), "JAX", jax.jit(jax.grad(g)), jnp.array, arrays)


if __name__ == "__main__":
    main()
