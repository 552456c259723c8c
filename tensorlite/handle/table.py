"""The table from NumPy's functions to ours. `ops/` fills it; methods and NumPy's dispatch read it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tensorlite.handle.habits import KEYWORDS, refuse_keywords

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Any] = {}
"""By NumPy function or ufunc. Under None is what runs one that has no entry."""


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not KEYWORDS.keys().isdisjoint(kwargs):
        refuse_keywords(function.__name__, kwargs)
    return function(*args, **kwargs)


def implements(*numpy_functions: Any) -> Callable[[F], F]:
    """Register a function as ours for some of NumPy's."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            return call(function, args, kwargs) if kwargs else function(*args)

        FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return cast(F, public)

    return register
