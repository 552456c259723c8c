"""The table from NumPy's functions to ours. `ops/` fills it; methods and NumPy's dispatch read it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.exceptions import AxisError

from tensorlite.core.errors import describe
from tensorlite.core.nests import flatten
from tensorlite.handle.torch_hints import KEYWORDS, refuse_keywords

F = TypeVar("F", bound=Callable[..., Any])


class _Table(dict[Any, Any]):
    """By NumPy function or ufunc. Under None is what runs one that we lack.

    Only the everyday functions load with the package, and the others when one of them is first wanted.
    """

    def __missing__(self, function: Any) -> Any:
        package = importlib.import_module("tensorlite")
        module = getattr(function, "__module__", None) or "scipy.special"  # Whose ufuncs do not name it.
        getattr(package, module.removeprefix("numpy.").partition(".")[0], None)
        return self.get(function)


FUNCTIONS = _Table()


def call(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call one of our functions for a user, whose mistakes are explained in terms of it."""
    try:
        if not kwargs:
            return function(*args)
        if not KEYWORDS.keys().isdisjoint(kwargs):
            refuse_keywords(function.__name__, kwargs)
        return function(*args, **kwargs)
    except AxisError as error:
        if error.axis is None or error.ndim is None:
            raise
        arrays = [describe(array) for array in flatten(args[:1])[0][:3] if hasattr(array, "shape")]
        raise AxisError(error.axis, error.ndim, f"{function.__name__} of {', '.join(arrays) or 'a list'}") from None


def in_this_numpy(name: str) -> list[Any]:
    """Return a list of NumPy's function of this name, which is empty if only a later NumPy has it."""
    return [getattr(np, name)] if hasattr(np, name) else []


def implements(*numpy_functions: Any) -> Callable[[F], F]:
    """Register a function as ours for some of NumPy's."""

    def register(function: F) -> F:
        @functools.wraps(function)
        def public(*args: Any, **kwargs: Any) -> Any:
            return call(function, args, kwargs)

        FUNCTIONS.update(dict.fromkeys(numpy_functions, function))
        return cast(F, public)

    return register
