"""Schedules that swing between two rates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tensorlite.optim.lr_scheduler.base import LRScheduler, one_of, per_group, positive
from tensorlite.optim.optimizer import Optimizer

Numbers = float | Sequence[float]
"""One number for all groups, or one for each."""


def _cosine(done: float) -> float:
    """Fall smoothly from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2


def _between(starts: Sequence[float], ends: Sequence[float], done: float) -> list[float]:
    return [(1 - done) * start + done * end for start, end in zip(starts, ends, strict=True)]


def _set_momenta(optimizer: Optimizer, momenta: Sequence[float]) -> None:
    if not {"betas", "momentum"} & optimizer.defaults.keys():
        raise ValueError(f"{type(optimizer).__name__} has no momentum to cycle; pass cycle_momentum=False")
    for group, momentum in zip(optimizer.param_groups, momenta, strict=False):
        if "betas" in group:
            group["betas"] = float(momentum), float(group["betas"][1])
        else:
            was_off, group["momentum"] = not group["momentum"], float(momentum)
            if was_off:
                optimizer._make_state(group)


class CosineAnnealingLR(LRScheduler):
    """Half a cosine wave from the initial rate down to `eta_min` in `T_max` steps. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max = positive("T_max", T_max)
        self.eta_min = eta_min
        self._resumed_at = last_epoch + 1 if last_epoch >= 0 else None
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, floor = self.last_epoch, self.eta_min
        if step == 0:
            return self.get_last_lr()
        height, before = _cosine(step / self.T_max), _cosine((step - 1) / self.T_max)
        if before == 0 or step == self._resumed_at:
            return [floor + (base - floor) * height for base in self.base_lrs]
        # Going on from the current rates keeps what another scheduler has done to them.
        return [floor + (rate - floor) * height / before for rate in self.get_last_lr()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays to `eta_min`, one after another. The first takes `T_0` steps, and each `T_mult` times the last."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not T_mult >= 1:
            raise ValueError(f"T_mult must be at least 1, but is {T_mult}")
        self.T_0 = positive("T_0", T_0)
        self.T_mult = T_mult
        self.eta_min = eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one, or to `epoch`, which may have a fraction."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else math.floor(epoch)
        self._set_rates(self._rates_at(self.last_epoch if epoch is None else epoch))

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, position: float) -> list[float]:
        period = self.T_0
        while position >= period and self.T_mult > 1:
            position, period = position - period, period * self.T_mult
        height = _cosine(position % period / period)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CyclicLR(LRScheduler):
    """A zigzag between `base_lr` and `max_lr` (Smith, 2017), while the momentum moves the other way."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: Numbers,
        max_lr: Numbers,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: Numbers = 0.8,
        max_momentum: Numbers = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self.max_lrs = per_group(optimizer, "max_lr", max_lr)
        self.step_size_up = positive("step_size_up", step_size_up)
        self.step_size_down = step_size_up if step_size_down is None else step_size_down
        self.mode = one_of("mode", mode, "triangular", "triangular2", "exp_range")
        self.gamma = gamma
        self.scale_fn = scale_fn
        self.scale_mode = one_of("scale_mode", scale_mode, "cycle", "iterations")
        self.cycle_momentum = cycle_momentum
        self.base_momentums = per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = per_group(optimizer, "max_momentum", max_momentum)
        for group, rate in zip(optimizer.param_groups, per_group(optimizer, "base_lr", base_lr), strict=True):
            group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        cycle, at = divmod(self.last_epoch, self.step_size_up + self.step_size_down)
        past_peak = at - self.step_size_up
        height = 1 - past_peak / self.step_size_down if past_peak > 0 else at / self.step_size_up
        if self.scale_fn:
            height *= self.scale_fn(cycle + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycle if self.mode == "triangular2" else self.gamma**self.last_epoch
        if self.cycle_momentum:
            _set_momenta(self.optimizer, _between(self.max_momentums, self.base_momentums, height))
        return _between(self.base_lrs, self.max_lrs, height)


class OneCycleLR(LRScheduler):
    """A warm-up to `max_lr` and a decay to far below the start (Smith and Topin, 2017). Step it after each batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Numbers,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Numbers = 0.85,
        max_momentum: Numbers = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        if not 0 <= pct_start <= 1:
            raise ValueError(f"pct_start must be between 0 and 1, but is {pct_start}")
        self.total_steps = positive("total_steps", total_steps)
        self.anneal_strategy = one_of("anneal_strategy", anneal_strategy, "cos", "linear")
        self.cycle_momentum = cycle_momentum

        peak = per_group(optimizer, "max_lr", max_lr)
        first = [rate / div_factor for rate in peak]
        last = [rate / final_div_factor for rate in first]
        low = per_group(optimizer, "base_momentum", base_momentum)
        high = per_group(optimizer, "max_momentum", max_momentum)
        rise = pct_start * total_steps - 1
        self.corners = [(0.0, first, high), (rise, peak, low), (total_steps - 1, last, high)]
        """The steps at which the phases begin and end, with the rates and momenta there."""
        if three_phase:
            self.corners.insert(2, (2 * rise, first, high))
        for group, rate in zip(optimizer.param_groups, first, strict=True):
            group["initial_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step = self.last_epoch
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR was stepped {step} times, but its total_steps is {self.total_steps}")
        phase = next((at for at in range(1, len(self.corners)) if step <= self.corners[at][0]), -1)
        (start, rates, momenta), (end, end_rates, end_momenta) = self.corners[phase - 1], self.corners[phase]
        done = min(1, (step - start) / (end - start)) if end > start else 1
        if self.anneal_strategy == "cos":
            done = 1 - _cosine(done)
        if self.cycle_momentum:
            _set_momenta(self.optimizer, _between(momenta, end_momenta, done))
        return _between(rates, end_rates, done)
