"""Errors and warnings, and the helpers that make them name their cause."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import cache
from types import FrameType
from typing import Any

import numpy as np


class TraceError(RuntimeError):
    """A function needs something that a static graph cannot hold."""


class UndecidableSize(TraceError):
    """The answer depends on the number that a named size will take."""


class EagerFallbackWarning(UserWarning):
    """A function under `jit` runs eagerly."""


BRANCH = "a value that the function branched on is not what it was when captured:"

_REWORDABLE = (ValueError, TypeError, IndexError, OverflowError, np.linalg.LinAlgError)


def describe(operand: Any) -> str:
    """Return an operand's dtype and shape, as in `float32(2, 3)`."""
    return f"{operand.dtype}{operand.shape}" if hasattr(operand, "shape") else repr(operand)


def name_operation(error: Exception, name: str, operands: Iterable[Any]) -> None:
    """Make an error say which operation failed, and on what, while keeping its type."""
    if name == "bounded":  # A check, whose message names the user's operation already.
        return
    context = f"{name} of {', '.join(map(describe, operands))}"
    if type(error) in _REWORDABLE:
        error.args = (f"{context}: {str(error).removeprefix(name + ': ').strip()}",)
    else:
        # NumPy's own classes build their text from attributes, so only a note would show.
        error.add_note(f"in {context}")


def missing_extra(need: str, extra: str, packages: str) -> ImportError:
    """Return the error for a missing extra. Neither command names tensorlite, which is not on PyPI."""
    return ImportError(f'{need}: pip install {packages}, or in a clone of tensorlite, pip install ".[{extra}]"')


def user_line() -> tuple[str, int]:
    """Return the file and line of the innermost caller outside tensorlite and NumPy."""
    frame = _frames()[-1]
    return frame.f_code.co_filename, frame.f_lineno


def calling_modules() -> set[str]:
    """Return the modules that the present call has passed through since the user's line."""
    return {frame.f_globals.get("__name__", "") for frame in _frames()}


def _frames() -> list[FrameType]:
    frames = [sys._getframe(2)]
    while (caller := frames[-1].f_back) and _is_library(frames[-1].f_globals.get("__name__")):
        frames.append(caller)
    return frames


@cache
def _is_library(module_name: object) -> bool:
    return package_of(module_name) in ("tensorlite", "numpy", "contextlib")


def package_of(module_name: object) -> str:
    """Return the top-level package of a dotted module name."""
    return str(module_name).partition(".")[0]
