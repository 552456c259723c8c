"""An entry of `jit`'s cache: a generated function that checks a call against a trace, and runs it if it fits."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from sys import getrefcount
from typing import Any

from tensorlite.core.effects import Attempt
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import current
from tensorlite.core.nests import Structure
from tensorlite.core.tape import new_node
from tensorlite.core.value import SHARED, Value, is_writeable
from tensorlite.handle.memory import View, drop_views
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.transforms.jit.codegen import FunctionBuilder, listed
from tensorlite.transforms.jit.float_arguments import FloatArguments
from tensorlite.transforms.jit.guards import HELPERS, Change, Guards, form_of
from tensorlite.transforms.jit.recording import Flow, Reference, resolve
from tensorlite.transforms.jit.runner import FAILED_CHECK, Miss, Runner, signature_of

_STATE_CHANGED = Miss("Python state has changed")
_MODE_FIELDS = ("taping", "device", "autocast")


class Entry:
    """A trace, with all that a call must have in common with the recorded one. It keeps no Tensor argument alive."""

    def __init__(self, runner: Runner, leaves: Sequence[Any], tracer: Any) -> None:
        self.runner = runner
        self.guards: Guards = tracer.dependencies.guards
        self.constants: dict[int, Any] = tracer.constant_arguments
        """By position, the leaves that are neither Tensors nor floats taken as inputs."""
        self.floats: FloatArguments = tracer.floats
        self.mode = [getattr(current(), field) for field in _MODE_FIELDS]
        self.leaf_count = len(leaves)
        self.tensors = [(at, type(leaf), form_of(leaf)) for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        first = {id(source): at for at, source in reversed(list(enumerate(tracer.sources)))}
        self.aliases = [first[id(source)] for source in tracer.sources]
        """For each source, the first that was the same Tensor."""
        self.names = [tracer.names.get(id(source), "a .grad") for source in tracer.sources]
        outputs = [(var.shape, var.dtype) for var in runner.recording.program.outputs]
        self.outline = outputs, runner.recording.outputs, tracer.kinds_returned
        """What two recordings of one call must agree in."""
        self.last_used = 0
        self.number, self.title = 0, ""
        """What `explain` calls it."""

    def generate(self) -> None:
        """Make `run`, the function from a call's leaves to its result, or to a Miss."""
        run = _EntryCode(self).code.build("leaves")
        run = partial(_as_attempt, run) if self.runner.has_effects else run
        self.run = partial(_in_turn, run) if self.runner.recording.accumulates else run

    def changes(self, leaves: Sequence[Any]) -> list[Change]:
        """Return how the Python state of a call differs from that of the recorded one."""
        return [change for change in self.guards.changes({id(self.constants): leaves}) if change.matters]

    def loosen(self, changes: list[Change]) -> bool:
        """If objects have only been replaced by their like, admit any such from now on. Say whether that is new."""
        replaced = {id(old) for _, old, _ in changes} - self.guards.loose
        if not replaced or not all(self.guards.can_loosen(old, new) for _, old, new in changes):
            return False
        self.guards.loose |= replaced
        self.generate()
        return True


def _as_attempt(run: Callable[[Sequence[Any]], Any], leaves: Sequence[Any]) -> Any:
    """Keep a check that fails after an effect from making that effect happen twice."""
    with Attempt() as attempt:
        if type(result := run(leaves)) is Miss:
            attempt.abandon()
    return result


def _in_turn(run: Callable[[Sequence[Any]], Any], leaves: Sequence[Any]) -> Any:
    with ACCUMULATORS:
        return run(leaves)


def _fits(value: Value, expected: tuple[Any, ...], written: bool) -> bool:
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


class _EntryCode:
    """The body of `Entry.run`, in which `ti` is a source or new Tensor, `vi` an input Value and `ri` a new array."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.runner = runner = entry.runner
        self.recording = recording = runner.recording
        helpers = (_fits, drop_views, getrefcount, new_node, resolve, Value, wrap, wrap_array)
        self.code = code = FunctionBuilder(runner=runner, **HELPERS, **{each.__name__: each for each in helpers})
        self.written = set(recording.written)
        self.names = [f"t{position}" for position in range(len(entry.aliases))]

        self.check_arguments()
        code.variables[id(entry.constants)] = "leaves"
        entry.guards.emit(code, _STATE_CHANGED)
        self.names[: len(recording.captured)] = map(code, recording.captured)
        self.find_sources()
        for position, steps in recording.routes:
            moved = Miss(f"{entry.names[position]} is another part of an array that is written or returned")
            code.require(f"repr({self.names[position]}._memory.steps) == {code(repr(steps))}", moved)

        code.add("plain = True")
        values = [self.check_input(number) for number in range(len(recording.inputs))]
        if runner.in_place:
            state = [values[at] for at in runner.written_inputs]
            roots = [self.names[position] for position in recording.written]
            # What `is_exclusive` asks, with no call of a Python function.
            tests = [_alone(root, "_value", 1) for root in roots] + [_alone(value, "data") for value in state]
            alone = " and ".join(tests) or True
            with code.block(f"if plain and ({alone} or not any(map(drop_views, {listed(roots)})) and {alone}):"):
                self.emit_in_place_call([f"{value}.data" for value in values + state])
        code.add(f"del {listed(values)}", f"return runner.run_out_of_place([{', '.join(self.names)}])")

    def check_arguments(self) -> None:
        code, entry = self.code, self.entry
        same = [f"mode.{field} is {code(then)}" for field, then in zip(_MODE_FIELDS, entry.mode, strict=True)]
        code.add(f"mode = {code(current)}()")
        code.require(" and ".join(["mode.recorder is None", *same]), Miss("no_grad, autocast or the device differs"))
        other = Miss("the arguments are of other kinds")
        code.require(f"len(leaves) == {entry.leaf_count}", other)
        for name, (at, kind, form) in zip(self.names[len(self.recording.captured) :], entry.tensors, strict=False):
            code.require(f"type({name} := leaves[{at}]) is {code(kind)}", other)
            quick = f"{name}._memory is None and {name}._value.data.ndim or " * (form is False)
            code.require(f"{quick}form_of({name}) == {code(form)}", other)

    def find_sources(self) -> None:
        """Find the sources that follow the arguments, and check that the same ones are one and the same object."""
        code, entry, names = self.code, self.entry, self.names
        first = len(self.recording.captured)
        later = iter(names[first + len(entry.tensors) :])
        for name, (_, _, form) in zip(names[first:], entry.tensors, strict=False):
            if type(form) is tuple:
                code.add(f"{next(later)} = {name}._memory.root")
        for owner, present in self.recording.grads_read:
            miss = Miss(f"the .grad of {entry.names[owner]} is {'now' if present else 'no longer'} None")
            code.require(f"{names[owner]}._grad is {'not ' * present}None", miss)
            if present:
                code.add(f"{next(later)} = {names[owner]}._grad")
                code.require(f"type({names[owner]}._grad._memory) is not {code(View)}", miss)
        numbers = list(later)
        entry.floats.emit(code, numbers)

        miss = Miss("objects that were apart are now the same, or the reverse")
        distinct = [name for name in code.variables.values() if name != "leaves"]
        for position in range(first, len(names) - len(numbers)):
            if entry.aliases[position] == position:
                distinct.append(names[position])
            else:
                code.require(f"{names[position]} is {names[entry.aliases[position]]}", miss)
        known = code((entry.guards.described | set(map(id, self.recording.captured))) - entry.guards.loose)
        if len(distinct) > 3:
            code.require(f"len(set(map(id, {listed(distinct)})) - {known}) == {len(distinct)}", miss)
            return
        for at, name in enumerate(distinct):
            apart = [f"{name} is not {other}" for other in distinct[:at]]
            code.require(" and ".join([f"id({name}) not in {known}", *apart]), miss)

    def check_input(self, number: int) -> str:
        code, position = self.code, self.recording.inputs[number]
        value, tensor, signature = f"v{number}", self.names[position], code(self.runner.signatures[number])
        miss = Miss(f"{self.entry.names[position]} has another shape, dtype, stride, device or requires_grad")
        written = position in self.written
        with code.block(f"if ({value} := {tensor}._value or {tensor}._refresh()).signature is not {signature}:"):
            code.require(f"_fits({value}, {signature}, {written})", miss)
            if written:
                code.add(f"plain = plain and {value}.signature is {signature}")
        return value

    def emit_in_place_call(self, arrays: list[str]) -> None:
        recording, code, device = self.recording, self.code, self.runner.routine.device
        assert device is not None
        made = list(zip(recording.program.outputs, recording.outputs, strict=True))[len(recording.written) :]
        tensors = [f"t{len(self.names) + at}" for at in range(len(made))]
        results = [f"r{at}" for at in range(len(made))]
        empty, creations = code(device.empty), []
        empties = [f"r{at} = {empty}({code(var.shape)}, {code(var.dtype)})" for at, (var, _) in enumerate(made)]
        for tensor, result, (_, output) in zip(tensors, results, made, strict=True):
            node = f"new_node({result}, {code(device)}, None, None)" if output.flow is Flow.USED_UP else None
            value = f"Value({result}, {code(device)}, {node})"
            creations.append(
                f"{tensor} = " + (f"wrap({value})" if output.is_scalar else f"wrap_array({value}, {code(output.kind)})")
            )

        # The gradients that the last call made are refilled, if nobody has kept any.
        count = len(recording.refillable)
        grads, stamps = tensors[:count], [code((object(),)) for _ in range(count)]
        if count:
            tests = []
            for grad, result, owner, stamp in zip(grads, results, recording.refillable, stamps, strict=False):
                tests.append(f"(v := ({grad} := {self.names[owner]}._grad)._value).signature is {stamp}")
                tests += [_alone(self.names[owner], "_grad", 1), _alone(grad, "_value", 1)]
                tests.append(f"getrefcount({result} := v.data) == 3")
            code.add(f"try: spare = {' and '.join(tests)}", "except AttributeError: spare = False")
            with code.block("if not spare:"):
                code.add(*empties[:count])
        code.add(*empties[count:])
        code.require(f"runner.executable({listed(arrays + results)})", FAILED_CHECK)

        code.add("runner.calls += 1", *creations[count:])
        if count:
            with code.block("if not spare:"):
                for create, grad, owner, stamp in zip(creations, grads, recording.refillable, stamps, strict=False):
                    code.add(create, f"{grad}._value.signature = {stamp}", f"{self.names[owner]}._grad = {grad}")
        handles = self.names + tensors

        def named(leaf: Any) -> str:
            if type(leaf) is not Reference:
                return code(leaf)
            return f"resolve({code(leaf)}, {listed(handles)})" if leaf.view else handles[leaf.position]

        refilled = set(recording.refillable)
        code.add(*(f"{self.names[at]}._grad = {named(to)}" for at, to in recording.grads_set if at not in refilled))
        code.add(f"return {self.nest(recording.structure, map(named, recording.returned))}")

    def nest(self, structure: Structure, leaves: Iterator[str]) -> str:
        """Return the code that does what `unflatten` would."""
        if structure is None:
            return next(leaves)
        kind, keys, children = structure
        parts = listed([self.nest(child, leaves) for child in children])
        if keys is not None:
            return f"{self.code(kind)}(zip({self.code(keys)}, {parts}))"
        return parts if kind is tuple else f"{self.code(getattr(kind, '_make', kind))}({parts})"
