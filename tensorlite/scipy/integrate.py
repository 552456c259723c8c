"""Ordinary differential equations, differentiable in the initial state, the times and whatever the slope uses.

With a gradient to carry, the steps are chosen first, and are then taken again by `scan`. The choice controls the
error of a random directional derivative too: at an equilibrium the state alone would allow steps of any size. How
many steps there are depends on values, so `jit` and `vmap` take the whole solver as one opaque operation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.integrate

from tensorlite.core.device import Device
from tensorlite.core.errors import TraceError
from tensorlite.core.modes import current, using
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.graph.replay import replay
from tensorlite.graph.rewrites import record
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
from tensorlite.ops.conversion import asarray, tensor
from tensorlite.ops.joining import concatenate
from tensorlite.ops.shapes import atleast_1d
from tensorlite.primitives.shapes import snapshot
from tensorlite.scipy.forwarding import forward_to_scipy, names_in_scipy, run_in_scipy
from tensorlite.transforms.autodiff.grad import jvp
from tensorlite.transforms.opaque import Opaque
from tensorlite.transforms.routine import Routine
from tensorlite.transforms.scan.api import Body, record_body, scan, stand_in

__getattr__ = forward_to_scipy(__name__)
__dir__ = names_in_scipy(__name__)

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
    **options: Any,
) -> Any:
    """Return the solution of `dy/dt = func(y, t, *args)` at each time in `t`, starting from `y0` at the first.

    Where no gradient is needed this is SciPy's solver. Otherwise it is the explicit Dormand-Prince method, which
    does not suit stiff systems, and `func` is recorded once, so it cannot branch on `y` or `t`.
    SciPy's other `options`, such as `Dfun`, `hmax` and `full_output`, are for its solver, and allow no gradient.
    """
    start = atleast_1d(asarray(y0, float))
    if options:
        name, keywords = f"odeint with {', '.join(options)}", {"rtol": rtol, "atol": atol, "tfirst": tfirst, **options}
        return run_in_scipy(scipy.integrate.odeint, name, (func, start, t, args), keywords)
    times = asarray(t, float, device=start.device)
    if start.ndim != 1 or times.ndim != 1 or not times.size:
        raise ValueError(f"odeint needs a vector y0 and a vector of times, not shapes {start.shape} and {times.shape}")

    def slope(y: Tensor, t: Tensor) -> Tensor:
        result = asarray(func(t, y, *args) if tfirst else func(y, t, *args), float, device=start.device)
        if result.size != start.size:
            raise ValueError(f"odeint's func must return {start.size} slopes, as y0 has, not {result.size}")
        return result.reshape(start.shape)

    tolerances = [_TOLERANCE if each is None else each for each in (rtol, atol)]
    needs_gradient = any(x.requires_grad for x in (start, times, slope(start.copy(), times[0]))) and current().taping
    recorder = current().recorder
    if needs_gradient or recorder is not None:
        state = value_of(start)
        try:
            body = record_body(
                lambda y, t: [value_of(slope(wrap(y), wrap(t)))], [stand_in(state), stand_in(state, ())], "odeint"
            )
        except TraceError:
            if needs_gradient:
                raise
            recorder.reject("the func of its odeint needs values, as for a branch")
        else:
            if body.state:
                raise RuntimeError("odeint's func must not write into Tensors outside it, or draw random numbers")
            solve = _Solver(body, needs_gradient, *tolerances)
            inputs = [*body.closure, snapshot(state), snapshot(value_of(times))]
            if recorder is None:
                return wrap_array(solve(*inputs)[0])
            routine = Opaque(solve, inputs, [Spec((times.size, start.size), state.dtype)], state.device)
            return wrap_array(routine(PRIMITIVES, *inputs)[0])

    def on_host(y: np.ndarray, t: float) -> np.ndarray:
        return np.asarray(slope(tensor(y, device=start.device), tensor(t, device=start.device)[()]))

    with using(recorder=None):
        return tensor(_by_scipy(on_host, start.numpy(), times.numpy(), *tolerances), device=start.device)


def _by_scipy(slope: Callable[..., np.ndarray], start: np.ndarray, times: np.ndarray, rtol: Any, atol: Any) -> Any:
    solution, report = scipy.integrate.odeint(
        slope, start, times, rtol=rtol, atol=atol, mxstep=_MOST_STEPS, full_output=True
    )
    if times.size > 1 and "successful" not in report["message"] and "Nothing was done" not in report["message"]:
        raise RuntimeError(f"odeint failed: {report['message']}")
    return solution


class _Solver:
    """The solution, as a function of the Values that the slope closes over, the initial state and the times."""

    def __init__(self, body: Body, needs_gradient: bool, rtol: Any, atol: Any) -> None:
        self.slope, self.needs_gradient, self.tolerances = Routine(body.program), needs_gradient, (rtol, atol)
        self.moving = {at for at, x in enumerate(body.closure) if x.node is not None}
        self._with_tangents: dict[tuple[int, ...], Routine] = {}

    def __call__(self, *inputs: Value) -> list[Value]:
        *closure, start, times = inputs
        device, known = start.device, np.array(start.device.to_host(times.data))
        if not self.needs_gradient and not any(x.node for x in inputs):
            slope = partial(_on_host, self.slope, [x.data for x in closure], device)
            found = _by_scipy(lambda y, t: slope(y, t)[0], device.to_host(start.data), known, *self.tolerances)
            return [Value(device.from_host(found), device)]
        direction = 1 if known[-1] >= known[0] else -1
        if (np.diff(known) * direction < 0).any():
            raise ValueError("odeint needs times that only rise or only fall")
        between = self._steps(closure, start, known[0], known[-1])
        order = np.argsort(np.concatenate([known, between]) * direction, kind="stable")
        grid = concatenate([wrap(times), between])[order]

        def advance(y: Tensor, interval: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            now, step = interval
            stages: list[Tensor] = []
            for weights, fraction in zip(_METHOD.A, _METHOD.C, strict=True):
                point = y + step * _weighted(weights, stages), now + fraction * step
                stages.append(wrap(replay(self.slope.program, [*closure, *map(value_of, point)])[0]))
            y = y + step * _weighted(_METHOD.B, stages)
            return y, y

        _, states = scan(advance, wrap(start), (grid[:-1], grid[1:] - grid[:-1]))
        return [value_of(concatenate([wrap(start)[None], states])[np.argsort(order)[: known.size]])]

    def _steps(self, closure: Sequence[Value], start: Value, first: float, last: float) -> np.ndarray:
        """Return the times, between the first and the last, at which an adaptive solver stops."""
        device, (size,), (rtol, atol) = start.device, start.shape, self.tolerances
        moving = tuple([at for at, x in enumerate(closure) if at in self.moving or x.node is not None])
        rng = np.random.default_rng(0)
        directions = [as_value(rng.standard_normal(closure[at].shape), closure[at].dtype, device) for at in moving]
        both = partial(_on_host, self._with_tangent(moving), [x.data for x in (*closure, *directions)], device)

        def joint(t: float, pair: np.ndarray) -> np.ndarray:
            y, change = both(pair[size:], pair[:size], t)
            return np.concatenate([y, np.nan_to_num(change, posinf=0, neginf=0)])

        initial = np.concatenate([device.to_host(start.data), rng.standard_normal(size)])
        solver = _METHOD(joint, first, initial, last, rtol=np.min(rtol), atol=np.tile(np.broadcast_to(atol, size), 2))
        stops: list[float] = []
        while solver.status == "running" and len(stops) < _MOST_STEPS:
            failure = solver.step()
            stops.append(solver.t)
        if solver.status != "finished":
            reason = failure or f"it took {_MOST_STEPS:,} steps, so the system may be stiff"
            raise RuntimeError(f"odeint stopped at t = {solver.t}: {reason}")
        return np.array(stops[:-1], float)

    def _with_tangent(self, moving: tuple[int, ...]) -> Routine:
        """Return the slope with its tangent. It takes the closure, the tangents of what moves and of y, y and t."""
        program = self.slope.program
        varied = [*moving, len(program.inputs) - 2]

        def both(*values: Value) -> list[Value]:
            inputs, tangents = [*values[: varied[-1]], *values[-2:]], values[varied[-1] : -2]

            def moved(*given: Tensor) -> Tensor:
                changed = dict(zip(varied, map(value_of, given), strict=True))
                return wrap(replay(program, [changed.get(at, x) for at, x in enumerate(inputs)])[0])

            return [*map(value_of, jvp(moved, [wrap(inputs[at]) for at in varied], [*map(wrap, tangents)]))]

        if moving not in self._with_tangents:
            inputs = [*program.inputs[:-2], *(program.inputs[at] for at in varied), *program.inputs[-2:]]
            self._with_tangents[moving] = Routine(record(both, inputs))
        return self._with_tangents[moving]


def _on_host(routine: Routine, fixed: list[Any], device: Device, *arrays: Any) -> list[np.ndarray]:
    results = routine.run(*fixed, *(device.from_host(np.asarray(array, float)) for array in arrays))
    return [*map(device.to_host, results)]


def _weighted(weights: np.ndarray, stages: Sequence[Tensor]) -> Any:
    return sum(weight * stage for weight, stage in zip(weights.tolist(), stages, strict=False) if weight)
