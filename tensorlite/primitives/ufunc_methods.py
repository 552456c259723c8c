"""Primitives that run any binary ufunc along rows. Their derivatives come from that ufunc's own rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.sizes import same
from tensorlite.core.value import PRIMITIVES, Spec
from tensorlite.primitives.recurrences import filled, reverse_recurrence, sliced, with_slice
from tensorlite.primitives.rows import in_rows, on_rows, whole_rows
from tensorlite.primitives.shapes import as_column

SELECTIONS = ("maximum", "minimum", "fmax", "fmin")


def _running_vjp(xp: Any, g: Any, x: Any, out: Any, *, combine: str) -> Any:
    def slope(rule: Any) -> Any:
        """Return each step's partial derivative, with 1 for the first element, which is passed on as it is."""
        steps = {"x": sliced(xp, out, -1), "y": sliced(xp, x, 1, None), "out": sliced(xp, out, 1, None)}
        ones = filled(xp, 1, x, x.shape[-1])
        reads = rule.__code__.co_varnames[2 : rule.__code__.co_argcount]
        return with_slice(xp, ones, rule(xp, sliced(xp, ones, 1, None), *map(steps.get, reads)), 1, None)

    def times(factor: Any, cotangent: Any) -> Any:
        return xp.where(xp.equal(factor, 0), 0, factor * cotangent) if combine in SELECTIONS else factor * cotangent

    carried, fresh = map(slope, getattr(PRIMITIVES, combine).vjp)
    return times(fresh, reverse_recurrence(xp, carried, g, times))


def _is_chosen(xp: Any, x: Any, result: Any) -> Any:
    return xp.equal(x, result) | (xp.isnan(x) & xp.isnan(result))


def _extreme_vjp(xp: Any, g: Any, x: Any, out: Any) -> Any:
    chosen = _is_chosen(xp, x, as_column(xp, out))
    ties = xp.sum(xp.cast(chosen, dtype=np.promote_types(g.dtype, np.float32)), axes=(x.ndim - 1,), keepdims=True)
    return xp.where(chosen, as_column(xp, g) / ties, 0)


def _fold_vjp(xp: Any, g: Any, x: Any, *, combine: str) -> Any:
    identity = getattr(np, combine).identity
    if identity is not None:
        x = with_slice(xp, filled(xp, identity, x, x.shape[-1] + 1), x, 1, None)
    at_end = with_slice(xp, filled(xp, 0, x, x.shape[-1]), as_column(xp, g), -1, None)
    result = _running_vjp(xp, at_end, x, xp.running(x, combine=combine), combine=combine)
    return result if identity is None else sliced(xp, result, 1, None)


def _select_at_kernel(xp: Any) -> Any:
    def kernel(base: Any, values: Any, index: Any, combine: str) -> Any:
        result = base.copy()
        for row in np.ndindex(base.shape[:-1]):
            getattr(xp, combine).at(result[row], index[row], values[row])
        return result

    return kernel


def _select_at_vjp(xp: Any, g: Any, base: Any, values: Any, index: Any, out: Any, *, wanted: Any) -> list[Any]:
    targets = in_rows(xp, index)
    kept, taken = _is_chosen(xp, base, out), _is_chosen(xp, values, xp.gather(out, *targets))
    counter = np.promote_types(g.dtype, np.float32)
    share = g / xp.accumulate(xp.cast(kept, dtype=counter), xp.cast(taken, dtype=counter), *targets, path=())
    return [xp.where(kept, share, 0), xp.where(taken, xp.gather(share, *targets), 0), None]


def _folded(x: Spec, *, combine: str) -> Spec:
    if same(x.shape[-1], 0) and getattr(np, combine).identity is None:
        raise ValueError(f"zero-size array to reduction operation {combine} which has no identity")
    return Spec(x.shape[:-1], x.dtype)


def _running(name: str, support: Any) -> Primitive:
    def kernel(xp: Any) -> Any:
        return lambda x, combine: getattr(xp, combine).accumulate(x, -1, x.dtype.type)

    return on_rows(name, "x", lambda x, combine: Spec(x.shape, x.dtype), [_running_vjp], kernel, support=support)


def _fold(name: str, vjp: Any, support: Any) -> Primitive:
    def kernel(xp: Any) -> Any:
        return lambda x, combine: getattr(xp, combine).reduce(x, -1, x.dtype.type)

    return on_rows(name, "x", _folded, [vjp], kernel, support=support)


running, running_extreme = _running("running", whole_rows), _running("running_extreme", Support.SELECTS)
"""The `accumulate` method of the ufunc named `combine`, in the operand's dtype. The second is for SELECTIONS."""

fold, extreme = _fold("fold", _fold_vjp, whole_rows), _fold("extreme", _extreme_vjp, Support.SELECTS)
"""The `reduce` method. The second is for SELECTIONS, and lets ties share the gradient evenly."""

select_at = on_rows(
    "select_at",
    "base values index",
    lambda base, values, index, combine: Spec(base.shape, base.dtype),
    _select_at_vjp,
    _select_at_kernel,
    support=Support.SELECTS,
)
"""The `at` method of one of the SELECTIONS, on a copy of `base`. Ties share the gradient evenly."""
