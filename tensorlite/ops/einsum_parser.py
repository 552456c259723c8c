"""Parsing the arguments of `einsum`, in either of its two notations."""

from __future__ import annotations

import functools
import operator
import os
import re
import reprlib
import string
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

Label = str | int
"""A letter, or for an axis under an ellipsis its negative position from the end of that."""
Term = tuple[Label, ...]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TERM = re.compile(r"([A-Za-z]*)(?:(\.\.\.)([A-Za-z]*))?")
_MOST_OPERANDS = 63
_MOST_AXES = 64
_LONGEST = 10_000


def _as_letters(labels: Any) -> str:
    """Return a list of integers and ellipses as a term."""
    try:
        numbers = [label if label is ... else operator.index(label) for label in islice(labels, _MOST_AXES + 2)]
    except TypeError:
        fault = f"einsum needs a list of integers and ellipses after each operand, not {reprlib.repr(labels)}"
        raise TypeError(fault) from None
    if len(numbers) > _MOST_AXES + 1:
        raise ValueError(f"einsum takes at most {_MOST_AXES} axis numbers for an operand")
    if any(number is not ... and not 0 <= number < len(_LETTERS) for number in numbers):
        raise ValueError(f"einsum's axis numbers go from 0 to {len(_LETTERS) - 1}, not {reprlib.repr(labels)}")
    return "".join("..." if number is ... else _LETTERS[number] for number in numbers)


def split_arguments(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts as a string, and the operands."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    is_text = isinstance(arguments[0], str | bytes)
    arrays = arguments[1:] if is_text else arguments[:-1:2]
    if len(arrays) > _MOST_OPERANDS:
        raise ValueError(f"einsum takes at most {_MOST_OPERANDS} operands, not {len(arrays)}")
    if not is_text:
        output = "->" + _as_letters(arguments[-1]) if len(arguments) % 2 else ""
        return ",".join(map(_as_letters, arguments[1::2])) + output, arrays
    if len(arguments[0]) > _LONGEST:
        raise ValueError(f"einsum's subscripts may have {_LONGEST:,} characters, not {len(arguments[0]):,}")
    return os.fsdecode(arguments[0]), arrays


def _split(term: str) -> tuple[str, bool, str]:
    """Return the letters before an ellipsis, whether there is one, and the letters after it."""
    if (match := _TERM.fullmatch(term)) is None:
        raise ValueError(f"einsum's term {term[:60]!r} may hold only letters and one '...'")
    return match[1], bool(match[2]), match[3] or ""


@functools.lru_cache(512)
def parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Term, ...], Term]:
    """Return a label for each axis of operands with this many axes, and for each axis of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(ranks):
        raise ValueError(f"einsum got {len(ranks)} operands, and subscripts for {left.count(',') + 1}")
    terms: list[Term] = []
    widest = 0
    for text, rank in zip(left.split(","), ranks, strict=True):
        before, is_open, after = _split(text)
        spare = rank - len(before) - len(after)
        if spare < 0 or (spare and not is_open):
            raise ValueError(f"einsum's term {text[:60]!r} does not fit operand {len(terms)}, which has {rank} axes")
        terms.append((*before, *range(-spare, 0), *after))
        widest = max(widest, spare)
    counts = Counter(letter for letter in left if letter in _LETTERS)
    if not arrow:
        right = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    before, is_open, after = _split(right)
    if widest and not is_open:
        raise ValueError("einsum's output needs a '...' for the axes that the operands have under theirs")
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in counts:
            raise ValueError(f"einsum's output label {letter!r} must appear once there, and in an operand")
    if (count := len(before) + widest + len(after)) > _MOST_AXES:
        raise ValueError(f"einsum's output would have {count} axes, and an array has at most {_MOST_AXES}")
    return tuple(terms), (*before, *range(-widest, 0), *after)
