"""A key that is equal for two programs just if either can stand for the other."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Program, Var

_BY_VALUE = (str, type(None), type(...), np.dtype, Primitive)


def key_of(program: Program) -> Hashable | None:
    """Return None for a program with constants, or with a param that might change or has no plain value."""
    numbers: dict[Var, int] = {}

    def key(item: Any) -> Any:
        if type(item) is Var:
            return numbers.setdefault(item, len(numbers)), key(item.shape), item.dtype, id(item.device), item.origin
        if isinstance(item, tuple | list):
            return type(item), *map(key, item)
        if type(item) is dict:
            return dict, *map(key, item.items())
        if type(item) is slice:
            return slice, *map(key, (item.start, item.stop, item.step))
        if isinstance(item, int | float | complex):
            return repr(item)  # So that 1, 1.0 and True differ, and 0.0 and -0.0.
        if isinstance(item, _BY_VALUE):
            return type(item), item
        raise LookupError

    try:
        return None if program.constants else key([program.inputs, program.instructions, program.outputs])
    except LookupError:
        return None
