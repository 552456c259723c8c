"""A line search for the strong Wolfe conditions, after Nocedal and Wright's "Numerical Optimization", section 3.5."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE, _CURVATURE = 1e-4, 0.9


class Trial(NamedTuple):
    """What was found at one distance along the search direction."""

    distance: float
    loss: float
    slope: float
    grad: Any


def strong_wolfe(
    probe: Callable[[float], Trial], start: Trial, distance: float, resolution: float, budget: int
) -> Trial:
    """Return a point where the loss has fallen enough and the slope has flattened, or else the best one seen.

    The search begins at `distance`. It ends after `budget` further probes, or once it has the point to `resolution`.
    """

    def falls(trial: Trial) -> bool:
        return trial.loss <= start.loss + _DECREASE * trial.distance * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Go further until two trials enclose an acceptable point.
    behind, ahead = start, probe(distance)
    while falls(ahead) and (behind is start or ahead.loss < behind.loss):
        if is_flat(ahead) or budget <= 0:
            return ahead
        if ahead.slope >= 0:
            break
        nearest = ahead.distance + 0.01 * (ahead.distance - behind.distance)
        behind, ahead = ahead, probe(_cubic_minimum(behind, ahead, nearest, 10 * ahead.distance))
        budget -= 1

    best, other = (ahead, behind) if ahead.loss < behind.loss else (behind, ahead)
    crept = False
    for _ in range(budget):
        low, high = sorted((best.distance, other.distance))
        if high - low < resolution:
            break
        distance = _cubic_minimum(best, other, low, high)
        # One trial close to an end is fine, but a run of them would barely shrink the interval.
        margin = 0.1 * (high - low)
        inside = min(max(distance, low + margin), high - margin)
        if crept or not low < distance < high:
            distance = inside
        crept = distance != inside
        trial = probe(distance)
        if not (falls(trial) and trial.loss < best.loss):
            best, other = (trial, best) if trial.loss < best.loss else (best, trial)
        elif is_flat(trial):
            return trial
        else:
            best, other = trial, best if trial.slope * (other.distance - best.distance) >= 0 else other
    return best


def _cubic_minimum(a: Trial, b: Trial, low: float, high: float) -> float:
    """Return where the cubic with two trials' losses and slopes is least, within bounds; their middle if nowhere."""
    width = b.distance - a.distance
    try:
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), width)
        distance = b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        distance = math.nan
    return min(max(distance, low), high) if math.isfinite(distance) else (low + high) / 2
