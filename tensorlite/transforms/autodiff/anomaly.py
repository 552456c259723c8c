"""`detect_anomaly`: finding the operation where a NaN or an inf first arises."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorlite.autograd.batching import raw_array
from tensorlite.core.cotangents import parts_of
from tensorlite.core.errors import TraceError, user_line
from tensorlite.core.modes import current, using
from tensorlite.core.value import Value
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle


def _is_finite(thing: Any) -> bool:
    parts = [x.device.to_host(raw_array(x)) if type(x) is Value else x for x in parts_of(thing)]
    return all(np.isfinite(x).all() for x in parts if isinstance(x, np.ndarray | np.generic | float | complex))


class _Detector(Journal):
    """A recorder that keeps nothing but the line that each value came from."""

    keeps_program = False
    in_backward = False

    @contextmanager
    def backward(self) -> Iterator[None]:
        before, self.in_backward = self.in_backward, True
        try:
            yield
        finally:
            self.in_backward = before

    def record(self, primitive: Any, operands: Any, arrays: Any, params: Any, device: Any, taped: bool) -> Any:
        with np.errstate(all="ignore"):
            result = super().record(primitive, operands, arrays, params, device, taped)
        self.forget()
        # Within a rule, values may pass through NaN on their way to being masked. Its results are checked below.
        if not self.in_backward and not _is_finite(result) and _is_finite(operands):
            file, line = self.origin().line or user_line()
            raise FloatingPointError(f"{file}:{line}: {primitive} gave NaN or inf from finite operands")
        return result

    def note_cotangent(self, node: Any, g: Any, share: Any) -> None:
        if not _is_finite(share) and _is_finite(g):
            result = node.vars and node.vars[-1]
            var = result[0] if type(result) is tuple else result
            where = "{}:{}".format(*var.origin.line) if var and var.origin.line else "outside detect_anomaly"
            raise FloatingPointError(
                f"{where}: the gradient of {node.derivative.primitive} gave NaN or inf in backward"
            )

    def note_view(self, view: Handle) -> None:
        pass


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError, with the operation and your line, where the first NaN or inf arises.

    It looks at forward and backward operations, which makes them many times slower. `jit` runs eagerly within it.
    """
    recorder = current().recorder
    if recorder is not None and recorder.is_repeated():
        raise TraceError("detect_anomaly cannot start inside vmap or scan; put it around the whole call")
    if recorder is not None and recorder.keeps_program:
        recorder.reject("it uses detect_anomaly")
    with using(recorder=recorder or _Detector()):
        yield
