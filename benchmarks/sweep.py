"""Every test record beside NumPy on a million elements, its backward beside its forward, and each ufunc on 16.

python sweep.py [pattern for the records' names] [--shard 2/5] [--all] [--elements N]

A line is printed as soon as a record misses a limit. A record's axes of length 3, or else all its axes, are stretched
until an input or a result is large enough, or its calls would take about a tenth of a second.
"""

import argparse
import math
import re
import statistics
import sys
import time
import timeit
import warnings
from pathlib import Path

import numpy as np

import tensorlite as tl

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.rig.oracles import leaves
from tests.rig.records import CASES

FORWARD, BACKWARD, UFUNC = 1.2, 6, 1e-6
"""The limits: a ratio to NumPy, a ratio to forward, and seconds more than NumPy."""
FIXED = 100e-6
"""What a record's few calls may cost beyond a ratio, since a view takes no time at any size."""
LONGEST = 0.06


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best_times(ours, reference, limit):
    """Return the shortest time of each. They take turns, and go on for longer while ours misses the limit."""
    times, deadline = [], time.perf_counter() + 3 * LONGEST
    while True:
        times.append((seconds(ours), seconds(reference)))
        mine, theirs = map(min, zip(*times))
        if mine <= limit * theirs + FIXED or len(times) == 12 or (len(times) > 1 and time.perf_counter() > deadline):
            return mine, theirs


def stretched(case, target, stretches, taped):
    """Return a record's arrays and Tensors at about `target` elements, and that number; or None if it cannot grow."""
    length, rng, previous = 4, np.random.default_rng(0), None
    while length <= 4 * target:
        shapes = [tuple(length if stretches(size) else size for size in each.shape) for each in case.inputs]
        start = time.perf_counter()
        try:
            arrays = [np.asarray(each.draw(rng, shape)) for each, shape in zip(case.inputs, shapes)]
            tensors = [tl.tensor(array, requires_grad=taped and array.dtype.kind in "fc") for array in arrays]
            if not taped:
                case.call(np, *arrays)
            size = max(1, *(np.size(array) for array in (*arrays, *leaves(case.call(tl, *tensors)))))
        except (ValueError, IndexError, TypeError, RuntimeError, AssertionError, MemoryError):
            return None
        room = 2 * LONGEST / (time.perf_counter() - start)
        if size >= 0.9 * target or (room < 2 and previous):
            return arrays, tensors, size
        # The size is taken to grow as the power of the length that the last step showed, and the time as its square.
        power = max(math.log(size / previous[1], length / previous[0]), 1) if previous else 1
        previous = length, size
        longer = math.ceil(length * min(target / size, max(math.sqrt(room), 2), 12) ** (1 / power))
        length = longer if length >= 16 else length + 2  # Some results grow exponentially.
    return None


def inputs_for(case, target, taped):
    has_threes = any(3 in each.shape for each in case.inputs)
    found = has_threes and stretched(case, target, lambda size: size == 3, taped)
    return found or stretched(case, target, lambda size: size > 1, taped)


def beside_numpy(case, arrays, tensors):
    return best_times(lambda: case.call(tl, *tensors), lambda: case.call(np, *arrays), FORWARD)


def beside_forward(case, arrays, tensors):
    results = [result for result in leaves(case.call(tl, *tensors)) if result.requires_grad]
    wanted = [tensor for tensor in tensors if tensor.requires_grad]
    seeds = [tl.ones_like(result) for result in results]

    def forward():
        case.call(tl, *tensors)
        # A view or a few elements cost nothing, but the cotangents have to be read and the gradients written.
        return [each.copy() for each in (*wanted, *(result for result in results if result.base is not None))]

    def backward():
        tl.autograd.grad(results, wanted, seeds, retain_graph=True, allow_unused=True)

    return best_times(backward, forward, BACKWARD) if results else None


def label(case):
    code = case.call.__code__
    file = Path(code.co_filename).name
    return case.name if file == "case.py" else f"{case.name} ({file}:{code.co_firstlineno})"


def sweep_records(cases, elements, show_all):
    tables = {"against NumPy": (beside_numpy, FORWARD, []), "backward": (beside_forward, BACKWARD, [])}
    print(f"{'record':50}{'':14}{'elements':>9}{'ms':>9}{'against':>9}{'ratio':>7}")
    for case in cases:
        for title, (measure, limit, rows) in tables.items():
            found = inputs_for(case, elements, taped=measure is beside_forward)
            if times := found and measure(case, *found[:2]):
                ours, reference = times
                rows.append((ours / reference, ours <= limit * reference + FIXED))
                if show_all or not rows[-1][1]:
                    figures = f"{found[2]:9}{ours * 1e3:9.2f}{reference * 1e3:9.2f}{ours / reference:7.2f}"
                    print(f"{label(case):50}{title:14}{figures}", flush=True)
    for title, (_, limit, rows) in tables.items():
        if rows:
            ratios, within = zip(*rows)
            print(f"{title}: {sum(within)} of {len(rows)} within {limit}x, median {statistics.median(ratios):.2f}x")
    print(f"{len(cases) - len(tables['against NumPy'][2])} of {len(cases)} records cannot be stretched")


def extra_time(ufunc, ours):
    """Return how much longer than `ufunc` on ndarrays of 16 elements `ours` takes on Tensors."""
    kinds = "dl" if ufunc is np.ldexp else ("d" if any("d" in loop for loop in ufunc.types) else "l") * ufunc.nin
    arrays = [np.full(16, 1.5 if kind == "l" or ufunc is np.arccosh else 0.5, kind) for kind in kinds]
    statement = f"f({', '.join('xy'[: ufunc.nin])})"
    calls = (ours, map(tl.tensor, arrays)), (ufunc, arrays)
    timers = [timeit.Timer(statement, globals=dict(zip("fxy", (f, *inputs)))) for f, inputs in calls]
    mine, theirs = map(min, zip(*[[timer.timeit(100) / 100 for timer in timers] for _ in range(15)]))
    return mine - theirs


def sweep_ufuncs(ufuncs, show_all):
    for spelling, find in (("tl", lambda ufunc: getattr(tl, ufunc.__name__)), ("np", lambda ufunc: ufunc)):
        extras = {ufunc.__name__: extra_time(ufunc, find(ufunc)) for ufunc in ufuncs}
        within, middle = sum(extra <= UFUNC for extra in extras.values()), statistics.median(extras.values())
        print(f"{spelling}.f(t) on 16: {within} of {len(extras)} ufuncs within 1 µs, median {middle * 1e6:.2f} µs more")
        worst = sorted(extras, key=extras.get, reverse=True)[: None if show_all else 6]
        print("  worst:", ", ".join(f"{name} {extras[name] * 1e6:.2f}" for name in worst))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression; 'ufuncs' times just those")
    parser.add_argument("--shard", default="1/1", help="which of how many equal shares of the records to time")
    parser.add_argument("--all", action="store_true", help="also show what is within the limits")
    parser.add_argument("--elements", type=int, default=1_000_000)
    options = parser.parse_args()
    share, shares = map(int, options.shard.split("/"))
    warnings.simplefilter("ignore")

    if options.pattern in ("", "ufuncs") and share == 1:
        ufuncs = {each for name, each in vars(np).items() if isinstance(each, np.ufunc) and hasattr(tl, name)}
        sweep_ufuncs(sorted((each for each in ufuncs if not each.signature), key=str), options.all)
    cases = [case for case in CASES if case.in_numpy and case.inputs and re.search(options.pattern, label(case))]
    if cases:
        sweep_records(cases[share - 1 :: shares], options.elements, options.all)


if __name__ == "__main__":
    main()
