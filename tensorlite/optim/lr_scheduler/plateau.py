"""The schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensorlite.core.modes import no_grad
from tensorlite.handle.tensor import ArrayLike
from tensorlite.optim.lr_scheduler.base import LRScheduler, checked, one_of, per_group
from tensorlite.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` once a metric has failed to improve for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if not 0 <= factor < 1:
            raise ValueError(f"factor must be at least 0 and below 1, but is {factor}")
        self.optimizer = checked(optimizer)
        self.mode = one_of("mode", mode, "min", "max")
        self.factor = factor
        self.patience = patience
        self.threshold = threshold
        self.threshold_mode = one_of("threshold_mode", threshold_mode, "rel", "abs")
        self.cooldown = cooldown
        self.min_lrs = per_group(optimizer, "min_lr", min_lr)
        self.eps = eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    @no_grad()
    def step(self, metrics: ArrayLike) -> None:  # type: ignore[override]
        """Note the latest value of the metric, such as the validation loss."""
        value = float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            rates = zip(self.get_last_lr(), self.min_lrs, strict=False)
            self._set_rates([self._reduced(rate, floor) for rate, floor in rates])

    def _improves(self, value: float) -> bool:
        sign = 1 if self.mode == "max" else -1
        if self.threshold_mode == "abs":
            return sign * value > sign * self.best + self.threshold
        return sign * value > sign * self.best * (1 + sign * self.threshold)

    def _reduced(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate
