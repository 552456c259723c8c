"""The first-order update rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorlite.core.modes import current
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.creation import full_like, zeros, zeros_like
from tensorlite.ops.elementwise import maximum, sqrt
from tensorlite.ops.selection import where
from tensorlite.optim.optimizer import Optimizer, Settings, State, pure


def _like(param: Tensor, number: Any) -> Any:
    """Return a number that was worked out in float64 in a form that does not widen `param`'s dtype."""
    return number.astype(param.dtype) if isinstance(number, Tensor) else number


def _step(state: State) -> Any:
    """Return the step count. Eager code is quicker with a Python number."""
    return state["step"].item() if current().recorder is None else state["step"]


def _zeros(param: Tensor, *names: str) -> State:
    return {"step": zeros((), device=param.device), **{name: zeros_like(param) for name in names}}


def _with_decay(param: Tensor, grad: Tensor, group: Settings) -> Tensor:
    return grad + _like(param, group["weight_decay"]) * param if group["weight_decay"] else grad


def _average_square(square: Tensor, grad: Tensor, keep: Any) -> None:
    square *= _like(square, keep)
    square += _like(square, 1 - keep) * (grad * grad)


class SGD(Optimizer):
    """Gradient descent, with optional momentum and weight decay."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def check_settings(self, group: Settings) -> None:
        super().check_settings(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("Nesterov momentum needs a momentum above 0 and no dampening")

    def initial_state(self, param: Tensor, group: Settings) -> State:
        return _zeros(param, "momentum_buffer") if group["momentum"] else {}

    @pure
    def update(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        grad = _with_decay(param, grad, group)
        if group["momentum"]:
            momentum, velocity, push = _like(param, group["momentum"]), state["momentum_buffer"], grad
            if group["dampening"]:
                push = where(state["step"] == 1, grad, _like(param, 1 - group["dampening"]) * grad)
            velocity *= momentum
            velocity += push
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        param -= _like(param, group["lr"]) * grad


class _Adaptive(Optimizer):
    """A rule that scales each coordinate by its own history. A complex number has two coordinates."""

    @pure
    def update(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        if param.dtype.kind != "c":
            return self._update_real(param, grad, state, group)
        for part in (lambda x: x.real, lambda x: x.imag):
            parts = {name: held if name == "step" else part(held) for name, held in state.items()}
            self._update_real(part(param), part(grad), parts, group)
        return None

    def _update_real(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        raise NotImplementedError


class Adam(_Adaptive):
    """Adam (Kingma and Ba, 2015), with optional weight decay and the AMSGrad variant."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "amsgrad": amsgrad, "maximize": maximize})

    def check_settings(self, group: Settings) -> None:
        super().check_settings(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"betas must be two numbers, at least 0 and below 1, but are {group['betas']}")

    def initial_state(self, param: Tensor, group: Settings) -> State:
        return _zeros(param, "exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * group["amsgrad"])

    def _decay(self, param: Tensor, grad: Tensor, group: Settings) -> Tensor:
        """Apply weight decay, and return the gradient to go on with."""
        return _with_decay(param, grad, group)

    def _update_real(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        beta1, beta2 = group["betas"]
        mean, square, step = state["exp_avg"], state["exp_avg_sq"], _step(state)
        # Both corrections for the averages' start at 0 are folded into scalars.
        root = (1 - beta2**step) ** 0.5
        rate, floor = _like(param, group["lr"] * root / (1 - beta1**step)), _like(param, group["eps"] * root)
        grad = self._decay(param, grad, group)
        mean += _like(param, 1 - beta1) * (grad - mean)
        _average_square(square, grad, beta2)
        if group["amsgrad"]:
            square = maximum(state["max_exp_avg_sq"], square, out=state["max_exp_avg_sq"])
        param -= rate * mean / (sqrt(square) + floor)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    def _decay(self, param: Tensor, grad: Tensor, group: Settings) -> Tensor:
        if group["weight_decay"]:
            param *= _like(param, 1 - group["lr"] * group["weight_decay"])
        return grad


class RMSprop(_Adaptive):
    """Steps divided by the running root mean square of the gradient, or if `centered` by its deviation."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, {**settings, "centered": centered, "maximize": maximize})

    def initial_state(self, param: Tensor, group: Settings) -> State:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return _zeros(param, "square_avg", *(name for name, wanted in optional.items() if wanted))

    def _update_real(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        grad = _with_decay(param, grad, group)
        square = state["square_avg"]
        _average_square(square, grad, group["alpha"])
        if group["centered"]:
            mean = state["grad_avg"]
            mean += _like(param, 1 - group["alpha"]) * (grad - mean)
            square = maximum(square - mean * mean, 0)  # Rounding can take a steady gradient's variance below 0.
        change = grad / (sqrt(square) + _like(param, group["eps"]))
        if group["momentum"]:
            velocity = state["momentum_buffer"]
            velocity *= _like(param, group["momentum"])
            velocity += change
            change = velocity
        param -= _like(param, group["lr"]) * change


class Adagrad(_Adaptive):
    """Steps divided by the root of the sum of all squared gradients so far (Duchi, Hazan and Singer, 2011)."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps, "maximize": maximize}
        super().__init__(params, {**settings, "initial_accumulator_value": initial_accumulator_value})

    def initial_state(self, param: Tensor, group: Settings) -> State:
        start = group["initial_accumulator_value"]
        return {**_zeros(param), "sum": full_like(param, complex(start, start) if param.dtype.kind == "c" else start)}

    def _update_real(self, param: Tensor, grad: Tensor, state: State, group: Settings) -> None:
        grad = _with_decay(param, grad, group)
        total = state["sum"]
        total += grad * grad
        rate = group["lr"] / (1 + (_step(state) - 1) * group["lr_decay"])
        param -= _like(param, rate) * grad / (sqrt(total) + _like(param, group["eps"]))
