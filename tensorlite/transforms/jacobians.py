"""Whole matrices of derivatives, from one batched pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tensorlite.autograd.backward import any_nan, can_look
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.modes import current
from tensorlite.core.nests import unflatten
from tensorlite.core.value import Value
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.ops.creation import arange
from tensorlite.ops.shapes import moveaxis
from tensorlite.transforms.boundary import named_after, returned
from tensorlite.transforms.differentiate import Argnums, Function, linearize_at
from tensorlite.transforms.linearize import Segment, filled
from tensorlite.transforms.vectorize import vmap


def _along_basis(segment: Segment, like: Sequence[Value], arrange: Callable[[Any], Any] = list) -> list[list[Tensor]]:
    """Pull every unit vector of the space of `like` along a segment.

    Entry `[i][j]` has the shape of `like[i]` and then that of the `j`th gradient.
    """
    edges = list(accumulate((math.prod(value.shape) for value in like), initial=0))
    positions = arange(edges[-1], device=like[0].device)[:, None]
    spans = list(zip(like, edges, edges[1:], strict=False))
    basis = [
        (positions == positions[start:stop, 0]).astype(x.dtype).reshape(edges[-1], *x.shape) for x, start, stop in spans
    ]

    def image(units: list[Tensor], masking: bool) -> list[Tensor]:
        seeds = [value_of(unit) if is_inexact(unit.dtype) else None for unit in units]
        # A unit vector is its own mask: its zeros leave elements out, whatever slopes those have.
        return [wrap(value) for value in arrange(segment.pull(seeds, seeds, masking=masking)[0])]

    hopeful = can_look() and not (segment.escapes and current().taping)
    with np.errstate(all="ignore"):
        images = vmap(image, (0, None))(basis, not hopeful)
        if hopeful and any_nan(map(value_of, images)):
            images = vmap(image, (0, None))(basis, True)
    return [[each[start:stop].reshape(x.shape + each.shape[1:]) for each in images] for x, start, stop in spans]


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
            columns = _along_basis(call.transposed(), inputs, call.tangents)
            columns = [
                [moveaxis(block, range(value.ndim), range(-value.ndim, 0)) for block in column]
                for value, column in zip(inputs, columns, strict=True)
            ]
            rows = [list(row) for row in zip(*columns, strict=True)]
        elif len(outputs) == 1 and not outputs[0].ndim and is_inexact(outputs[0].dtype):
            rows = [[wrap_array(gradient) for gradient in call.segment.pull([filled(1, outputs[0])])[0]]]
        else:
            rows = _along_basis(call.segment, outputs)
        blocks = unflatten(call.result_structure, [unflatten(call.input_structure, row) for row in rows])
        return returned((blocks, call.aux) if has_aux else blocks, args, kwargs)

    return matrix


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
