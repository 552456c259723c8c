"""The recorder: writes down what passes through `apply`, computing it too wherever the values are known."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tensorlite.core.apply import array_to_save, wrap
from tensorlite.core.device import Device
from tensorlite.core.effects import Effect
from tensorlite.core.errors import user_line
from tensorlite.core.layout import Layout
from tensorlite.core.modes import current
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Instruction, Origin, Origins, Program, Var
from tensorlite.core.sizes import Size, names_in, typical
from tensorlite.core.tape import Node
from tensorlite.core.value import SHARED, Spec, Value, layout_of


class Scope:
    """Marks the Vars of one recorder, without keeping its program alive."""

    __slots__ = ("outermost",)

    def __init__(self, outer: Scope | None) -> None:
        self.outermost: object = outer.outermost if outer else object()


class Recorder(Origins):
    """Builds a Program. A Value that it has not seen before becomes a constant."""

    can_branch = False
    """Whether every value is known, and a failed check leads to another recording and not to an error."""
    keeps_program = True
    maps = False
    """Whether it is that of `vmap`, which has the whole batch at hand."""

    def __init__(self) -> None:
        self.outer: Recorder | None = current().recorder
        self.scope: Scope = Scope(self.outer and self.outer.scope)
        self.inputs: list[Var] = []
        self.constants: dict[Var, Value] = {}
        self.instructions: list[Instruction] = []
        self.rejection: tuple[str, tuple[str, int]] | None = None
        """The first reason why the program might not repeat what the function did, with the user's line."""
        self.placer: Any = self.outer and self.outer.placer
        """In a static graph, what moves the operands of each operation to the device that is to run it."""
        self._depth = len(current().scope or ())
        self._constant_vars: dict[int, Var] = {}

    def reject(self, reason: str, where: tuple[str, int] | None = None) -> None:
        """Note that the program, and any that is being recorded around it, cannot stand in for its function."""
        self.rejection = self.rejection or (reason, where or user_line())
        if self.outer:
            self.outer.reject(reason, where)

    def hold_accumulators(self) -> None:
        """Hear that a `.grad` or a random key is about to be read, perhaps to be given its next value."""

    def backward(self) -> AbstractContextManager[Any]:
        """Return the block that a masked backward sweep runs in."""
        return nullcontext()

    def performs_effects(self) -> bool:
        """Say whether an Effect takes place as it is recorded. In a rewrite it must not, whatever is known."""
        return False

    def note_cotangent(self, node: Any, g: Any, share: Any) -> None:
        """Hear what a node's rule has made of its cotangent."""

    def note_recurrence(self, kind: str, reverse: bool, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """Hear that a recurrent layer has made these Tensors of those, which ONNX says in one operator."""

    def add_input(self, value: Value) -> Value:
        """Return `value` as the next input of the program."""
        var = Var(value.data, value.device, self.scope, is_input=True)
        self.inputs.append(var)
        return Value(value.data, value.device, value.node, var, value.memory)

    def owns(self, value: Any) -> bool:
        return type(value) is Value and value.var is not None and value.var.scope is self.scope

    def is_variable(self, value: Value) -> bool:
        """Say whether `value` depends on an input of this recording, or of one around it."""
        if value.var is None:
            return isinstance(value.data, Spec)
        return value.var.varies and value.var.scope.outermost is self.scope.outermost

    def var_for(self, value: Value) -> Var:
        if value.var is not None and value.var.scope is self.scope:
            return value.var
        if id(value) in self._constant_vars:
            return self._constant_vars[id(value)]
        if self.outer is None and self.is_variable(value):
            self.reject("it uses a Tensor that was made inside `vmap` and not returned from it")
        var = Var(value.data, value.device, self.scope)
        var.varies = self.is_variable(value)
        if value.memory == SHARED:  # Each use may find other values there.
            value = Value(array_to_save(value), value.device, value.node, value.var)
        else:
            self._constant_vars[id(value)] = var
        self.constants[var] = value
        return var

    def record(
        self,
        primitive: Primitive,
        operands: Sequence[Any],
        arrays: list[Any],
        params: dict[str, Any],
        device: Device,
        taped: bool,
    ) -> Any:
        known = not any([isinstance(x, Spec) or type(x) is Size for x in arrays]) and not (params and names_in(params))
        acts = type(primitive) is Effect
        kernel = device.kernels[primitive] if (not acts or self.performs_effects()) and known else None
        first = operands[0]
        if kernel and primitive.view and first.memory == SHARED and not self.is_variable(first):
            # A view of an ndarray must show what the ndarray holds when the view is used.
            return wrap(primitive, operands, kernel(*arrays, **params), params, device)

        donate = params.pop("donate", False) and self.owns(first)
        arguments = tuple([self.var_for(x) if type(x) is Value else x for x in operands])
        try:
            if kernel:
                data = kernel(*arrays, **params, donate=True) if donate else kernel(*arrays, **params)
            else:
                data = _infer(primitive, arrays, params)
        except Exception:
            self.reject("it catches an error from a Tensor operation")
            raise
        result = wrap(primitive, operands, data, params, device)
        values = result if primitive.multiple else (result,)
        varies = acts or not known or any(type(argument) is Var and argument.varies for argument in arguments)
        origin = self.origin()
        for value in values:
            value.var = Var(value.data, value.device, self.scope)
            value.var.varies, value.var.origin = varies, origin
        self.instructions.append(Instruction(primitive, arguments, params, tuple([v.var for v in values]), taped))
        return result

    def origin(self) -> Origin:
        """Return the origin of an operation that is recorded now."""
        mode, replayed = current(), self.replayed
        scope = mode.scope[self._depth :] if mode.scope else ()
        if replayed is None:
            return Origin(scope, user_line())
        return replayed._replace(scope=scope + replayed.scope) if scope else replayed

    def note_derivative(self, node: Node) -> None:
        """Hear that what follows is the derivative of a node."""
        result = node.vars[-1] if node.vars else None
        var = result[0] if type(result) is tuple else result
        origin = var.origin if var and var.scope is self.scope else Origin(line=user_line())
        self.differentiating(origin, (current().scope or ())[self._depth :])

    def forget(self) -> None:
        """Drop what has been recorded so far."""
        self.instructions.clear()
        self.constants.clear()
        self._constant_vars.clear()

    def finish(self, outputs: Sequence[Value]) -> Program:
        results = [self.var_for(output) for output in outputs]
        return Program(self.inputs, self.constants, self.instructions, results)


def _infer(primitive: Primitive, arrays: list[Any], params: dict[str, Any]) -> Any:
    """Return the Spec of a result, laid out as NumPy would, since layout decides whether `reshape` aliases."""
    spec = primitive.infer(*arrays, **params)
    if primitive.multiple or spec.layout:
        return spec
    if primitive.view:
        spec.layout = primitive.view(layout_of(arrays[0]), **typical(params))
    return spec


def kept_order(shape: tuple[Any, ...], operands: Sequence[Any]) -> Layout | None:
    """Return the layout of an elementwise result: that of its whole operands if they agree, else C order."""
    if len(shape) < 2:
        return None
    if not any([type(x) is not Spec or x.layout for x in operands if getattr(x, "ndim", 0) == len(shape)]):
        return None
    extents = typical(shape)
    layouts = [layout_of(operand) for operand in operands if getattr(operand, "ndim", 0) == len(shape)]
    orders = {tuple(layout.order) for layout in layouts if layout.shape == extents and all(layout.strides)}
    return Layout.dense(extents, orders.pop()) if len(orders) == 1 else None
