"""Writing a Python function line by line. Loops over checks would cost a small step more than its arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Source:
    """A function's body. Objects enter it under made-up names, so no user's text ever becomes code."""

    def __init__(self, **names: Any) -> None:
        self.lines: list[str] = []
        self._names = names
        self._known: dict[int, str] = {}

    def __call__(self, thing: Any) -> str:
        """Return the name by which the function knows an object."""
        name = self._known.setdefault(id(thing), f"k{len(self._known)}")
        self._names[name] = thing
        return name

    def function(self, parameters: str) -> Callable[..., Any]:
        exec("\n    ".join([f"def generated({parameters}):", *self.lines]), self._names)
        return self._names.pop("generated")
