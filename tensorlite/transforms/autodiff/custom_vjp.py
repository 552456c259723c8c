"""`custom_vjp`: a function with a derivative that its author states."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tensorlite.autograd.segment import filled
from tensorlite.autograd.state import conjugated
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import describe
from tensorlite.core.modes import TAPED, current
from tensorlite.core.nests import flatten, flatten_like, unflatten
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import same
from tensorlite.core.tape import can_flow
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.primitives.shapes import detach, snapshot, with_batch
from tensorlite.transforms.boundary import is_mutable, is_numeric, name_of
from tensorlite.transforms.vmap.api import vmap

Backward = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value | None]]
"""From a call's inputs and its outputs' gradients to the inputs' gradients."""


def _override_vjp(xp: Any, g: Any, *operands: Any, wanted: Any, backward: Backward, device: Any) -> list[Any]:
    on_values = xp is PRIMITIVES

    def value(x: Any) -> Value:
        return x if on_values else Value(x, device)

    outputs, inputs = [*map(value, operands[: len(g)])], [*map(value, operands[len(g) :])]
    seeds = [
        filled(0, output) if part is None else conjugated(value(part)) for part, output in zip(g, outputs, strict=True)
    ]
    found = [each and conjugated(each) for each in backward(inputs, seeds)]
    return [None] * len(g) + [each if on_values or each is None else each.data for each in found]


def _override_batch(
    size: Any, batched: Sequence[bool], *operands: Value, backward: Backward, count: int, device: Any
) -> Any:
    def lifted(inputs: Sequence[Value], seeds: Sequence[Value]) -> list[Value | None]:
        def one(inputs: list[Tensor], seeds: list[Tensor]) -> list[Any]:
            return [each and wrap(each) for each in backward([*map(value_of, inputs)], [*map(value_of, seeds)])]

        # The engine sums over the batch for an input that has no such axis.
        axes = [0 if flag else None for flag in batched[count:]]
        found = vmap(one, (axes, 0))([*map(wrap, inputs)], [*map(wrap, seeds)])
        return [None if each is None else value_of(each) for each in found]

    outputs = [with_batch(x, flag, size) for x, flag in zip(operands[:count], batched, strict=False)]
    return override(*outputs, *operands[count:], backward=lifted, count=count, device=device)


override = Primitive(
    "override",
    "*operands",
    infer=lambda *operands, backward, count, device: [Spec(x.shape, x.dtype) for x in operands[:count]],
    vjp=_override_vjp,
    batch=_override_batch,
    decompose=lambda xp, *operands, backward, count, device: tuple([xp.copy(x) for x in operands[:count]]),
    multiple=True,
)
"""Returns its first `count` operands, the function's outputs. `backward` gives the gradients of the others."""


class custom_vjp:
    """A function whose derivative is given by `defvjp`. Forward mode, batching and higher orders follow from that.

    The arguments at `nondiff_argnums` get no gradient, and are passed to `bwd` ahead of the residuals.
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self.fun = fun
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.fwd: Any = None
        self.bwd: Any = None

    def __repr__(self) -> str:
        return f"<custom_vjp of {name_of(self.fun)}>"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns the result and residuals; `bwd(residuals, g)` a tuple with a gradient per argument."""
        self.fwd, self.bwd = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = name_of(self.fun)
        if kwargs:
            bound = inspect.signature(self.fun).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"{name} has a custom_vjp, so all its arguments must have a position")
            args = bound.args
        leaves, structure = flatten(args)
        is_array_at = {at: is_mutable(leaf) for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        inputs = [snapshot(value_of(leaves[at])) for at in is_array_at]
        recording = current().recorder is not None
        if not inputs or not current().taping or not (recording or any(value.node for value in inputs)):
            return self.fun(*args)
        if self.bwd is None:
            raise TypeError(f"{name} has no derivative yet; call {name}.defvjp(fwd, bwd)")
        others = [None if at in is_array_at else leaf for at, leaf in enumerate(leaves)]

        def arguments(values: Sequence[Value]) -> Any:
            tensors = {
                at: (wrap_array if is_array_at[at] else wrap)(x.with_node(x.node))
                for at, x in zip(is_array_at, values, strict=True)
            }
            return unflatten(structure, [tensors.get(at, leaf) for at, leaf in enumerate(others)])

        detached = arguments([detach(value) for value in inputs])
        result, residuals = (self.fun(*detached), None) if recording else self._forward(detached)
        results, result_structure = flatten(result)
        outputs = [as_value(leaf) for leaf in results]
        if can_flow(*(output.node for output in outputs)):
            raise RuntimeError(
                f"{name} has a custom_vjp, but uses a Tensor from outside that needs a gradient; "
                "pass that as an argument"
            )
        are_arrays = [is_mutable(leaf) for leaf in results]
        if not recording:  # Later writes to what was returned or kept must not reach backward.
            residuals = _snapshots(residuals)

        def as_result(values: Sequence[Value]) -> Any:
            return unflatten(
                result_structure,
                [(wrap_array if flag else wrap)(x) for x, flag in zip(values, are_arrays, strict=True)],
            )

        def backward(values: Sequence[Value], seeds: Sequence[Value]) -> list[Value | None]:
            args, kept = arguments(values), residuals
            if recording or current().recorder is not None or any(value.node for value in values):
                kept = self._forward(args)[1]  # This time on the tape, so that higher derivatives see the residuals.
            found = self.bwd(
                *(args[at] for at in self.nondiff_argnums),
                _snapshots(kept),
                as_result([snapshot(x).with_node(x.node) for x in seeds]),
            )
            gradients = self._by_leaf(found, args)
            return [_checked(gradients[at], value, name) for at, value in zip(is_array_at, values, strict=True)]

        with TAPED:
            return as_result(
                override(
                    *map(detach, outputs), *inputs, backward=backward, count=len(outputs), device=outputs[0].device
                )
            )

    def _forward(self, args: Sequence[Any]) -> Any:
        pair = self.fwd(*args)
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"the fwd rule of {name_of(self.fun)} must return a pair, the result and its residuals")
        return pair

    def _by_leaf(self, found: Any, args: Sequence[Any]) -> list[Any]:
        """Return what `bwd` gave, as one entry for each leaf of the arguments."""
        skipped = {at % len(args) for at in self.nondiff_argnums}
        count = len(args) - len(skipped)
        if not isinstance(found, tuple | list) or len(found) != count:
            raise TypeError(
                f"the bwd rule of {name_of(self.fun)} must return a tuple of {count}, "
                "with a gradient or None for each argument"
            )
        given = iter(found)
        entries: list[Any] = []
        for position, argument in enumerate(args):
            parts = flatten_like(flatten(argument)[1], None if position in skipped else next(given))
            if parts is None:
                raise TypeError(f"the bwd rule of {name_of(self.fun)} must nest gradient {position} like its argument")
            entries += parts
        return entries


def _snapshots(nest: Any) -> Any:
    """Return a nest with its Tensors behind new handles, whose memory is copied only if either side is written."""
    leaves, structure = flatten(nest)
    values = [snapshot(value_of(leaf)) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return unflatten(structure, [wrap(x.with_node(x.node)) if type(x) is Value else x for x in values])


def _checked(gradient: Any, like: Value, name: str) -> Value | None:
    if gradient is None or not is_inexact(like.dtype):
        return None
    value = snapshot(as_value(gradient, None, like.device)) if is_numeric(gradient) else None
    if value is None or not same(value.shape, like.shape):
        raise ValueError(
            f"the bwd rule of {name} returned {describe(value or gradient)} as the gradient of {describe(like)}; "
            "each gradient must have its argument's shape"
        )
    return value
