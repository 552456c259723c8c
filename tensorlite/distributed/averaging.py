"""Averaging the gradients of the parameters that all ranks hold, in buckets that leave while backward goes on."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tensorlite.autograd.accumulation import constant
from tensorlite.autograd.nan_checks import any_nan
from tensorlite.core.device import Device
from tensorlite.core.effects import Effect
from tensorlite.core.modes import UNTAPED, current
from tensorlite.core.tape import Node
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.distributed.collectives import INTEGER, anchor, widened
from tensorlite.distributed.job import digest, job, size
from tensorlite.distributed.transport import Buffer, mpi
from tensorlite.handle.gradients import get_grad, set_grad
from tensorlite.handle.host_access import concretize
from tensorlite.handle.memory import value_of, write
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.ops.conversion import array
from tensorlite.primitives.pointwise import cast
from tensorlite.primitives.shapes import full, reshape, subscript

_MOST_UNIONS = 256
_numbers = itertools.count()
_tickets = itertools.count()
_unions: dict[int, tuple[int, ...]] = {}
_under_way: dict[int, tuple[Any, Buffer]] = {}


class Replica:
    """One optimizer's parameters, under numbers that are the same on every rank. Its flags are Tensors, for `jit`."""

    def __init__(self, params: Sequence[Tensor], bucket_bytes: int) -> None:
        taken = set(map(id, params))
        for older in REPLICAS.values():
            older.params = {number: param for number, param in older.params.items() if id(param) not in taken}
        self.params: dict[int, Tensor] = {next(_numbers): param for param in params}
        for number, param in self.params.items():
            if (value := value_of(param)).node is not None:  # What was compiled for it so far does not average.
                value.node.params, value.signature = {"replica": number}, None
        self.bucket_bytes = bucket_bytes
        self.syncing = array([True], device=params[0].device)
        self.averaged = array([False], device=params[0].device)

    def capture(self) -> None:
        """Let `jit` know of Tensors that the function may not name."""
        if (recorder := current().recorder) is not None:
            for tensor in (self.syncing, self.averaged, *self.params.values()):
                recorder.capture(tensor)

    def average(self) -> None:
        """Average the gradients as they stand."""
        self.capture()
        with UNTAPED:
            Averaging([self], {}).finish()


REPLICAS: WeakKeyDictionary[Any, Replica] = WeakKeyDictionary()
"""By the optimizer that was wrapped."""


# Kernels


def _unite(_: Any, *, mine: tuple[int, ...], device: Device) -> Any:
    """Find the parameters that any rank has a gradient for, and return their key in `_unions`."""
    least, greatest = job().agree("averages gradients", number=digest(mine))
    union = mine if least == greatest else tuple(sorted(set().union(*job().comm.allgather(mine))))
    if len(_unions) >= _MOST_UNIONS:
        del _unions[next(iter(_unions))]
    _unions.pop(key := digest(union), None)
    _unions[key] = union
    return device.from_host(np.array(key, INTEGER))


def _start(*parts: Any, count: int, dtype: Any, device: Device) -> Any:
    buffer, ticket = Buffer(device, (count,), dtype, *parts), next(_tickets)
    request = job().bucket_comm.Iallreduce(mpi().IN_PLACE, buffer.flat)
    # Within one machine, a transfer is work for the very cores that run backward, and polling only interrupts them.
    job().traffic.add(request, buffer, polled=job().spans_machines)
    job().traffic.poll()
    _under_way[ticket] = request, buffer
    return device.from_host(np.array(ticket, INTEGER))


def _finish(ticket: Any, *, count: int, dtype: Any, device: Device) -> Any:
    request, buffer = _under_way.pop(int(device.to_host(ticket)))
    job().traffic.finish(request)
    return buffer.result()


def _integer(*operands: Any, **params: Any) -> Spec:
    return Spec((), INTEGER)


_NO_RULE = "it runs after backward, off the tape"
ranks_unite = Effect("ranks_unite", "others", _unite, infer=_integer, vjp=_NO_RULE)
ranks_start_sum = Effect("ranks_start_sum", "*parts", _start, infer=_integer, vjp=_NO_RULE)
ranks_finish_sum = Effect(
    "ranks_finish_sum", "ticket", _finish, infer=lambda _, count, dtype, device: Spec((count,), dtype), vjp=_NO_RULE
)


class Averaging:
    """One round. `reached` holds the leaves that backward is about to give a gradient to."""

    def __init__(self, replicas: Sequence[Replica], reached: Mapping[Node, Any]) -> None:
        mine = [
            number
            for replica in replicas
            for number, param in replica.params.items()
            if value_of(param).node in reached or get_grad(param) is not None
        ]
        device = replicas[0].syncing.device
        key = concretize(ranks_unite(anchor(device), mine=tuple(sorted(mine)), device=device), int, "backward")
        union = set(_unions[key])
        self._replicas = [replica for replica in REPLICAS.values() if not union.isdisjoint(replica.params)]
        self._waiting: deque[list[Tensor]] = deque()
        for replica in reversed(self._replicas):
            replica.capture()
            # Backward tends to finish with the last parameters first.
            params = [param for number, param in reversed(replica.params.items()) if number in union]
            self._waiting += _buckets(params, replica.bucket_bytes)
        if sum(map(len, self._waiting)) < len(union):
            raise RuntimeError("another rank has gradients for an optimizer that this rank has dropped")
        self._reached = reached
        self._ready: dict[Node | None, Value] = {}
        self._started: list[tuple[list[Tensor], Value, Any]] = []
        self._is_early = True

    def hear(self, leaf: Node, gradient: Value, is_doubtful: bool) -> None:
        """Take a leaf's gradient. If it `is_doubtful`, a NaN in it may yet turn into a number."""
        self._ready[leaf] = gradient
        while self._is_early and self._waiting and all(map(self._is_ready, self._waiting[0])):
            totals = [_total(param, self._ready.get(value_of(param).node)) for param in self._waiting[0]]
            if is_doubtful and any_nan(totals):
                self._is_early = False
            else:
                self._start(totals)

    def _is_ready(self, param: Tensor) -> bool:
        node = value_of(param).node
        return node in self._ready or node not in self._reached

    def _start(self, totals: list[Value]) -> None:
        # Flat, so that compiled code does any transposing, which it is quicker at.
        parts = [reshape(total, shape=(total.data.size,)) for total in totals]
        form = {"count": sum(part.shape[0] for part in parts), "dtype": widened(parts[0].dtype)}
        self._started.append((self._waiting.popleft(), ranks_start_sum(*parts, **form, device=parts[0].device), form))

    def finish(self) -> None:
        """Send what is left, now that it is in `.grad`, and put the means there."""
        self._ready.clear()
        while self._waiting:
            self._start([_total(param, None) for param in self._waiting[0]])
        for params, ticket, form in self._started:
            total, start = ranks_finish_sum(ticket, **form, device=ticket.device), 0
            for param in params:
                part = reshape(subscript(total, index=(slice(start, start + param.size),)), shape=param.shape) / size()
                mean = part if part.dtype == param.dtype else cast(part, dtype=param.dtype)
                if (grad := get_grad(param)) is None:
                    set_grad(param, wrap_array(mean))
                else:
                    write(grad, mean, fresh=True)
                start += param.size
        for replica in self._replicas:
            replica.averaged[...] = True


def _buckets(params: Iterable[Tensor], least_bytes: int) -> list[list[Tensor]]:
    full_ones: list[list[Tensor]] = []
    filling: dict[Any, tuple[list[Tensor], int]] = {}
    for param in params:
        dtype = widened(param.dtype)
        bucket, count = filling.pop((dtype, param.device), ([], 0))
        bucket.append(param)
        if (count := count + param.size * dtype.itemsize) >= least_bytes:
            full_ones.append(bucket)
        else:
            filling[dtype, param.device] = bucket, count
    return full_ones + [bucket for bucket, _ in filling.values()]


def _total(param: Tensor, fresh: Value | None) -> Value:
    """Return a parameter's gradient so far plus the `fresh` one, or zeros if it has neither."""
    if (earlier := get_grad(param)) is not None:
        return value_of(earlier) if fresh is None else value_of(earlier) + fresh
    return fresh or full(constant(PRIMITIVES, 0, value_of(param)), shape=param.shape)


def _last_uses(root: Node) -> dict[Node, Any]:
    """Return each leaf below `root`, with the rank of the last node that backward passes it a share from."""
    leaves = {root: root.rank} if root.parents == () else {}
    stack, seen = [root], {root}
    while stack:
        node = stack.pop()
        for parent in node.parents or ():
            if parent is None:
                continue
            if parent.parents == ():
                leaves[parent] = max(node.rank, leaves.get(parent, node.rank))
            elif parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return leaves


@contextmanager
def around_backward(root: Node, create_graph: bool) -> Iterator[Any]:
    """Average what a backward pass from `root` adds to any replica. Yield what that pass is to call at each leaf."""
    reached = _last_uses(root) if REPLICAS else {}
    replicas = []
    for replica in list(REPLICAS.values()):
        if any(value_of(param).node in reached for param in replica.params.values()):
            replica.capture()
            replica.averaged[...] = False
            replicas += [replica] * bool(replica.syncing)
    if not replicas:
        yield None
        return
    if create_graph:
        raise RuntimeError("averaged gradients have no graph; use tl.autograd.grad, or backward under no_sync()")
    averaging = Averaging(replicas, reached)
    # A sweep goes by rank, and so would come to the leaves last. For now each follows its last use, and no two tie.
    ranks = {leaf: leaf.rank for leaf in reached}
    try:
        for position, (leaf, last_use) in enumerate(reached.items(), 1):
            leaf.rank = last_use + position / (len(reached) + 1)
        yield averaging.hear
    finally:
        for leaf, rank in ranks.items():
            leaf.rank = rank
    averaging.finish()
