"""A Tensor as text, by NumPy's rules and print options."""

from __future__ import annotations

import numpy as np

from tensorlite.core.value import Spec, Value
from tensorlite.handle.leaving import peek


class tensor(np.ndarray):
    """NumPy starts a repr with the name of the class, and lines the rows up behind it."""


def represent(value: Value) -> str:
    extras = [f"device='{value.device}'"] * (value.device.name != "cpu") + ["requires_grad=True"] * bool(value.node)
    if isinstance(value.data, Spec):
        return f"tensor({', '.join([f'shape={value.shape}', f'dtype={value.dtype}', *extras])})"
    text = repr(np.asarray(peek(value, "printing")).view(tensor))
    return ", ".join([text[:-1], *extras]) + ")"


def show(value: Value) -> str:
    return represent(value) if isinstance(value.data, Spec) else str(peek(value, "printing"))
