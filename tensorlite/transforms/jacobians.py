"""Whole matrices of derivatives, from one batched pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.nests import unflatten
from tensorlite.core.value import Value
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.ops.creation import arange
from tensorlite.ops.shapes import moveaxis
from tensorlite.transforms.boundary import named_after, returned
from tensorlite.transforms.differentiate import Argnums, Function, linearize_at
from tensorlite.transforms.linearize import filled
from tensorlite.transforms.vectorize import vmap


def _along_basis(derivative: Callable[..., Sequence[Value]], like: Sequence[Value]) -> list[list[Tensor]]:
    """Apply a linear map to every unit vector of the space of `like`.

    Entry `[i][j]` has the shape of `like[i]` and then that of the map's `j`th result.
    """
    edges = list(accumulate((math.prod(value.shape) for value in like), initial=0))

    def image(position: Tensor) -> list[Tensor]:
        units: list[Value | None] = []
        for value, start in zip(like, edges, strict=False):
            hit = arange(math.prod(value.shape), device=value.device).reshape(value.shape) == position - start
            units.append(value_of(hit.astype(value.dtype)) if is_inexact(value.dtype) else None)
        # A unit vector is its own mask: its zeros leave elements out, whatever slopes those have.
        return [wrap(value) for value in derivative(units, units)]

    images = vmap(image)(arange(edges[-1], device=like[0].device))
    spans = zip(like, edges, edges[1:], strict=False)
    return [[each[start:stop].reshape(value.shape + each.shape[1:]) for each in images] for value, start, stop in spans]


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the derivative of each element of the result of `f` by each of an argument.

    A block has the result's axes and then the argument's. Blocks are nested like the result, and then like the
    arguments. It takes reverse mode, or forward mode if there are fewer inputs than outputs.
    """

    @named_after(f)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        call = linearize_at(f, argnums, has_aux, args, kwargs)
        inputs, outputs = call.watched, call.outputs
        complex_in, complex_out = (any(value.dtype.kind == "c" for value in side) for side in (inputs, outputs))
        if complex_in and complex_out:
            raise TypeError(
                f"the Jacobian of {call.name}, from complex to complex values, is not one matrix; "
                "return the real and imaginary parts, or use jvp"
            )
        count_in, count_out = (sum(math.prod(value.shape) for value in side) for side in (inputs, outputs))
        if complex_out or (not complex_in and isinstance(count_in + count_out, int) and count_in < count_out):
            transposed = call.transposed()
            columns = _along_basis(lambda tangents, lives: call.push(transposed, tangents, lives), inputs)
            columns = [
                [moveaxis(block, range(value.ndim), range(-value.ndim, 0)) for block in column]
                for value, column in zip(inputs, columns, strict=True)
            ]
            rows = [list(row) for row in zip(*columns, strict=True)]
        elif len(outputs) == 1 and not outputs[0].ndim and is_inexact(outputs[0].dtype):
            rows = [[wrap_array(gradient) for gradient in call.segment.pull([filled(1, outputs[0])])[0]]]
        else:
            rows = _along_basis(lambda cotangents, lives: call.segment.pull(cotangents, lives)[0], outputs)
        blocks = unflatten(call.result_structure, [unflatten(call.input_structure, row) for row in rows])
        return returned((blocks, call.aux) if has_aux else blocks, args, kwargs)

    return matrix


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
