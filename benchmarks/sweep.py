"""Every function and layer beside NumPy and PyTorch: by each spelling, with backward, and compiled; small and large.

    python sweep.py [PATTERN] [--growth] [--all] [--sizes 0 1000000]

It prints what takes over twice PyTorch's time, or at the large size over 1.2 times NumPy's. Forward has no tape.
Backward includes forward, as does compiled, which stands beside eager PyTorch. `--growth` prints instead what takes
more than its share of time or memory at ten times the size.
"""

import argparse
import collections
import contextlib
import itertools
import logging
import re
import statistics
import time
import tracemalloc
import warnings

import calls
import numpy as np
import torch
from calls import leaves

import tensorlite as tl
from tensorlite.core.nests import flatten, map_leaves

LIMITS = {"PyTorch": 2, "NumPy": 1.2}
ARRAYS = (np.ndarray, tl.Tensor)


def seconds(function, budget=0.015):
    """Return the shortest time of a call, over at least two rounds unless it is very slow."""
    best, count, deadline = np.inf, 1, time.perf_counter() + budget
    for done in itertools.count(1):
        start = time.perf_counter()
        for _ in range(count):
            function()
        best = min(best, (time.perf_counter() - start) / count)
        count = max(1, int(2e-4 / best))
        if done == 12 or best > 0.3 or (done > 1 and time.perf_counter() > deadline):
            return best


def arrays_in(result):
    parts = [getattr(part, "tensor", part) for part in leaves(result)]  # PyTorch's NumPy layer wraps its Tensors.
    return [part for part in parts if hasattr(part, "dtype")]


def bound(function, call, convert):
    """Return a call without arguments, and its arrays. One that writes gets a fresh array to write into each time."""
    args, kwargs = map_leaves(lambda x: convert(x) if isinstance(x, np.ndarray) else x, (call.arguments, call.keywords))
    arrays = [x for x in flatten((args, kwargs))[0] if hasattr(x, "requires_grad")]

    def write():
        function(target := args[0] * 1, *args[1:], **kwargs)
        return target

    writes = (
        call.name.startswith("__i")
        or function(*map_leaves(lambda x: x * 1 if x is args[0] else x, args), **kwargs) is None
    )
    return write if writes else lambda: function(*args, **kwargs), arrays


def with_backward(run, inputs, grad, ones_like):
    inputs = [x for x in inputs if x.requires_grad]
    seeds = [ones_like(part) for part in arrays_in(run()) if part.requires_grad]

    def both():
        results = [part for part in arrays_in(run()) if part.requires_grad]
        return results, grad(results, inputs, seeds, allow_unused=True)

    return both if seeds else None


def agree(ours, theirs):
    """Factors may differ in sign, and dropout in its mask."""
    pairs = list(zip(arrays_in(ours), arrays_in(theirs), strict=True))
    plain = [(np.abs(x.detach().numpy() * 1.0), np.abs(y.detach().resolve_conj().numpy() * 1.0)) for x, y in pairs]
    return all(x.shape == y.shape and np.allclose(x, y, 1e-3, 1e-4, equal_nan=True) for x, y in plain)


def rivals(call, ours):
    """Return NumPy's call and PyTorch's forward and backward, or None for each that does not exist."""
    found = dict.fromkeys(["numpy", "forward", "backward"])
    with contextlib.suppress(Exception):
        found["numpy"] = bound(call.numpy, call, np.copy)[0]
    if call.name.startswith(("convolve", "correlate")):
        return found  # PyTorch's NumPy layer takes a hundred times as long.
    for function in call.pytorch:
        with contextlib.suppress(Exception):
            run = bound(function, call, torch.tensor)[0]
            if re.search("Dropout|Transformer|empty", call.name) or agree(ours(), run()):
                found["forward"] = run
                run, inputs = bound(function, call, lambda x: torch.tensor(x, requires_grad=x.dtype.kind in "fc"))
                backward = with_backward(run, [*inputs, *call.weights[1]], torch.autograd.grad, torch.ones_like)
                backward()
                found["backward"] = backward
        if found["forward"]:
            break
    return found


def our_ways(call):
    """Return our calls by name, without those that do not exist, such as the backward of `argsort`."""
    ways, main = {}, None
    for way, function in call.ours.items():
        with contextlib.suppress(TypeError, ValueError, AttributeError):
            run = bound(function, call, tl.tensor)[0]
            if not ways or [x.shape for x in arrays_in(run())] == [x.shape for x in arrays_in(ways["first"]())]:
                ways |= {"first": ways.get("first", run), way: run}
                main = main or function
    if not ways:
        return {}
    whole = ways.pop("first")
    with contextlib.suppress(TypeError, RuntimeError):
        run, inputs = bound(main, call, lambda x: tl.tensor(x, requires_grad=x.dtype.kind in "fc"))
        if backward := with_backward(run, [*inputs, *call.weights[0]], tl.autograd.grad, tl.ones_like):
            whole = ways["backward"] = backward
    with contextlib.suppress(Exception):
        compiled = tl.jit(whole, strict=True)
        compiled(), compiled()
        ways["compiled"] = compiled
    return ways


def measure(call):
    """Yield (way, our seconds, rival, its seconds). Each library is timed in one stretch, as its threads spin on."""
    if not (ways := our_ways(call)):
        return
    taped = {way: run for way, run in ways.items() if way in ("backward", "compiled")}
    with tl.no_grad():
        ours = {way: seconds(run) for way, run in ways.items() if way not in taped}
    ours |= {way: seconds(run) for way, run in taped.items()}
    theirs = {}
    for name, run in rivals(call, next(iter(ways.values()))).items():
        with torch.set_grad_enabled(name == "backward"):
            theirs[name] = run and seconds(run)
    if max(ours.values()) > 1e-4:
        time.sleep(0.01)
    for way, mine in ours.items():
        if way not in taped and theirs["numpy"]:
            yield way, mine, "NumPy", theirs["numpy"]
        if rival := theirs["backward" if way in taped and "backward" in ways else "forward"]:
            yield way, mine, "PyTorch", rival


def sweep(groups, sizes, show_all):
    ratios = collections.defaultdict(list)
    print(f"{'call':60}{'size':>8} {'way':9}{'µs':>10} {'against':8}{'µs':>10}{'ratio':>7}")
    for group in groups:
        for size, call in zip(sizes, group):
            for way, mine, rival, theirs in measure(call) if call else ():
                ratios[rival, size, way].append(ratio := mine / theirs)
                if show_all or (ratio > LIMITS[rival] and (rival == "PyTorch" or mine - theirs > 1e-4)):
                    figures = f"{mine * 1e6:10.1f} {rival:8}{theirs * 1e6:10.1f}{ratio:7.2f}"
                    print(f"{call.name[:59]:60}{size:8} {way:9}{figures}", flush=True)
    for (rival, size, way), found in sorted(ratios.items()):
        within = f"{sum(ratio <= LIMITS[rival] for ratio in found)} of {len(found)} within {LIMITS[rival]} times"
        print(f"{rival:8}{size:8} {way:9} median {statistics.median(found):5.2f}, {within}")


def cost(run):
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([seconds(run) + 1e-4, peak + 1e5])  # A view costs nothing at any size.


def growth(groups):
    """The job's own growth is that of its arrays, or of the reference's time if that is more, as for a product."""
    count = 0
    for group in filter(all, groups):
        small, large = ways = [our_ways(call) for call in group]
        if not all(ways):
            continue
        firsts = [next(iter(each.values())) for each in ways]
        sizes = [
            sum(x.size for x in [*flatten(call.arguments)[0], *arrays_in(run())] if isinstance(x, ARRAYS))
            for call, run in zip(group, firsts)
        ]
        times = [
            seconds(f) for call, run in zip(group, firsts) if (f := (r := rivals(call, run))["numpy"] or r["forward"])
        ]
        needed = max(sizes[1] / max(sizes[0], 1), times[1] / times[0] if len(times) == 2 else 1)
        for way in small.keys() & large.keys() - {"np.f"}:
            count += 1
            slower, bigger = cost(large[way]) / cost(small[way])
            if slower > 3 * needed or bigger > 1.5 * needed:
                print(f"{group[0].name[:59]:60}{way:9} job {needed:5.1f}, time {slower:5.1f}, memory {bigger:5.1f}")
    print(f"{count} calls grown")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the calls' names")
    parser.add_argument("--growth", action="store_true")
    parser.add_argument("--all", action="store_true", help="also print what is within the limits")
    parser.add_argument("--sizes", type=int, nargs="+", help="in elements; 0 is a dozen or so")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sizes = options.sizes or ([200_000, 2_000_000] if options.growth else [0, 1_000_000])
    wanted = re.compile(options.pattern).search
    groups = (group for kind in (calls.functions, calls.layers, calls.tools) for group in kind(wanted, sizes))
    if options.growth:
        growth(groups)
    else:
        sweep(groups, sizes, options.all)


if __name__ == "__main__":
    main()
