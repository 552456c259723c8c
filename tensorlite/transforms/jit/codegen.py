"""Generating a Python function, since a loop over guards would cost a small step more than its arithmetic does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def listed(items: Iterable[str]) -> str:
    """Return the code for a tuple."""
    return f"({''.join(f'{item}, ' for item in items)})"


class FunctionBuilder:
    """A function's body. Objects enter it under made-up names, so no user's text ever becomes code."""

    def __init__(self, **names: Any) -> None:
        self.lines: list[str] = []
        self.variables: dict[int, str] = {}
        """By an object's identity, the variable that holds whatever has taken its place."""
        self._names = names
        self._known: dict[int, str] = {}
        self._indent = ""

    def __call__(self, thing: Any) -> str:
        """Return the name by which the function knows an object."""
        if id(thing) in self.variables:
            return self.variables[id(thing)]
        name = self._known.setdefault(id(thing), f"k{len(self._known)}")
        self._names[name] = thing
        return name

    def add(self, *lines: str) -> None:
        self.lines += [self._indent + line for line in lines]

    def require(self, condition: str, otherwise: Any) -> None:
        self.add(f"if not ({condition}): return {self(otherwise)}")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(header)
        self._indent += "    "
        count = len(self.lines)
        yield
        if len(self.lines) == count:
            self.add("pass")
        self._indent = self._indent[:-4]

    @contextmanager
    def catching(self, errors: tuple[type, ...], otherwise: Any) -> Iterator[None]:
        with self.block("try:"):
            yield
        self.add(f"except {self(errors)}: return {self(otherwise)}")

    def build(self, parameters: str) -> Callable[..., Any]:
        exec("\n    ".join([f"def generated({parameters}):", *self.lines]), self._names)
        return self._names.pop("generated")
