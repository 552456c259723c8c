"""The recorder behind a static graph."""

from __future__ import annotations

import random
import weakref
from collections.abc import Iterable, Mapping, Sequence
from types import BuiltinMethodType, MethodType
from typing import Any

import numpy as np

from tensorlite.core.errors import TraceError, user_line
from tensorlite.core.modes import current
from tensorlite.core.program import Origin, Program, Var
from tensorlite.core.sizes import Size
from tensorlite.core.value import Spec, Value
from tensorlite.graph.named_program import NamedProgram, Recurrence, unique
from tensorlite.graph.placement import Placer
from tensorlite.graph.rewrites import prune
from tensorlite.handle.memory import Handle, is_leaf, replace, root_of, value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor
from tensorlite.primitives.shapes import transfer
from tensorlite.transforms.boundary import is_numeric
from tensorlite.transforms.jit.recording import Flow, Recording
from tensorlite.transforms.jit.tracer import Tracer
from tensorlite.transforms.static.naming import named_leaves, names_of_weights


class GraphTracer(Tracer):
    """Places each operation, and ends with the graph in two forms: one to call, and one with names."""

    def __init__(self, title: str, arguments: Mapping[str, Tensor]) -> None:
        self.title = title
        self.argument_names = list(arguments)
        self.recurrences: list[Recurrence] = []
        self._new_leaves: dict[Any, tuple[str, int]] = {}
        super().__init__(list(arguments.values()), (title, user_line()))
        self.placer = Placer()
        self._has_gradients = False

    def reached(self) -> Iterable[Any]:
        """Return the objects that the function could reach."""
        return self.dependencies.seen.values()

    def refuse_python_state(self) -> None:
        """Object to a draw that every call would repeat, and to a step that counts in Python, as a scheduler does."""
        holders = (x.__self__ if isinstance(x, MethodType | BuiltinMethodType) else x for x in self.reached())
        if any(issubclass(type(x), np.random.Generator | np.random.RandomState | random.Random) for x in holders):
            self.reject("it can draw from a random generator; draw outside, and pass the numbers in", self.place[1])
        if any(id(root) in self.captured for root, _ in self.written()):
            for change in self.dependencies.guards.changes({}):
                if change.matters:
                    name, line = change.place
                    self.reject(f"it changes `{name}`, which a graph cannot repeat; change it between the calls", line)

    def record(self, primitive: Any, operands: Sequence[Any], *rest: Any) -> Any:
        for node in (x.node for x in operands if type(x) is Value and not isinstance(x.data, Spec)):
            if node and node.parents == () and node.rank < self.first_rank and type(node.owner) is weakref.ref:
                self._new_leaves.setdefault(node, user_line())
        return super().record(primitive, operands, *rest)

    def origin(self) -> Origin:
        """Give a scope to what an optimizer does: that which follows a backward pass, off the tape."""
        origin, mode = super().origin(), current()  # A view is worked out on the tape, also within `no_grad`.
        self._has_gradients |= origin.backward
        is_update = self._has_gradients and not (origin.backward or origin.scope or (mode.taping and mode.outer.taping))
        return origin._replace(scope=("update",)) if is_update else origin

    def note_recurrence(self, kind: str, reverse: bool, operands: Sequence[Any], results: Sequence[Tensor]) -> None:
        given, made = ([x if x is None else self.var_for(value_of(x)) for x in each] for each in (operands, results))
        self.recurrences.append(Recurrence(kind, reverse, given, made))

    def conclude(
        self, result: Any, owners: Iterable[Any], variables: Mapping[str, Any]
    ) -> tuple[Recording, NamedProgram, dict[str, Handle]]:
        """Return the graph that gives `result`, and its weights, which `owners` and `variables` help to name.

        Every Tensor is then as it was before.
        """
        self._send_home()
        leaves = named_leaves(result, "output", self._open)
        returned = [(name, as_value(leaf)) for name, leaf in leaves if is_numeric(leaf) or type(leaf) is Size]
        self._drop_unused([leaf for _, leaf in leaves if isinstance(leaf, Tensor)])
        recording = self.recording(result)
        for node, where in self._new_leaves.items():
            if node.owner() is not None:
                self.reject("it uses a leaf that was made within it; make weights and layers beforehand", where)
        before = {id(root): entry.before for root, entry in self.written()}
        outside = [before.get(key) or value_of(each) for key, each in self.captured.items()]
        if any(isinstance(value.data, Spec) for value in (*outside, *self.constants.values())):
            self.reject("it uses a placeholder from outside, or a Tensor made from one", self.place[1])
        if self.rejection:
            reason, (file, line) = self.rejection
            raise TraceError(f"{file}:{line}: cannot capture {self.title}: {reason}")
        reached = _differentiable(recording.program)
        for position, (var, output) in enumerate(zip(recording.program.outputs, recording.outputs, strict=True)):
            if output.flow is Flow.NONE and var in reached and position >= len(recording.written):
                recording.outputs[position] = output._replace(flow=Flow.LIVE)
        labels = {key: name.strip("`") for key, name in self.names.items()}
        blueprint, weights = self._named(recording, returned, labels | names_of_weights(self._taken, owners, variables))
        self.undo()
        return recording, blueprint, weights

    def _send_home(self) -> None:
        """Leave each Tensor from outside, and its gradient, on the device where it was."""
        homes = [(root, root) for root, _ in self.written()]
        homes += [(owner._grad, owner) for owner, _ in self.grads_touched() if owner._grad is not None]
        for handle, owner in homes:
            value = value_of(handle)
            if id(owner) in self._taken and (home := self._taken[id(owner)][1].device) is not value.device:
                sent = transfer(value, device=home)
                replace(handle, sent.with_node(value.node) if is_leaf(handle) else sent)

    def _drop_unused(self, handed: list[Handle]) -> None:
        """Forget the Tensors that were within reach and played no part."""
        read: set[Any] = {x for each in self.instructions for x in each.operands if type(x) is Var}
        touched = [each for each, _ in (*self.written(), *self.grads_touched())]
        handed += [each._grad for each, _ in self.grads_touched() if each._grad is not None]
        read.update(value_of(each).var for each in (*touched, *handed))
        used = {id(root_of(each)) for each in (*touched, *handed, *self.arguments)}
        used.update(id(access.before) for _, access in self.grads_touched())
        self._taken = {key: entry for key, entry in self._taken.items() if key in used or entry[1] in read}
        self.captured = {key: each for key, each in self.captured.items() if key in self._taken}

    def _named(
        self, recording: Recording, returned: list[tuple[str, Value]], labels: Mapping[int, str]
    ) -> tuple[NamedProgram, dict[str, Handle]]:
        names = dict(zip(map(id, self.arguments), self.argument_names, strict=True))
        taken = {*self.argument_names, *(name for name, _ in returned)}
        gradients = {id(access.before): owner for owner, access in self.grads_touched()}
        for key in (id(each) for each in self.sources if id(each) not in names):
            label = f"{names[id(gradients[key])]}.grad" if key in gradients else labels.get(key, "weight")
            names[key] = unique(label, taken)
            taken.add(names[key])
        inputs = [self.sources[position] for position in recording.inputs]
        weights = {names[id(each)]: each for each in inputs if names[id(each)] not in self.argument_names}

        written = [self.sources[position] for position in recording.written]
        results = [(f"next.{name}" if name in self.argument_names else name, value) for name, value in returned]
        for owner, _ in self.grads_touched():
            if (
                id(owner) in names
                and owner._grad is not None
                and not any(each is owner or each is owner._grad for each in written)
            ):
                results.append((f"{names[id(owner)]}.grad", value_of(owner._grad)))
        state = {f"next.{names[id(each)]}": value_of(each) for each in written}
        outputs: dict[str, Value] = {}
        for name, value in results:
            outputs[unique(name, {*outputs, *state, *names.values()})] = value
        outputs |= state
        whole = prune(self.finish(list(outputs.values())))
        program = Program(recording.program.inputs, whole.constants, whole.instructions, whole.outputs)
        changed = [names[id(each)] for each in written if names[id(each)] in weights]
        ordered = [names[id(each)] for each in inputs]
        return NamedProgram(self.title, program, ordered, list(outputs), {}, changed, self.recurrences), weights


def _differentiable(program: Program) -> set[Var]:
    """Return the values that a gradient would flow back from, should a call's inputs need one."""
    reached = set(program.inputs)
    for each in program.instructions:
        flows = each.taped and each.primitive.derivatives is not None
        if flows and any(type(x) is Var and x in reached for x in each.operands):
            reached.update(each.results)
    return reached
