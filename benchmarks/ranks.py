"""The GPT workload on one rank and on all, beside PyTorch's DistributedDataParallel on gloo, and what messages cost.

    OMP_NUM_THREADS=1 mpiexec -n 2 python ranks.py [whole] [split] [messages]

Each rank takes the workload's whole batch, or the ranks split it. A speed-up is in examples per second. The contenders
take turns in one job, and while rank 0 runs alone the others sleep. gloo is set up for one machine.
"""

import os
import statistics
import sys
import tempfile
import time
from functools import partial

import numpy as np
import runners
import workloads
from workloads import SIZES

import tensorlite as tl
from tensorlite import distributed as dist

ROUNDS = 7


def layers_of(make_step):
    """Return the layer namespace that a runner gives to workloads."""
    seen = []
    make_step("eager", False, [np.ones(1)], (), lambda xp, F, p: seen.append(F) or p[0].sum())()
    return seen[0]


def tensorlite_step(params, batch, loss, shared, compiled):
    F, data = layers_of(runners.tensorlite_step), [tl.tensor(a) for a in batch]
    p = [tl.tensor(a, requires_grad=True) for a in params]
    optimizer = tl.optim.Adam(p, lr=runners.RATE)
    optimizer = dist.DistributedOptimizer(optimizer) if shared else optimizer

    def step(*data):
        optimizer.zero_grad()
        value = loss(tl, F, p, *data)
        value.backward()
        optimizer.step()
        return value.detach()

    run = tl.jit(step, strict=True) if compiled else step
    return lambda: run(*data)


def torch_step(params, batch, loss, shared):
    import torch

    F, data = layers_of(runners.torch_step), [torch.tensor(a) for a in batch]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.p = torch.nn.ParameterList(torch.tensor(a) for a in params)

        def forward(self, *data):
            return loss(torch, F, list(self.p), *data)

    model = torch.nn.parallel.DistributedDataParallel(Model(), gradient_as_bucket_view=True) if shared else Model()
    optimizer = torch.optim.Adam(model.parameters(), runners.RATE, fused=True)

    def step():
        optimizer.zero_grad()
        value = model(*data)
        value.backward()
        optimizer.step()
        return value.detach()

    return step


def seconds(function, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(*words):
    if dist.rank() == 0:
        print(*words, flush=True)


def problem(share=1):
    build, examples, *sizes = SIZES["cpu"]["gpt"]
    workloads.rng = np.random.default_rng(0)
    params, batch, loss = build(examples // share, *sizes)
    return params, [np.roll(a, dist.rank(), 1) for a in batch], loss


def steps(share):
    """Compare one rank on the workload's batch with all ranks on `1 / share` of it each."""
    import torch
    from mpi4py.MPI import COMM_WORLD

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    makers = {
        "tl.jit": partial(tensorlite_step, compiled=True),
        "tensorlite, eager": partial(tensorlite_step, compiled=False),
        "PyTorch": torch_step,
    }
    with tempfile.TemporaryDirectory() as folder:
        store = f"file://{COMM_WORLD.bcast(folder)}/store"
        torch.distributed.init_process_group("gloo", store, rank=dist.rank(), world_size=dist.size())
        runs = {(name, False): make(*problem(), False) for name, make in makers.items()}
        runs |= {(name, True): make(*problem(share), True) for name, make in makers.items()}
        losses = {key: [float(run()) for _ in range(3)][-1] for key, run in runs.items()}
        times = {key: [] for key in runs}
        for _ in range(ROUNDS):
            for name, shared in sorted(runs):
                dist.barrier()
                times[name, shared].append(seconds(runs[name, shared], 3) if shared or dist.rank() == 0 else 0)
        torch.distributed.destroy_process_group()
        dist.barrier()
    ms = {key: statistics.median(each) * 1e3 for key, each in times.items()}
    for name in makers:
        report(
            f"{name}: 1 rank {ms[name, False]:.1f} ms, {dist.size()} ranks {ms[name, True]:.1f} ms,",
            f"speed-up {dist.size() / share * ms[name, False] / ms[name, True]:.2f},",
            f"{ms['PyTorch', True] / ms[name, True]:.2f} times DistributedDataParallel,",
            f"third loss {losses[name, True]:.4f}",
        )


def messages():
    """Time a compiled step that is little but averaging, less the same step on its own, in arrays of up to 1 MB."""
    for count in [1, 1 << 18, 1 << 20, 1 << 22]:
        params = [np.zeros(min(count, 1 << 18), np.float32) for _ in range(max(1, count >> 18))]
        parts = params, [np.ones((), np.float32)], lambda xp, F, p, x: sum(w.sum() for w in p) * x
        runs = [tensorlite_step(*parts, shared, True) for shared in (False, True)]
        x = tl.zeros(count, tl.float32)
        runs += [lambda: dist.all_reduce(x)]
        rounds = [[dist.barrier() or seconds(run, 5) for run in runs] for _ in range(ROUNDS)]
        alone, together, summing = (statistics.median(times) * 1e6 for times in zip(*rounds))
        report(f"{4 * count:>9} bytes: averaging adds {together - alone:.0f} us, all_reduce takes {summing:.0f} us")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["whole", "split", "messages"]:
        {"whole": partial(steps, 1), "split": partial(steps, dist.size()), "messages": messages}[part]()
