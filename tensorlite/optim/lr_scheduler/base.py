"""What all schedulers share, and the two that combine others."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from tensorlite.optim.optimizer import Optimizer


class LRScheduler:
    """The base of schedulers. A subclass sets its attributes, calls `super().__init__`, and defines `get_lr`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume from last_epoch, load the optimizer's state_dict first: it has 'initial_lr'")
            group.setdefault("initial_lr", float(group["lr"]))
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """Return each group's rate for the step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr()")

    def get_last_lr(self) -> list[float]:
        """Return the rate that each group has now."""
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move on by one step or epoch. Call it after the optimizer's step, and outside `jit`."""
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def __repr__(self) -> str:
        rates = ", ".join(f"{rate:.4g}" for rate in self.get_last_lr())
        return f"<{type(self).__name__} with lr {rates}>"

    def _set_rates(self, rates: Sequence[float]) -> None:
        # A group that was added after the scheduler has no rate here, and keeps its own.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = float(rate)

    def _restart(self) -> None:
        """Take the schedule's first step again, from the rates that the groups have."""
        self.last_epoch = -1
        self.step()

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the attributes, without the optimizer and any functions."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer" and not _is_code(value)}
        return copy.deepcopy(state)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`. The current rates are part of the optimizer's."""
        self._check_fit(state_dict)
        vars(self).update(copy.deepcopy(dict(state_dict)))

    def _check_fit(self, state_dict: Mapping[str, Any]) -> None:
        if wrong := state_dict.keys() ^ self.state_dict().keys():
            raise ValueError(f"the state_dict does not fit this {type(self).__name__}: they differ in {sorted(wrong)}")


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers:
            raise ValueError(f"{type(self).__name__} needs at least one scheduler")
        self.optimizer = checked(optimizer or schedulers[0].optimizer)
        self.schedulers = list(schedulers)
        for scheduler in schedulers:
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"the schedulers of a {type(self).__name__} must all belong to its optimizer")
            if not hasattr(scheduler, "base_lrs"):
                raise ValueError(f"{type(scheduler).__name__} needs a metric at each step, so call it by itself")
        self.base_lrs = schedulers[0].base_lrs

    def state_dict(self) -> dict[str, Any]:
        own = {name: copy.copy(value) for name, value in vars(self).items() if name != "optimizer"}
        return own | {"schedulers": [scheduler.state_dict() for scheduler in self.schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._check_fit(state_dict)
        for scheduler, state in zip(self.schedulers, state_dict["schedulers"], strict=True):
            scheduler.load_state_dict(state)
        vars(self).update({name: copy.copy(value) for name, value in state_dict.items() if name != "schedulers"})

    def _check_fit(self, state_dict: Mapping[str, Any]) -> None:
        super()._check_fit(state_dict)
        if (count := len(state_dict["schedulers"])) != len(self.schedulers):
            raise ValueError(f"the state_dict has {count} schedulers, not {len(self.schedulers)}")
        for scheduler, state in zip(self.schedulers, state_dict["schedulers"], strict=True):
            scheduler._check_fit(state)


class SequentialLR(_Combination):
    """Schedulers that take over from one another at the `milestones`, as a decay does from a warm-up."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1 or list(milestones) != sorted(milestones):
            raise ValueError(f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, in rising order")
        self.milestones = list(milestones)
        self.last_epoch = -1
        for _ in range(last_epoch + 2):
            self.step()

    def step(self) -> None:
        self.last_epoch += 1
        scheduler = self.schedulers[bisect_right(self.milestones, self.last_epoch)]
        if self.last_epoch in (0, *self.milestones):
            self._set_rates(self.base_lrs)
            scheduler._restart()
        else:
            scheduler.step()


class ChainedScheduler(_Combination):
    """Schedulers that all act at every step, each on the rates that the one before has left."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def step(self) -> None:
        for scheduler in self.schedulers:
            scheduler.step()

    def _restart(self) -> None:
        for scheduler in self.schedulers:
            scheduler._restart()


def checked(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"a scheduler takes an Optimizer, not {type(optimizer).__name__}")
    return optimizer


def per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    """Return a setting for each group, given one for all or a list."""
    count = len(checked(optimizer).param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} parameter groups")
    return values


def positive(name: str, value: Any) -> Any:
    if not value > 0:
        raise ValueError(f"{name} must be above 0, but is {value}")
    return value


def one_of(name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _is_code(value: Any) -> bool:
    return callable(value) or (isinstance(value, list | tuple) and any(map(callable, value)))
