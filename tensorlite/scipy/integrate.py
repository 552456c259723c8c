"""Ordinary differential equations, differentiable in the initial state, the times and whatever the slope uses.

With a gradient to carry, the steps are chosen first, and are then taken again by `scan`. The choice controls the
error of a random directional derivative too: at an equilibrium the state alone would allow steps of any size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.integrate

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.modes import current
from tensorlite.core.program import Var
from tensorlite.core.value import Value
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import record
from tensorlite.handle.leaving import peek
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.creation import asarray, tensor
from tensorlite.ops.joining import concatenate
from tensorlite.ops.shapes import atleast_1d
from tensorlite.scipy.forwarding import forward_to_scipy
from tensorlite.transforms.bodies import record_body, stand_in
from tensorlite.transforms.differentiate import jvp
from tensorlite.transforms.routine import Routine
from tensorlite.transforms.scanning import scan

__getattr__ = forward_to_scipy(__name__)

Slope = Callable[[Tensor, Tensor], Tensor]

_METHOD = scipy.integrate.RK45
_MOST_STEPS = 200_000
_TOLERANCE = 1.49012e-8  # SciPy's default, for both.


def odeint(
    func: Callable[..., ArrayLike],
    y0: ArrayLike,
    t: ArrayLike,
    args: Sequence[Any] = (),
    *,
    rtol: Any = None,
    atol: Any = None,
    tfirst: bool = False,
) -> Tensor:
    """Return the solution of `dy/dt = func(y, t, *args)` at each time in `t`, starting from `y0` at the first.

    Where no gradient is needed this is SciPy's solver. Otherwise it is the explicit Dormand-Prince method, which
    does not suit stiff systems, and `func` is recorded once, so it cannot branch on `y` or `t`.
    """
    start = atleast_1d(asarray(y0, float))
    times = asarray(t, float, device=start.device)
    if start.ndim != 1 or times.ndim != 1 or not times.size:
        raise ValueError(f"odeint needs a vector y0 and a vector of times, not shapes {start.shape} and {times.shape}")

    def slope(y: Tensor, t: Tensor) -> Tensor:
        result = asarray(func(t, y, *args) if tfirst else func(y, t, *args), float, device=start.device)
        if result.size != start.size:
            raise ValueError(f"odeint's func must return {start.size} slopes, as y0 has, not {result.size}")
        return result.reshape(start.shape)

    needs_gradient = any(x.requires_grad for x in (start, times, slope(start.copy(), times[0])))
    if not (needs_gradient and current().taping) and current().recorder is None:
        solution, report = scipy.integrate.odeint(
            lambda y, t: np.asarray(slope(tensor(y, device=start.device), tensor(t, device=start.device)[()])),
            start.numpy(), times.numpy(), rtol=rtol, atol=atol, mxstep=_MOST_STEPS, full_output=True,
        )  # fmt: skip
        if times.size > 1 and "successful" not in report["message"] and "Nothing was done" not in report["message"]:
            raise RuntimeError(f"odeint failed: {report['message']}")
        return tensor(solution, device=start.device)

    known = np.array(peek(value_of(times), "odeint, to choose its steps,"))
    direction = 1 if known[-1] >= known[0] else -1
    if (np.diff(known) * direction < 0).any():
        raise ValueError("odeint needs times that only rise or only fall")
    tolerances = [_TOLERANCE if each is None else each for each in (rtol, atol)]
    between = _steps(slope, start, known[0], known[-1], *tolerances)
    order = np.argsort(np.concatenate([known, between]) * direction, kind="stable")
    grid = concatenate([times, between])[order]

    def advance(y: Tensor, interval: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        now, step = interval
        stages: list[Tensor] = []
        for weights, fraction in zip(_METHOD.A, _METHOD.C, strict=True):
            stages.append(slope(y + step * _weighted(weights, stages), now + fraction * step))
        y = y + step * _weighted(_METHOD.B, stages)
        return y, y

    _, states = scan(advance, start, (grid[:-1], grid[1:] - grid[:-1]))
    return concatenate([start[None], states])[np.argsort(order)[: known.size]]


def _weighted(weights: np.ndarray, stages: Sequence[Tensor]) -> Any:
    return sum(weight * stage for weight, stage in zip(weights.tolist(), stages, strict=False) if weight)


def _steps(slope: Slope, start: Tensor, first: float, last: float, rtol: Any, atol: Any) -> np.ndarray:
    """Return the times, between the first and the last, at which an adaptive solver stops."""
    state = value_of(start)
    body = record_body(
        lambda y, t: [value_of(slope(wrap(y), wrap(t)))], [stand_in(state), stand_in(state, ())], "odeint"
    )
    if body.state:
        raise RuntimeError("odeint's func must not write into Tensors outside it, or draw random numbers")
    rng = np.random.default_rng(0)
    closure = [
        Value(x.device.from_host(np.array(peek(x, "odeint, to choose its steps,"))), x.device) for x in body.closure
    ]
    moving = [at for at, x in enumerate(body.closure) if x.node is not None and is_inexact(x.dtype)]

    def both(y: Value, change: Value, t: Value) -> list[Value]:
        def moved(y: Tensor, *parameters: Tensor) -> Tensor:
            inputs = dict(zip(moving, map(value_of, parameters), strict=True))
            return wrap(replay(body.program, [*(inputs.get(at, x) for at, x in enumerate(closure)), value_of(y), t])[0])

        directions = [rng.standard_normal(closure[at].shape) for at in moving]
        return [
            *map(value_of, jvp(moved, (wrap(y), *(wrap(closure[at]) for at in moving)), (wrap(change), *directions)))
        ]

    device, size = state.device, start.size
    routine = Routine(record(both, [Var(like, device) for like in (state, state, stand_in(state, ()))]))

    def joint(t: float, pair: np.ndarray) -> np.ndarray:
        arrays = map(device.from_host, (pair[:size], pair[size:], np.array(t, float)))
        y, change = map(device.to_host, routine.run(*arrays))
        return np.concatenate([y, np.nan_to_num(change, posinf=0, neginf=0)])

    initial = np.concatenate([peek(state, "odeint, to choose its steps,"), rng.standard_normal(size)])
    solver = _METHOD(joint, first, initial, last, rtol=np.min(rtol), atol=np.tile(np.broadcast_to(atol, size), 2))
    stops: list[float] = []
    while solver.status == "running" and len(stops) < _MOST_STEPS:
        failure = solver.step()
        stops.append(solver.t)
    if solver.status != "finished":
        reason = failure or f"it took {_MOST_STEPS:,} steps, so the system may be stiff"
        raise RuntimeError(f"odeint stopped at t = {solver.t}: {reason}")
    return np.array(stops[:-1], float)
