"""Name scopes, which say what part of a model an operation belongs to."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any

from tensorlite.core.modes import current, using

_MEMBERS: ContextVar[dict[int, str] | None] = ContextVar("tensorlite.members", default=None)
"""By identity, the dotted names of the modules inside the one that is running."""


class name_scope(using, ContextDecorator):
    """Group the operations of a block, or of a decorated function, under a name in graphs and profiles.

    Scopes nest, and a Module opens one by itself.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            kind = ValueError if name == "" else TypeError
            raise kind(f"a scope is named by a string that is not empty, not {name!r}")
        self.name = name

    def __enter__(self) -> None:
        using(scope=(*(current().scope or ()), self.name)).__enter__()


def call_in_scope(module: Any, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function in the scope of a Module: its name in the Module that calls it, or else the name of its class."""
    name = (_MEMBERS.get() or {}).get(id(module)) or type(module).__name__
    token = _MEMBERS.set({id(member): path for path, member in module.named_modules()})
    try:
        with name_scope(name):
            return function(*args)
    finally:
        _MEMBERS.reset(token)
