"""Describing a compiled program's steps: as text for `explain`, and as the events of a profile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from tensorlite.compiler.steps import Access, Kernel, LibraryCall, MatmulStep, Step
from tensorlite.core.device import Device
from tensorlite.core.profiler import Event, Profiler
from tensorlite.core.value import Spec

_ADDRESSING = frozenset({"load", "literal", "position", "piecewise", "wrap"})
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_MOST_NAMES = 5


def _operations(step: Step) -> list[str]:
    """Return the names of what a step computes, with repeats."""
    if isinstance(step, Kernel):
        names = [each.name for each in step.body if each.name not in _ADDRESSING]
        names += [_REDUCTIONS[str(store.combine)] for store in step.stores if store.reduced]
        return names + ["scatter" for store in step.stores if store.shift is not None]
    if isinstance(step, MatmulStep):
        return ["convolve" if step.left else "matmul", *(_operations(step.epilogue) if step.epilogue else ())]
    return [step.primitive.name if isinstance(step, LibraryCall) else "substitution"]


def listing(steps: Iterable[Step]) -> str:
    """Return a line for each step. Equal lines in a row are given once, with their count."""
    runs = [(line, len(list(run))) for line, run in groupby(map(_line, steps))]
    return "\n".join(f"{count} times {line}" if count > 1 else line for line, count in runs)


def _line(step: Step) -> str:
    if isinstance(step, Kernel):
        return f"loop over {step.extents}: {_summary(step)}"
    if isinstance(step, MatmulStep):
        return f"product into {_shape(step.result)}" + (f", then {_summary(step.epilogue)}" if step.epilogue else "")
    name = "library call of " * isinstance(step, LibraryCall) + _operations(step)[0]
    return f"{name} into {', '.join(map(_shape, step.writes))}"


def _shape(access: Access) -> str:
    return f"{access.buffer.dtype}{access.layout.shape}"


def _summary(kernel: Kernel) -> str:
    work = ", ".join(f"{count} {name}" if count > 1 else name for name, count in Counter(_operations(kernel)).items())
    return f"{work or 'copy'}; loads {len(kernel.reads)}, stores {len(kernel.stores)}"


def timed(profiler: Profiler, device: Device, steps: Sequence[Step], arena_bytes: int, run: Callable[[], Any]) -> Any:
    """Return `run()`, which executes these steps, and note it as one event with the bytes that they write."""

    def account(event: Event, result: Any) -> None:
        writes = [access for step in steps for access in step.writes]
        event.bytes = sum(min(each.layout.size * each.buffer.dtype.itemsize, each.buffer.bytes) for each in writes)
        profiler.memory.peak = max(profiler.memory.peak, profiler.memory.bytes + arena_bytes)

    names = list(dict.fromkeys(name for step in steps for name in _operations(step))) or ["copy"]
    shown = ", ".join(names[:_MOST_NAMES] + ["..."] * (len(names) > _MOST_NAMES))
    operands = [Spec(each.layout.shape, each.buffer.dtype) for step in steps for each in step.reads]
    return profiler.measure(f"fused({shown})" if names[1:] else shown, device, operands[:2], run, account)
