"""How a fill loop's time and a training loop's memory grow with the number of steps.

python scaling.py
"""

import gc
import time
import tracemalloc

import runners
from workloads import mlp

import tensorlite as tl


def fill_loop(steps):
    """Return the microseconds per step of the forward and of the backward pass."""
    x, h = tl.full((steps, 16), 0.9, requires_grad=True), tl.ones((steps + 1, 16))
    start = time.perf_counter()
    for t in range(steps):
        h[t + 1] = tl.tanh(h[t] * x[t] + 1)
    middle = time.perf_counter()
    h.sum().backward()
    return (middle - start) / steps * 1e6, (time.perf_counter() - middle) / steps * 1e6


def memory_after(counts, mode):
    """Return the kilobytes that Python and NumPy hold after each count of training steps."""
    step = runners.tensorlite_step(mode, False, *mlp(32, (32, 64, 64, 10)))
    for _ in range(3):
        step()
    gc.disable()
    tracemalloc.start()
    held = []
    for count in range(1, counts[-1] + 1):
        step()
        if count in counts:
            held.append(tracemalloc.get_traced_memory()[0] // 1000)
    tracemalloc.stop()
    gc.enable()
    return held


if __name__ == "__main__":
    for steps in (4_000, 40_000):
        forward, backward = map(min, zip(*(fill_loop(steps) for _ in range(3)), strict=True))
        print(f"fill loop of {steps}: {forward:.1f} us forward and {backward:.1f} us backward per step")
    for mode in ("eager", "jit"):
        print(f"{mode}, collector off: kB after 100, 1,000 and 10,000 steps", memory_after((100, 1_000, 10_000), mode))
