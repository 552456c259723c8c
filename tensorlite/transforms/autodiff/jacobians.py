"""Whole matrices of derivatives, from one batched pass."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from tensorlite.autograd.segment import Segment, filled
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.nests import unflatten
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import wrap_array
from tensorlite.primitives.pointwise import cast, equal
from tensorlite.primitives.shapes import copy, iota, permute, reshape, subscript, with_batch
from tensorlite.transforms.autodiff.grad import Argnums, Function, linearize_at
from tensorlite.transforms.boundary import named_after, numpy_if_no_tensor
from tensorlite.transforms.vmap.tracer import BatchTracer

_INDEX = np.dtype(np.intp)


def _spans(like: Sequence[Value]) -> list[slice]:
    edges = accumulate((math.prod(value.shape) for value in like), initial=0)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _part(x: Value, span: slice, spans: Sequence[slice]) -> Value:
    return subscript(x, index=(span,)) if len(spans) > 1 else x


def _along_basis(segment: Segment, like: Sequence[Value]) -> list[Value]:
    """Pull every unit vector of the space of `like` along a segment, and stack each gradient."""
    spans = _spans(like)
    size = spans[-1].stop
    positions = iota(as_value(0, _INDEX, like[0].device), size=size)
    column = reshape(positions, shape=(size, 1))
    basis = [
        _reshaped(cast(equal(column, _part(positions, span, spans)), dtype=x.dtype), (size, *x.shape))
        for x, span in zip(like, spans, strict=True)
    ]
    with BatchTracer(size, like[0].device) as tracer:
        seeds = [tracer.example(unit) if is_inexact(unit.dtype) else None for unit in basis]
        # A unit vector is its own mask: its zeros leave elements out, whatever slopes those have.
        found = segment.pull(seeds, seeds)[0]
    return [
        tracer.outside(g) if tracer.is_mapped(g) else copy(with_batch(tracer.outside(g), False, size), order="C")
        for g in found
    ]


def _blocks(images: Sequence[Value], like: Sequence[Value]) -> list[list[Value]]:
    """Cut up what `_along_basis` gives. Block `[i][j]` has the shape of `like[i]` and then that of gradient `j`."""
    spans = _spans(like)
    return [
        [_reshaped(_part(image, span, spans), x.shape + image.shape[1:]) for image in images]
        for x, span in zip(like, spans, strict=True)
    ]


def _reshaped(x: Value, shape: tuple[Any, ...]) -> Value:
    return x if same(x.shape, shape) else reshape(x, shape=shape)


def _to_back(block: Value, count: int) -> Value:
    """Move the first `count` axes to the end."""
    return permute(block, axes=(*range(count, block.ndim), *range(count)))


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the derivative of each element of the result of `f` by each of an argument.

    A block has the result's axes and then the argument's. Blocks are nested like the result, and then like the
    arguments. It takes reverse mode, or forward mode if there are over twice as many outputs as inputs.
    """

    @named_after(f)
    def matrix(*args: Any, **kwargs: Any) -> Any:
        call = linearize_at(f, argnums, has_aux, args, kwargs)
        inputs, outputs = call.watched, call.outputs
        if not inputs or not outputs:
            raise TypeError(f"the Jacobian of {call.name} needs at least one argument and one result that hold numbers")
        complex_in, complex_out = (any(value.dtype.kind == "c" for value in side) for side in (inputs, outputs))
        if complex_in and complex_out:
            raise TypeError(
                f"the Jacobian of {call.name}, from complex to complex values, is not one matrix; "
                "return the real and imaginary parts, or use jvp"
            )
        count_in, count_out = (sum(math.prod(value.shape) for value in side) for side in (inputs, outputs))
        if complex_out or (not complex_in and isinstance(count_in + count_out, int) and 2 * count_in < count_out):
            images = call.forward_mode(lambda segment: _along_basis(segment, inputs))
            columns = _blocks(call.tangents(images, (count_in,)), inputs)
            rows = [[*map(_to_back, row, [x.ndim for x in inputs])] for row in zip(*columns, strict=True)]
        elif len(outputs) == 1 and not outputs[0].ndim and is_inexact(outputs[0].dtype):
            rows = [call.segment.pull([filled(1, outputs[0])])[0]]
        else:
            rows = _blocks(_along_basis(call.segment, outputs), outputs)
        nests = [unflatten(call.input_structure, map(wrap_array, row)) for row in rows]
        blocks = unflatten(call.result_structure, nests)
        return numpy_if_no_tensor((blocks, call.aux) if has_aux else blocks, args, kwargs)

    return matrix


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the second derivatives of `f`: the Jacobian of its Jacobian."""
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)
