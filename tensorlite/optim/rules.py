"""The update rules."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensorlite.handle.tensor import Tensor
from tensorlite.ops.creation import zeros, zeros_like
from tensorlite.ops.elementwise import maximum, sqrt
from tensorlite.ops.selection import where
from tensorlite.optim.optimizer import Group, Optimizer, State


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
        if nesterov and (momentum <= 0 or dampening):
            raise ValueError("Nesterov momentum needs a momentum above 0 and no dampening")
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "nesterov": nesterov, "maximize": maximize})

    def initial_state(self, param: Tensor, group: Group) -> State:
        if not group["momentum"]:
            return {}
        return {"step": zeros((), device=param.device), "momentum_buffer": zeros_like(param)}

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if group["weight_decay"]:
            grad = grad + group["weight_decay"] * param
        if momentum := group["momentum"]:
            velocity, push = state["momentum_buffer"], grad
            if group["dampening"]:
                push = where(state["step"] == 0, grad, (1 - group["dampening"]) * grad)
            state["step"] += 1
            velocity *= momentum
            velocity += push
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        param -= group["lr"] * grad


class Adam(Optimizer):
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
        if not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be at least 0 and below 1, but are {betas}")
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "amsgrad": amsgrad, "maximize": maximize})

    def initial_state(self, param: Tensor, group: Group) -> State:
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * group["amsgrad"]
        return {"step": zeros((), device=param.device), **{name: zeros_like(param) for name in names}}

    def update(self, param: Tensor, grad: Tensor, state: State, group: Group) -> None:
        if group["weight_decay"]:
            grad = grad + group["weight_decay"] * param
        state["step"] += 1
        arrays = [param, grad, *(tensor for name, tensor in state.items() if name != "step")]
        if param.dtype.kind == "c":
            self._update_real(group, state["step"], *(array.real for array in arrays))
            self._update_real(group, state["step"], *(array.imag for array in arrays))
        else:
            self._update_real(group, state["step"], *arrays)

    @staticmethod
    def _update_real(
        group: Group,
        step: Tensor,
        param: Tensor,
        grad: Tensor,
        mean: Tensor,
        square: Tensor,
        peak: Tensor | None = None,
    ) -> None:
        beta1, beta2 = group["betas"]
        mean += (1 - beta1) * (grad - mean)
        square *= beta2
        square += (1 - beta2) * (grad * grad)
        if peak is not None:
            square = maximum(peak, square, out=peak)
        # Both corrections for the averages' start at 0 are scalars, worked out in float64.
        root = sqrt(1 - beta2**step)
        rate = (group["lr"] * root / (1 - beta1**step)).astype(param.dtype)
        param -= rate * mean / (sqrt(square) + (group["eps"] * root).astype(param.dtype))
