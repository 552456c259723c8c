"""Limited-memory BFGS, which treats all parameters as one real vector."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tensorlite.core.modes import TAPED, current, no_grad
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.conversion import asarray
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.joining import concatenate
from tensorlite.optim.linesearch import Trial, strong_wolfe
from tensorlite.optim.optimizer import Optimizer, Settings, State

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method for smooth, deterministic losses. Each `step` takes up to `max_iter` iterations.

    `line_search_fn="strong_wolfe"` chooses the length of each; otherwise that is `lr`. The iterations stop early once
    no entry of the gradient exceeds `tolerance_grad`, or the loss or the parameters move by under `tolerance_change`.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        limits = {"max_iter": max_iter, "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        method = {"lr": lr, "history_size": history_size, "line_search_fn": line_search_fn}
        super().__init__(params, method | limits | tolerances)

    def check_settings(self, group: Settings) -> None:
        super().check_settings(group)
        if self.param_groups:
            raise ValueError("LBFGS takes one group of parameters")
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn is None or 'strong_wolfe', not {group['line_search_fn']!r}")

    @no_grad()
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor:
        """Iterate, and return the first loss. `closure` clears the gradients, runs backward and returns the loss."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that clears the gradients, runs backward and returns the loss")
        if current().recorder is not None:
            current().recorder.reject("it calls LBFGS.step, which decides in Python; compile the closure instead")
        group = dict(self.param_groups[0])
        state = self.state[group["params"][0]]
        state.update({"n_iter": 0, "func_evals": 0, "history": []} | state)
        last_evaluation = state["func_evals"] + group["max_eval"]

        def evaluate() -> tuple[Tensor, Tensor]:
            with TAPED:
                loss = closure()
            if loss is None:
                raise TypeError("the closure of LBFGS.step must return the loss")
            state["func_evals"] += 1
            return loss, _flatten(zeros_like(p) if p.grad is None else p.grad for p in group["params"])

        def probe(distance: float) -> Trial:
            _assign(group["params"], origin + distance * direction)
            loss, grad = evaluate()
            return Trial(distance, float(loss), float(grad @ direction), grad)

        first_loss, grad = evaluate()
        loss = float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if _largest(grad) <= group["tolerance_grad"]:
                break
            origin, direction = _flatten(group["params"]), _direction(state, grad, group["history_size"])
            here = Trial(0.0, loss, float(grad @ direction), grad)
            state.update(n_iter=state["n_iter"] + 1, grad=grad, move=zeros_like(grad))
            if here.slope > -group["tolerance_change"]:
                break
            # The first direction is the bare gradient, which has no natural length.
            distance = group["lr"] * (min(1, 1 / float(abs(grad).sum())) if state["n_iter"] == 1 else 1)
            if group["line_search_fn"]:
                resolution = group["tolerance_change"] / _largest(direction)
                budget = last_evaluation - state["func_evals"]
                distance, loss, _, grad = strong_wolfe(probe, here, distance, resolution, budget)
            elif remaining:
                _, loss, _, grad = probe(distance)
            state["move"] = distance * direction
            _assign(group["params"], origin + state["move"])
            change = min(_largest(state["move"]), abs(loss - here.loss))
            if state["func_evals"] >= last_evaluation or change < group["tolerance_change"]:
                break
        return first_loss


def _direction(state: State, grad: Tensor, history_size: int) -> Tensor:
    """Learn from the last move, and return `-grad` times the inverse Hessian that the remembered moves imply."""
    history = state["history"]
    if state["n_iter"]:
        turn = grad - state["grad"]
        if (curvature := float(turn @ state["move"])) > _LEAST_CURVATURE:
            history.append((state["move"], turn, curvature))
            del history[: max(0, len(history) - history_size)]
    direction, weights = -grad, []
    for move, turn, curvature in reversed(history):
        weights.append(float(move @ direction) / curvature)
        direction -= weights[-1] * turn
    if history:
        _, turn, curvature = history[-1]
        direction *= curvature / float(turn @ turn)
    for (move, turn, curvature), weight in zip(history, reversed(weights), strict=True):
        direction += (weight - float(turn @ direction) / curvature) * move
    return direction


def _largest(vector: Tensor) -> float:
    return float(abs(vector).max())


def _real_parts(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [part for x in map(asarray, tensors) for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


def _flatten(tensors: Iterable[Tensor]) -> Tensor:
    return concatenate([part.ravel() for part in _real_parts(tensors)])


def _assign(params: Iterable[Tensor], vector: Tensor) -> None:
    start = 0
    for part in _real_parts(params):
        part[...] = vector[start : start + part.size].reshape(part.shape)
        start += part.size
