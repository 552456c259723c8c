"""Errors and warnings that depend on values, as a primitive, so that compiled code gives them too."""

from __future__ import annotations

import warnings
from typing import Any

from tensorlite.core.errors import user_line
from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Spec

_SHOWN: dict[str, Any] = {}
"""For each file, the record that lets `warnings` show a message once for a line."""


def warn(message: str, kind: type[Warning] = RuntimeWarning) -> None:
    """Issue a warning at the user's line."""
    file, line = user_line()
    warnings.warn_explicit(message, kind, file, line, registry=_SHOWN.setdefault(file, {}))


def _report(faults: Any, kind: type[Exception], message: str, for_each: bool) -> Any:
    if faults.any():
        if not issubclass(kind, Warning):
            raise kind(message)
        for _ in range(int(faults.sum()) if for_each else 1):
            warn(message, kind)
    return faults.copy()


report_faults: Primitive = Primitive(
    "report_faults",
    "faults",
    infer=lambda faults, **params: Spec(faults.shape, faults.dtype),
    vjp="its operand and its result are boolean",
    batch=lambda size, batched, faults, **params: report_faults(faults, **params),
    kernel=lambda xp: _report,
    fallible=True,
)
"""Returns booleans as they are. If any is true, it first raises a `kind` of exception, or warns, once or `for_each`."""
