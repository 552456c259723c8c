"""Losses as layers. Each calls the function of `nn.functional` that its docstring names."""

from __future__ import annotations

from dataclasses import KW_ONLY

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn.layer import Layer, settings


@settings
class _Loss(Layer):
    _: KW_ONLY
    reduction: str = "mean"


@settings
class _WeightedLoss(_Loss):
    weight: ArrayLike = None

    def __post_init__(self) -> None:
        self.register_buffer("weight", self.weight)


class MSELoss(_Loss):
    """`mse_loss`, the squared error."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.mse_loss(input, target, reduction=self.reduction)


class L1Loss(_Loss):
    """`l1_loss`, the absolute error."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.l1_loss(input, target, reduction=self.reduction)


@settings
class SmoothL1Loss(_Loss):
    """`smooth_l1_loss`, the absolute error rounded off within `beta` of 0."""

    _: KW_ONLY
    beta: float = 1.0

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.smooth_l1_loss(input, target, reduction=self.reduction, beta=self.beta)


@settings
class HuberLoss(Layer):
    """`huber_loss`, half the squared error up to `delta` and linear beyond."""

    reduction: str = "mean"
    delta: float = 1.0

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.huber_loss(input, target, self.reduction, self.delta)


@settings
class KLDivLoss(_Loss):
    """`kl_div`, the Kullback-Leibler divergence from log probabilities."""

    _: KW_ONLY
    log_target: bool = False

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.kl_div(input, target, reduction=self.reduction, log_target=self.log_target)


class BCELoss(_WeightedLoss):
    """`binary_cross_entropy`, of probabilities."""

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.binary_cross_entropy(input, target, self.weight, reduction=self.reduction)


@settings
class BCEWithLogitsLoss(_WeightedLoss):
    """`binary_cross_entropy_with_logits`."""

    _: KW_ONLY
    pos_weight: ArrayLike = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.register_buffer("pos_weight", self.pos_weight)

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.binary_cross_entropy_with_logits(
            input, target, self.weight, reduction=self.reduction, pos_weight=self.pos_weight
        )


@settings
class NLLLoss(_WeightedLoss):
    """`nll_loss`, of log probabilities and labels."""

    _: KW_ONLY
    ignore_index: int = -100

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.nll_loss(input, target, self.weight, ignore_index=self.ignore_index, reduction=self.reduction)


@settings
class CrossEntropyLoss(_WeightedLoss):
    """`cross_entropy`, of logits and either labels or probabilities."""

    _: KW_ONLY
    ignore_index: int = -100
    label_smoothing: float = 0.0

    def forward(self, input: ArrayLike, target: ArrayLike) -> Tensor:
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
