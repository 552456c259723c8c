"""Every test record beside NumPy, on 16 elements and on a million, and its backward pass beside its forward pass.

python sweep.py [part of a record's name] [--worst ROWS]

A record's axes of length 3, or else all its axes, are stretched until an input or a result is large enough, or a call
in both libraries together takes a fifth of a second. Records that cannot be stretched are counted and left out.
"""

import argparse
import math
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tensorlite as tl

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.rig.oracles import leaves
from tests.rig.records import CASES

SMALL, LARGE = 16, 1_000_000


def best_times(*functions, budget=0.02):
    """Return each function's shortest time. They take turns, so that noise reaches all alike."""
    best, rounds, deadline = [math.inf] * len(functions), 0, time.perf_counter() + budget
    while rounds < 3 or time.perf_counter() < deadline:
        rounds += 1
        for position, function in enumerate(functions):
            start = time.perf_counter()
            function()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def stretched(case, target, stretches):
    """Return a record's inputs at about `target` elements, and that number; or None where NumPy refuses them."""
    length, rng = 4, np.random.default_rng(0)
    while True:
        shapes = [tuple(length if stretches(size) else size for size in each.shape) for each in case.inputs]
        start = time.perf_counter()
        try:
            arrays = [np.asarray(each.draw(rng, shape)) for each, shape in zip(case.inputs, shapes)]
            size = max(np.size(array) for array in (*arrays, *leaves(case.call(np, *arrays))))
        except (ValueError, IndexError, TypeError, RuntimeError, AssertionError):
            return None
        case.call(tl, *map(tl.asarray, arrays))
        if size >= target or time.perf_counter() - start > 0.2:
            return arrays, size
        if length > 4 * target:
            return None
        most = 2 if size < 16 * length else 1.25  # Some results grow exponentially with the length.
        length = math.ceil(length * min(most, max(1.05, math.sqrt(target / max(size, 1)))))


def inputs_for(case, target):
    if any(3 in each.shape for each in case.inputs) and (found := stretched(case, target, lambda size: size == 3)):
        return found
    return stretched(case, target, lambda size: size > 1)


def beside_numpy(case, arrays):
    tensors = [tl.tensor(array) for array in arrays]
    return best_times(lambda: case.call(tl, *tensors), lambda: case.call(np, *arrays))


def beside_forward(case, arrays):
    tensors = [tl.tensor(array, requires_grad=array.dtype.kind in "fc") for array in arrays]
    results = [result for result in leaves(case.call(tl, *tensors)) if result.requires_grad]
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    seeds = [tl.ones_like(result) for result in results]

    def backward():
        tl.autograd.grad(results, wanted, seeds, retain_graph=True, allow_unused=True)

    return best_times(backward, lambda: case.call(tl, *tensors)) if results else None


def report(title, rows, worst):
    if not rows:
        return
    rows.sort(key=lambda row: -row[2] / row[3])
    middle = rows[len(rows) // 2]
    print(f"\n{title}: {len(rows)} of the records, median ratio {middle[2] / middle[3]:.2f}")
    print(f"{'record':48}{'elements':>10}{'µs':>12}{'against µs':>12}{'ratio':>8}")
    for case, size, ours, reference in rows[:worst]:
        code = case.call.__code__
        where = (
            "" if code.co_filename.endswith("case.py") else f" ({Path(code.co_filename).name}:{code.co_firstlineno})"
        )
        print(f"{case.name + where:48}{size:10}{ours * 1e6:12.1f}{reference * 1e6:12.1f}{ours / reference:8.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", nargs="?", default="", help="time only the records whose names contain this")
    parser.add_argument("--worst", type=int, default=25, help="rows to show in each table")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    cases = [case for case in CASES if case.in_numpy and case.inputs and options.name in case.name]
    small, large, backward = [], [], []
    for case in tqdm(cases, disable=None):
        if found := inputs_for(case, SMALL):
            small.append((case, found[1], *beside_numpy(case, found[0])))
        if found := inputs_for(case, LARGE):
            large.append((case, found[1], *beside_numpy(case, found[0])))
            if times := beside_forward(case, found[0]):
                backward.append((case, found[1], *times))
    print(f"{len(cases)} records, of which {len(cases) - len(large)} cannot be stretched")
    report("Small arrays, against NumPy", small, options.worst)
    report("Large arrays, against NumPy", large, options.worst)
    report("Large arrays, backward against forward", backward, options.worst)


if __name__ == "__main__":
    main()
