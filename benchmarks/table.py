"""Run several runners on the same workloads, one process at a time, and compare the first with the best of the rest.

    python table.py cpu tensorlite-jit,torch-eager,torch-compile,jax-jit [WORKLOAD...]

Each row starts with empty compiler caches, so its first round gives the cold start and the others the warm one.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import SIZES

RUNNERS = Path(__file__).with_name("runners.py")
LIMIT_S = 200
ROUNDS = 3  # One library against itself differed by 25% in a single round.


def run(runner, sizes, name, caches):
    environment = {**os.environ, "TENSORLITE_CACHE_DIR": f"{caches}/ours", "TORCHINDUCTOR_CACHE_DIR": f"{caches}/torch"}
    try:
        command = [sys.executable, RUNNERS, runner, sizes, name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=LIMIT_S, env=environment)
        return json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return {"error": f"over {LIMIT_S} s"}
    except (IndexError, ValueError):
        return {"error": done.stderr[-200:]}


def best_of(tries):
    """Return a runner's quickest round, with the start-up times of the first and the last."""
    result = min(tries, key=lambda result: result.get("ms", math.inf))
    return {**result, "cold_s": tries[0].get("first_s", math.inf), "warm_s": tries[-1].get("first_s", math.inf)}


def cell(result):
    details = "{ms:.3f} ms (cold {cold_s:.1f} s, warm {warm_s:.1f} s, {peak_mb:.0f} MB, loss {loss:.4f})"
    return result.get("error") or details.format(**result)


def speedup(ours, *others):
    """The fastest other's time over ours; 0 where we failed, or where the loss after six steps is not theirs."""
    best = min((other for other in others if "ms" in other), key=lambda other: other["ms"])
    agrees = "ms" in ours and math.isclose(ours["loss"], best["loss"], rel_tol=2e-3, abs_tol=1e-4)
    return best["ms"] / ours["ms"] if agrees else 0.0


def table(sizes, runners, names=()):
    """Print a row per workload, and return the geometric mean and the worst of the speed-ups."""
    ratios = []
    for name in names or SIZES[sizes]:
        with tempfile.TemporaryDirectory() as caches:
            rounds = [[run(runner, sizes, name, caches) for runner in runners] for _ in range(ROUNDS)]
        results = [best_of(tries) for tries in zip(*rounds)]
        ratios.append(speedup(*results))
        cells = [f"| {runner} {cell(result)}" for runner, result in zip(runners, results)]
        print(f"{name}: {ratios[-1]:.2f}x", *cells, flush=True)
    mean = statistics.geometric_mean(ratios) if min(ratios) else 0.0
    print(f"{runners[0]} against the best other: geometric mean {mean:.2f}x, worst {min(ratios):.2f}x")
    return mean, min(ratios)


if __name__ == "__main__":
    table(sys.argv[1], sys.argv[2].split(","), sys.argv[3:])
