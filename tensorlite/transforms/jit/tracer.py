"""Recording one call: the program, the Tensors that it takes, and what it does to them."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from tensorlite.core.errors import TraceError
from tensorlite.core.floats import Float
from tensorlite.core.nests import Structure, flatten, unflatten
from tensorlite.core.program import Program, Var
from tensorlite.core.tape import can_flow
from tensorlite.core.value import Value
from tensorlite.graph.rewrites import prune
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import Handle, View, drop_views, is_leaf, is_scalar, root_of, value_of
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.transforms.boundary import open_module
from tensorlite.transforms.jit import purity
from tensorlite.transforms.jit.dependencies import Dependencies
from tensorlite.transforms.jit.guards import Place, error_handlers
from tensorlite.transforms.jit.recording import Flow, Output, Recording, Reference, map_indices, with_roots

_DISTURBED = "it changes the dtype, device or requires_grad of a Tensor from outside, or another thread writes into one"


class Tracer(Journal):
    """The Tensors that a function can reach become the program's inputs, and what it leaves in them, outputs."""

    is_provisional = True

    def __init__(self, arguments: Sequence[Handle], place: Place) -> None:
        super().__init__()
        self.place = place
        self.dependencies = Dependencies(self._capture, self.cannot_guard)
        self.arguments = with_roots(arguments)
        self.visible = {id(argument) for argument in arguments}
        """The sources that the function can name, as opposed to the roots behind views that it was given."""
        self.captured: dict[int, Handle] = {}
        self.float_sources: list[Any] = []
        """The sources that are made of float arguments."""
        self.sources: list[Handle] = []
        self.names: dict[int, str] = {}
        self.kinds_returned: list[type] = []
        self._taken: dict[int, tuple[Handle, Var, Any]] = {}
        # Roots first, since taking one drops what its views have cached.
        for root in (root_of(argument) for argument in arguments):
            self.take(root)
        for argument in arguments:
            self.take(argument)

    def take(self, handle: Handle) -> None:
        if id(handle) not in self._taken:
            if type(handle._memory) is not View:
                drop_views(handle)
            handle._value = self.add_input(value_of(handle))
            self._taken[id(handle)] = handle, handle._value.var, handle._value.node

    def capture(self, tensor: Handle) -> None:
        self.dependencies.guards.fixed.add(id(tensor))
        self._capture(tensor, self.place)

    def _capture(self, tensor: Handle, place: Place) -> None:
        """Take a Tensor that the function reaches."""
        self.names.setdefault(id(tensor), f"`{place[0]}`")
        if type(tensor._memory) is View:
            return self.capture_view(tensor, place)
        self.captured[id(tensor)] = tensor
        self.visible.add(id(tensor))
        return self.take(tensor)

    def capture_view(self, view: Handle, place: Place) -> None:
        """A view is worked out from its root, within the program."""
        root, guards = root_of(view), self.dependencies.guards
        guards.add("{0}._memory", view, place)
        guards.fixed |= {id(view), id(root)}
        self._capture(root, place)
        if id(view) in self._taken:  # It is an argument too.
            self.captured[id(view)] = view

    def cannot_guard(self, reason: str, where: tuple[str, int]) -> None:
        """Hear of Python state that the function could read, and no guard can check."""

    def note_write(self, root: Handle, shared: bool) -> bool:
        if id(root) in self._taken and id(root) not in self._writes and not self.owns(root._value):
            self.reject(_DISTURBED)
        return super().note_write(root, shared)

    def returns_float(self, returned: Float) -> None:
        """Hear of a Float among the results."""

    def performs_effects(self) -> bool:
        if not self.can_branch:
            raise TraceError("a captured graph cannot communicate with other ranks; tl.jit can")
        return True

    def found_grad(self, owner: Handle) -> None:
        if id(owner) in self._taken:
            if type(owner._grad._memory) is View:
                self.reject("it reads a .grad that is a view of another Tensor")
            self.visible.add(id(owner._grad))
            self.take(root_of(owner._grad))

    def var_for(self, value: Value) -> Var:
        if value.node is not None and not self.owns(value) and value.node.rank > self.first_rank:
            self.reject("it uses a Tensor that needs a gradient, and reaches that in a way which cannot be followed")
        return super().var_for(value)

    def record(self, *call: Any) -> Any:
        for kind, action in error_handlers().items():
            self.reject(f"it runs under np.errstate({kind}={action!r}), which compiled code cannot follow")
        return super().record(*call)

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any, others: Sequence[Any]) -> Any:
        """Call `function`, of whose arguments `others` are those that are not Tensors."""
        self.dependencies.guards.fixed.add(id(function))
        self.dependencies.add(function, self.place)
        for other in others:
            self.dependencies.add(other, (f"the argument of type {type(other).__name__}", self.place[1]))
        hook = sys.getprofile()
        try:
            with self.dependencies:
                return function(*args, **kwargs)
        finally:
            sys.setprofile(hook)  # Ctrl-C can come just as the block is left.

    def recording(self, result: Any) -> Recording:
        """Describe the call that returned `result`. Whatever the description leaves out becomes a rejection."""
        leaves, structure = flatten(result, self._open)
        self.kinds_returned = [leaf.__class__ for leaf in leaves]
        for leaf in leaves:
            if type(leaf) is Float:
                self.returns_float(leaf)
        accesses = [(owner, access) for owner, access in self.grads_touched() if id(owner) in self._taken]
        reads = [(owner, access.before) for owner, access in accesses if access.read]
        self.sources = sources = [
            *self.captured.values(),
            *self.arguments,
            *(grad for _, grad in reads if grad is not None),
            *self.float_sources,
        ]
        position = {id(source): at for at, source in reversed(list(enumerate(sources)))}
        written = [root for root, _ in self.written() if id(root) in self._taken]
        self._check_state(written)

        grads = [
            (owner, owner._grad) for owner, access in accesses if not access.read or owner._grad is not access.before
        ]
        handed = [grad for _, grad in grads if grad is not None] + [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        uses = Counter(id(root_of(handle)) for handle in handed)
        # Gradients that nothing else refers to come first, so that a later call can refill them.
        private = [
            (owner, grad)
            for owner, grad in grads
            if grad is not None and id(grad) not in position and uses[id(grad)] == 1 and value_of(grad).node is None
        ]
        made: list[Handle] = []
        viewed = set()

        def add(fresh: Handle) -> Reference:
            position[id(fresh)] = len(sources) + len(made)
            made.append(fresh)
            return Reference(position[id(fresh)])

        def refer(handle: Handle) -> Reference:
            root = root_of(handle)
            if id(handle) not in position and id(root) not in position:
                add(root if uses[id(root)] > 1 else handle)
            if id(handle) in position:
                return Reference(position[id(handle)])
            view = handle._memory
            viewed.add(id(root))
            steps = map_indices(lambda index: add(wrap(index)), view.steps)
            return Reference(position[id(root)], (steps, view.cut, view.writeable))

        for _, grad in private:
            refer(grad)
        assigned = [(position[id(owner)], grad if grad is None else refer(grad)) for owner, grad in grads]
        returned = [
            refer(leaf)
            if isinstance(leaf, Tensor)
            else Reference(position[id(leaf)])
            if type(leaf) is Float
            else self._constant(leaf)
            for leaf in leaves
        ]
        if any(map(is_leaf, made)):
            self.reject("it returns a new leaf that requires a gradient", self.place[1])
        outputs = [Output(_flow(handle), is_scalar(handle), type(handle)) for handle in (*written, *made)]
        if any(map(is_leaf, written)) and any(output.flow is Flow.LIVE for output in outputs):
            self.reject("it updates a leaf, and returns something that needs a gradient; detach() that", self.place[1])

        program = prune(self.finish([value_of(handle) for handle in (*written, *made)]))
        used = {x for each in program.instructions for x in each.operands if type(x) is Var}.union(program.outputs)
        needed = viewed.union(map(id, written), (key for key, (_, var, _) in self._taken.items() if var in used))
        inputs = [key for key in self._taken if key in position and (key in self.visible or key in needed)]
        return Recording(
            program=Program(
                [self._taken[key][1] for key in inputs], program.constants, program.instructions, program.outputs
            ),
            captured=list(self.captured.values()),
            grads_read=[(position[id(owner)], grad is not None) for owner, grad in reads],
            inputs=[position[key] for key in inputs],
            written=[position[id(root)] for root in written],
            routes=self._routes(position, viewed.union(map(id, written), needed - self.visible)),
            outputs=outputs,
            refillable=[position[id(owner)] for owner, _ in private],
            grads_set=assigned,
            structure=structure,
            returned=returned,
            accumulates=self.accumulates,
        )

    def _routes(self, position: dict[int, int], roots: set[int]) -> list[tuple[int, Any]]:
        """Return the steps of the view arguments for which it matters where in their root they lie."""
        given = (*self.captured.values(), *self.arguments)
        views = [each for each in given if type(each._memory) is View and id(each._memory.root) in roots]
        return [(position[id(view)], view._memory.steps) for view in views]

    def _check_state(self, written: Sequence[Handle]) -> None:
        changed = set(map(id, written))
        for key, (handle, var, node) in self._taken.items():
            if type(handle._memory) is View:
                continue
            if is_leaf(handle) != (node is not None and node.parents == () and node.owner is not None) or (
                key not in changed and (handle._value.var is not var or handle._value.node is not node)
            ):
                self.reject(_DISTURBED, self.place[1])
        if any(entry.backup is not None for root, entry in self.written() if id(root) not in self._taken):
            self.reject("it writes into an ndarray through a Tensor", self.place[1])

    def _open(self, thing: Any) -> tuple[Callable[[Any], Any], list[Any]] | None:
        """Take apart a result that the call has made, so that each later call can make its own."""
        if self.dependencies.has(thing) or isinstance(thing, type):
            return None
        if type(thing) is np.ndarray and not thing.dtype.hasobject:
            seen = any(np.may_share_memory(thing, array) for array in self.dependencies.guards.arrays)
            return None if seen else (partial(_new_array, thing.copy("K")), [])
        if type(thing) is not SimpleNamespace and not (is_dataclass(thing) and not isinstance(thing, Iterable)):
            return open_module(thing)
        record: Any = thing
        names = [*vars(record)] if hasattr(record, "__dict__") else [field.name for field in fields(record)]
        leaves, structure = flatten({name: getattr(thing, name) for name in names}, self._open)
        return partial(_new_record, type(thing), structure), leaves

    def _constant(self, leaf: Any) -> Any:
        self.dependencies.guards.fixed.add(id(leaf))
        if not purity.is_pure(leaf) and not self.dependencies.has(leaf):
            self.reject(
                f"it returns a {type(leaf).__name__}; return Tensors, in tuples, lists, dicts or dataclasses",
                self.place[1],
            )
        return leaf


def _new_array(array: np.ndarray, leaves: Any) -> np.ndarray:
    return array.copy("K")


def _new_record(kind: Any, structure: Structure, leaves: Any) -> Any:
    made = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
    for name, value in unflatten(structure, leaves).items():
        object.__setattr__(made, name, value)  # It may be frozen.
    return made


def _flow(handle: Handle) -> Flow:
    value: Value = value_of(handle)
    if value.node is None or is_leaf(handle):
        return Flow.NONE
    return Flow.LIVE if can_flow(value.node, effort=math.inf) else Flow.USED_UP
