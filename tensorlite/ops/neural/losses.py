"""Losses, in float32 or wider. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import warnings

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.sizes import broadcast_shapes, same
from tensorlite.core.value import PRIMITIVES as xp
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.elementwise import ceil, exp, floor, log, log1p, maximum
from tensorlite.ops.fusion import fuses
from tensorlite.ops.neural.activations import log_softmax
from tensorlite.ops.neural.arguments import beside, in_dtype, in_range, shaped, widened
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import moveaxis


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is 'mean', 'sum' or 'none', not {reduction!r}")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _weighted(losses: Tensor, weight: ArrayLike) -> Tensor:
    return losses if weight is None else losses * beside(weight, losses, losses.dtype)


# Regression


def _pair(input: ArrayLike, target: ArrayLike, caller: str) -> tuple[Tensor, Tensor]:
    input = widened(beside(input, target))
    target = beside(target, input, input.dtype)
    if not same(input.shape, target.shape):
        broadcast_shapes(input.shape, target.shape)
        warnings.warn(
            f"{caller} broadcasts an input of shape {input.shape} against a target of shape {target.shape}, "
            "which is seldom what is meant; give them the same shape",
            stacklevel=3,
        )
    return input, target


@fuses
def _power_loss(input: Tensor, target: Tensor, squared: bool, weight: ArrayLike, reduction: str) -> Tensor:
    errors = input - target
    losses = errors * errors if squared else abs(errors)
    if weight is None:
        return _reduced(losses, reduction)
    weight = shaped(weight, losses, losses.shape, "the weight")
    return (losses * weight).sum() / weight.sum() if reduction == "mean" else _reduced(losses * weight, reduction)


def mse_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None) -> Tensor:
    """Return the squared error. With a `weight` for each element, the mean is divided by their sum."""
    return _power_loss(*_pair(input, target, "mse_loss"), True, weight, reduction)


def l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", weight: ArrayLike = None) -> Tensor:
    """Return the absolute error. With a `weight` for each element, the mean is divided by their sum."""
    return _power_loss(*_pair(input, target, "l1_loss"), False, weight, reduction)


@fuses
def _huber(input: Tensor, target: Tensor, delta: float, unit_slope: bool, reduction: str) -> Tensor:
    errors = input - target
    sizes = abs(errors)
    near = sizes < delta
    capped = where(near, errors, 0)
    losses = where(near, 0.5 * capped * capped, delta * (sizes - 0.5 * delta))
    return _reduced(losses / delta if unit_slope else losses, reduction)


def huber_loss(input: ArrayLike, target: ArrayLike, reduction: str = "mean", delta: float = 1.0) -> Tensor:
    """Return half the squared error up to `delta`, and beyond that a line with the same slope."""
    if delta <= 0:
        raise ValueError(f"huber_loss needs a positive delta, not {delta}")
    return _huber(*_pair(input, target, "huber_loss"), delta, False, reduction)


def smooth_l1_loss(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """Return the absolute error, rounded off within `beta` of 0."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss needs a beta that is not negative, not {beta}")
    pair = _pair(input, target, "smooth_l1_loss")
    return _huber(*pair, beta, True, reduction) if beta else _power_loss(*pair, False, None, reduction)


# Two classes


def _clamped_log(logs: Tensor, impossible: Tensor) -> Tensor:
    return where(impossible, -100, maximum(logs, -100))


@fuses
def _of_probabilities(p: Tensor, target: Tensor, weight: ArrayLike, reduction: str) -> Tensor:
    for name, x in (("input", p), ("target", target)):
        outwards = where(x < 0, floor(x), where(x > 1, ceil(x), 0)).clip(-1e9, 1e9).astype(np.intp)
        in_range(outwards, 2, f"binary_cross_entropy takes probabilities, but rounded outwards its {name}")
    never, always = p == 0, p == 1
    log_yes, log_no = _clamped_log(log(where(never, 1, p)), never), _clamped_log(log1p(-where(always, 0, p)), always)
    return _reduced(_weighted((target - 1) * log_no - target * log_yes, weight), reduction)


def binary_cross_entropy(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, reduction: str = "mean"
) -> Tensor:
    """Return the cross entropy between probabilities, in which no logarithm goes below -100."""
    p = widened(beside(input, target))
    return _of_probabilities(p, shaped(target, p, p.shape, "binary_cross_entropy's target"), weight, reduction)


@fuses
def _of_logits(x: Tensor, target: Tensor, weight: ArrayLike, pos_weight: ArrayLike, reduction: str) -> Tensor:
    positive = x > 0
    shared = log1p(exp(where(positive, -x, x)))  # Of the two logarithms.
    log_yes, log_no = where(positive, 0, x) - shared, where(positive, -x, 0) - shared
    return _reduced(_weighted((target - 1) * log_no - _weighted(target, pos_weight) * log_yes, weight), reduction)


def binary_cross_entropy_with_logits(
    input: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike = None,
    *,
    reduction: str = "mean",
    pos_weight: ArrayLike = None,
) -> Tensor:
    """Return `binary_cross_entropy` of `sigmoid(input)`, without overflow. `pos_weight` scales the positive part."""
    x = widened(beside(input, target))
    target = shaped(target, x, x.shape, "binary_cross_entropy_with_logits's target")
    return _of_logits(x, target, weight, pos_weight, reduction)


# Many classes


def kl_div(input: ArrayLike, target: ArrayLike, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """Return `target * (log(target) - input)`, for log probabilities `input`.

    The reduction "batchmean", a sum divided by the first axis's length, gives the divergence itself.
    """
    x = widened(beside(input, target))
    return _divergence(x, beside(target, x, x.dtype), log_target, reduction)


@fuses
def _divergence(x: Tensor, target: Tensor, log_target: bool, reduction: str) -> Tensor:
    chances, logs = (exp(target), target) if log_target else (target, log(where(target == 0, 1, target)))
    losses = chances * (logs - x)
    if reduction == "batchmean":
        return losses.sum() / (x.shape[0] if x.ndim else 1)
    return _reduced(losses, reduction)


def nll_loss(
    input: ArrayLike, target: ArrayLike, weight: ArrayLike = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Return the negated log probability at each label. The arguments are those of `cross_entropy`."""
    scores, target = _classes_last(input, target, "nll_loss", probabilities=False)
    return _at_labels(scores, target, weight, ignore_index, reduction, 0.0, "nll_loss")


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
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"label_smoothing is between 0 and 1, not {label_smoothing}")
    logits, target = _classes_last(input, target, "cross_entropy", probabilities=True)
    return _cross_entropy(logits, target, weight, ignore_index, reduction, label_smoothing)


@fuses
def _cross_entropy(
    logits: Tensor, target: Tensor, weight: ArrayLike, ignore_index: int, reduction: str, label_smoothing: float
) -> Tensor:
    scores = log_softmax(logits)
    if not is_inexact(target.dtype):
        return _at_labels(scores, target, weight, ignore_index, reduction, label_smoothing, "cross_entropy")
    if weight is not None:
        scores = scores * shaped(weight, scores, scores.shape[-1:], "cross_entropy's weight per class")
    likelihood = (scores * beside(target, scores, scores.dtype)).sum(-1)
    return _reduced(-_smoothed(likelihood, scores, label_smoothing), reduction)


def _classes_last(input: ArrayLike, target: ArrayLike, caller: str, probabilities: bool) -> tuple[Tensor, Tensor]:
    input = widened(beside(input, target))
    target = beside(target, input)
    soft = is_inexact(target.dtype)
    expected = input.shape if soft else input.shape[:-1][:1] + input.shape[2:]
    if input.ndim == 0 or not same(target.shape, expected) or (soft and not probabilities):
        alternative = ", or probabilities of the same shape" if probabilities else ""
        raise ValueError(
            f"{caller} of an input {input.shape} needs integer labels without the class axis{alternative}, "
            f"not {target.dtype}{target.shape}"
        )
    if input.ndim > 2:
        return moveaxis(input, 1, -1), moveaxis(target, 1, -1) if soft else target
    return input, target


def _smoothed(likelihood: Tensor, scores: Tensor, smoothing: float) -> Tensor:
    return (1 - smoothing) * likelihood + smoothing * scores.mean(-1) if smoothing else likelihood


def _at_labels(
    scores: Tensor, target: Tensor, weight: ArrayLike, ignored: int, reduction: str, smoothing: float, caller: str
) -> Tensor:
    if weight is not None:
        weight = shaped(weight, scores, scores.shape[-1:], f"{caller}'s weight per class")
        scores = scores * weight
    # Nearly every training step comes through here, so it calls primitives, which are quicker.
    values, given = value_of(scores), value_of(in_dtype(target, np.dtype(np.intp)))
    counted = xp.not_equal(given, ignored)
    labels = xp.bounded(given * counted, low=0, high=scores.shape[-1] - 1, what=f"{caller}'s label")
    lines = [xp.iota(labels, size=size) for size in labels.shape]
    lines[:-1] = [
        xp.reshape(line, shape=(*line.shape, *(1,) * (len(lines) - at))) for at, line in enumerate(lines[:-1], 1)
    ]
    likelihood = xp.gather(values, *lines, labels)
    if smoothing:
        likelihood = value_of(_smoothed(wrap(likelihood), scores, smoothing))
    losses = xp.where(counted, -likelihood, 0)
    if reduction != "mean":
        return _reduced(wrap(losses), reduction)
    counts = (
        xp.cast(counted, dtype=losses.dtype)
        if weight is None
        else xp.where(counted, xp.gather(value_of(weight), labels), 0)
    )
    every = {"axes": tuple(range(losses.ndim)), "keepdims": False}
    return wrap(apply_unary(xp.sum, losses, every) / apply_unary(xp.sum, counts, every))
