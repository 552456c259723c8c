"""`tl.Primitive` and `register_kernel`: an operation that a user defines by its kernels."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes, primitive
from tensorlite.core.device import device as find_device
from tensorlite.core.errors import describe
from tensorlite.core.sizes import broadcast_shapes, same
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.handle.operands import as_value, device_of
from tensorlite.handle.operands import operands as as_operands
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.primitives.shapes import all_with_rank, stack, subscript
from tensorlite.transforms.autodiff.custom_vjp import custom_vjp

_numbers = itertools.count(2)


class Primitive:
    """An operation that runs a kernel of your own on each device's raw arrays.

    Args:
        name: What errors and graphs call it.
        infer: `infer(*operands, **params)` returns the result's shape and dtype, from objects that have those two.
            Without it the operation is elementwise: its operands broadcast and promote.
        vjp: `vjp(g, out, *operands, **params)` returns a gradient, or None, for each operand. It works on Tensors.
            Without it, asking for a gradient is an error.
    """

    def __init__(
        self, name: str, *, infer: Callable[..., Any] | None = None, vjp: Callable[..., Any] | None = None
    ) -> None:
        self.name = name
        self._infer = infer
        self._vjp = vjp
        self._kernels: dict[str, Callable[..., Any]] = {}
        unique = f"{name}#{next(_numbers)}" if hasattr(PRIMITIVES, name) else name
        reason = "the wrapper states its derivative on Tensors"
        self._pure = primitive.Primitive(
            unique, "*operands", infer=self._spec, vjp=reason, batch=self._batch, fallible=True
        )

    def _reachable(self) -> list[Any]:
        return [self._vjp, self._infer]

    def _spec(self, *operands: Any, **params: Any) -> Spec:
        if self._infer is None:
            return Spec(broadcast_shapes(*(x.shape for x in operands)), dtypes.result_type(*operands))
        shape, dtype = self._infer(*operands, **params)
        return Spec(tuple(shape), dtypes.checked(dtype))

    def _batch(self, size: Any, batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
        if self._infer is None:
            return self._pure(*all_with_rank(batched, operands), **params)
        pairs = list(zip(operands, batched, strict=True))
        examples = ([subscript(x, index=(at,)) if flag else x for x, flag in pairs] for at in range(size))
        return stack([self._pure(*example, **params) for example in examples])

    def __call__(self, *operands: ArrayLike, **params: Any) -> Tensor:
        def run(*tensors: Any) -> Tensor:
            values = as_operands(*tensors)
            weak = dtypes.result_type(*values) if self._infer is None else None  # A Python number follows the arrays.
            values = [x if type(x) is Value else as_value(x, weak, device_of(tensors)) for x in values]
            return wrap(self._pure(*values, **params))

        def forward(*tensors: Any) -> Any:
            out = differentiable(*tensors)
            return out, (out, *tensors)

        def backward(residuals: Any, g: Tensor) -> Any:
            if self._vjp is None:
                raise NotImplementedError(
                    f"{self.name} has no gradient; give its Primitive a vjp, or detach() its operands"
                )
            found = self._vjp(g, *residuals, **params)
            found = found if isinstance(found, tuple | list) else (found,)
            if len(found) != len(operands):
                raise TypeError(f"the vjp of {self.name} returned {len(found)} gradients for {len(operands)} operands")
            return [
                _summed_to(each, x) if self._infer is None else each
                for each, x in zip(found, residuals[1:], strict=True)
            ]

        run.__name__ = self.name
        differentiable = custom_vjp(run)
        differentiable.defvjp(forward, backward)
        return differentiable(*operands)

    def __repr__(self) -> str:
        return f"Primitive({self.name!r})"


def _summed_to(gradient: Any, operand: Any) -> Any:
    """Undo the broadcasting of an operand."""
    if gradient is None or not isinstance(operand, Tensor):
        return None
    gradient = gradient.sum(tuple(range(gradient.ndim - operand.ndim)))
    return gradient.sum(tuple([axis for axis, size in enumerate(operand.shape) if same(size, 1)]), keepdims=True)


def register_kernel(operation: Primitive, device: Any, kernel: Callable[..., Any] | None = None) -> Any:
    """Make `kernel(*arrays, **params)` run `operation` on a device. Without `kernel`, return a decorator.

    A kernel must depend on its arguments alone, and not change them.
    """
    if kernel is None:
        return lambda kernel: register_kernel(operation, device, kernel)
    place = find_device(device)
    operation._kernels[place.name] = kernel  # Looked up at each call, since compiled code keeps the first `checked`.

    def checked(*arrays: Any, **params: Any) -> Any:
        result, spec = operation._kernels[place.name](*arrays, **params), operation._spec(*arrays, **params)
        if (getattr(result, "shape", None), getattr(result, "dtype", None)) != (spec.shape, spec.dtype):
            raise TypeError(f"its kernel returned {describe(result)}, where {describe(spec)} was expected")
        aliases = any(result is array or getattr(result, "base", None) is not None for array in arrays)
        return place.namespace.copy(result) if aliases and not isinstance(result, np.generic) else result

    place.register(operation._pure, checked)
    return kernel
