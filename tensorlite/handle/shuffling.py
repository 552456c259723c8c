"""Surviving the `shuffle` of NumPy and of Python, which swap by `x[i], x[j] = x[j], x[i]` whatever is no ndarray.

Rows are views, so that statement copies one row over the other, as it does for an ndarray. Neither function offers a
hook, so the first of the two writes is recognised by who makes it.
"""

from __future__ import annotations

import opcode
from types import FrameType

from tensorlite.handle.memory import Handle, View, value_of
from tensorlite.primitives.shapes import copy

_STORE = opcode.opmap["STORE_SUBSCR"]


def _is_shuffling(caller: FrameType) -> bool:
    """Say whether a write comes from the module `random`, or from native code, which has no frame of its own."""
    code = caller.f_code
    if code.co_code[caller.f_lasti] == _STORE:
        return caller.f_globals.get("__name__") == "random"
    return {"setitem", "__setitem__"}.isdisjoint(code.co_names)


def save_swapped_row(source: Handle, caller: FrameType) -> None:
    """Before `x[i] = source`: if a shuffle has just read `source` and then `x[i]`, turn the latter into a copy."""
    view = source._memory
    latest = view.root._memory.views[-2:] if type(view) is View else []
    if len(latest) == 2 and latest[0]() is source and (row := latest[1]()) is not None and _is_shuffling(caller):
        row._value, row._memory = copy(value_of(row)), None
