"""What the built-in layers share: how they make their weights, and how they print their settings."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from tensorlite.core.sizes import Shape
from tensorlite.handle.tensor import Tensor
from tensorlite.nn import init
from tensorlite.nn.module import Module, Parameter
from tensorlite.ops.creation import full

L = TypeVar("L", bound="Layer")


class Layer(Module):
    """A module that keeps each argument of its constructor as the attribute of that name."""

    def extra_repr(self) -> str:
        """Return the settings that are not the defaults."""
        shown = []
        for name, argument in inspect.signature(type(self)).parameters.items():
            setting = vars(self).get(name, argument.default)
            if name == "bias" and argument.default is True and not isinstance(setting, bool):
                setting = setting is not None
            is_plain = setting is not argument.empty and not isinstance(setting, Tensor | np.ndarray | Module)
            parts = setting if isinstance(setting, tuple) else [setting]
            if is_plain and any(part != argument.default for part in parts):
                shown.append(f"{name}={getattr(setting, '__name__', None) or repr(setting)}")
        return ", ".join(shown)


@dataclass_transform(eq_default=False)
def settings(kind: type[L]) -> type[L]:
    """Give a layer without weights a constructor that takes its annotated attributes."""
    assign = dataclasses.dataclass(eq=False, repr=False, match_args=False)(kind).__init__

    @functools.wraps(assign)
    def construct(self: L, *args: Any, **kwargs: Any) -> None:
        if args and _is_input(args[0]) and (len(args) > 1 or "weight" not in inspect.signature(assign).parameters):
            title = type(self).__name__
            raise TypeError(f"{title}() takes settings; make the layer and then call it, as in {title}()(x)")
        for name in kwargs:
            if (spelling := name.replace("dim", "axis")) != name and spelling in kind.__annotations__:
                raise TypeError(f"{kind.__name__}() follows NumPy: write {spelling}= for {name}=")
        assign(self, *args, **kwargs)

    kind.__init__ = construct  # type: ignore[method-assign, assignment]
    return kind


def _is_input(argument: Any) -> bool:
    return isinstance(argument, Tensor | np.ndarray) and argument.ndim > 0 and argument.dtype.kind == "f"


def new_tensor(shape: Shape, fill: float, device: Any, dtype: Any) -> Tensor:
    return full(shape, fill, np.float32 if dtype is None else dtype, device=device)


def new_parameter(shape: Shape, device: Any, dtype: Any) -> Parameter:
    return Parameter(new_tensor(shape, 0, device, dtype))


def fill_uniform(fan: int, *parameters: Tensor | None) -> None:
    """Fill with draws within `1 / sqrt(fan)` of 0, which is how most layers start."""
    bound = fan**-0.5 if fan else 0.0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)
