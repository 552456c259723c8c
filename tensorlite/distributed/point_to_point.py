"""`send` and `recv`, whose gradient goes back the way that the value came."""

from __future__ import annotations

import itertools
import json
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.effects import Effect
from tensorlite.core.modes import current, using
from tensorlite.core.value import Spec, Value
from tensorlite.distributed.collectives import INTEGER, anchor, needs_gradient
from tensorlite.distributed.job import checked_rank, job
from tensorlite.distributed.transport import Buffer
from tensorlite.handle.host_access import concretize
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array

_VALUE, _GRADIENT = "Tensor", "gradient"
_FORM = Spec((512,), np.dtype(np.uint8))
"""A shape, a dtype and whether a gradient is wanted, as JSON."""
_NUMBER = Spec((), INTEGER)
"""Pairs a gradient with its value, so that the two ranks may run their backward passes in different orders."""
_numbers = itertools.count()


def _token(dtype: Any) -> Spec:
    return Spec((), dtype if dtype.kind in "fV" else np.dtype(np.float32))


# Kernels


def _send(x: Any, *, peer: int, flows: bool, shape: Any, dtype: Any, device: Device) -> Any:
    number = next(_numbers)
    job().mailbox.make_room()
    job().mailbox.post(peer, _VALUE, (number, json.dumps([shape, dtype.name, flows])), Buffer.copy_of(device, x))
    return device.from_host(np.zeros((), _token(dtype).dtype)), device.from_host(np.array(number, INTEGER))


def _expect(_: Any, *, peer: int, device: Device) -> Any:
    number, form = job().mailbox.peek(peer, _VALUE, f"a {_VALUE}", device).note
    text = np.frombuffer(form.encode().ljust(_FORM.size), _FORM.dtype)
    return device.from_host(text.copy()), device.from_host(np.array(number, INTEGER))


def _take(peer: int, label: Any, what: str, device: Device) -> Any:
    contents = job().mailbox.take(peer, label, f"a {what}", device).contents
    assert contents is not None
    return contents.result(device)


def _receive(number: Any, _: Any, *, peer: int, shape: Any, dtype: Any, device: Device) -> Any:
    return _take(peer, _VALUE, _VALUE, device)


def _send_back(g: Any, number: Any, *, peer: int, device: Device) -> Any:
    job().mailbox.post(peer, (_GRADIENT, int(device.to_host(number))), None, Buffer.copy_of(device, g))
    return device.from_host(np.zeros((), INTEGER))


def _receive_back(number: Any, *, peer: int, shape: Any, dtype: Any, device: Device) -> Any:
    return _take(peer, (_GRADIENT, int(device.to_host(number))), _GRADIENT, device)


# Derivatives


def _refuse_second(*parts: Any) -> None:
    if any(type(part) is Value and needs_gradient(part) for part in parts):
        raise NotImplementedError("send and recv have first derivatives only, in reverse mode")


def _send_vjp(xp: Any, g: Any, out: Any, *, peer: int, shape: Any, dtype: Any, device: Device) -> list[Any]:
    _refuse_second(g[0], out[0])
    return [xp.ranks_receive_back(out[1], peer=peer, shape=shape, dtype=dtype, device=device)]


def _receive_vjp(xp: Any, g: Any, number: Any, others: Any, *, peer: int, device: Device) -> list[Any]:
    _refuse_second(g, others)
    xp.ranks_send_back(g, number, peer=peer, device=device)
    return [None, None]


def _as_told(*operands: Any, shape: Any, dtype: Any, **params: Any) -> Spec:
    return Spec(shape, dtype)


_FIRST_ORDER = "the rule that calls it refuses a second derivative"
ranks_send = Effect(
    "ranks_send", "x", _send, infer=lambda x, **params: [_token(x.dtype), _NUMBER], vjp=_send_vjp, multiple=True
)
ranks_expect = Effect(
    "ranks_expect", "others", _expect, infer=lambda _, **params: [_FORM, _NUMBER], vjp="it only describes a message",
    multiple=True,
)  # fmt: skip
ranks_receive = Effect("ranks_receive", "number others", _receive, infer=_as_told, vjp=_receive_vjp)
Effect("ranks_send_back", "g number", _send_back, infer=lambda *operands, **params: _NUMBER, vjp=_FIRST_ORDER)
Effect("ranks_receive_back", "number", _receive_back, infer=_as_told, vjp=_FIRST_ORDER)


def send(x: ArrayLike, dst: int) -> Tensor:
    """Send a copy of `x` to rank `dst`, without waiting for it to be received, and return a 0.

    Backward from that 0, or from a loss that it is added to, waits for the gradient that `dst` finds for `x`.
    """
    value, peer = as_value(x), checked_rank(dst, "send")
    flows = needs_gradient(value)
    with using(taping=flows):
        token, _ = ranks_send(value, peer=peer, flows=flows, shape=value.shape, dtype=value.dtype, device=value.device)
    return wrap(token)


def recv(src: int, *, device: Any = None) -> Tensor:
    """Return the next Tensor that rank `src` sends here. It needs a gradient if it did there."""
    peer, place = checked_rank(src, "recv"), find_device(device)
    form, number = ranks_expect(anchor(place), peer=peer, device=place)
    text = place.to_host(form.data)
    # As any branch does, this ties a trace to the form that it saw.
    concretize(as_value((wrap_array(form) == text.copy()).all()), bool, "recv")
    shape, name, flows = json.loads(text.tobytes())
    dtype = np.dtype(dtypes.bfloat16() if name == "bfloat16" else name)
    with using(taping=flows and current().taping):
        value = ranks_receive(number, anchor(place, flows), peer=peer, shape=tuple(shape), dtype=dtype, device=place)
    return wrap_array(value)
