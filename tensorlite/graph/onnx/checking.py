"""Running an exported model in onnxruntime against its program, one eager kernel at a time, on made-up inputs."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.core.device import device
from tensorlite.core.dtypes import is_bfloat16, is_inexact
from tensorlite.core.errors import TraceError, describe
from tensorlite.core.program import Instruction, Program
from tensorlite.core.sizes import names_in
from tensorlite.core.value import Value
from tensorlite.graph.named_program import NamedProgram
from tensorlite.graph.placement import moved
from tensorlite.graph.replay import replay, run
from tensorlite.graph.rewrites import specialize

_LENGTHS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 120, 256, 512, 1024, 4096)
_RANGES = ((-2.0, 2.0, 0, 9), (0.1, 0.9, 0, 2), (1.1, 2.0, 1, 2), (0.1, 0.9, 0, 1))
"""Where to draw floats and integers from, until the program raises nothing and gives no NaN."""
_TOLERANCE = {8: 1e-6, 4: 1e-4, 2: 2e-2}
"""By the bytes of the narrowest float in the program, the error allowed as a share of the largest result."""


def check(onnxruntime: Any, path: Path, named: NamedProgram) -> None:
    """Raise unless the model agrees with the program, at two sizes if it has named ones."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = _in_runtime(onnxruntime.InferenceSession, str(path), options, ["CPUExecutionProvider"])
    program = moved(named.program, device("cpu"))  # The model has the host's arithmetic, wherever it was placed.
    dtypes = {var.dtype for each in program.instructions for var in each.results}
    widths = [dtype.itemsize // (1 + (dtype.kind == "c")) for dtype in dtypes if is_inexact(dtype)]
    tolerance, rng = _TOLERANCE[min([8, *widths])], np.random.default_rng(0)
    trials, failure = 0, f"it holds for no size up to {_LENGTHS[-1]}"
    for sized in islice(_sized(program), 4):
        try:
            arrays, expected = _trial(sized, named, rng)
        except (ArithmeticError, LookupError, ValueError) as error:
            failure = str(error)
            continue
        feeds = {name: as_outside(arrays[named.inputs.index(name)]) for name in named.arguments}
        results = _in_runtime(session.run, named.outputs, feeds)
        gaps = [_gap(*pair) for pair in zip(results, expected, strict=True)]
        allowed = [tolerance * _largest(array) * is_inexact(array.dtype) for array in expected]
        if any(gap > most for gap, most in zip(gaps, allowed, strict=True)):
            # Where rounding alone moves a result far, as it does Adam's step for a gradient of 0, allow for that.
            nudged = _run(sized, [_nudged(array, tolerance / 100, rng) for array in arrays])
            for name, gap, most, *pair in zip(named.outputs, gaps, allowed, nudged, expected, strict=True):
                if gap > most + 16 * min(_gap(*pair), _largest(pair[1])):
                    shapes = ", ".join(map(describe, feeds.values()))
                    raise TraceError(
                        f"the exported {named.title} is not written: in onnxruntime its {name} differs from "
                        f"eager execution by {gap:.3g}, for inputs of {shapes}"
                    )
        if (trials := trials + 1) == 2:
            break
    if not trials:
        raise TraceError(f"found no input on which to check the exported {named.title}: {failure}")


def _in_runtime(function: Any, *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # Its errors have no base of their own.
        raise TraceError(f"the exported model is not written, since onnxruntime cannot run it: {error}") from None


def _sized(program: Program) -> Iterator[Program]:
    """Yield the program for small sizes at which it holds."""
    names = sorted(names_in(tuple([var.shape for var in program.inputs])))
    if not names:
        yield program
        return
    small = {name: 2 + at for at, name in enumerate(names)}
    for length in _LENGTHS:
        grown = [small | {name: length} for name in names] + [
            small | dict.fromkeys(set(names) - {n}, length) for n in names
        ]
        for sizes in [{name: length + at for at, name in enumerate(names)}, *grown, dict.fromkeys(names, length)]:
            with suppress(IndexError, ValueError):
                yield specialize(program, sizes, [None] * len(program.inputs))
                break


def _trial(program: Program, named: NamedProgram, rng: np.random.Generator) -> tuple[list[Any], list[Any]]:
    """Return inputs, and what the program gives for them."""
    found: Any = None
    needs_order = any(each.primitive.name in ("searchsorted", "interp") for each in program.instructions)
    for low, high, least, beyond in _RANGES:
        arrays = []
        for name, var in zip(named.inputs, program.inputs, strict=True):
            if (value := named.weights.get(name)) is not None:
                arrays.append(value.device.to_host(value.data))
                continue
            bounds = (0, 2) if var.dtype.kind == "b" else (least, beyond)
            drawn = rng.uniform(low, high, var.shape) if is_inexact(var.dtype) else rng.integers(*bounds, var.shape)
            drawn = drawn + 1j * rng.uniform(low, high, var.shape) if var.dtype.kind == "c" else drawn
            arrays.append(np.asarray(np.sort(drawn) if needs_order and var.ndim else drawn).astype(var.dtype))
        try:
            found = arrays, _run(program, arrays)
        except (ArithmeticError, LookupError, ValueError):
            if not found and (low, high, least, beyond) == _RANGES[-1]:
                raise
        else:
            if not any(np.isnan(array).any() for array in found[1]):
                break
    return found


def _run(program: Program, arrays: list[Any]) -> list[np.ndarray]:
    def step(instruction: Instruction, operands: list[Any], **options: Any) -> Any:
        if instruction.primitive.name == "argsort":  # The default kind may leave ties in any order.
            instruction = instruction._replace(params={"kind": "stable"})
        return run(instruction, operands, **options)

    with device("cpu") as host, warnings.catch_warnings(action="ignore"):
        return [as_outside(value.data) for value in replay(program, [Value(array, host) for array in arrays], step)]


def as_outside(array: Any) -> np.ndarray:
    """Return an input or an output as the model's callers see it, who have neither complex numbers nor bfloat16."""
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag], -1)
    return np.asarray(array, np.float32 if is_bfloat16(array.dtype) else None)


def _nudged(array: Any, share: float, rng: np.random.Generator) -> Any:
    if not is_inexact(array.dtype):
        return array
    share = max(share, 2.0**-7 * (array.dtype.itemsize == 2))
    return np.asarray(array * (1 + rng.uniform(-share, share, array.shape))).astype(array.dtype)


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array.astype(float), where=np.isfinite(array), out=np.zeros(array.shape)).max(initial=0))


def _gap(actual: np.ndarray, expected: np.ndarray) -> float:
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    gaps = np.abs(actual[differs].astype(float) - expected[differs].astype(float))
    return float(
        np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=differs.any() and not is_inexact(actual.dtype))
    )
