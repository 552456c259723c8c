"""What one call did to Tensors, in a form that can be done again to others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from tensorlite.core.modes import current, using
from tensorlite.core.nests import Structure, unflatten
from tensorlite.core.program import Program
from tensorlite.core.sizes import substitute
from tensorlite.core.tape import new_node
from tensorlite.core.value import Value
from tensorlite.graph.rewrites import specialize
from tensorlite.handle.gradients import set_grad
from tensorlite.handle.memory import Cut, Handle, Step, View, follow, value_of, write
from tensorlite.handle.tensor import linked, wrap, wrap_array
from tensorlite.primitives.indexing import gather
from tensorlite.primitives.shapes import detach, snapshot, subscript


class Flow(Enum):
    """Whether a gradient flows back from an output."""

    NONE = auto()
    USED_UP = auto()
    LIVE = auto()


class Output(NamedTuple):
    flow: Flow
    is_scalar: bool
    kind: Any


class Reference(NamedTuple):
    """A Tensor by its position among the sources and then the new Tensors, or a view of one."""

    position: int
    view: tuple[Any, Cut | None, bool] | None = None


def with_roots(arguments: Sequence[Handle]) -> list[Handle]:
    """Return the arguments, followed by the roots of those that are views."""
    return [*arguments, *[each._memory.root for each in arguments if type(each._memory) is View]]


@dataclass
class Recording:
    """A program, and how it connects to Tensors.

    The sources of a call are the captured Tensors, the arguments `with_roots`, and the gradients that are read.
    The lists of integers below hold positions among those.
    """

    program: Program
    captured: list[Handle]
    grads_read: list[tuple[int, bool]]
    """Owners, and whether they had a gradient."""
    inputs: list[int]
    written: list[int]
    """Those that receive the program's first outputs. The other outputs are new Tensors."""
    routes: list[tuple[int, Any]]
    outputs: list[Output]
    refillable: list[int]
    """The owners of the first new Tensors, which are gradients that nothing else refers to."""
    grads_set: list[tuple[int, Reference | None]]
    structure: Structure
    returned: list[Any]
    """References and constants."""
    accumulates: bool
    """Whether it reads a `.grad` or a random key, so that a call must hold `ACCUMULATORS`."""

    def with_sizes(self, sizes: Mapping[str, Any]) -> Recording:
        """Return the recording for calls where the named sizes are these."""

        def filled(leaf: Any) -> Any:
            if type(leaf) is Reference:
                return Reference(leaf.position, substitute(leaf.view, sizes.__getitem__))
            return substitute(leaf, sizes.__getitem__)

        program = specialize(self.program, sizes, [None] * len(self.inputs))
        return replace(self, program=program, returned=list(map(filled, self.returned)))

    def deliver(self, sources: list[Handle], values: Sequence[Value]) -> Any:
        """Hand out the program's outputs, and return what the function would."""
        values = [_with_flow(value, output.flow) for value, output in zip(values, self.outputs, strict=True)]
        for position, value in zip(self.written, values, strict=False):
            with using(taping=value.node is not None):
                write(sources[position], value, fresh=True)
        count = len(self.written)
        handles = sources + [new_tensor(*pair) for pair in zip(values[count:], self.outputs[count:], strict=True)]
        for owner, reference in self.grads_set:
            set_grad(sources[owner], reference and resolve(reference, handles))
        return self.nest([resolve(leaf, handles) if type(leaf) is Reference else leaf for leaf in self.returned])

    def nest(self, leaves: Sequence[Any]) -> Any:
        return leaves[0] if self.structure is None else unflatten(self.structure, leaves)


def _with_flow(value: Value, flow: Flow) -> Value:
    value = snapshot(value)
    if flow is Flow.LIVE or (flow is Flow.NONE and value.node is None):
        return value
    return detach(value).with_node(new_node(value, value.device, parents=None) if flow is Flow.USED_UP else None)


def new_tensor(value: Value, output: Output) -> Handle:
    return wrap(value) if output.is_scalar else wrap_array(value, output.kind)


def map_indices(function: Callable[[Any], Any], steps: Sequence[Step]) -> tuple[Step, ...]:
    """Change the computed indices in a view's steps, which are outputs of the program like any other."""
    return tuple([(how, {"indices": [*map(function, at["indices"])]} if how is gather else at) for how, at in steps])


def _at_integers(indices: Sequence[Value]) -> Step:
    return subscript, {"index": (*(int(index.device.to_host(index.data)) for index in indices), ...)}


def resolve(reference: Reference, handles: Sequence[Handle]) -> Handle:
    handle = handles[reference.position]
    if reference.view is None:
        return handle
    steps, cut, writeable = reference.view
    steps = map_indices(lambda index: value_of(handles[index.position]), steps)
    if current().recorder is None:
        steps = [_at_integers(at["indices"]) if how is gather else (how, at) for how, at in steps]
    value = value_of(handle)
    return linked(follow(detach(value) if cut else value, steps), handle, steps, cut, writeable)
