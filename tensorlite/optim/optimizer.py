"""What all optimizers share: parameter groups, state, and the step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensorlite.core.modes import no_grad, using
from tensorlite.core.tape import can_flow
from tensorlite.handle.memory import is_leaf, value_of
from tensorlite.handle.tensor import Tensor

Group = dict[str, Any]
State = dict[str, Tensor]


class Optimizer:
    """The base of optimizers. A subclass defines `initial_state` and `update`.

    All state is Tensors that exist before the first step, so that `jit` can compile that step too.
    """

    def __init__(self, params: Iterable[Tensor] | Iterable[Group], defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer takes an iterable of Tensors, such as [w] or model.parameters()")
        given: list[Any] = list(params)
        if not given:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = {}
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add the Tensors under "params", with the group's other entries in place of the defaults."""
        params = param_group["params"]
        params = [params] if isinstance(params, Tensor) else list(params)
        group = {**self.defaults, **param_group, "params": params}
        for name in self.defaults:
            if isinstance(group[name], int | float) and not group[name] >= 0:
                raise ValueError(f"{name} must not be negative, but is {group[name]}")
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"an optimizer can only update Tensors, not {type(param).__name__}")
            if can_flow(value_of(param).node) and not is_leaf(param):
                raise ValueError("an optimizer can only update leaves, and got a Tensor computed from one")
        known = {id(param) for each in self.param_groups for param in each["params"]}
        if len(known | set(map(id, params))) < len(known) + len(params):
            raise ValueError("a parameter appears more than once in the optimizer")
        self.param_groups.append(group)
        self.state.update({param: self.initial_state(param, group) for param in params if param.requires_grad})

    def initial_state(self, param: Tensor, group: Group) -> State:
        """Return a parameter's state before its first step."""
        return {}

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        """Change a parameter and its state in place."""
        raise NotImplementedError(f"{type(self).__name__} does not define update()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients, by dropping them or by filling them with zeros."""
        for group in self.param_groups:
            for param in group["params"]:
                if set_to_none:
                    param.grad = None
                elif param.grad is not None:
                    param.grad[...] = 0

    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Update every parameter that has a gradient. A `closure` is called first, and its result returned."""
        with using(taping=True):
            loss = closure() if closure else None
        with no_grad():
            for group in self.param_groups:
                for param in group["params"]:
                    if (grad := param.grad) is not None:
                        self.update(param, -grad if group.get("maximize") else grad, self._state(param, group), group)
        return loss

    def _state(self, param: Tensor, group: Group) -> State:
        """Return a parameter's state, which follows it when it is unfrozen, moved or cast."""
        state = self.state.setdefault(param, {})
        if not state:
            state.update(self.initial_state(param, group))
        for name, tensor in state.items():
            if tensor.device is not param.device or (name != "step" and tensor.dtype != param.dtype):
                state[name] = tensor.to(param.device).to(tensor.dtype if name == "step" else param.dtype)
        return state
