"""A call that fits no entry: running it under the tracer to make one, or finding why none would be sound."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tensorlite.core.apply import wrap
from tensorlite.core.device import Device
from tensorlite.core.effects import Attempt
from tensorlite.core.errors import user_line
from tensorlite.core.floats import Float
from tensorlite.core.modes import current, using
from tensorlite.core.nests import flatten, unflatten
from tensorlite.core.value import Value
from tensorlite.handle.memory import Handle, root_of
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import name_of
from tensorlite.transforms.jit.entry import Entry
from tensorlite.transforms.jit.float_arguments import FloatArguments
from tensorlite.transforms.jit.guards import Place, Rejection
from tensorlite.transforms.jit.recording import Flow
from tensorlite.transforms.jit.runner import InputSignature, Runner, signature_of
from tensorlite.transforms.jit.tracer import Tracer

MOST_OPERATIONS = 50_000


class JitTracer(Tracer):
    """A tracer that has real values, and notes each input's signature before the function can write into it.

    A captured view is normally computed from its root within the program. Those whose identities are in `views` are
    inputs instead, as arguments are, because earlier calls have shown that other views come to replace them.
    """

    can_branch = True

    def __init__(self, leaves: Sequence[Any], place: Place, views: Collection[int], floats: FloatArguments) -> None:
        self.signatures: dict[Any, Any] = {}
        self.views = views
        super().__init__([leaf for leaf in leaves if isinstance(leaf, Tensor)], place)
        self.names.update({id(leaf): f"argument {at}" for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)})
        self.constant_arguments = {
            at: leaf for at, leaf in enumerate(leaves) if type(leaf) is not Float and id(leaf) not in self.names
        }
        for at in self.constant_arguments:
            self.dependencies.guards.entry(self.constant_arguments, at, (f"argument {at}", place[1]))
        self.floats, self.float_sources = floats, floats.sources
        self.stores_state = False
        """Whether the function has put an equal number or string in the place of another."""

    def cannot_guard(self, reason: str, where: tuple[str, int]) -> None:
        self.reject(reason, where)

    def reject(self, reason: str, where: tuple[str, int] | None = None) -> None:
        super().reject(reason, where)
        # The rest is an eager call, which may take long, or wait for another thread.
        self.is_provisional = False
        self.release_accumulators()

    def add_input(self, value: Value) -> Value:
        signature = InputSignature(*signature_of(value))
        value = super().add_input(value)
        self.signatures[value.var] = signature
        return value

    def capture_view(self, view: Handle, place: Place) -> None:
        root = root_of(view)
        if id(view) not in self.views or root._value.node is not None or id(root) in self._writes:
            return super().capture_view(view, place)
        self.dependencies.describe_tensor(self.dependencies.guards.add("{0}._memory.root", view, place), place)
        self.captured.update({id(root): root, id(view): view})
        self.visible.add(id(view))
        self.take(root)
        return self.take(view)

    def record(self, primitive: Any, operands: Any, arrays: Any, params: Any, device: Any, taped: bool) -> Any:
        if self.rejection and not self.floats.arguments:  # The rest of the call only has to run.
            return wrap(primitive, operands, device.kernels[primitive](*arrays, **params), params, device)
        if len(self.instructions) == MOST_OPERATIONS:
            self.reject(f"it runs over {MOST_OPERATIONS:,} operations; write its long loop with tl.scan")
            self.dependencies.stop()
            self.forget()
        return self.dependencies.call_unhooked(super().record, primitive, operands, arrays, params, device, taped)

    def make_entry(self, function: Callable[..., Any], call: Any, leaves: Sequence[Any]) -> tuple[Any, Entry | None]:
        """Make the call. Return its result, and its entry unless it is rejected."""
        here, dependencies, guards = self.place[1], self.dependencies, self.dependencies.guards
        structure = flatten(call)[1]
        guards.numpy_settings(here)
        dependencies.add(np.get_printoptions()["formatter"], ("np.printoptions", here))
        others = [leaf for leaf in self.constant_arguments.values() if type(leaf) is not float]
        result = self.run(function, call[0], call[1], others)
        after, structure_after = flatten(call)
        if not dependencies.saw_code:
            self.reject("a debugger or profiler hides which code it runs", here)
        for change in guards.changes({}):
            self.stores_state = True
            if change.matters:
                name, line = change.place
                remedy = "keep such state in a Tensor and write into that, or change it outside"
                self.reject(f"it changes `{name}`; {remedy}", line)
        if structure_after != structure or any(a is not b for a, b in zip(after, leaves, strict=True)):
            self.reject("it changes a list or dict that it was given; return the new values instead", here)
        if self.rejection:
            return result, None

        recording = self.recording(result)
        runner = Runner(
            recording, self.sources, [self.signatures[var] for var in recording.program.inputs], guards.arrays
        )
        if unable := [device for device in runner.devices if type(device).compile is Device.compile]:
            self.reject(f"it uses {unable[0]}, which cannot compile", here)
        elif runner.overlaps(self.sources):
            self.reject("it writes into memory that it also reads through another array; pass a .copy()", here)
        elif any(stride % each.dtype.itemsize for each in runner.signatures for stride in each.strides):
            self.reject("it reads an array whose elements are not aligned; pass a .copy()", here)
        if any(output.flow is Flow.LIVE for output in recording.outputs) and runner.routine.has_custom_rules:
            guards.fixed |= guards.described  # A later backward pass runs the very functions that this call saw.
        return result, None if self.rejection else Entry(runner, leaves, self)

    def returns_float(self, returned: Float) -> None:
        self.floats.note_returned(returned)


def trace_call(
    function: Callable[..., Any],
    call: tuple[Any, Any],
    leaves: list[Any],
    refuse: Callable[[Rejection], None],
    views: Collection[int],
    floats: Collection[int],
) -> tuple[Any, Entry | None]:
    """Run a call eagerly. Undo it and return its entry, or else call `refuse` and return its result.

    The float arguments at the positions in `floats` become inputs, if they can.
    """
    place = name_of(function), user_line()
    with using(scope=current().scope or ()):
        with JitTracer(leaves, place, views, FloatArguments()) as tracer, Attempt() as attempt:
            result, entry = tracer.make_entry(function, call, leaves)
            if entry is None:
                assert tracer.rejection is not None
                refuse(tracer.rejection)
                return result, None
            tracer.undo()
            attempt.abandon()
        # Stand-ins come only now that the call is known to change nothing, so that none can end up in the user's hands.
        # A function that asks for an exact type could tell them from floats.
        floats = [at for at in floats if not tracer.dependencies.has(leaves[at])]
        if floats and not tracer.stores_state and not tracer.dependencies.has(type) and not entry.runner.has_effects:
            general = _trace_with_float_inputs(function, call, leaves, place, views, floats)
            if general and general.outline == entry.outline and not general.floats.have_escaped():
                return None, general
    return None, entry


def _trace_with_float_inputs(
    function: Any, call: Any, leaves: list[Any], place: Place, views: Collection[int], positions: list[int]
) -> Entry | None:
    floats = FloatArguments()
    leaves = [floats.argument(at, leaf) if at in positions else leaf for at, leaf in enumerate(leaves)]
    try:
        with JitTracer(leaves, place, views, floats) as tracer:
            floats.take = tracer.take
            entry = tracer.make_entry(function, unflatten(flatten(call)[1], leaves), leaves)[1]
            tracer.undo()
    except Exception:  # The call succeeded with real floats, so something needs those.
        return None
    finally:
        floats.take = None
        floats.sources.clear()
    return entry
