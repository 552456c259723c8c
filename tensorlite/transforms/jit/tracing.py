"""Making a trace for `jit`, or finding the reason why none would be sound."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from tensorlite.core.apply import wrap
from tensorlite.core.device import Device
from tensorlite.core.effects import Attempt, has_effects
from tensorlite.core.errors import user_line
from tensorlite.core.floats import Float
from tensorlite.core.modes import current, using
from tensorlite.core.nests import flatten, unflatten
from tensorlite.core.value import Value
from tensorlite.handle.memory import Handle, root_of
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import name_of
from tensorlite.transforms.jit.entry import Entry
from tensorlite.transforms.jit.floats import Floats
from tensorlite.transforms.jit.guards import MISSING, Place, alike
from tensorlite.transforms.jit.recording import Flow
from tensorlite.transforms.jit.trace import Trace, signature_of
from tensorlite.transforms.jit.tracer import Tracer

MOST_OPERATIONS = 50_000


class _Tracer(Tracer):
    """Also notes what each input is like, before the function can write into it.

    `views` are the identities of captured views that are inputs, as arguments are, since others will replace them.
    """

    can_branch = True

    def __init__(self, leaves: Sequence[Any], place: Place, views: Collection[int], floats: Floats) -> None:
        self.signatures: dict[Any, Any] = {}
        self.views = views
        super().__init__([leaf for leaf in leaves if isinstance(leaf, Tensor)], place)
        self.names.update({id(leaf): f"argument {at}" for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)})
        self.others = {
            at: leaf for at, leaf in enumerate(leaves) if type(leaf) is not Float and id(leaf) not in self.names
        }
        for at in self.others:
            self.reach.guards.entry(self.others, at, (f"argument {at}", place[1]))
        self.floats, self.numbers = floats, floats.sources
        self.stores = False
        """Whether the function has put an equal number or string in the place of another."""

    def add_input(self, value: Value) -> Value:
        signature = signature_of(value)
        value = super().add_input(value)
        self.signatures[value.var] = signature
        return value

    def capture_view(self, view: Handle, place: Place) -> None:
        root = root_of(view)
        if id(view) not in self.views or root._value.node is not None or id(root) in self._writes:
            return super().capture_view(view, place)
        self.reach.describe_tensor(self.reach.guards.note("{0}._memory.root", view, place), place)
        self.captured.update({id(root): root, id(view): view})
        self.visible.add(id(view))
        self.take(root)
        return self.take(view)

    def record(self, primitive: Any, operands: Any, arrays: Any, params: Any, device: Any, taped: bool) -> Any:
        if self.objection and not self.floats.arguments:  # The rest of the call only has to run.
            return wrap(primitive, operands, device.kernels[primitive](*arrays, **params), params, device)
        if len(self.instructions) == MOST_OPERATIONS:
            self.object(f"it runs over {MOST_OPERATIONS:,} operations; write its long loop with tl.scan")
            self.reach.stop()
            self.forget()
        return self.reach.unseen(super().record, primitive, operands, arrays, params, device, taped)

    def entry(self, function: Callable[..., Any], call: Any, leaves: Sequence[Any]) -> tuple[Any, Entry | None]:
        """Make the call. Return its result, and its entry unless there is an objection."""
        here, reach, guards = self.place[1], self.reach, self.reach.guards
        structure = flatten(call)[1]
        result = self.run(
            function, call[0], call[1], [leaf for leaf in self.others.values() if type(leaf) is not float]
        )
        after, structure_after = flatten(call)
        self.objection = reach.objection or self.objection
        if not reach.saw_code:
            self.object("a debugger or profiler hides which code it runs", here)
        for (name, line), old, new in guards.changes({}):
            self.stores = True
            if old is MISSING or not alike(old, new):
                remedy = "keep such state in a Tensor and write into that, or change it outside"
                self.object(f"it changes `{name}`; {remedy}", line)
        if structure_after != structure or any(a is not b for a, b in zip(after, leaves, strict=True)):
            self.object("it changes a list or dict that it was given; return the new values instead", here)
        if self.objection:
            return result, None

        recording = self.recording(result)
        trace = Trace(
            recording, self.sources, [self.signatures[var] for var in recording.program.inputs], guards.arrays
        )
        if unable := [device for device in trace.devices if type(device).compile is Device.compile]:
            self.object(f"it uses {unable[0]}, which cannot compile", here)
        elif trace.overlaps(self.sources):
            self.object("it writes into memory that it also reads through another array; pass a .copy()", here)
        elif any(stride % dtype.itemsize for _, strides, dtype, *_ in trace.signatures for stride in strides):
            self.object("it reads an array whose elements are not aligned; pass a .copy()", here)
        if any(output.flow is Flow.LIVE for output in recording.outputs) and trace.routine.has_custom_rules:
            guards.fixed |= guards.described  # A later backward pass runs the very functions that this call saw.
        return result, None if self.objection else Entry(trace, leaves, self)

    def returns_float(self, returned: Float) -> None:
        self.floats.hand_back(returned)


def trace_call(
    function: Callable[..., Any],
    call: tuple[Any, Any],
    leaves: list[Any],
    refuse: Callable[[Place], None],
    views: Collection[int],
    floats: Collection[int],
) -> tuple[Any, Entry | None]:
    """Run a call eagerly. Undo it and return its entry, or else call `refuse` and return its result.

    The float arguments at the positions in `floats` become inputs, if they can.
    """
    place = name_of(function), user_line()
    with using(scope=current().scope or ()):
        with _Tracer(leaves, place, views, Floats()) as tracer, Attempt() as attempt:
            result, entry = tracer.entry(function, call, leaves)
            if entry is None:
                assert tracer.objection is not None
                refuse(tracer.objection)
                return result, None
            tracer.undo()
            attempt.abandon()
        # Stand-ins come only now that the call is known to change nothing, so that none can end up in the user's hands.
        # A function that asks for an exact type could tell them from floats.
        floats = [at for at in floats if not tracer.reach.has(leaves[at])]
        if (
            floats
            and not tracer.stores
            and not tracer.reach.has(type)
            and not has_effects(entry.trace.recording.program)
        ):
            general = _with_floats(function, call, leaves, place, views, floats)
            if general and general.outline == entry.outline and not general.floats.have_escaped():
                return None, general
    return None, entry


def _with_floats(
    function: Any, call: Any, leaves: list[Any], place: Place, views: Collection[int], positions: list[int]
) -> Entry | None:
    floats = Floats()
    leaves = [floats.argument(at, leaf) if at in positions else leaf for at, leaf in enumerate(leaves)]
    try:
        with _Tracer(leaves, place, views, floats) as tracer:
            floats.take = tracer.take
            entry = tracer.entry(function, unflatten(flatten(call)[1], leaves), leaves)[1]
            tracer.undo()
    except Exception:  # The call succeeded with real floats, so something needs those.
        return None
    finally:
        floats.take = None
        floats.sources.clear()
    return entry
