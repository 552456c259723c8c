"""Named sizes: polynomials with integer coefficients that stand for an axis length under `capture`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from numbers import Integral, Number
from typing import Any, NoReturn

from tensorlite.core.errors import UndecidableSize

_INT = frozenset({int})

Terms = dict[tuple[str, ...], int]
Shape = tuple[Any, ...]
"""Axis lengths, each an `int` or a `Size`."""


class Size:
    """An axis length that is not known yet. Whatever would need its number raises."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @staticmethod
    def named(name: str) -> Size:
        return Size({(name,): 1})

    def evaluate(self, lookup: Callable[[str], Any]) -> Any:
        return sum(factor * math.prod(map(lookup, names)) for names, factor in self.terms.items())

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Size | Integral):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return _simplest(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, Size | Integral):
            return NotImplemented
        total: Counter[tuple[str, ...]] = Counter()
        for names, factor in self.terms.items():
            for other_names, other_factor in _terms(other).items():
                total[tuple(sorted(names + other_names))] += factor * other_factor
        return _simplest(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, Size | Integral) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _divide(self, other) if isinstance(other, Size | Integral) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _divide(other, self)

    def __truediv__(self, other: Any) -> Any:
        if isinstance(other, Size | Number):
            raise UndecidableSize(f"the named size {self} has no number yet; tl.asarray of it can be computed with")
        return NotImplemented

    __rtruediv__ = __pow__ = __rpow__ = __truediv__

    def _sign(self, other: Any, relation: str, holds: Callable[[float], bool]) -> bool:
        """Decide a relation from the range of `self - other`, given only that no size is negative."""
        if not isinstance(other, Size | Integral):
            return NotImplemented
        terms = dict(_terms(self - other))
        constant = terms.pop((), 0)
        low = -math.inf if any(factor < 0 for factor in terms.values()) else constant
        high = math.inf if any(factor > 0 for factor in terms.values()) else constant
        answers = {holds(low), holds(high), holds(min(max(0, low), high))}
        if len(answers) > 1:
            raise UndecidableSize(f"whether {self} {relation} {other} depends on a named size; give that axis a number")
        return answers.pop()

    def __eq__(self, other: object) -> bool:
        return self._sign(other, "==", lambda gap: gap == 0)

    def __lt__(self, other: Any) -> bool:
        return self._sign(other, "<", lambda gap: gap < 0)

    def __le__(self, other: Any) -> bool:
        return self._sign(other, "<=", lambda gap: gap <= 0)

    def __gt__(self, other: Any) -> bool:
        return self._sign(other, ">", lambda gap: gap > 0)

    def __ge__(self, other: Any) -> bool:
        return self._sign(other, ">=", lambda gap: gap >= 0)

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __index__(self) -> NoReturn:
        raise UndecidableSize(f"the named size {self} has no number yet; give that axis a number to use it here")

    def __repr__(self) -> str:
        parts = []
        for names, factor in sorted(self.terms.items(), key=lambda term: _rank(term[0]), reverse=True):
            digits = [] if abs(factor) == 1 and names else [str(abs(factor))]
            parts.append(("- " if factor < 0 else "+ ") + "*".join([*digits, *names]))
        return " ".join(parts).removeprefix("+ ")


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is Size else {(): int(size)}


def _simplest(terms: Mapping[tuple[str, ...], int]) -> Any:
    kept = {names: factor for names, factor in terms.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)


def _rank(names: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    return len(names), names


def _divide(dividend: Any, divisor: Any) -> Any:
    """Divide polynomials by long division, and refuse a remainder."""
    lead = max(_terms(divisor), key=_rank)
    quotient, rest = 0, dividend
    while not same(rest, 0):
        names = max(_terms(rest), key=_rank)
        factor, remainder = divmod(_terms(rest)[names], _terms(divisor)[lead])
        if remainder or Counter(lead) - Counter(names):
            raise UndecidableSize(f"{dividend} is not known to be a multiple of {divisor}")
        term = _simplest({tuple(sorted((Counter(names) - Counter(lead)).elements())): factor})
        quotient, rest = quotient + term, rest - term * divisor
    return quotient


def same(a: Any, b: Any) -> bool:
    """Say whether two sizes, or two shapes, are equal whatever numbers their names take."""
    try:
        return bool(a == b)
    except UndecidableSize:
        return False


def substitute(item: Any, lookup: Callable[[str], Any]) -> Any:
    """Replace the names in every Size within nested tuples, dicts, slices and objects with `names` and `with_sizes`."""
    kind = type(item)
    if kind is Size:
        return item.evaluate(lookup)
    if kind is tuple:
        return tuple([substitute(part, lookup) for part in item])
    if kind is dict:
        return {key: substitute(part, lookup) for key, part in item.items()}
    if kind is slice:
        return slice(*substitute((item.start, item.stop, item.step), lookup))
    if hasattr(kind, "with_sizes"):
        return item.with_sizes(lookup)
    return item


def _is_plain(item: Any) -> bool:
    return type(item) is tuple and _INT.issuperset(map(type, item))


def names_in(item: Any) -> set[str]:
    """Return the names that `substitute` would replace."""
    kind = type(item)
    if kind is Size:
        return {name for names in item.terms for name in names}
    if (kind is tuple and not _is_plain(item)) or kind is dict or kind is slice:
        parts = item.values() if kind is dict else (item.start, item.stop, item.step) if kind is slice else item
        return set().union(*map(names_in, parts))
    return item.names if hasattr(kind, "with_sizes") else set()


def typical(item: Any) -> Any:
    """Give every name a large number, for questions whose answer is the same for all large sizes."""
    return item if _is_plain(item) else substitute(item, lambda name: 1 << 20)


def shape_of(operand: Any) -> Shape:
    return getattr(operand, "shape", ())


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that NumPy's broadcasting gives. A named size matches only itself and 1."""
    if len(shapes) == 1 or (len(shapes) == 2 and (not shapes[1] or same(*shapes))):
        return shapes[0]
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if same(result[axis], 1):
                result[axis] = size
            elif not same(size, 1) and not same(size, result[axis]):
                raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
    return tuple(result)
