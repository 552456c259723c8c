"""A flat list of primitive calls in single-assignment form."""

from __future__ import annotations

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
    device: Device | None = None
    """The device of the block around it."""


NOWHERE = Origin()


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
