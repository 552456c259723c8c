"""Checks that every rank of a job runs, in order. `test_jobs.py` starts this, and reads the names that it prints."""

import gc
import os
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import tensorlite as tl
from tensorlite import distributed as dist
from tensorlite.core.device import Device
from tensorlite.devices.cpu.cores import thread_count
from tensorlite.distributed import averaging, shared_files, transport
from tensorlite.distributed.job import job
from tensorlite.primitives.kernels import array_kernels

RANK, SIZE, LAST = dist.rank(), dist.size(), dist.size() - 1
FOLDER = Path(sys.argv[1])
CHECKS = []
warnings.simplefilter("error", tl.EagerFallbackWarning)


def check(*sizes):
    return lambda function: CHECKS.append(function) if SIZE in sizes else None


def eager(f):
    return f


def mixed(f):
    """Ranks must agree on their messages however each runs the function."""
    return f if RANK == LAST else tl.jit(f, strict=True)


def of_rank(rank, *shape):
    return np.random.default_rng(rank).standard_normal(shape)


def assert_same_everywhere(tensors):
    for x in tensors:
        with tl.no_grad():
            everyone = dist.all_gather(x)
        assert (everyone == everyone[0]).all()


# Collectives


@check(1, 2, 3)
def collectives_give_what_numpy_does():
    assert dist.local_rank() == RANK and int(os.environ.get("PMI_SIZE", 1)) == SIZE
    for dtype in [bool, np.int8, np.uint64, np.float16, np.float32, np.complex128]:
        everyone = np.stack([abs(3 * of_rank(rank, 2, 3)).round().astype(dtype).T for rank in range(SIZE)])
        assert_array_equal(dist.all_gather(everyone[RANK]).numpy(), everyone, strict=True)
        assert_array_equal(dist.broadcast(everyone[RANK], LAST).numpy(), everyone[LAST], strict=True)
        for op in ["sum", "mean", "max", "min", "prod"]:
            found, expected = dist.all_reduce(everyone[RANK], op).numpy(), getattr(everyone, op)(axis=0)
            assert_allclose(found, expected, 1e-6, strict=True)
    assert dist.all_reduce(RANK) == sum(range(SIZE)) and dist.all_gather(tl.zeros((0, 2))).shape == (SIZE, 0, 2)
    assert tl.isnan(dist.all_reduce(np.nan if RANK == LAST else 1.0, "max"))
    dist.barrier()
    with pytest.raises(ValueError, match="from 0 to"):
        dist.send(1, SIZE)


def exchanged(x, weight):
    spread = dist.broadcast(tl.sin(x), LAST) * dist.all_reduce(x * x, "mean") + dist.all_reduce(x, "max")
    return (weight * (spread + tl.tanh(dist.all_gather(x * spread)).prod(0))).sum()


def all_losses(xs):
    """The sum of `exchanged` over the ranks, in one process."""
    spread = tl.sin(xs[-1]) * (xs * xs).mean(0) + xs.max(0)
    return sum(range(1, SIZE + 1)) * (spread + tl.tanh(xs * spread).prod(0)).sum()


@check(3)
def collectives_differentiate():
    xs = tl.tensor([of_rank(rank, 4) for rank in range(SIZE)])
    expected = tl.grad(all_losses)(xs)[RANK].numpy()

    def loss(x):
        return exchanged(x, RANK + 1)

    for gradient in [tl.grad(loss), mixed(tl.grad(loss)), tl.grad(mixed(loss)), tl.grad(tl.checkpoint(loss))]:
        for _ in range(2):
            assert_allclose(gradient(xs[RANK]).numpy(), expected)
    second = tl.grad(lambda x: (tl.grad(loss)(x) ** 2).sum())(xs[RANK])
    assert_allclose(second.numpy(), tl.grad(lambda xs: (tl.grad(all_losses)(xs) ** 2).sum())(xs)[RANK].numpy())


@check(2)
def a_gradient_reaches_the_only_rank_that_wants_one():
    x = tl.ones(2, requires_grad=RANK == 0)
    (dist.broadcast(x) * (RANK + 1)).sum().backward()
    assert RANK or x.grad.tolist() == [3, 3]


@check(2)
def what_one_rank_leaves_out_spoils_no_gradient():
    def loss(x):
        total = dist.all_reduce(tl.exp(x))
        return tl.where(total > 3 * RANK, tl.sqrt(total - 3 * RANK), 0).sum()

    for gradient in [tl.grad(loss), tl.jit(tl.grad(loss), strict=True)]:
        for point in [np.ones(2), np.array([0.0, 1.0]), np.ones(2)]:
            total = 2 * np.exp(point)
            slope = 0.5 / np.sqrt(total) + np.where(total > 3, 0.5 / np.sqrt(abs(total - 3)), 0)
            with np.errstate(invalid="ignore"):
                assert_allclose(gradient(tl.tensor(point)).numpy(), slope * np.exp(point))


@check(2)
def a_rank_that_traces_again_sends_nothing_twice():
    @tl.jit(strict=True)
    def f(x, table, index):
        dist.all_reduce(x)  # Neither dropped as unused, nor merged with the next.
        total = dist.all_reduce(x)
        row = table[index]
        dist.barrier()
        return dist.all_gather(total * 2 if x.sum() > 0 else total + 10)[:, 0] + row

    for step, mine in enumerate([1, 1, -1, 1, -1] if RANK else [2] * 5):
        theirs, before = [1, 1, -1, 1, -1][step], job().mailbox.rounds
        found = f(tl.full(1 + (step == 4), mine), tl.zeros(3, int), tl.tensor(0))
        assert found.tolist() == [2 * (2 + theirs), 6 if theirs > 0 else 11] and job().mailbox.rounds == before + 4
    before = job().mailbox.rounds
    with pytest.raises(IndexError):
        f(tl.full(1, 2), tl.zeros(3, int), tl.tensor(5))
    assert job().mailbox.rounds == before + 2


@check(2)
def a_function_that_cannot_compile_communicates_once():
    log, inner = [], tl.jit(dist.all_reduce)

    @tl.jit
    def f(x):
        log.append(inner(x).item())

    with pytest.warns(tl.EagerFallbackWarning):
        for step in range(4):
            f(tl.tensor(step))
    assert log == [0, 2, 4, 6]


@check(1)
def transforms_that_would_repeat_a_message_refuse():
    x = tl.ones((2, 2))
    with pytest.raises(NotImplementedError, match="vmap"):
        tl.vmap(dist.all_reduce)(x)
    with pytest.raises(tl.TraceError, match="scan"):
        tl.scan(lambda carry, row: (dist.all_reduce(carry), row), x[0], x)
    with pytest.raises(tl.TraceError, match="captured graph"):
        tl.capture(dist.all_reduce, x)


@check(2, 3)
def calls_that_do_not_match_raise_on_every_rank():
    with pytest.raises(RuntimeError, match=rf"rank 0 .* float64\(2,\), and rank {LAST} .* float64\(3,\)"):
        dist.all_reduce(tl.ones(2 + (RANK == LAST)))
    with pytest.raises(RuntimeError, match="rank 0 calls barrier, and rank 1 calls all_gather"):
        dist.all_gather(1) if RANK else dist.barrier()
    with pytest.raises(RuntimeError, match=rf"rank 0 has float32\(3, 2\) for parameter 0, and rank {LAST} .*\(4, 2\)"):
        dist.DistributedOptimizer(tl.optim.SGD(tl.nn.Linear(2, 3 + (RANK == LAST)).parameters()))


@check(2)
def a_cuda_aware_mpi_is_given_the_memory_of_the_device():
    class Gpu(Device):
        """Host memory by another name, which notes how much is copied to the host."""

        from_host, empty = staticmethod(np.array), staticmethod(np.empty)

        def to_host(self, data):
            copied.append(data.size)
            return np.array(data)

    assert not transport.is_cuda_aware()
    gpu = Gpu("cuda:7", array_kernels(np, np.array), np)
    for aware in [False, True]:
        copied = []
        with mock.patch.object(transport, "is_cuda_aware", lambda: aware):
            total = dist.all_reduce(tl.ones(9, device=gpu))
        assert (max(copied), total.device, total.tolist()) == (1 if aware else 9, gpu, [2] * 9)


@check(2)
def other_devices_pass_through_the_host():
    x = tl.tensor([1.0, RANK], tl.float32, device="tpu", requires_grad=True)
    total = tl.jit(lambda x: dist.all_reduce(x * x), strict=True)(x)
    total.sum().backward()
    assert (total.tolist(), total.device, x.grad.tolist()) == ([2, 1], x.device, [4, 4 * RANK])
    dist.send(x.detach(), 1 - RANK)
    assert dist.recv(1 - RANK, device="tpu").device == x.device


# Messages


@check(3)
def every_rank_may_send_before_it_receives():
    sent = [tl.arange(300_000) + RANK, tl.tensor(RANK, tl.bfloat16), tl.zeros((0, 2), bool)]
    for x in sent:
        dist.send(x, (RANK + 1) % SIZE)
    sent[0][...] = 0
    many, one, none = (dist.recv((RANK - 1) % SIZE) for _ in sent)
    assert (many == tl.arange(300_000) + one.item()).all() and one == (RANK - 1) % SIZE and one.dtype == tl.bfloat16
    assert (none.shape, none.dtype) == ((0, 2), bool)


@check(2)
def a_split_model_has_the_gradients_of_the_whole():
    tl.manual_seed(0)
    front = tl.nn.Sequential(tl.nn.Linear(3, 5), tl.nn.Tanh()).to(tl.float64)
    back = tl.nn.Linear(5, 2).to(tl.float64)
    mine, batches = [front, back][RANK], [tl.tensor(of_rank(rows, rows, 3)) for rows in (4, 4, 2)]

    def finish(hidden):
        return (back(hidden) ** 2).mean()

    def forward(x):
        return finish(dist.recv(0)) if RANK else dist.send(front(x), 1)

    def step(x):
        forward(x).backward()

    def in_opposite_orders(wrap):
        losses = list(map(wrap(forward), [batches[0]] * 3 if RANK else batches))
        for loss in losses[:: 1 if RANK else -1]:
            loss.backward()

    def round_trip(x):
        if RANK:
            dist.send(back(dist.recv(0)), 0).backward()
        else:
            token = dist.send(front(x), 1)
            (token + (dist.recv(1) ** 2).mean()).backward()

    def by_autograd(x):
        for parameter, g in zip(mine.parameters(), tl.autograd.grad(forward(x), list(mine.parameters())), strict=True):
            parameter.grad = g if parameter.grad is None else parameter.grad + g

    sum(finish(front(x)) for x in batches).backward()
    expected = [parameter.grad.numpy() for parameter in mine.parameters()]
    ways = [step, tl.jit(step, strict=True), mixed(round_trip), by_autograd]
    for way in [*ways, eager, tl.jit(strict=True)]:
        mine.zero_grad()
        list(map(way, batches)) if way in ways else in_opposite_orders(way)
        for parameter, g in zip(mine.parameters(), expected, strict=True):
            assert_allclose(parameter.grad.numpy(), g)


# Training


def network(seed):
    tl.manual_seed(seed)
    return tl.nn.Sequential(tl.nn.Linear(4, 8), tl.nn.Tanh(), tl.nn.Linear(8, 3)).to(tl.float64)


def trained(wrap, shared):
    """Two epochs on global batches of 12 and 6, with clipping, a schedule and accumulation."""
    model = network(RANK if shared else 0)
    optimizer = tl.optim.AdamW(model.parameters(), lr=0.05 * (1 + RANK * shared))
    optimizer = dist.DistributedOptimizer(optimizer, bucket_bytes=100) if shared else optimizer
    scheduler = tl.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
    data = tl.data.TensorDataset(of_rank(0, 30, 4), np.arange(30) % 3)
    loader = tl.data.DataLoader(data, 12 // SIZE if shared else 12, shuffle=True, shard=shared)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        with optimizer.no_sync() if shared else tl.device("cpu"):
            (model(x) ** 2).mean().backward()
        tl.nn.functional.cross_entropy(model(x), y).backward()
        tl.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()

    for _ in range(2):
        for x, y in loader:
            step(x, y)
            scheduler.step()
    return tl.nn.utils.parameters_to_vector(model.parameters()).detach()


@check(1, 2, 3)
def any_number_of_ranks_reaches_the_weights_of_one_process():
    expected = trained(eager, shared=False).numpy()
    for wrap in [eager, tl.jit(strict=True), *[mixed] * (SIZE == 2)]:
        weights = trained(wrap, shared=True)
        assert_allclose(weights.numpy(), expected, 1e-10)
        assert_same_everywhere([weights] * (wrap is not mixed))


@check(2)
def ranks_start_from_the_state_of_rank_0():
    model = network(RANK)
    optimizer = tl.optim.Adam(model[0].parameters())
    for _ in range(RANK + 1):
        model(tl.ones(4)).sum().backward()
        optimizer.step()
    optimizer = dist.DistributedOptimizer(optimizer)
    optimizer.add_param_group({"params": model[2].parameters()})
    state = optimizer.state[model[0].weight]
    assert state["step"] == 1
    assert_same_everywhere([*model.parameters(), *state.values()])


def leaves(count, dtype=tl.float64, size=2, **options):
    ws = [tl.ones(size, dtype, requires_grad=True) for _ in range(count)]
    return ws, dist.DistributedOptimizer(tl.optim.SGD(ws, lr=1.0), **options)


@check(2)
def a_parameter_that_some_ranks_do_not_use_counts_for_zero_there():
    for wrap in [eager, tl.jit(strict=True)]:
        (a, b, unused), optimizer = leaves(3, bucket_bytes=1)
        run = wrap(lambda x: (a * x + (b * x if x > 0 else 0)).sum().backward())
        for xs, expected in [((2, 4), 3), ((2, -4), 1), ((-2, -4), None), ((-2, 4), 2), ((2, 4), 3)]:
            optimizer.zero_grad()
            run(tl.tensor(float(xs[RANK])))
            assert a.grad.tolist() == [np.mean(xs)] * 2 and unused.grad is None
            assert b.grad is None if expected is None else b.grad.tolist() == [expected] * 2


@check(2)
def a_nan_that_masks_remove_on_one_rank_reaches_no_other():
    for wrap in [eager, tl.jit(strict=True)]:
        (a, b, c), optimizer = leaves(3, size=1 << 15, bucket_bytes=1)  # Large enough for backward to free as it goes.
        run = wrap(lambda x: (a * a * x * x / 2 + tl.where(x > 0, b * tl.log(x), 0) + c * c * x / 2).sum().backward())
        for x in [np.e, -1.0, np.e]:
            optimizer.zero_grad()
            with np.errstate(invalid="ignore"):
                run(tl.tensor(x if RANK else 1.0))
            assert_allclose([w.grad[0].item() for w in (a, b, c)], [(1 + x * x) / 2, (x > 0) / 2, (1 + x) / 2])


@check(2)
def gradients_accumulate_with_and_without_messages():
    for wrap in [eager, tl.jit(strict=True)]:
        (a, b), optimizer = leaves(2)
        run = wrap(lambda w: (w * (RANK + 1)).sum().backward())
        for quiet in [False, True, False]:
            optimizer.zero_grad()
            before = job().mailbox.rounds
            with optimizer.no_sync() if quiet else nullcontext():
                run(a)
                run(b)
            run(a)
            assert (a.grad[0], b.grad[0], job().mailbox.rounds - before) == (3, 1.5, 1 if quiet else 3)


@check(2)
def step_averages_gradients_that_backward_did_not():
    (w,), optimizer = leaves(1)
    w.grad = tl.full(2, 2.0 * RANK)
    optimizer.step()
    assert w.tolist() == [0, 0]


@check(2)
def a_function_that_was_compiled_before_the_optimizer_was_wrapped_averages():
    w = tl.ones(1, requires_grad=True)
    run, optimizer = tl.jit(lambda: (w * RANK).sum().backward(), strict=True), tl.optim.SGD([w])
    run()
    optimizer.zero_grad()
    optimizer = dist.DistributedOptimizer(optimizer)
    run()
    assert w.grad == 0.5


@check(2)
def a_schedule_may_turn_on_momentum_before_a_compiled_step():
    (w,), optimizer = leaves(1)
    scheduler = tl.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
    step = tl.jit(lambda: ((w * RANK).sum().backward(), optimizer.step()), strict=True)
    step()
    scheduler.step()
    assert optimizer.state[w]["momentum_buffer"].tolist() == [0.5, 0.5]


@check(2)
def a_line_search_sees_the_mean_loss():
    w = tl.zeros(2, requires_grad=True)
    optimizer = dist.DistributedOptimizer(tl.optim.LBFGS([w], line_search_fn="strong_wolfe"))

    def closure():
        optimizer.zero_grad()
        (loss := ((w - 4 * RANK) ** 4).sum()).backward()
        return loss

    assert optimizer.step(closure) == 256
    assert_allclose(w.numpy(), 2, 1e-4)


@check(2)
def two_optimizers_share_one_backward():
    gc.collect()
    ((a,), first), ((b,), second) = leaves(1), leaves(1, tl.complex64)
    (a.sum() + (abs(b * 1j) ** 2).sum() if RANK else a.sum()).backward()
    first.step()
    second.step()
    assert a.tolist() == b.tolist() == [0, 0]


@check(3)
def bfloat16_is_added_in_float32():
    (w,), optimizer = leaves(1, tl.bfloat16)
    for small in range(SIZE):  # In bfloat16, 256 + 1 is 256, so some order of adding would lose both ones.
        x = tl.tensor(256 if small == RANK else 1, tl.bfloat16)
        optimizer.zero_grad()
        (w * x).sum().backward()
        assert (dist.all_reduce(x), w.grad[0], w.grad.dtype) == (258, 86, tl.bfloat16)


@check(2)
def buckets_leave_before_backward_ends():
    job().spans_machines = True  # So that the thread moves them.
    seen = []
    probe = tl.Primitive("probe", vjp=lambda g, out, x: watch(g))
    watch = tl.Primitive("watch")
    tl.register_kernel(probe, "cpu", np.copy)
    tl.register_kernel(watch, "cpu", lambda g: (seen.append(len(averaging._under_way)), g.copy())[1])
    for wrap in [eager, tl.jit(strict=True)]:
        (a, b, c), optimizer = leaves(3, bucket_bytes=1)
        run = wrap(lambda: (probe(a * a) * b * c).sum().backward())
        for _ in range(3):
            optimizer.zero_grad()
            run()
        assert seen[-1] == 2


# Data, files and cores


@check(3)
def every_rank_gets_as_many_batches():
    class Stream(tl.data.IterableDataset):
        def __iter__(self):
            return iter(range(count))

    tl.manual_seed(RANK)
    for count in [0, 1, 7, 12, 14]:
        for drop_last in [False, True]:
            for dataset, shuffle in [(np.arange(count), False), (np.arange(count), True), (Stream(), False)]:
                loader = tl.data.DataLoader(dataset, 2, shuffle, drop_last=drop_last, shard=True)
                batches = [batch.tolist() for batch in loader]
                assert isinstance(dataset, Stream) or len(loader) == len(batches)
                seen = dist.all_gather(np.array([x for batch in batches for x in batch], int)).numpy().ravel()
                assert len(seen) == (count // 6 * 6 if drop_last else -(-count // 3) * 3)
                assert len(set(seen)) == min(count, len(seen))
    loader = tl.data.DataLoader(np.arange(9), batch_sampler=[[0], [1, 2], [3], [4]], shard=True)
    assert [batch.tolist() for batch in loader] == [[[0], [4]], [[1, 2], [0]], [[3], [1, 2]]][RANK]
    with pytest.raises(RuntimeError, match="manual_seed before random_split"):
        iter(tl.data.DataLoader(tl.data.random_split(np.arange(50), [0.5, 0.5])[0], shard=True))


@check(2)
def rank_0_writes_what_all_save_and_no_other_file_is_lost():
    shared_files.PATIENCE_S = 600  # The machine may be busy.
    for _ in range(2):
        tl.save({"rank": RANK}, FOLDER / "all")
        assert tl.load(FOLDER / "all") == {"rank": 0}
    with (
        mock.patch.object(job(), "is_beside_rank_0", False),
        mock.patch.object(shared_files, "_stamp", lambda _: [RANK]),
    ):
        tl.save(FOLDER / "local", [RANK])
    dist.barrier()
    assert tl.load(FOLDER / "local.npy") == 1  # A rank that cannot see the file of rank 0 writes its own.
    writer = tl.summary.SummaryWriter(FOLDER / "log")
    writer.add_scalar("loss", RANK)
    dist.barrier()
    assert len(list((FOLDER / "log").iterdir())) == 1
    dist.barrier()

    shared_files.PATIENCE_S = 0.05
    tl.save(RANK, FOLDER / f"own{RANK}")
    writer.add_scalar(f"own{RANK}", RANK)
    if RANK == 0:
        tl.save("alone", FOLDER / "turns")
    dist.barrier()
    if RANK == 1:
        tl.save("later", FOLDER / "turns")
    dist.barrier()
    assert [tl.load(FOLDER / name) for name in ("own0", "own1", "turns")] == [0, 1, "later"]
    assert len(list((FOLDER / "log").iterdir())) == 2


@check(2, 3)
def ranks_share_the_cores():
    share = max(1, len(os.sched_getaffinity(0)) // SIZE)
    assert thread_count() == share and all(library["num_threads"] <= share for library in threadpool_info())


for function in CHECKS:
    function()
    if RANK == 0:
        print("passed", function.__name__, flush=True)
