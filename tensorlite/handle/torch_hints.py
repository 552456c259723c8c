"""Errors that give NumPy's spelling to someone who wrote PyTorch's."""

from __future__ import annotations

import opcode
import sys
from collections.abc import Iterable

KEYWORDS = {"dim": "axis", "dims": "axes", "keepdim": "keepdims"}

_LOAD_ATTR = opcode.opmap["LOAD_ATTR"]


def refuse_keywords(function: str, names: Iterable[str]) -> None:
    spellings = [f"{KEYWORDS[name]}= for {name}=" for name in names if name in KEYWORDS]
    raise TypeError(f"{function}() follows NumPy: write {' and '.join(spellings)}")


def is_being_called() -> bool:
    """Say, from within a property, whether its reader is about to call what it returns.

    An int that explained itself when called would be a subclass, which NumPy promotes as an int64.
    """
    frame = sys._getframe(2)
    instruction, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if sys.version_info >= (3, 12):
        return instruction == _LOAD_ATTR and bool(argument & 1)
    return instruction == opcode.opmap["LOAD_METHOD"]
