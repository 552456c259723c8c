"""The recorder of `vmap`, which keeps no program: it runs each operation at once, on the whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tensorlite.autograd.batching import Batch, apply_batching_rule, apply_to_batches
from tensorlite.core.device import Device
from tensorlite.core.modes import current, using
from tensorlite.core.primitive import Primitive
from tensorlite.core.profiler import active_profiler
from tensorlite.core.program import NOWHERE, Origin
from tensorlite.core.tape import IDENTITY, Node, new_node
from tensorlite.core.value import SHARED, Value
from tensorlite.handle.journal import Journal
from tensorlite.handle.operands import as_value
from tensorlite.primitives.shapes import iota, subscript


class _Link:
    """Stands for the Var of a value made inside, with its Var outside, and its node there unless it is a Batch."""

    __slots__ = ("node", "scope", "var", "varies")

    def __init__(self, scope: Any, varies: bool, node: Any = None, var: Any = None) -> None:
        self.scope, self.varies, self.node, self.var = scope, varies, node, var

    @property
    def origin(self) -> Origin:
        return self.var.origin if self.var else NOWHERE


def _as_numpy_would(result: Batch, primitive: Primitive) -> Batch:
    """Copy an element that an index has picked. As a view, it would make the next write copy the whole array."""
    return result.apart() if primitive is subscript and not result.shape else result


class BatchTracer(Journal):
    """Inside, Values have the shape of one example, and their nodes serve derivatives that are taken there.

    Each operation also has a node and a Var outside, where the tape and any recorder see it on the whole batch.
    """

    maps = True

    def __init__(self, size: Any, device: Device) -> None:
        super().__init__(repeats=True)
        self.size, self.device = size, device
        self.can_branch = self.outer is None or self.outer.can_branch
        self._listener: Any = self.outer or active_profiler()
        self.taping = current().taping
        self._outside = using(recorder=self.outer, taping=False), using(recorder=self.outer, taping=self.taping)
        self._steady: Any = _Link(self.scope, False)
        self._mapped: Any = _Link(self.scope, True)

    def example(self, batch: Value) -> Value:
        """Return one element of a batch, which needs a gradient if the batch does."""
        data = Batch(batch, self.scope)
        return Value(data, batch.device, batch.node and new_node(data, batch.device), self._mapped)

    def example_numbers(self) -> list[Value]:
        with self._outside[False]:
            numbers = iota(as_value(0, np.dtype(np.int64), self.device), size=self.size)
        return [*super().example_numbers(), self.example(numbers)]

    def is_mapped(self, value: Any) -> bool:
        return type(value) is Value and type(value.data) is Batch and value.data.scope is self.scope

    def owns(self, value: Any) -> bool:
        return super().owns(value) or self.is_mapped(value)

    def outside(self, value: Value) -> Value:
        """Return what a Value is outside: the whole batch, if it is mapped."""
        data, link, node = value.data, value.var, value.node
        if type(data) is Batch and data.scope is self.scope:
            return Value(data.data, data.device, data.node, data.var, data.memory or value.memory)
        if type(link) is _Link and link.scope is self.scope:
            return Value(data, value.device, link.node, link.var, value.memory)
        while node is not None and node.rank < self.first_rank and node.owner is None:
            if node.derivative is not IDENTITY and node.parents:
                break
            node = node.parents[0] if node.parents else None  # A transform inside has watched it.
        return value if node is value.node else value.with_node(node)

    def record(
        self, primitive: Primitive, operands: Sequence[Any], arrays: list[Any], params: Any, device: Device, taped: bool
    ) -> Any:
        taped = taped and self.taping
        is_simple = primitive.plain or primitive.pointwise or (primitive.view and not operands[0].memory)
        if "donate" in params and not self.owns(operands[0]):
            del params["donate"]
        if self.outer is None and is_simple and not (taped and self._flows_outside(operands)):
            try:
                data = apply_to_batches(primitive, device, *arrays, **params)
                if type(data) is not Batch:
                    return Value(data, device, None, self._steady)
                return Value(_as_numpy_would(data, primitive), device, None, self._mapped)
            except (ArithmeticError, LookupError, TypeError, ValueError):
                pass  # The long way words the error.
        flags = [type(x) is Batch and x.scope is self.scope for x in arrays]
        values = [self.outside(x) if type(x) is Value else x for x in operands]
        if not any(flags):
            with self._outside[taped]:
                result = primitive(*values, **params)
            if primitive.multiple:
                return tuple(map(self._steady_value, result))
            return self._steady_value(result, primitive.view is not None and not self.owns(operands[0]))
        try:
            with self._outside[taped]:
                result = apply_batching_rule(primitive, self.size, flags, values, params)
        except (IndexError, ValueError):
            params.pop("donate", None)
            primitive.infer(*arrays, **params)  # An error in the shapes of one example says more.
            raise
        if primitive.multiple:
            return tuple([self._mapped_value(part, primitive) for part in result])
        return self._mapped_value(result, primitive)

    def _flows_outside(self, operands: Sequence[Any]) -> bool:
        for x in operands:
            if type(x) is not Value or x.var is self._steady:
                continue
            if x.data.node if type(x.data) is Batch else (x.node or x.var) and self.outside(x).node:
                return True
        return False

    def _mapped_value(self, whole: Value, primitive: Primitive) -> Value:
        link: Any = _Link(self.scope, True, None, whole.var) if whole.var else self._mapped
        return Value(_as_numpy_would(Batch(whole, self.scope), primitive), whole.device, None, link)

    def _steady_value(self, value: Value, is_foreign_view: bool = False) -> Value:
        """Bring in a result that is the same for all examples."""
        if is_foreign_view and value.memory == SHARED and value.node is None:
            return value  # A write through it is still a write into an ndarray.
        varies = value.var is not None and value.var.varies
        link: Any = _Link(self.scope, varies, value.node, value.var) if value.node or value.var else self._steady
        return Value(value.data, value.device, None, link, value.memory)

    def leave(self) -> AbstractContextManager[Any]:
        """Return a block in which the tape is off, and the recorder is the one outside."""
        return self._outside[False]

    def linked(self, value: Value, node: Node | None) -> Value:
        """Return a value from inside with another node outside."""
        whole = self.outside(value).with_node(node)
        if not self.is_mapped(value):
            return self._steady_value(whole)
        return Value(Batch(whole, self.scope), value.device, None, self._mapped)

    def backward(self) -> AbstractContextManager[Any]:
        return self.outer.backward() if self.outer else nullcontext()

    def note_cotangent(self, node: Any, g: Any, share: Any) -> None:
        if self.outer:
            self.outer.note_cotangent(node, g, share)

    def note_derivative(self, node: Node) -> None:
        if self._listener:
            self._listener.note_derivative(node)

    @property
    def replayed(self) -> Origin | None:
        return self._listener and self._listener.replayed

    @replayed.setter
    def replayed(self, origin: Origin | None) -> None:
        if self._listener:
            self._listener.replayed = origin
