"""Recording a function once, apart from its surroundings, as a program that takes all it closes over as inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorlite.core.errors import TraceError
from tensorlite.core.modes import TAPED
from tensorlite.core.program import Program, Var
from tensorlite.core.tape import new_node
from tensorlite.core.value import SHARED, Spec, Value
from tensorlite.graph.rewrites import prune
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle


class Body(NamedTuple):
    """The program's inputs are the `closure`, the `state` and the function's; its outputs, the `state` and its own."""

    program: Program
    closure: list[Value]
    state: list[Handle]
    """The Tensors outside that the function writes into. They are as they were before it ran."""
    flows: list[bool]
    """Whether a gradient can flow into what is written there."""


def stand_in(like: Value, shape: tuple[int, ...] | None = None) -> Value:
    """Return a Value without data. It has a node, since later turns of a loop may need a gradient."""
    spec = Spec(like.shape if shape is None else shape, like.dtype)
    return Value(spec, like.device, new_node(spec, like.device) if like.dtype.kind in "fcV" else None)


def record_body(function: Callable[..., Sequence[Value]], inputs: Sequence[Value], name: str) -> Body:
    with TAPED, Journal(repeats=True) as journal:
        outputs = function(*map(journal.add_input, inputs))
        written = [(root, entry.before) for root, entry in journal.written() if not journal.owns(entry.before)]
        if any(before.memory == SHARED for _, before in written) or any(journal.grads_touched()):
            raise TraceError(f"{name} cannot repeat a write into an ndarray or a .grad; return the value instead")
        carried = [journal.var_for(before) for _, before in written]
        program = prune(journal.finish([*(root._value for root, _ in written), *outputs]))
        flows = [root._value.node is not None for root, _ in written]
        journal.undo()
    closure: dict[Var, Value] = {var: value for var, value in program.constants.items() if var not in carried}
    whole = Program([*closure, *carried, *program.inputs], {}, program.instructions, program.outputs)
    return Body(whole, list(closure.values()), [root for root, _ in written], flows)
