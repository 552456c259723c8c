"""Float arguments that change from call to call, as inputs of a trace.

The function gets a `Float` for each. Arithmetic on those is noted, and Python does it again before each call. One that
meets a Tensor becomes an input. Whatever else Python learns of one, from a comparison to its very value, is a guard.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.floats import Float
from tensorlite.core.value import Value
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.primitives.indexing import assign
from tensorlite.primitives.pointwise import LOOPS, cast
from tensorlite.transforms.jit.codegen import FunctionBuilder
from tensorlite.transforms.jit.guards import key_of
from tensorlite.transforms.jit.runner import Miss

_OTHER_OUTCOME = Miss("a float argument differs, and Python branches on it or takes its value")


class _Variable(NamedTuple):
    name: str


def _scalar(number: float, device: Device) -> Tensor:
    return wrap(Value(device.from_host(np.array(number, np.float64)), device))


class FloatArguments:
    """What one call did with its Floats. `take` makes a Tensor an input of the program."""

    array_ufunc, array_function = staticmethod(Tensor.__array_ufunc__), staticmethod(Tensor.__array_function__)

    def __init__(self) -> None:
        self.take: Any = None
        self.sources: list[Any] = []
        """The Tensors that hold Floats, and then the Floats that are returned."""
        self.arguments: list[int] = []
        """Their positions among the call's leaves."""
        self._steps: dict[Any, tuple[str, Callable[..., Any], list[Any], Any]] = {}
        self._made: list[weakref.ref[Float]] = []
        self._inputs: dict[tuple[str, Device | int], int] = {}

    def argument(self, position: int, number: float) -> Float:
        self.arguments.append(position)
        return self._float(f"a{position}", number)

    def _float(self, name: str, number: float) -> Float:
        made = Float(self, name, number)
        self._made.append(weakref.ref(made))
        return made

    def compute(self, function: Callable[..., Any], operands: Sequence[Any], is_symbolic: bool) -> Any:
        """Return `function` of some Floats and constants: a Float if it `is_symbolic`, and else a guarded constant."""
        result = function(*(x.number if type(x) is Float else x for x in operands))
        is_symbolic = is_symbolic and type(result) is float
        known = [_Variable(x.name) if type(x) is Float else x for x in operands]
        key = function, is_symbolic, *(x if type(x) is _Variable else key_of(x) for x in known)
        name, *_ = self._steps.setdefault(
            key, (f"f{len(self._steps)}", function, known, None if is_symbolic else result)
        )
        return self._float(name, result) if is_symbolic else result

    def operands(self, primitive: Any, operands: Sequence[Any], params: dict[str, Any], device: Device) -> list[Any]:
        """Return a primitive's operands with each Float as a Value, of the dtype that NumPy gives a Python float."""
        dtypes = LOOPS[primitive](*operands, **params) if primitive in LOOPS else [None] * len(operands)
        if primitive is assign:
            dtypes = [operands[0].dtype] * len(operands)

        def convert(x: Float, dtype: Any) -> Any:
            if dtype is None or not is_inexact(dtype) or not is_inexact(params.get("dtype", dtype)):
                return float(x)
            if (x.name, device) not in self._inputs:
                self._inputs[x.name, device] = len(self.sources)
                self.sources.append(_scalar(x.number, device))
                self.take(self.sources[-1])
            return cast(self.sources[self._inputs[x.name, device]]._value, dtype=dtype)

        return [convert(x, dtype) if type(x) is Float else x for x, dtype in zip(operands, dtypes, strict=False)]

    def note_returned(self, returned: Float) -> None:
        self._inputs[returned.name, len(self.sources)] = len(self.sources)
        self.sources.append(returned)

    def have_escaped(self) -> bool:
        """Say whether anything, such as a closure in the program, still holds a Float and so its old value."""
        if any(made() is not None for made in self._made):
            gc.collect()
        return any(made() is not None for made in self._made)

    def emit(self, code: FunctionBuilder, names: Sequence[str]) -> None:
        """Add code that repeats the arithmetic, checks the guards and puts our sources in these variables."""
        if not self.arguments:
            return
        for position in self.arguments:
            code.require(f"type(a{position} := leaves[{position}]) is float", _OTHER_OUTCOME)
        with code.catching((ArithmeticError, TypeError, ValueError), _OTHER_OUTCOME):
            for (_, is_symbolic, *_), (name, function, known, outcome) in self._steps.items():
                call = f"{code(function)}({', '.join(x.name if type(x) is _Variable else code(x) for x in known)})"
                check = f"type({name} := {call}) is float" if is_symbolic else f"alike({call}, {code(outcome)})"
                code.require(check, _OTHER_OUTCOME)
        for name, (number, device) in zip(names, self._inputs, strict=True):
            scalar = f"{code(_scalar)}({number}, {code(device)})"
            code.add(f"{name} = {scalar if isinstance(device, Device) else number}")
