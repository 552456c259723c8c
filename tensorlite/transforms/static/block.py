"""Placeholders, and the recorder of a `with Graph()` block."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.modes import current, using
from tensorlite.core.program import Var
from tensorlite.core.sizes import Size, names_in
from tensorlite.core.value import Spec, Value
from tensorlite.graph.named_program import unique
from tensorlite.handle.memory import Handle, drop_views, is_leaf, root_of, value_of
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.ops.arguments import as_shape
from tensorlite.transforms.static.naming import Signature, gives_names
from tensorlite.transforms.static.tracer import GraphTracer


class Placeholder(Spec):
    __slots__ = ("name",)
    name: str | None


def placeholder(shape: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Return a Tensor without values, to stand for an input of a graph. A size may be a name, such as "batch".

    Pass it to `capture`, or make it within a `with tl.Graph()` block.
    """
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    if name is not None and (not isinstance(name, str) or not name):
        raise ValueError(f"a placeholder is named by a string that is not empty, not {name!r}")
    if any(size is None or size == "" for size in sizes if not isinstance(size, Size)):
        raise ValueError(f"give each unknown size of the placeholder {shape} a name, such as 'batch'")
    spec = Placeholder(as_shape([Size.named(n) if isinstance(n, str) else n for n in sizes]), dtypes.checked(dtype))
    if any(size < 0 for size in spec.shape if type(size) is int):
        raise ValueError(f"a placeholder's sizes are names or numbers that are not negative, not {shape}")
    if any(type(size) is Size and names_in(size) != {str(size)} for size in spec.shape):
        raise ValueError(f"each size of a placeholder is a number or one name, and not computed as in {shape}")
    spec.name = name
    tensor = wrap_array(Value(spec, find_device()))
    if isinstance(block := current().recorder, BlockTracer):
        block.add_argument(tensor)
    return tensor


class BlockTracer(GraphTracer):
    """A block has no function whose reach could be followed, and an operation shows only Values.

    So it looks up all the Tensors that exist, and takes one when its Value first turns up. It changes no other,
    since those may be in use in other threads.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        super().__init__("graph", {})
        things = gc.get_objects()
        self._variables = variables
        self._owners = list(filter(gives_names, things))
        self._outside = {id(thing): thing for thing in things if issubclass(type(thing), Tensor)}
        self._holders: dict[int, list[tuple[Value, Handle]]] = defaultdict(list)
        """By the identity of a raw array, the Tensors from outside that held it, with their Values."""
        for tensor in self._outside.values():
            if (value := getattr(tensor, "_value", None)) is not None:
                self._holders[id(value.data)].append((value, tensor))
        self._place, self.placer = self.placer, self._see_and_place

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        del self.placer, self.dependencies  # Each holds a method of ours.

    def add_argument(self, tensor: Tensor) -> None:
        name = value_of(tensor).data.name
        if name in self.argument_names:
            raise ValueError(f"the graph already has an input named {name!r}")
        self.argument_names.append(name or unique("input", self.argument_names))
        self.arguments.append(tensor)
        self.visible.add(id(tensor))
        self.take(tensor)

    def _take_root(self, root: Handle) -> None:
        """Make a Tensor from outside an input. Its Value stays the same object, which others may be holding."""
        if id(root) in self._outside and id(root) not in self._taken:
            drop_views(root)
            value = root._value
            value.var = self.add_input(value).var
            self._taken[id(root)] = root, value.var, value.node
            self._capture(root, ("weight", self.place[1]))

    def _see(self, value: Value) -> None:
        is_ours = value.var is not None and value.var.scope.outermost is self.scope.outermost
        if is_ours or id(value.data) not in self._holders:
            return
        holders = self._holders[id(value.data)]
        held, tensor = min(holders, key=lambda pair: (pair[0] is not value, root_of(pair[1]) is not pair[1]))
        self._take_root(root_of(tensor))
        if root_of(tensor) is tensor:
            value.var = self._taken[id(tensor)][1]
            return
        with using(recorder=self):
            fresh = value_of(tensor)
        value.var, value.node = fresh.var, fresh.node if value is held else value.node

    def _see_and_place(self, primitive: Any, operands: Sequence[Any], params: dict[str, Any]) -> Sequence[Any]:
        for value in (x for x in operands if type(x) is Value):
            self._see(value)
        return self._place(primitive, operands, params)

    def var_for(self, value: Value) -> Var:
        self._see(value)
        return super().var_for(value)

    def is_variable(self, value: Value) -> bool:
        self._see(value)
        return super().is_variable(value)

    def note_write(self, root: Handle, shared: bool) -> bool:
        self._take_root(root)
        return super().note_write(root, shared)

    def note_grad(self, owner: Handle, read: bool) -> None:
        self._take_root(root_of(owner))
        super().note_grad(owner, read)

    def close(self, result: Any) -> tuple[Any, ...]:
        """Return the signature, and then what `conclude` does."""
        for each in filter(is_leaf, self.arguments):  # `requires_grad_()` came after the placeholder.
            self._taken[id(each)] = each, self._taken[id(each)][1], each._value.node
        signature = Signature(dict(zip(self.argument_names, self.arguments, strict=True)))
        return signature, *self.conclude(result, self._owners, self._variables)
