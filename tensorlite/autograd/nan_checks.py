"""Checking gradients for NaN, which decides whether backward has to be run again with masks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.autograd.batching import Batch
from tensorlite.core.modes import current
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.primitives import reductions
from tensorlite.primitives.pointwise import bounded, cast, isnan


def can_check_values() -> bool:
    """Say whether code may branch on `any_nan`: eagerly and under `jit` it may, but not in a static graph."""
    recorder = current().recorder
    return recorder is None or bool(recorder.can_branch)


@np.errstate(all="ignore")
def any_nan(gradients: Iterable[Value]) -> bool:
    """Look for a NaN. A program being recorded gets a check that fails if it ever meets one."""
    recorder = current().recorder
    if recorder is None:
        return any(has_nan(g, g.device) for g in gradients)
    if recorder.maps:
        gradients = [*map(recorder.outside, gradients)]
        with recorder.leave():
            return any_nan(gradients)
    totals: dict[Any, Any] = {}
    for g in gradients:
        total = PRIMITIVES.sum(g, axes=(*range(g.data.ndim),), keepdims=False)
        totals[g.device] = totals[g.device] + total if g.device in totals else total
    for device, total in totals.items():
        number = device.to_host(total.data)
        if number != number:
            return True
        bounded(cast(isnan(total), dtype=np.dtype(np.int32)), low=0, high=0, what=None)
    return False


def has_nan(array: Any, device: Any) -> bool:
    """Look for a NaN. Complex infinities that cancel may pass for one."""
    array = array.data if type(array) in (Value, Batch) else array
    if not array.size:
        return False
    fold = reductions.sum if array.dtype.kind == "c" else reductions.max  # A maximum is several times quicker.
    params = {"axes": (*range(array.ndim),), "keepdims": False}
    total = device.shortcut(fold, (array,), params) if array.size >= 1 << 16 else None
    number = device.to_host(device.kernels[fold](array, **params) if total is None else total)
    return bool(number != number)
