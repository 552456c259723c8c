"""Named sizes: polynomials in names that stand for axis lengths in a graph."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import starmap
from numbers import Integral
from typing import Any, NoReturn

from tensorlite.core.errors import UndecidableSize

_INT = frozenset({int})
_TYPICAL = 720720 << 6  # A multiple of all the numbers up to 16.

Terms = dict[tuple[str, ...], Any]
Shape = tuple[Any, ...]
"""Axis lengths, each an `int` or a `Size`."""


class _Opaque(str):
    """A factor that is no polynomial, such as `(n // 2)`. In a term it stands as a name does, by its text."""

    function: Callable[[Any, Any], Any]
    operands: tuple[Any, Any]


def _opaque(function: Callable[[Any, Any], Any], symbol: str, x: Any, y: Any, unit: float) -> Size:
    left, right = (text if text.replace(".", "").isalnum() else f"({text})" for text in (str(x), str(y)))
    factor = _Opaque(f"({left} {symbol} {right})")
    factor.function, factor.operands = function, (x, y)
    return Size({(factor,): unit})


class Size:
    """An axis length that is not known yet, or a number computed from such. Whatever would need the number raises."""

    __slots__ = ("terms",)

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    @staticmethod
    def named(name: str) -> Size:
        return Size({(name,): 1})

    @property
    def kind(self) -> type:
        """The type of the Python number that it stands for."""
        return float if float in map(type, self.terms.values()) else int

    def evaluate(self, lookup: Callable[[str], Any]) -> Any:
        """Return the number, given that of each name. Those may be anything that has arithmetic."""

        def value(name: str) -> Any:
            return name.function(*substitute(name.operands, lookup)) if type(name) is _Opaque else lookup(name)

        def term(names: tuple[str, ...], factor: float) -> Any:
            is_idle = names and factor == 1 and type(factor) is int
            return reduce(operator.mul, [*map(value, names), *([] if is_idle else [factor])])

        return reduce(operator.add, starmap(term, self.terms.items()))

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, _REAL):
            return NotImplemented
        total = Counter(self.terms)
        total.update(_terms(other))
        return _simplest(total)

    def __mul__(self, other: Any) -> Any:
        if not isinstance(other, _REAL):
            return NotImplemented
        total: Any = Counter()
        for names, factor in self.terms.items():
            for other_names, other_factor in _terms(other).items():
                total[tuple(sorted(names + other_names))] += factor * other_factor
        return _simplest(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, _REAL) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        return _divide(self, other) if isinstance(other, Size | Integral) else NotImplemented

    def __rfloordiv__(self, other: Any) -> Any:
        return _divide(other, self)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other if isinstance(other, Size | Integral) else NotImplemented

    def __truediv__(self, other: Any) -> Any:
        return _opaque(operator.truediv, "/", self, other, 1.0) if isinstance(other, _REAL) else NotImplemented

    def __rtruediv__(self, other: Any) -> Any:
        return _opaque(operator.truediv, "/", other, self, 1.0) if isinstance(other, _REAL) else NotImplemented

    def __pow__(self, other: Any) -> Any:
        if not isinstance(other, Integral | float):
            return NotImplemented
        if isinstance(other, Integral) and int(other) >= 0:
            return math.prod([self] * int(other))
        return _opaque(operator.pow, "**", self, float(other), 1.0)

    def __rpow__(self, other: Any) -> NoReturn:
        self.__index__()

    def _sign(self, other: Any, relation: str, holds: Callable[[float], bool]) -> bool:
        """Decide a relation from the range of `self - other`, given only that no size is negative."""
        if not isinstance(other, _REAL):
            return NotImplemented
        terms = dict(_terms(self - other))
        constant = terms.pop((), 0)
        low = -math.inf if any(factor < 0 for factor in terms.values()) else constant
        high = math.inf if any(factor > 0 for factor in terms.values()) else constant
        answers = {holds(low), holds(high), holds(min(max(0, low), high))}
        if len(answers) > 1 or float in map(type, terms.values()):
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
        raise UndecidableSize(
            f"the named size {self} has no number yet; give that axis a number, or compute with operators, "
            "as in x.shape[0] for len(x) and n ** 0.5 for sqrt(n)"
        )

    def __repr__(self) -> str:
        parts = []
        for names, factor in sorted(self.terms.items(), key=lambda term: _rank(term[0]), reverse=True):
            digits = [] if abs(factor) == 1 and names else [str(abs(factor))]
            parts.append(("- " if factor < 0 else "+ ") + "*".join([*digits, *names]))
        return " ".join(parts).removeprefix("+ ")


_REAL = Size | Integral | float


def _terms(size: Any) -> Terms:
    return size.terms if type(size) is Size else {(): float(size) if isinstance(size, float) else int(size)}


def _simplest(terms: Mapping[tuple[str, ...], Any]) -> Any:
    kept = {names: factor for names, factor in terms.items() if factor or type(factor) is float}
    return Size(kept) if any(kept) else kept.get((), 0)


def _rank(names: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
    return len(names), names


def _divide(dividend: Any, divisor: Any) -> Any:
    """Return the floor of a quotient. That by a named size must be exact, and is found by long division."""
    if float in map(type, [*_terms(dividend).values(), *_terms(divisor).values()]):
        raise UndecidableSize(f"the floor of {dividend} / {divisor} has no number yet; use tl.floor")
    if type(divisor) is not Size:
        dividend, divisor = (-dividend, -int(divisor)) if divisor < 0 else (dividend, int(divisor))
        whole = _simplest({names: factor // divisor for names, factor in _terms(dividend).items()})
        rest = dividend - whole * divisor  # None of its terms is negative, and so neither is its quotient.
        return whole + _opaque(operator.floordiv, "//", rest, divisor, 1) if type(rest) is Size else whole
    lead = max(divisor.terms, key=_rank)
    quotient, rest = 0, dividend
    while not same(rest, 0):
        names = max(_terms(rest), key=_rank)
        factor, remainder = divmod(_terms(rest)[names], divisor.terms[lead])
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
        factors = [name for names in item.terms for name in names]
        return set().union(*(names_in(name.operands) if type(name) is _Opaque else {name} for name in factors))
    if (kind is tuple and not _is_plain(item)) or kind is dict or kind is slice:
        parts = item.values() if kind is dict else (item.start, item.stop, item.step) if kind is slice else item
        return set().union(*map(names_in, parts))
    return item.names if hasattr(kind, "with_sizes") else set()


def typical(item: Any) -> Any:
    """Give every name a large number, for questions whose answer is the same for all large sizes."""
    return item if _is_plain(item) else substitute(item, lambda name: _TYPICAL)


def could_be_same(a: Any, b: Any) -> bool:
    """Say whether two sizes are equal, or would be if the divisions in them were exact, which each call then checks."""
    return same(a, b) or ("//" in f"{a}{b}" and typical(a) == typical(b))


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
