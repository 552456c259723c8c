"""A program with names for what goes in and what comes out, which is the form that is printed, drawn and exported."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

from tensorlite.core.program import Program, Var
from tensorlite.core.value import Value


class Recurrence(NamedTuple):
    """One sweep of a recurrent layer, which the program holds as a loop."""

    kind: str
    reverse: bool
    operands: list[Any]
    """The input, the two weights, the two biases or None, and the first state."""
    results: list[Any]
    """The outputs and the last state."""


class NamedProgram(NamedTuple):
    title: str
    program: Program
    inputs: list[str]
    outputs: list[str]
    weights: dict[str, Value]
    """The present values of those inputs that are not arguments."""
    state: list[str]
    """The weights that the program changes. Each has an output named "next." and then its name."""
    recurrences: list[Recurrence]

    @property
    def arguments(self) -> dict[str, Var]:
        pairs = zip(self.inputs, self.program.inputs, strict=True)
        return {name: var for name, var in pairs if name not in self.weights}


def unique(name: str, taken: Container[str]) -> str:
    """Return `name`, with a number after it if it is taken."""
    found, number = name, 0
    while found in taken:
        found = f"{name}_{(number := number + 1)}"
    return found
