"""Making a trace for `jit`, or finding the reason why none would be sound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlite.core.effects import Attempt, has_effects
from tensorlite.core.errors import user_line
from tensorlite.core.modes import current, using
from tensorlite.core.nests import flatten
from tensorlite.core.value import Value
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import name_of
from tensorlite.transforms.jit.entry import entry
from tensorlite.transforms.jit.guards import Place
from tensorlite.transforms.jit.trace import MISS, Trace, signature_of
from tensorlite.transforms.jit.tracer import Tracer

MOST_INSTRUCTIONS = 50_000


class _Tracer(Tracer):
    """Also notes what each input is like, before the function can write into it."""

    can_branch = True

    def __init__(self, arguments: Sequence[Tensor], place: Place) -> None:
        self.signatures: dict[Any, Any] = {}
        super().__init__(arguments, place)

    def add_input(self, value: Value) -> Value:
        signature = signature_of(value)
        value = super().add_input(value)
        self.signatures[value.var] = signature
        return value


def trace_call(
    function: Callable[..., Any], call: tuple[Any, Any], leaves: list[Any], refuse: Callable[[Place], None]
) -> tuple[Any, Callable[..., Any] | None]:
    """Run a call eagerly. Undo it and return its trace's entry, or else call `refuse` and return its result."""
    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    others = [leaf for leaf in leaves if not isinstance(leaf, Tensor)]
    here = user_line()
    structure = flatten(call)[1]
    with (
        using(scope=current().scope or ()),
        _Tracer(tensors, (name_of(function), here)) as tracer,
        Attempt() as attempt,
    ):
        result = tracer.run(function, *call, others)
        reach, guards = tracer.reach, tracer.reach.guards
        broken = guards.compile()
        after, structure_after = flatten(call)
        if reach.objection:
            tracer.objection = reach.objection
        elif not reach.saw_code:
            tracer.object("a debugger or profiler hides which code it runs", here)
        elif (fact := broken()) is not None:
            changed = guards.place(fact)
            reason = f"it changes `{changed[0]}`; keep such state in a Tensor and write into that, or change it outside"
            tracer.object(reason, changed[1])
        elif structure_after != structure or any(a is not b for a, b in zip(after, leaves, strict=True)):
            tracer.object("it changes a list or dict that it was given; return the new values instead", here)
        elif len(tracer.instructions) > MOST_INSTRUCTIONS:
            tracer.object(f"it runs over {MOST_INSTRUCTIONS:,} operations; write its long loop with tl.scan", here)

        if not tracer.objection:
            recording = tracer.recording(result)
            signatures = [tracer.signatures[var] for var in recording.program.inputs]
            trace = Trace(recording, tracer.sources, signatures, guards.arrays)
            if trace.routine.device is None:
                tracer.object("it uses several devices, or one that cannot compile", here)
            elif trace.overlaps(tracer.sources):
                tracer.object("it writes into memory that it also reads through another array; pass a .copy()", here)
            elif not all(
                stride % dtype.itemsize == 0 for _, strides, dtype, *_ in trace.signatures for stride in strides
            ):
                tracer.object("it reads an array whose elements are not aligned; pass a .copy()", here)
        if tracer.objection:
            refuse(tracer.objection)
            return result, None
        tracer.undo()
        attempt.abandon()
    run = entry(trace, tracer.sources, len(tensors), broken)
    vars(run)["others"] = others  # These arguments are known by their identity, which must not pass to another object.
    return None, _attempted(run) if has_effects(recording.program) else run


def _attempted(run: Callable[..., Any]) -> Callable[..., Any]:
    """Keep a check that fails after an effect from making that effect happen twice."""

    def attempted(*tensors: Tensor) -> Any:
        with Attempt() as attempt:
            if (result := run(*tensors)) is MISS:
                attempt.abandon()
        return result

    return attempted
