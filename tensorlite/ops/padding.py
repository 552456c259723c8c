"""`pad`, with each of its ways to continue an array past its edges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.sizes import same
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import on_axis
from tensorlite.ops.conversion import as_tensor, asarray
from tensorlite.ops.creation import arange, linspace, zeros
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import on_host
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import broadcast_to, moveaxis

__all__ = ["pad"]

Widths = tuple[int, int]
Margins = Callable[[Tensor, Widths, Any], Sequence[ArrayLike]]
"""Returns what goes before and after an array's first axis, given the two widths and the mode's option."""


def _both_ends(after: Callable[[Tensor, int, Any], Tensor]) -> Margins:
    """Return the margins of a mode that treats the start of an axis as the end of its mirror image."""
    return lambda a, widths, options: (after(a[::-1], widths[0], options[0])[::-1], after(a, widths[1], options[1]))


def _ramp(a: Tensor, width: int, end: Tensor) -> Tensor:
    return linspace(end, a[-1], width, endpoint=False, dtype=a.dtype)[::-1]


def _wrap(a: Tensor, width: int, option: None) -> Tensor:
    return a[arange(width, device=a.device) % a.shape[0]]


def _reflection(skipped: int) -> Margins:
    """Return the margins that mirror an array, leaving out this many elements at the edge."""

    def after(a: Tensor, width: int, kind: str) -> Tensor:
        size = a.shape[0]
        if same(size, 1):
            return a
        period = 2 * (size - skipped)
        turns, at = divmod(arange(width, device=a.device) + size, period)
        is_mirrored = at >= size
        values = a[where(is_mirrored, period - 1 + skipped - at, at)]
        if kind != "odd":
            return values
        turns, is_mirrored = (on_axis(line, 0, a.ndim) for line in (turns, is_mirrored))
        values = where(is_mirrored, 2 * a[-1] - values, values)
        return where(turns > 0, values + turns.astype(a.dtype) * (2 * (a[-1] - a[0])), values)

    return _both_ends(after)


def _statistic(function: Callable[..., Any]) -> Margins:
    def margins(a: Tensor, widths: Widths, lengths: Sequence[int | None]) -> list[Tensor]:
        def of(part: Tensor) -> Tensor:
            value = function(part, 0)
            return value.round() if a.dtype.kind in "iu" else value

        if all(length is None for length in lengths):
            return [of(a)] * 2
        return [of(a[: lengths[0]]), of(a[::-1][: lengths[1]][::-1])]

    return margins


_MODES: dict[str, tuple[Margins, str | None]] = {
    "constant": (lambda a, widths, values: values, "constant_values"),
    "empty": (lambda a, widths, options: (0, 0), None),
    "edge": (lambda a, widths, options: (a[0], a[-1]), None),
    "wrap": (_both_ends(_wrap), None),
    "reflect": (_reflection(1), "reflect_type"),
    "symmetric": (_reflection(0), "reflect_type"),
    "linear_ramp": (_both_ends(_ramp), "end_values"),
    "maximum": (_statistic(np.max), "stat_length"),
    "minimum": (_statistic(np.min), "stat_length"),
    "mean": (_statistic(np.mean), "stat_length"),
    "median": (_statistic(np.median), "stat_length"),
}


def _lengths(given: Any, ndim: int, name: str) -> list[Any]:
    """Return a pair of ints for each axis."""
    lengths = np.asarray(on_host(given))
    if (lengths < 0).any():
        raise ValueError(f"pad needs a {name} that is not negative, not {given}")
    return np.broadcast_to(np.round(lengths).astype(np.intp), (ndim, 2)).tolist()


def _widths(pad_width: Any, ndim: int) -> list[Widths]:
    if isinstance(pad_width, dict):
        by_axis = {normalize_axis_index(axis, ndim): np.broadcast_to(width, 2) for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(ndim)]
    if np.asarray(on_host(pad_width)).dtype.kind not in "iu":
        raise TypeError(f"pad needs integers as pad_width, not {pad_width!r}")
    return [(before, after) for before, after in _lengths(pad_width, ndim, "pad_width")]


def _options(keyword: str | None, given: Any, a: Tensor) -> Any:
    """Return a mode's option for both ends of each axis."""
    if keyword in ("constant_values", "end_values"):
        values = asarray(0 if given is None else given, device=a.device)
        return [tuple(pair) for pair in broadcast_to(values, (a.ndim, 2))]
    if keyword == "stat_length" and given is not None:
        return _lengths(given, a.ndim, keyword)
    if keyword == "reflect_type" and given not in (None, "even", "odd"):
        raise ValueError(f"pad's reflect_type is 'even' or 'odd', not {given!r}")
    return [(given, given)] * a.ndim


@delegates(np.pad)
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    """Return a copy with margins around each axis, filled as `mode` says."""
    a = as_tensor(array)
    widths = _widths(pad_width, a.ndim)
    middle = [slice(before, size + before) for size, (before, _) in zip(a.shape, widths, strict=True)]
    shape = [size + sum(pair) for size, pair in zip(a.shape, widths, strict=True)]
    result = zeros(shape, a.dtype, "F" if a.flags.fnc else "C", device=a.device)
    result[tuple(middle)] = a
    if callable(mode):
        for axis, pair in enumerate(widths):
            lines = moveaxis(result, axis, -1)
            for index in np.ndindex(lines.shape[:-1]):
                mode(lines[index], pair, axis, kwargs)
        return result

    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"pad has no mode {mode!r}; it has {', '.join(_MODES)}, or takes a function")
    margins, keyword = _MODES[mode]
    if unknown := kwargs.keys() - {keyword}:
        raise ValueError(f"pad's mode {mode!r} does not take {', '.join(sorted(unknown))}")
    if mode == "empty" or (mode == "constant" and not kwargs):
        return result
    if mode != "constant" and same(a.size, 0):
        if any(same(size, 0) and any(pair) for size, pair in zip(a.shape, widths, strict=True)):
            raise ValueError(f"pad cannot extend an empty axis of {a.shape} in a mode other than 'constant' or 'empty'")
        return result
    options = _options(keyword, kwargs.get(keyword or ""), a)
    for axis, pair in enumerate(widths):
        # The margins of earlier axes are done, and are continued in their turn.
        done = moveaxis(result[(*(slice(None),) * (axis + 1), *middle[axis + 1 :])], axis, 0)
        before, after = margins(done[middle[axis]], pair, options[axis])
        done[: middle[axis].start] = before
        done[middle[axis].stop :] = after
    return result
