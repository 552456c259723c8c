"""Name scopes, which say what part of a model an operation belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tensorlite.core.modes import current, using

_MEMBERS: ContextVar[dict[int, str] | None] = ContextVar("tensorlite.members", default=None)
"""By identity, the dotted names of the modules inside the one that is running."""


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Group the operations of a block, or of a decorated function, under a name in graphs and profiles.

    Scopes nest, and a Module opens one by itself.
    """
    if not isinstance(name, str) or not name:
        raise (ValueError if name == "" else TypeError)(f"a scope is named by a string that is not empty, not {name!r}")
    with using(scope=(*(current().scope or ()), name)):
        yield


@contextmanager
def module_scope(module: Any) -> Iterator[None]:
    """Open the scope of a Module: its name in the Module that calls it, or else the name of its class."""
    name = (_MEMBERS.get() or {}).get(id(module)) or type(module).__name__
    token = _MEMBERS.set({id(member): path for path, member in module.named_modules()})
    try:
        with name_scope(name):
            yield
    finally:
        _MEMBERS.reset(token)
