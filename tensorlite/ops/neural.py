"""Activations, the affine map and losses, with PyTorch's names and defaults."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.shortcuts import apply_unary
from tensorlite.core.sizes import same
from tensorlite.handle.convert import as_value
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.creation import as_tensor, asarray
from tensorlite.ops.elementwise import exp
from tensorlite.ops.selection import take_along_axis, where
from tensorlite.ops.shapes import moveaxis
from tensorlite.primitives import pointwise, reductions


def _floating(input: ArrayLike) -> Tensor:
    input = as_tensor(input)
    return input if is_inexact(input.dtype) else input.astype(float)


def relu(input: ArrayLike) -> Tensor:
    """Return `maximum(input, 0)`, with a slope of 0 at 0."""
    return wrap(apply_unary(pointwise.relu, as_value(input)))


def sigmoid(input: ArrayLike) -> Tensor:
    """Return `1 / (1 + exp(-input))`."""
    return wrap(pointwise.sigmoid(value_of(_floating(input))))


@implements()
def log_softmax(input: ArrayLike, axis: int = -1) -> Tensor:
    """Return the logarithm of `softmax`, without overflow."""
    value = value_of(_floating(input))
    return wrap(reductions.log_softmax(value, axis=normalize_axis_index(axis, value.ndim)))


@implements()
def softmax(input: ArrayLike, axis: int = -1) -> Tensor:
    """Return `exp(input)`, scaled to sum to 1 along `axis`."""
    return exp(log_softmax(input, axis))


def linear(input: ArrayLike, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`, in the dtype of `weight`."""
    input = input if isinstance(input, Tensor) else asarray(input, device=weight.device)
    if not same(input.shape[-1:], weight.shape[-1:]):
        raise ValueError(f"linear with a weight of shape {weight.shape} cannot take an input of shape {input.shape}")
    product = (input if input.dtype == weight.dtype else input.astype(weight.dtype)) @ weight.T
    return product if bias is None else product + bias


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Return the cross entropy between logits and labels.

    Args:
        input: Logits of shape `(classes,)` or `(batch, classes, ...)`.
        target: Integer labels, without the class axis, or probabilities with the shape of `input`.
        weight: A weight for each class.
        ignore_index: A label that counts for nothing, neither in the sum nor in the mean's divisor.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of each target that is spread evenly over the classes.
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is between 0 and 1, not {label_smoothing}")
    input = _floating(input)
    target = target if isinstance(target, Tensor) else asarray(target, device=input.device)
    soft = is_inexact(target.dtype)
    if input.ndim == 0 or not same(target.shape, input.shape if soft else input.shape[:-1][:1] + input.shape[2:]):
        raise ValueError(
            f"cross_entropy of logits {input.shape} needs integer labels without the class axis, or probabilities "
            f"of the same shape, not {target.dtype}{target.shape}"
        )
    scores = log_softmax(moveaxis(input, 1, -1) if input.ndim > 2 else input)
    classes = scores.shape[-1]
    if weight is not None:
        weight = asarray(weight, scores.dtype, device=input.device)
        if not same(weight.shape, (classes,)):
            raise ValueError(f"cross_entropy of logits {input.shape} needs a weight per class, not {weight.shape}")
        scores = scores * weight

    if soft:
        target = (moveaxis(target, 1, -1) if input.ndim > 2 else target).astype(scores.dtype, copy=False)
        likelihood = (scores * target).sum(-1)
    else:
        target = target.astype(np.intp, copy=False)
        counted = target != ignore_index
        kept = value_of(where(counted, target, 0))
        labels = wrap(pointwise.bounded(kept, low=0, high=classes - 1, what="cross_entropy's label"))
        likelihood = take_along_axis(scores, labels[..., None])[..., 0]
    if label_smoothing:
        likelihood = (1 - label_smoothing) * likelihood + label_smoothing * scores.mean(-1)
    losses = -likelihood if soft else where(counted, -likelihood, 0)

    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    if soft:
        return losses.mean()
    return losses.sum() / (counted if weight is None else where(counted, weight[labels], 0)).sum(dtype=losses.dtype)
