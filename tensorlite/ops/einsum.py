"""`einsum`, as a sequence of matrix products."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.sizes import Shape, same, typical
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.arguments import as_order
from tensorlite.ops.conversion import as_tensors, asarray, copy
from tensorlite.ops.delegation import delegates
from tensorlite.ops.einsum_parser import Label, Term, parse, split_arguments
from tensorlite.ops.results import into
from tensorlite.ops.shapes import diagonal_view, reshape, transpose

__all__ = ["einsum", "einsum_path"]

_MOST_FOR_OPTIMAL_PATH = 5
"""For up to this many operands, trying every order of contraction is quick."""
_MOST_PRODUCTS_IN_ONE_LOOP = 1 << 15
"""This many products, one after another, take about as long as planning a contraction."""


class Factor(NamedTuple):
    """An array with a different label on each axis."""

    array: Tensor
    labels: Term

    def size(self, label: Label) -> Any:
        return self.array.shape[self.labels.index(label)]

    def ordered(self, labels: Sequence[Label]) -> Tensor:
        """Return a view with its axes in this order, and a new one for each label that it lacks."""
        view = transpose(self.array, [self.labels.index(label) for label in labels if label in self.labels])
        if len(labels) == len(self.labels):
            return view
        return view[tuple([slice(None) if label in self.labels else None for label in labels])]

    def grouped(self, *groups: Sequence[Label]) -> Tensor:
        """Return the array with one axis for each group of labels."""
        view = self.ordered([label for group in groups for label in group])
        return reshape(view, [math.prod(map(self.size, group)) for group in groups])

    def keeping(self, wanted: Container[Label]) -> Factor:
        """Sum over the other axes."""
        axes = tuple([axis for axis, label in enumerate(self.labels) if label not in wanted])
        if not axes:
            return self
        kept = tuple([label for label in self.labels if label in wanted])
        return Factor(self.array.sum(axes, self.array.dtype), kept)


def _as_factor(array: Tensor, term: Term) -> Factor:
    """Take the diagonal of each pair of axes with the same label."""
    while len(set(term)) < len(term):
        label = next(label for label in term if term.count(label) > 1)
        pair = [axis for axis, each in enumerate(term) if each == label][:2]
        if not same(array.shape[pair[0]], array.shape[pair[1]]):
            raise ValueError(f"einsum's label {label!r} is on axes of different lengths in shape {array.shape}")
        array = diagonal_view(array, 0, pair[0], pair[1], writeable=True)
        term = (*(each for axis, each in enumerate(term) if axis not in pair), label)
    return Factor(array, term)


def _drop_broadcast_axes(factors: list[Factor]) -> list[Factor]:
    """Drop the axes of length 1 that broadcast against longer ones, so that each label has one size."""
    sizes: dict[Label, Any] = {}
    for factor in factors:
        for label, size in zip(factor.labels, factor.array.shape, strict=True):
            if not same(size, 1) and not same(sizes.setdefault(label, size), size):
                shapes = " ".join(str(each.array.shape) for each in factors)
                name = label if isinstance(label, str) else "..."
                raise ValueError(f"einsum of {shapes}: {name!r} has both size {sizes[label]} and size {size}")
    return [
        factor.keeping([label for label in factor.labels if same(factor.size(label), sizes.get(label, 1))])
        for factor in factors
    ]


def _contract(a: Factor, b: Factor, wanted: Sequence[Label]) -> Factor:
    """Multiply two factors, and sum over every label that is not wanted."""
    a, b = a.keeping([*wanted, *b.labels]), b.keeping([*wanted, *a.labels])
    inner = [label for label in a.labels if label in b.labels and label not in wanted]
    if not inner:
        labels = tuple([label for label in wanted if label in a.labels or label in b.labels])
        return Factor(a.ordered(labels) * b.ordered(labels), labels)
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    stack = [[label] for label in batch]
    product = a.grouped(*stack, rows, inner) @ b.grouped(*stack, inner, columns)
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    return Factor(reshape(product, shape), (*batch, *rows, *columns))


def _plan(subscripts: str, shapes: Sequence[Shape], optimize: Any) -> tuple[list[Any], str]:
    stand_ins = [np.broadcast_to(0.0, shape) for shape in shapes]
    return np.einsum_path(subscripts, *stand_ins, optimize=optimize)


@functools.lru_cache(512)
def _best_path(subscripts: str, shapes: tuple[Shape, ...]) -> list[tuple[int, ...]]:
    # With no limit on memory, every step is a pair, which matmul can do.
    return _plan(subscripts, shapes, ("optimal" if len(shapes) <= _MOST_FOR_OPTIMAL_PATH else "greedy", sys.maxsize))[
        0
    ][1:]


def _path(subscripts: str, arrays: Sequence[Tensor], optimize: Any) -> Sequence[Sequence[int]]:
    """Return which of the remaining operands each step contracts. Its result goes to the end of them."""
    shapes = typical(tuple([array.shape for array in arrays]))
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        return _plan(subscripts, shapes, optimize)[0][1:]
    if not isinstance(optimize, bool | list | tuple | None) and optimize not in ("greedy", "optimal"):
        raise TypeError(f"einsum's optimize is a bool, 'greedy', 'optimal' or a path, not {optimize!r}")
    return _best_path(subscripts, shapes) if len(arrays) > 2 else [range(len(arrays))]


def _suits_one_loop(*operands: Any, optimize: Any = False, **options: Any) -> bool:
    """Say whether NumPy's loop over all labels at once is short, or has no products for matmul to speed up."""
    subscripts, given = split_arguments(operands)
    shapes = [np.shape(array) for array in given]
    sizes: dict[Label, int] = {}
    for term, shape in zip(parse(subscripts, tuple(map(len, shapes)))[0], shapes, strict=True):
        sizes.update((label, size) for label, size in zip(term, shape, strict=True) if size != 1)
    return not optimize and math.prod(sizes.values()) <= (_MOST_PRODUCTS_IN_ONE_LOOP if len(given) > 1 else math.inf)


@delegates(np.einsum, when=_suits_one_loop)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: str | None = "K",
    casting: Any = "safe",
) -> Tensor:
    """Return the sum of products that subscripts such as "ij,jk->ik" describe.

    Large operands are contracted in pairs and in a cheap order, unless `optimize` gives a path of its own.
    """
    subscripts, given = split_arguments(operands)
    arrays, order = as_tensors(*given), as_order(order, "K")
    terms, result = parse(subscripts, tuple([array.ndim for array in arrays]))
    if out is not None and not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"einsum needs a Tensor or an ndarray as out, not {type(out).__name__}")
    kinds = [array.dtype for array in (arrays if out is None else [*arrays, out])]
    dtype = np.result_type(*kinds) if dtype is None else dtypes.checked(dtype)
    for kind in kinds[: len(arrays)]:
        if not np.can_cast(kind, dtype, casting):
            raise TypeError(f"einsum cannot cast {kind} to {dtype} according to the rule {casting!r}")
    factors = _drop_broadcast_axes(
        [_as_factor(a.astype(dtype, copy=False), term) for a, term in zip(arrays, terms, strict=True)]
    )
    for step in _path(subscripts, arrays, optimize):
        group = [factors.pop(position) for position in sorted(step, reverse=True)]
        product = group.pop()
        while group:
            other = group.pop()
            wanted = dict.fromkeys([*result, *(label for factor in factors + group for label in factor.labels)])
            product = _contract(product, other, list(wanted))
        factors.append(product)
    total = factors[0].keeping(result).ordered(result)
    if out is not None:
        # When it is asked to optimize, NumPy assigns to `out` without a check.
        return into(out, value_of(copy(total)), "einsum", "unsafe" if optimize else casting)
    if not result:
        return total[()]
    if order == "A":
        order = "F" if all(array.flags.f_contiguous for array in arrays) else "C"
    return total if len(arrays) == 1 and len(set(terms[0])) == len(result) else asarray(total, order=order)


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: bool = False) -> tuple[list[Any], str]:
    """Return an order of contraction that `einsum` takes as `optimize`, and a description of its cost."""
    subscripts, arrays = split_arguments(operands)
    return _plan(subscripts, [typical(array.shape) for array in as_tensors(*arrays)], optimize)
