"""Finding where a NaN came from, and checking a gradient against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tensorlite.autograd.batching import raw_array
from tensorlite.core.cotangents import Owned, Patch, PerResult
from tensorlite.core.errors import TraceError, describe, user_line
from tensorlite.core.modes import UNTAPED, current, using
from tensorlite.core.nests import unflatten
from tensorlite.core.value import Value
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.transforms.autodiff.grad import vjp
from tensorlite.transforms.boundary import flatten_modules, is_numeric, name_of


def _is_finite(thing: Any) -> bool:
    if type(thing) is Value:
        return thing.dtype.kind in "biu" or bool(np.isfinite(thing.device.to_host(raw_array(thing))).all())
    if type(thing) in (Patch, Owned):
        return _is_finite(thing.values if type(thing) is Patch else thing.array)
    if isinstance(thing, tuple | list | PerResult):
        return all(map(_is_finite, thing.values() if type(thing) is PerResult else thing))
    return not isinstance(thing, float | complex) or bool(np.isfinite(thing))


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


def gradcheck(f: Callable[..., Any], inputs: Any, *, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3) -> bool:
    """Return True if the derivatives of `f(*inputs)` match central differences, and else raise AssertionError.

    Every float and complex input is checked, in double precision, except Tensors that need no gradient beside
    others that do. It takes one call of `f` for each element of those, and one backward pass for each of the results'.
    """
    leaves, structure = flatten_modules(inputs if isinstance(inputs, tuple | list) else (inputs,))
    chosen = [at for at, leaf in enumerate(leaves) if is_numeric(leaf) and as_value(leaf).dtype.kind in "fcV"]
    if any(as_value(leaves[at]).node for at in chosen):
        chosen = [at for at in chosen if as_value(leaves[at]).node]
    if not chosen:
        raise TypeError(f"gradcheck of {name_of(f)} needs a float or complex input")
    values = [as_value(leaves[at]) for at in chosen]
    points = [np.array(x.device.to_host(x.data), complex if x.dtype.kind == "c" else float) for x in values]

    def tensors(arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [wrap_array(as_value(array.copy(), None, x.device)) for array, x in zip(arrays, values, strict=True)]

    def flat(*given: Tensor) -> Any:
        arguments = [dict(zip(chosen, given, strict=True)).get(at, leaf) for at, leaf in enumerate(leaves)]
        results = [
            wrap_array(as_value(x)) for x in flatten_modules(f(*unflatten(structure, arguments)))[0] if is_numeric(x)
        ]
        parts = [
            part for x in results if x.dtype.kind in "fcV" for part in (x.real, x.imag)[: 1 + (x.dtype.kind == "c")]
        ]
        return np.concatenate([part.ravel() for part in parts])

    value, pullback = vjp(flat, *tensors(points))
    with UNTAPED:
        rows = [[g.numpy() for g in pullback(np.arange(value.size) == row)] for row in range(value.size)]
        for number, point in enumerate(points):
            for index in np.ndindex(point.shape):
                for direction in (1, 1j) if point.dtype.kind == "c" else (1,):
                    centre, sides = point[index], []
                    for sign in (1, -1):
                        point[index] = centre + sign * eps * direction
                        sides.append(flat(*tensors(points)).numpy())
                    point[index] = centre
                    numeric = (sides[0] - sides[1]) / (2 * eps)
                    stated = np.array([(row[number][index] / direction).real for row in rows])
                    wrong = np.flatnonzero(~np.isclose(stated, numeric, rtol, atol))
                    if wrong.size:
                        raise AssertionError(
                            f"gradcheck of {name_of(f)}: the derivative of result element {wrong[0]} by element "
                            f"{index} of input {chosen[number]}, {describe(point)}, is {stated[wrong[0]]}, but finite "
                            f"differences give {numeric[wrong[0]]}"
                        )
    return True
