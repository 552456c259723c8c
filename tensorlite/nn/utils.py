"""Clipping gradients, and all of a model's parameters as one vector."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from operator import add

import numpy as np

from tensorlite.core.modes import no_grad
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import asarray
from tensorlite.ops.creation import zeros
from tensorlite.ops.elementwise import isfinite, minimum
from tensorlite.ops.joining import concatenate

__all__ = ["clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "vector_to_parameters"]
__dir__ = __all__.copy


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    distinct = {id(parameter): parameter for parameter in listed}
    return [parameter.grad for parameter in distinct.values() if parameter.grad is not None]


def _magnitudes(gradient: Tensor) -> Tensor:
    """Return absolute values in float32 or wider, since the squares of half-precision ones overflow."""
    return abs(gradient if gradient.itemsize >= 4 else gradient.astype(np.float32))


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`, and return the norm they had."""
    order = float(norm_type)
    if not order > 0:
        raise ValueError(f"norm_type is positive, or inf, not {norm_type}")
    gradients = [gradient for gradient in _gradients(parameters) if gradient.size]
    if not gradients:
        return zeros((), np.float32)
    if order == math.inf:
        norm = asarray([_magnitudes(gradient).max() for gradient in gradients]).max()
    else:
        norm = reduce(add, [(_magnitudes(gradient) ** order).sum() for gradient in gradients]) ** (1 / order)
    if error_if_nonfinite and not isfinite(norm):
        raise RuntimeError(f"the norm of the gradients is {norm.item()}, so they cannot be clipped")
    scale = minimum(max_norm / (norm + 1e-6), 1)
    for gradient in gradients:
        gradient[...] = gradient * scale
    return norm


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit every element of the gradients, in place, to the range from `-clip_value` to `clip_value`."""
    for gradient in _gradients(parameters):
        gradient[...] = gradient.clip(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """Return the elements of all the parameters along one axis."""
    return concatenate([parameter.ravel() for parameter in parameters])


@no_grad()
def vector_to_parameters(vec: ArrayLike, parameters: Iterable[Tensor]) -> None:
    """Copy a vector, as `parameters_to_vector` lays it out, into the parameters."""
    vector, targets = asarray(vec), list(parameters)
    total = sum(target.size for target in targets)
    if vector.shape != (total,):
        raise ValueError(f"the parameters need a vector of shape {(total,)}, not {vector.shape}")
    start = 0
    for target in targets:
        target[...] = vector[start : start + target.size].reshape(target.shape)
        start += target.size
