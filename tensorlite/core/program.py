"""A flat list of primitive calls in single-assignment form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlite.core.value import Spec, Value, layout_of

if TYPE_CHECKING:
    from tensorlite.core.device import Device
    from tensorlite.core.primitive import Primitive


class Var(Spec):
    """A value in a program. Its layout is known for inputs only."""

    __slots__ = ("device", "origin", "scope", "varies")

    origin: tuple[str, int]
    """The user's line that made it, where a recorder cares to note that."""

    def __init__(self, like: Any, device: Device, scope: Any = None, *, is_input: bool = False) -> None:
        super().__init__(like.shape, like.dtype, layout_of(like) if is_input else None)
        self.device = device
        self.scope = scope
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


class Program:
    """Instructions that compute `outputs` from `inputs` and `constants`."""

    def __init__(
        self, inputs: list[Var], constants: dict[Var, Value], instructions: list[Instruction], outputs: list[Var]
    ) -> None:
        self.inputs = inputs
        self.constants = constants
        self.instructions = instructions
        self.outputs = outputs
