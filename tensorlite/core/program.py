"""A flat list of primitive calls in single-assignment form."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlite.core.value import Spec, Value, layout_of

if TYPE_CHECKING:
    from tensorlite.core.device import Device
    from tensorlite.core.primitive import Primitive


class Origin(NamedTuple):
    """Where the user asked for an operation."""

    scope: tuple[str, ...] = ()
    """The name scopes that were opened within the recording."""
    line: tuple[str, int] | None = None
    backward: bool = False
    """Whether it is a part of the derivative of what the user asked for there."""


NOWHERE = Origin()


class Origins:
    """The base of recorders and profilers: tracks which operation is being replayed or differentiated now."""

    replayed: Origin | None = None

    @contextmanager
    def replaying(self, origin: Origin) -> Iterator[None]:
        """Return a block whose operations are attributed to `origin`."""
        before = self.replayed
        if before:
            origin = origin._replace(scope=before.scope + origin.scope, backward=before.backward or origin.backward)
        self.replayed = origin
        try:
            yield
        finally:
            self.replayed = before

    def differentiating(self, origin: Origin, opened: tuple[str, ...]) -> None:
        """Attribute what follows to the derivative of `origin`. The scopes `opened` are open now, and not repeated."""
        scope = origin.scope[len(opened) :] if origin.scope[: len(opened)] == opened else origin.scope
        self.replayed = origin._replace(scope=scope, backward=True)


class Var(Spec):
    """A value in a program. Its layout is known for inputs only."""

    __slots__ = ("device", "origin", "scope", "varies")

    def __init__(self, like: Any, device: Device, scope: Any = None, *, is_input: bool = False) -> None:
        super().__init__(like.shape, like.dtype, layout_of(like) if is_input else None)
        self.device = device
        self.scope = scope
        self.origin = NOWHERE
        self.varies = is_input
        """Whether it depends on an input, of its own program or of one around that."""


class Instruction(NamedTuple):
    primitive: Primitive
    operands: tuple[Any, ...]
    """Vars and Python numbers."""
    params: dict[str, Any]
    results: tuple[Var, ...]
    taped: bool
    """False under `no_grad`, where a replay must stop gradients too."""

    @property
    def origin(self) -> Origin:
        return self.results[0].origin if self.results else NOWHERE


class Program:
    """Instructions that compute `outputs` from `inputs` and `constants`."""

    def __init__(
        self, inputs: list[Var], constants: dict[Var, Value], instructions: list[Instruction], outputs: list[Var]
    ) -> None:
        self.inputs = inputs
        self.constants = constants
        self.instructions = instructions
        self.outputs = outputs
