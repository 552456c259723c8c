"""NumPy's indexing, taken apart into views and one gather or scatter."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.errors import describe
from tensorlite.core.layout import expand_ellipsis
from tensorlite.core.modes import current
from tensorlite.core.sizes import Size, broadcast_shapes, same, shape_of
from tensorlite.core.value import Value
from tensorlite.handle import fast_path
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import Handle, Step, is_scalar, is_written_back, value_of, write
from tensorlite.handle.operands import as_dtype, as_value, holds_tensors
from tensorlite.primitives.indexing import assign, gather, region
from tensorlite.primitives.pointwise import cast, where
from tensorlite.primitives.shapes import inverse, permute, reshape, snapshot, subscript

_INTP = np.dtype(np.intp)
_WHOLE = slice(None)
_BOUNDS = frozenset({int, type(None), Size})
_VALID = "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean arrays"


class Selection(NamedTuple):
    """Views that bring the axes which arrays index to the front, and those arrays."""

    steps: list[Step]
    indices: list[Value]
    position: int
    """Where NumPy puts the index arrays' axes in the result."""
    is_view: bool

    def order(self, ndim: int) -> tuple[int, ...]:
        """Return the permutation from what `gather` gives to what NumPy gives."""
        rank = max(index.ndim for index in self.indices)
        end = rank + self.position
        return (*range(rank, end), *range(rank), *range(end, ndim))


def basic(index: Any) -> tuple[Any, ...] | None:
    """Return an index as a tuple if it is made of plain integers, slices, None and Ellipsis alone."""
    items = index if type(index) is tuple else (index,)
    for item in items:
        kind = type(item)
        if kind is slice:
            if type(item.start) not in _BOUNDS or type(item.stop) not in _BOUNDS or type(item.step) not in _BOUNDS:
                return None
        elif kind not in _BOUNDS and item is not ...:
            return None
    return items


class _Traced(NamedTuple):
    """An integer that a recorded program computes. It selects a view, as any integer does."""

    value: Value


def _item(item: Any, array: Value) -> Any:
    """Return one entry of an index as a basic one, a _Traced, or an integer or boolean Value."""
    if item is None or item is ... or type(item) is Size:
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(bound if type(bound) in _BOUNDS else operator.index(bound) for bound in bounds))
    if isinstance(item, Handle):
        value = value_of(item)
        if is_scalar(item) and value.dtype.kind in "iu":
            return _Traced(as_dtype(value, _INTP)) if _is_variable(value) else operator.index(item)  # type: ignore[arg-type]
    elif isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        empty = not isinstance(item, np.ndarray) and not holds_tensors(item) and np.size(item) == 0
        try:
            value = as_value(item, _INTP if empty else None, array.device)
        except TypeError:
            raise IndexError(f"{_VALID} are valid indices") from None
    elif hasattr(item, "__index__"):
        return operator.index(item)
    elif hasattr(item, "__array__"):
        value = as_value(item, None, array.device)
    else:
        raise IndexError(f"{_VALID} are valid indices, not {type(item).__name__}")
    if value.dtype.kind not in "biu":
        raise IndexError(f"arrays used as indices must be of integer (or boolean) type, not {value.dtype}")
    return value if value.dtype.kind == "b" else as_dtype(value, _INTP)


def _is_variable(value: Value) -> bool:
    recorder = current().recorder
    return recorder is not None and bool(recorder.is_variable(value))


def _is_mask(item: Any) -> bool:
    return type(item) is Value and item.dtype.kind == "b"


def _check_mask(mask: Value, sizes: tuple[Any, ...]) -> None:
    if not same(mask.shape, sizes) and not same(mask.data.size, 0):
        raise IndexError(f"boolean index of shape {mask.shape} did not match the indexed axes, of shape {sizes}")


def select(array: Value, index: Any) -> Selection:
    """Take any index apart."""
    items = [_item(item, array) for item in (index if isinstance(index, tuple) else (index,))]
    if not any(type(item) in (Value, _Traced) for item in items):
        return Selection([(subscript, {"index": tuple(items)})], [], 0, True)
    advanced = [at for at, item in enumerate(items) if type(item) in (Value, _Traced, int, Size)]
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    is_view = not any(type(item) is Value for item in items)

    # From here on each entry stands for one axis of the array, or for a new one.
    entries: list[Any] = []
    for item in items:
        if _is_mask(item):
            entries += [(item, axis) for axis in range(item.ndim)] or [None]
        else:
            entries.append(item)
    added = iter([item for item in items if item is None or (_is_mask(item) and not item.ndim)])

    sliced: list[Any] = []
    indices: list[Value] = []
    indexed: list[int] = []
    source = result = 0
    first = None
    for entry in expand_ellipsis(tuple(entries), array.ndim):
        chosen = None
        if entry is None:
            if (mask := next(added)) is not None:
                chosen = _positions(reshape(mask, shape=(1,)))[0]
        elif type(entry) is tuple:
            mask, axis = entry
            if axis == 0:
                _check_mask(mask, array.shape[source : source + mask.ndim])
                positions = _positions(mask)
            chosen = positions[axis]
        elif type(entry) in (Value, _Traced):
            chosen = entry.value if type(entry) is _Traced else entry
        is_integer = type(entry) in (int, Size)
        if first is None and (chosen is not None or is_integer):
            first = result
        if chosen is not None:
            indices.append(chosen)
            indexed.append(result)
        sliced.append(entry if entry is None or chosen is None else _WHOLE)
        source += entry is not None
        result += not is_integer

    steps: list[Step] = []
    if any(entry is not _WHOLE and not same(entry, _WHOLE) for entry in sliced):
        steps.append((subscript, {"index": tuple(sliced)}))
    if indexed != list(range(len(indexed))):
        steps.append((permute, {"axes": (*indexed, *(axis for axis in range(result) if axis not in indexed))}))
    return Selection(steps, indices, first if adjacent and first else 0, is_view)


def _positions(mask: Value) -> list[Value]:
    found = np.nonzero(peek(mask, "a boolean mask as an index, whose result has a size that depends on it,"))
    return [Value(mask.device.from_host(axis), mask.device) for axis in found]


def gather_selection(array: Value, selection: Selection) -> Value:
    for primitive, params in selection.steps:
        array = primitive(array, **params)
    if not selection.indices:
        return array
    result = gather(array, *selection.indices)
    return permute(result, axes=selection.order(result.ndim)) if selection.position else result


def _source(source: Any, like: Value) -> Any:
    """Return what is to be written as a number, or as a stable Value of the target's dtype."""
    if type(source) in NUMBERS and type(source) is not Size:
        return source
    return snapshot(as_value(source, like.dtype, like.device))


def _assign(memory: np.ndarray, index: Any, source: Any) -> None:
    """Assign as the primitive does. NumPy can miss an overlap, and lets the layout decide which repeat is the last."""
    if type(source) is np.ndarray and np.may_share_memory(memory, source):
        source = source.copy()
    if type(index) is not int:
        items = index if type(index) is tuple else (index,)
        index = tuple([np.asarray(item, order="C") if type(item) is np.ndarray else item for item in items])
    memory[index] = source


def store(target: Handle, index: Any, source: Any, how: Any = assign) -> None:
    """Carry out `target[index] = source`, or with `accumulate`, `np.add.at`."""
    items = (index,) if type(index) is int else basic(index)
    if how is assign and (
        (items is not None and is_written_back(target, items, source))
        or fast_path.attempt_write(target, _assign, (index, source))
    ):
        return None
    # No Value of the target may be held during the write, or it could not happen in place.
    values = _source(source, value_of(target))
    if items is not None:
        selection = Selection([(subscript, {"index": items})], [], 0, True)
    elif how is assign and (masked := _masked(value_of(target), index, values)) is not None:
        return write(target, masked, fresh=True)
    else:
        selection = select(value_of(target), index)
    steps, indices = selection.steps, list(map(snapshot, selection.indices))
    if type(values) is Value and values.data.ndim and not (items and _has_shape(value_of(target), items, values)):
        if values.ndim > 1 and _covers(index, value_of(target).ndim):
            raise TypeError(f"assignment through a boolean mask needs a number or a vector, not shape {values.shape}")
        values = _lined_up(values, region(value_of(target), indices, tuple(steps)).shape, selection)
    if items is not None and all(item is ... or same(item, _WHOLE) for item in items):
        expand_ellipsis(items, value_of(target).ndim)  # Raises if there are too many.
        steps = []
    write(target, values, steps, indices, how)


def _has_shape(array: Value, items: tuple[Any, ...], values: Value) -> bool:
    """Say, quickly, whether `values` have just the shape that a basic index selects."""
    return current().recorder is None and array.data[items].shape == values.data.shape


def _covers(index: Any, ndim: int) -> bool:
    """Say whether an index is one boolean mask over all `ndim` axes."""
    return (type(index) is bool or getattr(index, "dtype", None) == np.bool_) and np.ndim(index) == ndim


def _lined_up(values: Value, shape: tuple[Any, ...], selection: Selection) -> Value:
    """Check that `values` broadcast to a selection that `gather` would give this shape, and order them so."""
    order = selection.order(len(shape)) if selection.position else tuple(range(len(shape)))
    target, given = tuple([shape[axis] for axis in order]), values.shape
    extra = len(given) - len(target)
    is_element = (
        not target and selection.is_view and not any(... is i for _, p in selection.steps for i in p.get("index", ()))
    )
    try:
        # For one boolean element, NumPy takes the truth of an array.
        fits = all(same(size, 1) for size in given[: max(extra, 0)]) and not (is_element and values.dtype.kind != "b")
        fits = fits and same(broadcast_shapes(given[max(extra, 0) :], target), target)
    except ValueError:
        fits = False
    if not fits:
        raise ValueError(f"assignment could not broadcast input array from shape {given} into shape {target}")
    if extra > 0 or selection.position:
        values = reshape(values, shape=(1,) * -extra + given[max(extra, 0) :])
    return permute(values, axes=inverse(order)) if selection.position else values


def _masked(array: Value, index: Any, values: Any) -> Value | None:
    """Return `array` after `array[mask] = number` as a `where`, if a recorder would else lose track of the mask."""
    if not isinstance(index, Handle) or shape_of(values):
        return None
    mask = value_of(index)
    if not _is_mask(mask) or not _is_variable(mask):
        return None
    _check_mask(mask, array.shape[: mask.ndim])
    if type(values) is not Value:
        with array.device:
            values = cast(values, dtype=array.dtype)
    return where(reshape(mask, shape=mask.shape + (1,) * (array.ndim - mask.ndim)), values, array)


def explain(error: IndexError, array: Value, index: Any) -> None:
    """Reword an error in terms of the user's array, whose axes a gather may have seen in another order."""

    def plain(item: Any) -> Any:
        return value_of(item).device.to_host(value_of(item).data) if isinstance(item, Handle) else item

    try:
        np.broadcast_to(False, array.shape)[tuple(map(plain, index)) if isinstance(index, tuple) else plain(index)]
    except IndexError as numpy_error:
        error.args = (f"indexing {describe(array)}: {numpy_error}",)
    except Exception:  # Values or sizes are not known, so the first wording stays.
        return
