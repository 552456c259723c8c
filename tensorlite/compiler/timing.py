"""Running a compiled program's steps as the events of a profile."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlite.compiler.steps import Kernel, LibraryCall, Product
from tensorlite.core.device import Device
from tensorlite.core.value import Spec
from tensorlite.core.watching import Event, Watcher

_PLUMBING = frozenset({"load", "literal", "position", "join", "wrap"})
_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_MOST_NAMES = 5


def _operations(step: Any) -> list[str]:
    if isinstance(step, Kernel):
        names = [each.name for each in step.body if each.name not in _PLUMBING]
        return names + [_REDUCTIONS.get(str(each.combine), "reduce") for each in step.stores if each.reduced]
    if isinstance(step, Product):
        return ["convolve" if step.left else "matmul", *(_operations(step.epilogue) if step.epilogue else ())]
    return [step.primitive.name if isinstance(step, LibraryCall) else type(step).__name__.lower()]


def _name(steps: Sequence[Any]) -> str:
    names = list(dict.fromkeys(name for step in steps for name in _operations(step))) or ["copy"]
    return (
        names[0]
        if len(names) == 1
        else f"fused({', '.join(names[:_MOST_NAMES] + ['...'] * (len(names) > _MOST_NAMES))})"
    )


def timed(watcher: Watcher, device: Device, steps: Sequence[Any], arena_bytes: int, run: Callable[[], Any]) -> Any:
    """Return `run()`, which carries out these steps. Its memory is what they write. The arena adds to the peak."""

    def account(event: Event, result: Any) -> None:
        writes = [access for step in steps for access in step.writes]
        event.bytes = sum(min(each.layout.size * each.buffer.dtype.itemsize, each.buffer.bytes) for each in writes)
        watcher.memory.peak = max(watcher.memory.peak, watcher.memory.bytes + arena_bytes)

    operands = [Spec(each.layout.shape, each.buffer.dtype) for step in steps for each in step.reads]
    return watcher.measure(_name(steps), device, operands[:2], run, account)
