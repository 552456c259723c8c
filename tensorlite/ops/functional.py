"""Calling a Python function on each element, line or piece of an array."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.modes import current
from tensorlite.core.sizes import Shape, broadcast_shapes
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import device_of, holds_tensors
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.arguments import as_shape
from tensorlite.ops.conversion import array, as_tensor, asarray
from tensorlite.ops.creation import zeros, zeros_like
from tensorlite.ops.host import on_host
from tensorlite.ops.shapes import expand_dims, moveaxis, reshape
from tensorlite.primitives.shapes import snapshot

__all__ = ["apply_along_axis", "apply_over_axes", "piecewise", "vectorize"]

Core = tuple[str, ...]
"""The names of the axes that a function takes or makes, at the end of an array."""
_CORES = r"\((\w+(,\w+)*)?\)(,\((\w+(,\w+)*)?\))*"


def _stack_results(results: Sequence[Any], shape: Shape, device: Any, dtype: Any = None) -> Tensor:
    """Return the results of a loop over `shape` as one array, by default in the dtype of the first."""
    joined = array(results, as_tensor(results[0]).dtype if dtype is None else dtype, device=device)
    return reshape(joined, shape + joined.shape[1:])


def _snapshot(result: Any) -> Any:
    """Return a result in a form that later calls cannot change, as they could a buffer that they reuse."""
    if isinstance(result, tuple):
        return tuple(result if NUMBERS.issuperset(map(type, result)) else map(_snapshot, result))
    if isinstance(result, Tensor):
        return wrap(snapshot(value_of(result)))
    return result if type(result) in NUMBERS or isinstance(result, np.generic) else array(result)


def _iterate(a: Any, loop: Shape) -> Iterable[Any]:
    """Return an iterator over the parts of an array at each position of its leading axes."""
    return map(a.__getitem__, itertools.product(*map(range, loop)))


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
    """Call `func1d` on each line along `axis`, and put the axes of its results in that axis's place."""
    arr = as_tensor(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    lines = moveaxis(arr, axis, -1)
    loop = lines.shape[:-1]
    if 0 in loop:
        raise ValueError(f"apply_along_axis finds no line along axis {axis} of shape {arr.shape}")
    result = _stack_results(
        [_snapshot(func1d(line, *args, **kwargs)) for line in _iterate(lines, loop)], loop, arr.device
    )
    added = result.ndim - len(loop)
    return moveaxis(result, range(len(loop), result.ndim), range(axis, axis + added))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: ArrayLike, axes: Any) -> Tensor:
    """Call `func(a, axis)` for each of `axes` in turn, keeping an axis that it removes with length 1."""
    a = as_tensor(a)
    for given in as_shape(axes):
        axis = given + a.ndim if given < 0 else given
        result = as_tensor(func(a, axis))
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError(f"apply_over_axes got shape {result.shape} for {a.shape}; at most one axis may go")
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Tensor:
    """Evaluate each function, or take each constant, where its condition holds. One more serves where none does."""
    x = as_tensor(x)
    conditions = asarray(condlist, bool, device=x.device)
    if conditions.ndim == 0 or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = list(conditions)
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise needs {len(masks)} or {len(masks) + 1} functions, not {len(funclist)}")
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            result[mask] = piece
        elif (chosen := x[mask]).size:
            result[mask] = piece(chosen, *args, **kw)
    return result


def _parse_signature(signature: str) -> list[list[Core]]:
    text = "".join(signature.split())
    if not re.fullmatch(f"{_CORES}->{_CORES}", text):
        raise ValueError(f"{signature!r} is not a signature such as '(n),(n,m)->(m)'")
    sides = [re.findall(r"\((.*?)\)", side) for side in text.split("->")]
    return [[tuple(re.findall(r"\w+", core)) for core in side] for side in sides]


def _note_sizes(sizes: dict[str, int], shape: Shape, core: Core) -> Shape:
    """Check and note the sizes of an array's core axes, and return the rest of its shape."""
    rest = len(shape) - len(core)
    if rest < 0:
        raise ValueError(f"shape {shape} has too few axes for ({','.join(core)})")
    for name, size in zip(core, shape[rest:], strict=True):
        if sizes.setdefault(name, size) != size:
            raise ValueError(f"axis {name!r} of the signature has both size {sizes[name]} and size {size}")
    return shape[:rest]


def _elements(argument: Any, loop: Shape, core: Shape, is_probed: bool) -> Iterable[Any]:
    """Return what each call gets of one argument: plain numbers, unless a gradient or a program needs more.

    If the first call `is_probed` for the result's dtype, its number keeps its own dtype.
    """
    spread = np.broadcast_to(argument, loop + core)
    if core or (isinstance(spread, Tensor) and (spread.requires_grad or current().recorder is not None)):
        return _iterate(spread, loop)
    flat = on_host(spread.ravel())
    return [*flat[:1], *flat[1:].tolist()] if is_probed else flat.tolist()


def _as_argument(argument: Any) -> Any:
    """Return numbers as a Tensor, and anything else, such as strings, as an ndarray."""
    if isinstance(argument, Tensor) or holds_tensors(argument):
        return as_tensor(argument)
    plain = np.asarray(argument)
    return as_tensor(plain) if plain.dtype.kind in "biufc" else plain


class vectorize:
    """Make a function of single elements, or of the blocks that `signature` describes, loop over whole arrays.

    Gradients flow through it. The loop runs in Python; `tl.vmap` is the fast way where it applies.
    Without `pyfunc`, this returns a decorator. `cache` changes nothing, since no call is ever repeated.
    """

    def __init__(
        self,
        pyfunc: Callable[..., Any] | None = None,
        otypes: Any = None,
        doc: str | None = None,
        excluded: Iterable[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        if pyfunc is not None and not callable(pyfunc):
            raise TypeError("vectorize takes a function first; as a decorator with options, it takes only keywords")
        if isinstance(otypes, str) and not set(otypes) <= set(np.typecodes["All"]):
            raise ValueError(f"vectorize's otypes {otypes!r} has a letter that stands for no dtype")
        if otypes is not None and not np.iterable(otypes):
            raise ValueError(f"vectorize needs a string or a list of dtypes as otypes, not {otypes!r}")
        self.otypes: Any = otypes
        self.excluded, self.cache, self.signature = set(excluded or ()), cache, signature
        self._cores = None if signature is None else _parse_signature(signature)
        self._doc = doc
        self._adopt(pyfunc)

    def _adopt(self, pyfunc: Callable[..., Any] | None) -> None:
        self.pyfunc = pyfunc
        if pyfunc is not None:
            functools.update_wrapper(self, pyfunc, updated=())
        if self._doc is not None:
            self.__doc__ = self._doc

    def _reachable(self) -> list[Any]:
        """Return what `jit` has to watch."""
        return [self.pyfunc]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (function := self.pyfunc) is None:
            self._adopt(*args, **kwargs)
            return self
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: _as_argument(value) for key, value in given.items() if key not in self.excluded}
        if not arrays:
            return function(*args, **kwargs)
        cores = self._cores[0] if self._cores else [()] * len(arrays)
        if len(cores) != len(arrays):
            raise TypeError(f"the signature {self.signature!r} takes {len(cores)} arrays, not {len(arrays)}")
        pairs, sizes = list(zip(arrays.values(), cores, strict=True)), dict[str, int]()
        loop = broadcast_shapes(*(_note_sizes(sizes, a.shape, core) for a, core in pairs))
        columns = [_elements(a, loop, tuple(map(sizes.get, core)), not self.otypes) for a, core in pairs]

        def among_the_rest(*elements: Any) -> Any:
            given.update(zip(arrays, elements, strict=True))
            return function(*(given[at] for at in range(len(args))), **{key: given[key] for key in kwargs})

        results = map(among_the_rest if kwargs or self.excluded else function, *columns)
        rows = [result if type(result) in NUMBERS else _snapshot(result) for result in results]
        device = device_of([*args, *kwargs.values()])
        outputs = self._stack_outputs(rows, loop, sizes, device) if rows else self._empty_outputs(loop, sizes, device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _stack_outputs(self, rows: list[Any], loop: Shape, sizes: dict[str, int], device: Any) -> list[Tensor]:
        are_tuples = {kind is tuple for kind in set(map(type, rows))}
        counts = set(map(len, rows)) if are_tuples == {True} else {1}
        cores = self._cores[1] if self._cores else [()] * (len(self.otypes) if self.otypes else max(counts))
        if len(are_tuples) > 1 or counts != {len(cores)}:
            raise ValueError(f"vectorize expects {len(cores)} results from each call")
        parts = [[row[at] for row in rows] for at in range(len(cores))] if True in are_tuples else [rows]
        columns = zip(parts, self.otypes or [None] * len(cores), strict=True)
        outputs = [_stack_results(column, loop, device, dtype) for column, dtype in columns]
        for output, core in zip(outputs, cores, strict=True):
            if _note_sizes(sizes, output.shape, core) != loop:
                raise ValueError(f"a call returned shape {output.shape[len(loop) :]}, which needs a fitting signature")
        return outputs

    def _empty_outputs(self, loop: Shape, sizes: dict[str, int], device: Any) -> list[Tensor]:
        cores = self._cores[1] if self._cores else [()] * len(self.otypes or ())
        if not self.otypes or any(name not in sizes for core in cores for name in core):
            raise ValueError("with no element to try, vectorize needs otypes, and output axes that the inputs have")
        shapes = [(*loop, *map(sizes.get, core)) for core in cores]
        return [zeros(shape, dtype, device=device) for shape, dtype in zip(shapes, self.otypes, strict=True)]
