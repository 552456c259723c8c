"""What all optimizers share: parameter groups, state, checkpoints and the step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count
from typing import Any, TypeVar

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.modes import TAPED, current, no_grad, restores_mode
from tensorlite.core.nests import map_leaves
from tensorlite.core.profiler import active_profiler
from tensorlite.core.tape import can_flow
from tensorlite.handle.memory import is_leaf, is_scalar, root_of, value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.conversion import array
from tensorlite.ops.creation import zeros
from tensorlite.optim.fusing import FusedRule
from tensorlite.optim.groups import Group

Settings = Mapping[str, Any]
State = dict[str, Any]
F = TypeVar("F", bound=Callable[..., None])


def pure(update: F) -> F:
    """Declare that a rule depends on its arguments alone, so that eager steps may record it once and fuse it."""
    vars(update)["is_pure"] = True
    return update


class Optimizer:
    """The base of optimizers. A subclass defines `initial_state` and `update`, or the whole `step`.

    All state is Tensors that exist before the first step, so that `jit` can compile that step too.
    """

    def __init__(self, params: Iterable[Tensor] | Iterable[Settings], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor) or callable(params):
            raise TypeError("an optimizer takes an iterable of Tensors, such as [w] or model.parameters()")
        given = _in_order(params)
        if not given:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = defaultdict(dict)
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Settings) -> None:
        """Add the Tensors under "params", with the group's other entries in place of the defaults."""
        params = _in_order(param_group["params"])
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only update Tensors, not {type(param).__name__}")
            if can_flow(value_of(param).node) and not is_leaf(param):
                raise ValueError("an optimizer can only update leaves, and got a Tensor computed from one")
        known = {id(param) for each in self.param_groups for param in each["params"]}
        if len(known | set(map(id, params))) < len(known) + len(params):
            raise ValueError("a parameter appears more than once in the optimizer")
        settings = {**self.defaults, **param_group, "params": params}
        self.check_settings(settings)
        self.param_groups.append(Group(settings))
        self._make_state(settings)

    def _make_state(self, group: Settings) -> None:
        """Add whatever state a group's settings call for and its parameters lack."""
        params = [param for param in group["params"] if param.requires_grad]
        self.state.update({param: self.initial_state(param, group) | self.state[param] for param in params})
        _share_counts([self.state[param] for param in params if "step" in self.state[param]])

    def _follow_switches(self) -> None:
        """Add the state that settings such as `amsgrad` call for, if they were turned on after it was made."""
        for group in self.param_groups:
            if group.switched:
                for param in group["params"]:
                    if state := self.state.get(param):
                        state.update(self.initial_state(param, group.for_rules()) | state)
                group.switched = False

    def check_settings(self, group: Settings) -> None:
        """Raise a ValueError if a new group's settings make no sense."""
        if isinstance(rate := group.get("lr"), str):  # Which is what YAML makes of 1e-3.
            raise TypeError(f"lr must be a number, not the string {rate!r}")
        for name in self.defaults:
            if isinstance(group[name], int | float) and not group[name] >= 0:
                raise ValueError(f"{name} must not be negative, but is {group[name]}")

    def initial_state(self, param: Tensor, group: Settings) -> State:
        """Return a parameter's state before its first step. A 0-d entry "step" is raised by 1 before each update."""
        return {}

    def update(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        """Change a parameter and its state in place. Under `jit`, a setting that changes is a float64 Tensor."""
        raise NotImplementedError(f"{type(self).__name__} does not define update()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, by dropping them or by filling them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad[...] = 0

    @restores_mode
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update every parameter that has a gradient. A `closure` is called first, and its result returned."""
        with TAPED:
            loss = closure() if closure else None
        with no_grad():
            self._follow_switches()
            for group in self.param_groups:
                settings = group.for_rules()
                params = [param for param in settings["params"] if param.grad is not None]
                states = [self._state(param, settings) for param in params]
                _count_step([state for state in states if "step" in state])
                update = self._updater(group, settings)
                for param, state in zip(params, states, strict=True):
                    update(param, param.grad, state)
        return loss

    def _updater(self, group: Group, settings: Settings) -> Callable[[Tensor, Any, State], None]:
        def rule(param: Tensor, grad: Tensor, state: State, settings: Settings) -> None:
            self.update(param, -grad if settings.get("maximize") else grad, state, settings)

        if current().recorder is not None or active_profiler() or not getattr(self.update, "is_pure", False):
            return lambda param, grad, state: rule(param, grad, state, settings)
        return FusedRule(rule, type(self), {name: settings[name] for name in self.defaults}, group.changing())

    def _state(self, param: Tensor, group: Settings) -> State:
        """Return a parameter's state, which follows it when it is unfrozen, moved or cast."""
        state = self.state.setdefault(param, {})
        if not state:
            state.update(self.initial_state(param, group))
        value = value_of(param)
        device, dtype = value.device, value.data.dtype
        for name, held in state.items():
            if isinstance(held, Tensor):
                whole = root_of(held)._value  # Which is quicker to ask than a view, such as the count of steps.
                if whole.device is device and (name == "step" or whole.data.dtype is dtype):
                    continue
                wanted = dtype if held.dtype != dtype and _has_dtype_of_param(name, held) else held.dtype
                if held.device is not device or held.dtype != wanted:
                    state[name] = held.to(device).to(wanted)
        return state

    def _settle_for_jit(self) -> None:
        """Do ahead of a recording what `step` would do to the state after an unfreeze, a move or a cast."""
        for group in self.param_groups:
            for param in group["params"]:
                if param.requires_grad:
                    self._state(param, group)

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of the state and the settings, in which each parameter is known by its position."""
        self._follow_switches()
        params = [param for group in self.param_groups for param in group["params"]]
        states = {at: map_leaves(_copy, self.state[param]) for at, param in enumerate(params) if self.state.get(param)}
        position = count()
        groups = [{**group, "params": [next(position) for _ in group["params"]]} for group in self.param_groups]
        return {"state": states, "param_groups": groups}

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the state and the settings from a `state_dict`. One that does not fit raises, and changes nothing."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError("an optimizer's state_dict has the keys 'state' and 'param_groups', and this does not")
        saved_groups = state_dict["param_groups"]
        ours, theirs = ([len(group["params"]) for group in groups] for groups in (self.param_groups, saved_groups))
        if ours != theirs:
            raise ValueError(f"the state_dict has groups of {theirs} parameters, and the optimizer of {ours}")

        faults, states = [], {}
        for group, saved_group in zip(self.param_groups, saved_groups, strict=True):
            faults += [f"a group lacks the setting {name!r}" for name in self.defaults if name not in saved_group]
            for param, at in zip(group["params"], saved_group["params"], strict=True):
                saved = state_dict["state"].get(at)
                initial = self.initial_state(param, {**group, **saved_group}) if saved or param.requires_grad else {}
                faults += [f"parameter {at} {fault}" for fault in _misfits(saved or initial, initial)]
                states[param] = saved or initial
        if faults:
            raise ValueError(f"the state_dict does not fit this {type(self).__name__}: {'; '.join(faults)}")

        for group, saved_group in zip(self.param_groups, saved_groups, strict=True):
            for name, value in saved_group.items():
                if name != "params" and not (name in group and _is_same(group[name], value)):
                    group[name] = value
        for param, saved in states.items():
            if saved or param in self.state:
                _refill(self.state.setdefault(param, {}), saved, param)

    def __repr__(self) -> str:
        lines = [
            f"  {len(group['params'])} parameters: "
            + ", ".join(f"{name}={value!r}" for name, value in group.items() if name != "params")
            for group in self.param_groups
        ]
        return "\n".join([f"{type(self).__name__}(", *lines, ")"])


def _in_order(params: Iterable[Any]) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise TypeError("an optimizer needs its parameters in an order that a checkpoint can rely on, not in a set")
    return [params] if isinstance(params, Tensor) else list(params)


def _share_counts(states: list[State]) -> None:
    """Make the step counts views of one Tensor, since a compiled call pays for each Tensor that it writes."""
    if states:
        counts = zeros(len(states), device=states[0]["step"].device)
        for at, state in enumerate(states):
            counts[at] = state["step"].item()
            state["step"] = counts[at, ...]


def _count_step(states: list[State]) -> None:
    counts = states[0]["step"].base if states else None
    if counts is not None and len(counts) == len(states) and all(state["step"].base is counts for state in states):
        counts += 1
    else:
        for state in states:
            state["step"] += 1


def _has_dtype_of_param(name: str, held: Tensor) -> bool:
    return name != "step" and is_inexact(held.dtype)


def _copy(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, Tensor) else leaf


def _is_same(ours: Any, theirs: Any) -> bool:
    return not isinstance(ours, Tensor) and not isinstance(theirs, Tensor) and bool(ours == theirs)


def _misfits(saved: State, initial: State) -> Iterable[str]:
    for name, expected in initial.items():
        if name not in saved:
            yield f"lacks {name!r}"
        elif np.shape(saved[name]) != expected.shape:
            yield f"has {name!r} of shape {np.shape(saved[name])}, not {expected.shape}"


def _refill(state: State, saved: State, param: Tensor) -> None:
    """Make `state` a copy of `saved`. Its Tensors stay the same objects where they can, so traces stay valid."""

    def adopt(leaf: Any) -> Any:
        return array(leaf, device=param.device) if isinstance(leaf, Tensor | np.ndarray) else leaf

    for name in state.keys() - saved.keys():
        del state[name]
    for name, value in saved.items():
        held = state.get(name)
        if isinstance(held, Tensor) and not is_scalar(held) and held.shape == np.shape(value):
            held[...] = adopt(value)
        else:
            state[name] = map_leaves(adopt, value)
