"""Schedules that multiply the rate. All but `LambdaLR` act on the current rate, so several can be chained."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tensorlite.optim.lr_scheduler.base import LRScheduler, per_group, positive
from tensorlite.optim.optimizer import Optimizer

Factor = Callable[[int], float]


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`. Each group may have a function of its own."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1) -> None:
        self.lr_lambdas = per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Multiply the rate by `lr_lambda(step)` at each step."""

    def get_lr(self) -> list[float]:
        pairs = zip(self.get_last_lr(), self.lr_lambdas, strict=False)
        return [rate * factor(self.last_epoch) if self.last_epoch else rate for rate, factor in pairs]


class _Scaling(LRScheduler):
    """A schedule that multiplies the current rates by `_change(step)`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int) -> None:
        self._resumed_at = last_epoch + 1 if last_epoch >= 0 else None
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        # The optimizer that a schedule resumes with already has that step's rates.
        change = 1 if self.last_epoch == self._resumed_at else self._change(self.last_epoch)
        return [rate * change for rate in self.get_last_lr()]

    def _change(self, step: int) -> float:
        raise NotImplementedError


class StepLR(_Scaling):
    """Multiply the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size = positive("step_size", step_size)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1


class ExponentialLR(StepLR):
    """Multiply the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Scaling):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones = list(milestones)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones.count(step)


class _Curve(_Scaling):
    """A schedule whose changes add up to `_factor(step)`, which is constant from `total_iters` on."""

    total_iters: int

    def _change(self, step: int) -> float:
        if step > self.total_iters:
            return 1
        before = self._factor(step - 1) if step else 1
        return self._factor(step) / before

    def _factor(self, step: int) -> float:
        raise NotImplementedError


class ConstantLR(_Curve):
    """The rate times `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self.factor = positive("factor", factor)
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1


class LinearLR(_Curve):
    """A warm-up or decay: the factor on the rate goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not end_factor >= 0:
            raise ValueError(f"end_factor must not be negative, but is {end_factor}")
        self.start_factor = positive("start_factor", start_factor)
        self.end_factor = end_factor
        self.total_iters = total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        done = step / self.total_iters if self.total_iters else 1
        return (1 - done) * self.start_factor + done * self.end_factor


class PolynomialLR(_Curve):
    """The rate times `(1 - step / total_iters) ** power`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters = positive("total_iters", total_iters)
        self.power = power
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return (1 - step / self.total_iters) ** self.power
