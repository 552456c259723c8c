"""The function through which a call enters a trace: it checks everything, and then runs, or changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from sys import getrefcount
from typing import Any

from tensorlite.core.effects import Attempt, has_effects
from tensorlite.core.modes import current
from tensorlite.core.nests import Structure
from tensorlite.core.tape import new_node
from tensorlite.core.value import SHARED, Value, is_writeable
from tensorlite.handle.memory import View, drop_views
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.transforms.jit.floats import Floats
from tensorlite.transforms.jit.guards import HELPERS, MISSING, Guards, alike, form_of
from tensorlite.transforms.jit.recording import Flow, Reference, resolve
from tensorlite.transforms.jit.source import Source, listed
from tensorlite.transforms.jit.trace import FAILED_CHECK, Miss, Trace, signature_of

_STATE = Miss("Python state has changed")
_MODE_FIELDS = ("taping", "device", "autocast")


class Entry:
    """A trace, with all that a call must have in common with the recorded one. It keeps no Tensor argument alive."""

    def __init__(self, trace: Trace, leaves: Sequence[Any], tracer: Any) -> None:
        self.trace = trace
        self.guards: Guards = tracer.reach.guards
        self.others: dict[int, Any] = tracer.others
        """By position, the leaves that are neither Tensors nor floats taken as inputs."""
        self.floats: Floats = tracer.floats
        self.mode = [getattr(current(), field) for field in _MODE_FIELDS]
        self.count = len(leaves)
        self.tensors = [(at, type(leaf), form_of(leaf)) for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        first = {id(source): at for at, source in reversed(list(enumerate(tracer.sources)))}
        self.twins = [first[id(source)] for source in tracer.sources]
        """For each source, the first that was the same Tensor."""
        self.names = [tracer.names.get(id(source), "a .grad") for source in tracer.sources]
        outputs = [(var.shape, var.dtype) for var in trace.recording.program.outputs]
        self.outline = outputs, trace.recording.outputs, tracer.kinds_returned
        """What two recordings of one call must agree in."""
        self.last_used = 0
        self.title = 0, ""

    def write(self) -> None:
        """Make `run`, the function from a call's leaves to its result, or to a Miss."""
        run = _Writer(self).source.function("leaves")
        self.run = partial(_attempted, run) if has_effects(self.trace.recording.program) else run

    def changes(self, leaves: Sequence[Any]) -> list[tuple[str, Any, Any]]:
        """Return the name, the old object and the new for each difference in the Python state of a call."""
        found = self.guards.changes({id(self.others): leaves})
        return [(place[0], old, new) for place, old, new in found if old is MISSING or not alike(old, new)]

    def loosen(self, changes: list[tuple[str, Any, Any]]) -> bool:
        """If objects have only been replaced by their like, admit any such from now on. Say whether that is new."""
        replaced = {id(old) for _, old, _ in changes} - self.guards.loose
        if not replaced or not all(self.guards.can_loosen(old, new) for _, old, new in changes):
            return False
        self.guards.loose |= replaced
        self.write()
        return True


def _attempted(run: Callable[[Sequence[Any]], Any], leaves: Sequence[Any]) -> Any:
    """Keep a check that fails after an effect from making that effect happen twice."""
    with Attempt() as attempt:
        if type(result := run(leaves)) is Miss:
            attempt.abandon()
    return result


def _admits(value: Value, expected: tuple[Any, ...], written: bool) -> bool:
    """Say whether an input fits. A Value never changes, so it keeps the signature, and next time costs a comparison.

    One that is written keeps it only if it is an array in its own right, which can be overwritten. One that shares an
    ndarray never does, since that can be reshaped.
    """
    if signature_of(value) != expected:
        return False
    if value.memory != SHARED and (not written or (value.data.base is None and is_writeable(value.data))):
        value.signature = expected
    return True


def _alone(owner: str, attribute: str, variables: int = 0) -> str:
    """Return the condition that nothing but its owner, and some of our variables, holds an attribute's object."""
    return f"getrefcount({owner}.{attribute}) == {2 + variables}"


class _Writer:
    """In the code, source or new Tensor `i` is `ti`, input `i`'s Value is `vi`, and new array `i` is `ri`."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.trace = trace = entry.trace
        self.recording = recording = trace.recording
        helpers = (_admits, drop_views, getrefcount, new_node, resolve, Value, wrap, wrap_array)
        self.source = source = Source(trace=trace, **HELPERS, **{each.__name__: each for each in helpers})
        self.written = set(recording.written)
        self.names = [f"t{position}" for position in range(len(entry.twins))]

        self.check_arguments()
        source.variables[id(entry.others)] = "leaves"
        entry.guards.write(source, _STATE)
        self.names[: len(recording.captured)] = map(source, recording.captured)
        self.find_sources()
        for position, steps in recording.routes:
            moved = Miss(f"{entry.names[position]} is another part of an array that is written or returned")
            source.require(f"repr({self.names[position]}._memory.steps) == {source(repr(steps))}", moved)

        source.add("plain = True")
        values = [self.check_input(number) for number in range(len(recording.inputs))]
        if trace.in_place:
            state = [values[twin] for twin in trace.twins]
            roots = [self.names[position] for position in recording.written]
            # What `is_exclusive` asks, with no call of a Python function.
            tests = [_alone(root, "_value", 1) for root in roots] + [_alone(value, "data") for value in state]
            alone = " and ".join(tests) or True
            with source.block(f"if plain and ({alone} or not any(map(drop_views, {listed(roots)})) and {alone}):"):
                self.run_in_place([f"{value}.data" for value in values + state])
        source.add(f"del {listed(values)}", f"return trace.run_apart([{', '.join(self.names)}])")

    def check_arguments(self) -> None:
        source, entry = self.source, self.entry
        same = [f"mode.{field} is {source(then)}" for field, then in zip(_MODE_FIELDS, entry.mode, strict=True)]
        source.add(f"mode = {source(current)}()")
        source.require(" and ".join(["mode.recorder is None", *same]), Miss("no_grad, autocast or the device differs"))
        other = Miss("the arguments are of other kinds")
        source.require(f"len(leaves) == {entry.count}", other)
        for name, (at, kind, form) in zip(self.names[len(self.recording.captured) :], entry.tensors, strict=False):
            source.require(f"type({name} := leaves[{at}]) is {source(kind)}", other)
            quick = f"{name}._memory is None and {name}._value.data.ndim or " * (form is False)
            source.require(f"{quick}form_of({name}) == {source(form)}", other)

    def find_sources(self) -> None:
        """Find the sources that follow the arguments, and check that the same ones are one and the same object."""
        source, entry, names = self.source, self.entry, self.names
        first = len(self.recording.captured)
        later = iter(names[first + len(entry.tensors) :])
        for name, (_, _, form) in zip(names[first:], entry.tensors, strict=False):
            if type(form) is tuple:
                source.add(f"{next(later)} = {name}._memory.root")
        for owner, present in self.recording.grads_read:
            miss = Miss(f"the .grad of {entry.names[owner]} is {'now' if present else 'no longer'} None")
            source.require(f"{names[owner]}._grad is {'not ' * present}None", miss)
            if present:
                source.add(f"{next(later)} = {names[owner]}._grad")
                source.require(f"type({names[owner]}._grad._memory) is not {source(View)}", miss)
        numbers = list(later)
        entry.floats.write(source, numbers)

        miss = Miss("objects that were apart are now the same, or the reverse")
        distinct = [name for name in source.variables.values() if name != "leaves"]
        for position in range(first, len(names) - len(numbers)):
            if entry.twins[position] == position:
                distinct.append(names[position])
            else:
                source.require(f"{names[position]} is {names[entry.twins[position]]}", miss)
        known = source((entry.guards.described | set(map(id, self.recording.captured))) - entry.guards.loose)
        if len(distinct) > 3:
            source.require(f"len(set(map(id, {listed(distinct)})) - {known}) == {len(distinct)}", miss)
            return
        for at, name in enumerate(distinct):
            apart = [f"{name} is not {other}" for other in distinct[:at]]
            source.require(" and ".join([f"id({name}) not in {known}", *apart]), miss)

    def check_input(self, number: int) -> str:
        source, position = self.source, self.recording.inputs[number]
        value, tensor, signature = f"v{number}", self.names[position], source(self.trace.signatures[number])
        miss = Miss(f"{self.entry.names[position]} has another shape, dtype, stride, device or requires_grad")
        written = position in self.written
        with source.block(f"if ({value} := {tensor}._value or {tensor}._refresh()).signature is not {signature}:"):
            source.require(f"_admits({value}, {signature}, {written})", miss)
            if written:
                source.add(f"plain = plain and {value}.signature is {signature}")
        return value

    def run_in_place(self, arrays: list[str]) -> None:
        recording, source, device = self.recording, self.source, self.trace.routine.device
        assert device is not None
        made = list(zip(recording.program.outputs, recording.outputs, strict=True))[len(recording.written) :]
        tensors = [f"t{len(self.names) + at}" for at in range(len(made))]
        results = [f"r{at}" for at in range(len(made))]
        empty, creations = source(device.empty), []
        empties = [f"r{at} = {empty}({source(var.shape)}, {source(var.dtype)})" for at, (var, _) in enumerate(made)]
        for tensor, result, (_, output) in zip(tensors, results, made, strict=True):
            node = f"new_node({result}, {source(device)}, None, None)" if output.flow is Flow.USED_UP else None
            value = f"Value({result}, {source(device)}, {node})"
            creations.append(
                f"{tensor} = "
                + (f"wrap({value})" if output.is_scalar else f"wrap_array({value}, {source(output.kind)})")
            )

        # The gradients that the last call made are refilled, if nobody has kept any.
        count = len(recording.refillable)
        grads, stamps = tensors[:count], [source((object(),)) for _ in range(count)]
        if count:
            tests = []
            for grad, result, owner, stamp in zip(grads, results, recording.refillable, stamps, strict=False):
                tests.append(f"(v := ({grad} := {self.names[owner]}._grad)._value).signature is {stamp}")
                tests += [_alone(self.names[owner], "_grad", 1), _alone(grad, "_value", 1)]
                tests.append(f"getrefcount({result} := v.data) == 3")
            source.add(f"try: spare = {' and '.join(tests)}", "except AttributeError: spare = False")
            with source.block("if not spare:"):
                source.add(*empties[:count])
        source.add(*empties[count:])
        source.require(f"trace.executable({listed(arrays + results)})", FAILED_CHECK)

        source.add("trace.calls += 1", *creations[count:])
        if count:
            with source.block("if not spare:"):
                for create, grad, owner, stamp in zip(creations, grads, recording.refillable, stamps, strict=False):
                    source.add(create, f"{grad}._value.signature = {stamp}", f"{self.names[owner]}._grad = {grad}")
        handles = self.names + tensors

        def named(leaf: Any) -> str:
            if type(leaf) is not Reference:
                return source(leaf)
            return f"resolve({source(leaf)}, {listed(handles)})" if leaf.view else handles[leaf.position]

        refilled = set(recording.refillable)
        source.add(*(f"{self.names[at]}._grad = {named(to)}" for at, to in recording.grads_set if at not in refilled))
        source.add(f"return {self.nest(recording.structure, map(named, recording.returned))}")

    def nest(self, structure: Structure, leaves: Iterator[str]) -> str:
        """Return the code that does what `unflatten` would."""
        if structure is None:
            return next(leaves)
        kind, keys, children = structure
        parts = listed([self.nest(child, leaves) for child in children])
        if keys is not None:
            return f"{self.source(kind)}(zip({self.source(keys)}, {parts}))"
        return parts if kind is tuple else f"{self.source(getattr(kind, '_make', kind))}({parts})"
