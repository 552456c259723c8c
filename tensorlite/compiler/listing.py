"""A program's steps as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import groupby

from tensorlite.compiler.steps import Access, Kernel, LibraryCall, Product, Step

_NOT_WORK = ("load", "literal", "position")


def listing(steps: Iterable[Step]) -> str:
    """Return a line for each step, or for each run of steps that read alike."""
    runs = [(line, len(list(run))) for line, run in groupby(map(_line, steps))]
    return "\n".join(f"{count} times {line}" if count > 1 else line for line, count in runs)


def _line(step: Step) -> str:
    if isinstance(step, Kernel):
        return f"loop over {step.extents}: {_work(step)}"
    if isinstance(step, Product):
        return f"product into {_shape(step.result)}" + (f", then {_work(step.epilogue)}" if step.epilogue else "")
    name = f"library call of {step.primitive.name}" if isinstance(step, LibraryCall) else type(step).__name__.lower()
    return f"{name} into {', '.join(map(_shape, step.writes))}"


def _shape(access: Access) -> str:
    return f"{access.buffer.dtype}{access.layout.shape}"


def _work(kernel: Kernel) -> str:
    names = [statement.name for statement in kernel.body if statement.name not in _NOT_WORK]
    names += [
        f"reduce by {store.combine}" if store.reduced else "scatter"
        for store in kernel.stores
        if store.reduced or store.shift is not None
    ]
    work = ", ".join(f"{count} {name}" if count > 1 else name for name, count in Counter(names).items())
    return f"{work or 'copy'}; loads {len(kernel.reads)}, stores {len(kernel.stores)}"
