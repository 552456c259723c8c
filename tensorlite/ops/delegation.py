"""A shortcut: where no gradient, recorder or profile needs the primitives, NumPy's own function does the work."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from tensorlite.core.device import device as find_device
from tensorlite.core.value import Value
from tensorlite.handle import fast_path
from tensorlite.handle.dispatch import F, implements
from tensorlite.handle.tensor import Tensor, wrap, wrap_array


def _as_tensors(result: Any) -> Any:
    if type(result) is tuple or type(result) is list:
        parts = [_as_tensors(part) for part in result]
        return NotImplemented if any(part is NotImplemented for part in parts) else type(result)(parts)
    if not fast_path.is_fresh(result):
        return NotImplemented
    return (wrap_array if type(result) is np.ndarray else wrap)(Value(result, find_device(fast_path.HOST)))


def try_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
    """Return the new arrays that a function of NumPy's makes, as Tensors, or NotImplemented."""
    return _as_tensors(fast_path.attempt(function, args, kwargs))


def try_numpy_in_place(function: Callable[..., Any], target: Tensor, /, *args: Any, **kwargs: Any) -> bool:
    """Let a function of NumPy's write into its first argument. Say whether that was possible."""

    def write(memory: np.ndarray, args: tuple[Any, ...], values: list[Any]) -> None:
        function(memory, *args, **dict(zip(kwargs, values, strict=True)))

    return fast_path.attempt_write(target, write, (args, list(kwargs.values())))


def delegates(original: Any, *aliases: Any, when: Callable[..., Any] | None = None) -> Callable[[F], F]:
    """As `implements`, for a function that makes new arrays, and that NumPy's `original` can stand in for.

    `when` gets the arguments as NumPy would, and may say that ours is the better one for them.
    """

    def chosen(*args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs) if when and when(*args, **kwargs) else NotImplemented

    def register(composed: F) -> F:
        @functools.wraps(composed)
        def function(*args: Any, **kwargs: Any) -> Any:
            result = try_numpy(chosen if when else original, args, kwargs)
            return composed(*args, **kwargs) if result is NotImplemented else result

        return cast(F, implements(original, *aliases)(function))

    return register
