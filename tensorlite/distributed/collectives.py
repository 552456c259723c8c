"""Operations that all ranks call together. Backward gives the gradient of the sum of all ranks' losses."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.effects import REMOTE_LEAF, Effect
from tensorlite.core.errors import describe
from tensorlite.core.modes import current, using
from tensorlite.core.tape import can_flow, new_node
from tensorlite.core.value import Spec, Value
from tensorlite.distributed.job import checked_rank, job, rank, size
from tensorlite.distributed.transport import Buffer, mpi, wait
from tensorlite.handle.host_access import concretize
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array

INTEGER = np.dtype(np.int64)
_OPS = ("sum", "mean", "max", "min", "prod")


def widened(dtype: Any) -> Any:
    """Return the dtype that sums are made in."""
    return np.dtype(np.float32) if is_inexact(dtype) and dtype.itemsize < 4 else dtype


def anchor(device: Device, flows: bool = False) -> Value:
    """Return an operand that stands for the other ranks' leaves, and so keeps a result on the tape."""
    value = Value(device.from_host(np.zeros((), np.float32)), device)
    if flows:
        value.node = new_node(value, device)
        value.node.params = REMOTE_LEAF
    return value


def needs_gradient(value: Value) -> bool:
    return current().taping and can_flow(value.node)


# Kernels


def _agree(_: Any, *, doing: str, flag: bool, device: Device) -> Any:
    return device.from_host(np.array(job().agree(doing, number=flag)[1], INTEGER))


def _sum(x: Any, _: Any, *, device: Device) -> Any:
    buffer = Buffer.copy_of(device, x)
    wait(job().comm.Iallreduce(mpi().IN_PLACE, buffer.flat).Test, idle=False)
    return buffer.result()


def _gather(x: Any, _: Any, *, device: Device) -> Any:
    mine, everyone = Buffer.copy_of(device, x), Buffer(device, (size(), *x.shape), x.dtype)
    wait(job().comm.Iallgather(mine.raw, everyone.raw).Test, idle=False)
    return everyone.result()


def _broadcast(x: Any, _: Any, *, source: int, device: Device) -> Any:
    buffer = Buffer(device, x.shape, x.dtype, *[x] * (rank() == source))
    wait(job().comm.Ibcast(buffer.raw, source).Test, idle=False)
    return buffer.result()


# Derivatives


def _total(xp: Any, g: Any, others: Any, name: str, device: Device) -> Any:
    """Add up the ranks' cotangents."""
    xp.ranks_agree(others, doing=f"runs backward through {name} to {describe(g)}", flag=False, device=device)
    return xp.cast(xp.ranks_sum(xp.cast(g, dtype=widened(g.dtype)), others, device=device), dtype=g.dtype)


def _sum_vjp(xp: Any, g: Any, others: Any, *, device: Device) -> list[Any]:
    return [_total(xp, g, others, "all_reduce", device), None]


def _gather_vjp(xp: Any, g: Any, others: Any, *, device: Device) -> list[Any]:
    return [xp.subscript(_total(xp, g, others, "all_gather", device), index=(rank(), ...)), None]


def _broadcast_vjp(xp: Any, g: Any, others: Any, *, source: int, device: Device) -> list[Any]:
    # Elsewhere the gradient is 0 and not absent, so that every rank goes on through the collectives before this one.
    return [xp.where(rank() == source, _total(xp, g, others, "broadcast", device), 0), None]


def _like(x: Any, others: Any, **params: Any) -> Spec:
    return Spec(x.shape, x.dtype)


ranks_agree = Effect(
    "ranks_agree",
    "others",
    _agree,
    infer=lambda _, **params: Spec((), INTEGER),
    vjp="it returns whether any flag is set",
)
ranks_sum = Effect("ranks_sum", "x others", _sum, infer=_like, vjp=_sum_vjp)
ranks_broadcast = Effect("ranks_broadcast", "x others", _broadcast, infer=_like, vjp=_broadcast_vjp)
ranks_gather = Effect(
    "ranks_gather", "x others", _gather, infer=lambda x, _, device: Spec((size(), *x.shape), x.dtype), vjp=_gather_vjp
)


def _together(effect: Effect, name: str, x: ArrayLike, **params: Any) -> Tensor:
    """Apply a collective. Its result needs a gradient on every rank if its operand does on any."""
    value = as_value(x)
    device, doing = value.device, f"calls {name} on {describe(value)}"
    flows = concretize(ranks_agree(anchor(device), doing=doing, flag=needs_gradient(value), device=device), bool, name)
    with using(taping=flows and current().taping):
        return wrap_array(effect(value, anchor(device, flows), **params, device=device))


def barrier() -> None:
    """Wait until every rank has got here."""
    ranks_agree(anchor(find_device()), doing="calls barrier", flag=False, device=find_device())


def all_gather(x: ArrayLike) -> Tensor:
    """Return every rank's `x`, stacked along a new first axis."""
    return _together(ranks_gather, "all_gather", x)


def broadcast(x: ArrayLike, src: int = 0) -> Tensor:
    """Return the `x` of rank `src`. The others pass one of the same shape and dtype."""
    source = checked_rank(src, "broadcast")
    return _together(ranks_broadcast, f"broadcast from rank {source}", x, source=source)


def all_reduce(x: ArrayLike, op: str = "sum") -> Tensor:
    """Return the "sum", "mean", "max", "min" or "prod" of every rank's `x`, element by element.

    The result is that of the method of this name on `all_gather(x)`, with `axis=0`.
    """
    if op not in _OPS:
        raise ValueError(f"all_reduce's op is one of {', '.join(map(repr, _OPS))}, not {op!r}")
    tensor, name = wrap_array(as_value(x)), f"all_reduce with {op!r}"
    if op not in ("sum", "mean"):  # MPI's own lose NaN, and would not say whose gradient it is.
        return getattr(_together(ranks_gather, name, tensor), op)(axis=0)
    dtype = tensor.dtype if is_inexact(tensor.dtype) else getattr(np.ones(1, tensor.dtype), op)().dtype
    total = _together(ranks_sum, name, tensor.astype(widened(dtype), copy=False))
    return (total if op == "sum" else total / size()).astype(dtype, copy=False)
