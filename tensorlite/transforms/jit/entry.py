"""The function through which a call enters a trace: it checks everything, and then runs, or changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from sys import getrefcount
from typing import Any

from tensorlite.core.tape import new_node
from tensorlite.core.value import Value
from tensorlite.handle.memory import Handle, View, drop_views
from tensorlite.transforms.jit.recording import Flow, Reference, new_tensor, resolve
from tensorlite.transforms.jit.source import Source
from tensorlite.transforms.jit.trace import MISS, Trace, signature_of


def entry(trace: Trace, sources: list[Handle], argument_count: int, broken: Callable[[], Any]) -> Callable[..., Any]:
    """Return that function, which takes the call's Tensor arguments. `sources` are those of the recorded call."""
    writer = _Entry(trace, sources, argument_count, broken)
    return writer.source.function(", ".join(writer.names[len(trace.recording.captured) :][:argument_count]))


def _inspect(values: Sequence[Value], trace: Trace) -> bool | None:
    """Return None if the inputs do not fit, and else whether those that are written are arrays in their own right.

    A Value never changes, so one that passes keeps the signature, and next time costs one comparison.
    """
    plain = True
    for number, (value, expected) in enumerate(zip(values, trace.signatures, strict=True)):
        if value.signature is not expected:
            if signature_of(value) != expected:
                return None
            if number in trace.twins and not (value.data.base is None and value.data.flags.writeable):
                plain = False
            else:
                value.signature = expected
    return plain


def _listed(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


class _Entry:
    """In the code, source or new Tensor `i` is `ti`, input `i`'s Value is `vi`, and new array `i` is `ri`."""

    def __init__(self, trace: Trace, sources: list[Handle], argument_count: int, broken: Any) -> None:
        self.trace = trace
        self.recording = recording = trace.recording
        helpers = (_inspect, drop_views, getrefcount, new_node, new_tensor, resolve, Value)
        self.source = Source(MISS=MISS, trace=trace, broken=broken, **{each.__name__: each for each in helpers})
        self.names = [self.source(handle) for handle in recording.captured]
        self.names += [f"t{position}" for position in range(len(self.names), len(sources))]
        self.indent = ""

        self.find_sources(sources, argument_count)
        self.require(*self.aliasing(sources))
        self.require(*(f"repr({self.names[at]}._memory.steps) == {self.source(repr(s))}" for at, s in recording.routes))
        self.require("broken() is None")
        values = [f"v{number}" for number in range(len(recording.inputs))]
        for value, position in zip(values, recording.inputs, strict=True):
            self.add(f"{value} = {self.names[position]}._value or {self.names[position]}._refresh()")
        known = [f"{value}.signature is {self.source(s)}" for value, s in zip(values, trace.signatures, strict=True)]
        self.add(f"plain = {' and '.join(known) or True} or _inspect({_listed(values)}, trace)")
        self.require("plain is not None")
        if trace.in_place:
            state = [values[twin] for twin in trace.twins]
            alone = self.alone(state, [f"{value}.data" for value in state])
            roots = _listed(self.names[position] for position in recording.written)
            self.add(f"if plain and ({alone} or not any(map(drop_views, {roots})) and {alone}):")
            self.indent = "    "
            self.run_in_place([f"{value}.data" for value in values + state])
            self.indent = ""
        self.add(f"del {_listed(values)}")
        self.add(f"return trace.run_apart([{', '.join(self.names)}])")

    def add(self, line: str) -> None:
        self.source.lines.append(self.indent + line)

    def require(self, *conditions: str) -> None:
        for condition in conditions:
            self.add(f"if not ({condition}): return MISS")

    def find_sources(self, sources: list[Handle], argument_count: int) -> None:
        first = len(self.recording.captured)
        later = iter(self.names[first + argument_count :])
        for position in range(first, first + argument_count):
            if type(sources[position]._memory) is View:
                self.add(f"{next(later)} = {self.names[position]}._memory.root")
        for owner, present in self.recording.grads_read:
            self.require(f"{self.names[owner]}._grad is {'not ' * present}None")
            if present:
                self.add(f"{next(later)} = {self.names[owner]}._grad")

    def aliasing(self, sources: list[Handle]) -> list[str]:
        """Return conditions under which the same sources are one and the same Tensor as when recorded."""
        captured = len(self.recording.captured)
        first = {id(handle): self.names[position] for position, handle in reversed(list(enumerate(sources)))}
        pairs = [(self.names[at], first[id(sources[at])]) for at in range(captured, len(sources))]
        distinct = [name for name, twin in pairs if name == twin]
        identities = f"{{{', '.join(f'id({name})' for name in distinct)}}}"
        known = self.source(frozenset(map(id, self.recording.captured)))
        apart = [f"len({identities} - {known}) == {len(distinct)}"] if distinct else []
        return apart + [f"{name} is {twin}" for name, twin in pairs if name != twin]

    @staticmethod
    def alone(variables: list[str], attributes: list[str]) -> str:
        """Return the condition that each object has one holder, as `is_exclusive` asks, in a single call.

        Besides its holder, each is referred to by the tuple, by the call, and by its variable if it is in one.
        """
        least = 4 * len(variables) + 3 * len(attributes)
        return f"sum(map(getrefcount, {_listed(variables + attributes)})) == {least}"

    def run_in_place(self, arrays: list[str]) -> None:
        recording, known, device = self.recording, self.source, self.source(self.trace.routine.device)
        made = list(zip(recording.program.outputs, recording.outputs, strict=True))[len(recording.written) :]
        tensors = [f"t{len(self.names) + at}" for at in range(len(made))]
        results = [f"r{at}" for at in range(len(made))]
        empties = [f"{device}.empty({known(var.shape)}, {known(var.dtype)})" for var, _ in made]

        # The gradients that the last call made are refilled, if nobody has kept any.
        count = len(recording.refillable)
        grads, stamps = tensors[:count], [known((object(),)) for _ in range(count)]
        data = [f"{grad}._value.data" for grad in grads]
        ours = [f"{grad}._value.signature is {stamp}" for grad, stamp in zip(grads, stamps, strict=True)]
        self.add(f"{_listed(grads)} = {_listed(f'{self.names[owner]}._grad' for owner in recording.refillable)}")
        self.add(
            f"try: spare = {' and '.join([*ours, self.alone(grads, [f'{grad}._value' for grad in grads] + data)])}"
        )
        self.add("except AttributeError: spare = False")
        self.add(f"{_listed(results[:count])} = {_listed(data)} if spare else {_listed(empties[:count])}")
        self.add(f"{_listed(results[count:])} = {_listed(empties[count:])}")
        self.require(f"trace.executable({_listed(arrays + results)})")

        self.add("if not spare: pass" if not count else "if not spare:")
        for at, (tensor, result, (_, output)) in enumerate(zip(tensors, results, made, strict=True)):
            node = f"new_node({result}, {device}, parents=None)" if output.flow is Flow.USED_UP else None
            create = f"{tensor} = new_tensor(Value({result}, {device}, {node}), {known(output)})"
            self.add(f"    {create}; {tensor}._value.signature = {stamps[at]}" if at < count else create)
        handles = self.names + tensors

        def named(leaf: Any) -> str:
            if type(leaf) is not Reference:
                return known(leaf)
            return f"resolve({known(leaf)}, {_listed(handles)})" if leaf.view else handles[leaf.position]

        for owner, reference in recording.grads_set:
            self.add(f"{self.names[owner]}._grad = {named(reference)}")
        self.add(f"return {known(recording.nest)}({_listed(map(named, recording.returned))})")
