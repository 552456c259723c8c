"""The function through which a call enters a trace: it checks everything, and then runs, or changes nothing."""

from __future__ import annotations

from collections.abc import Callable
from sys import getrefcount
from typing import Any

from tensorlite.core.tape import new_node
from tensorlite.core.value import Value
from tensorlite.handle.memory import Handle, View, drop_views, is_exclusive
from tensorlite.transforms.jit.recording import Flow, Reference, new_tensor, resolve
from tensorlite.transforms.jit.source import Source
from tensorlite.transforms.jit.trace import MISS, Trace, signature_of


def entry(trace: Trace, sources: list[Handle], argument_count: int, broken: Callable[[], Any]) -> Callable[..., Any]:
    """Return that function, which takes the call's Tensor arguments. `sources` are those of the recorded call."""
    writer = _Entry(trace, sources, argument_count, broken)
    return writer.source.function(", ".join(writer.names[len(trace.recording.captured) :][:argument_count]))


def _fits(value: Value, expected: tuple[Any, ...]) -> bool:
    """Check an input. A Value never changes, so one that passes keeps the signature, for a quicker check next time."""
    if signature_of(value) != expected:
        return False
    value.signature = expected
    return True


def _claim(root: Handle) -> bool:
    drop_views(root)
    return is_exclusive(root)


class _Entry:
    """Source `i` is called `ti`, and input `i`'s Value `vi`."""

    def __init__(self, trace: Trace, sources: list[Handle], argument_count: int, broken: Any) -> None:
        self.trace = trace
        self.recording = recording = trace.recording
        helpers = {"fits": _fits, "claim": _claim, "references": getrefcount, "resolve": resolve, "Value": Value}
        self.source = Source(MISS=MISS, trace=trace, broken=broken, new_node=new_node, new_tensor=new_tensor, **helpers)
        self.names = [self.source(handle) for handle in recording.captured]
        self.names += [f"t{position}" for position in range(len(self.names), len(sources))]
        self.add = self.source.lines.append

        self.find_sources(sources, argument_count)
        self.require(*self.aliasing(sources))
        self.require(*(f"repr({self.names[at]}._memory.steps) == {self.source(repr(s))}" for at, s in recording.routes))
        self.require("broken() is None")
        if trace.in_place:
            # Before any Value is in a variable, which would count as another reference to it.
            self.add(f"free = {' and '.join(self.is_free(self.names[at]) for at in recording.written) or True}")
        for number, (position, signature) in enumerate(zip(recording.inputs, trace.signatures, strict=True)):
            self.add(f"v{number} = {self.names[position]}._value or {self.names[position]}._refresh()")
            self.require(
                f"v{number}.signature is {self.source(signature)} or fits(v{number}, {self.source(signature)})"
            )
        if trace.in_place:
            self.add("if free:")
            self.add = lambda line: self.source.lines.append(f"    {line}")
            self.run_in_place()
        self.source.lines.append(f"del [{', '.join(f'v{number}' for number in range(len(recording.inputs)))}]")
        self.source.lines.append(f"return trace.run_apart([{', '.join(self.names)}])")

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
    def is_free(root: str) -> str:
        """Return `claim(root)`, with its commonest case written out."""
        no_views = f"({root}._memory is None or not {root}._memory.views)"
        alone = f"references({root}._value) == 2 == references({root}._value.data) and {root}._value.data.base is None"
        return f"({no_views} and {alone} or claim({root}))"

    def run_in_place(self) -> None:
        recording, known, device = self.recording, self.source, self.source(self.trace.routine.device)
        first, count = len(self.names), len(recording.written)
        made = list(zip(recording.program.outputs, recording.outputs, strict=True))[count:]
        stamps = [known((object(),)) for _ in recording.refillable]
        for at, (var, _) in enumerate(made):
            new = f"{device}.empty({known(var.shape)}, {known(var.dtype)})"
            if at < len(stamps):
                # The gradient that the last call made is refilled, if nobody has kept it.
                grad = f"{self.names[recording.refillable[at]]}._grad"
                ours = (
                    f"references({grad}) == 2 and {grad}._value is not None and {grad}._value.signature is {stamps[at]}"
                )
                self.add(f"t{first + at} = {grad} if {ours} and {self.is_free(grad)} else None")
                new = f"{new} if t{first + at} is None else t{first + at}._value.data"
            self.add(f"r{at} = {new}")
        arrays = [f"v{number}.data" for number in (*range(len(recording.inputs)), *self.trace.twins)]
        self.require(
            f"trace.executable(({''.join(f'{each}, ' for each in arrays + [f'r{at}' for at in range(len(made))])}))"
        )

        for at, (_, output) in enumerate(made):
            node = f"new_node(r{at}, {device}, parents=None)" if output.flow is Flow.USED_UP else None
            create = f"t{first + at} = new_tensor(Value(r{at}, {device}, {node}), {known(output)})"
            if at < len(stamps):
                create = f"if t{first + at} is None: {create}; t{first + at}._value.signature = {stamps[at]}"
            self.add(create)
        handles = self.names + [f"t{first + at}" for at in range(len(made))]

        def named(reference: Any) -> str:
            if type(reference) is not Reference:
                return known(reference)
            return (
                f"resolve({known(reference)}, [{', '.join(handles)}])"
                if reference.view
                else handles[reference.position]
            )

        for owner, reference in recording.grads_set:
            self.add(f"{self.names[owner]}._grad = {named(reference)}")
        self.add(f"return {known(recording.nest)}([{', '.join(map(named, recording.returned))}])")
