"""The layers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn.module import Module, Parameter
from tensorlite.ops import neural
from tensorlite.ops.creation import asarray
from tensorlite.ops.random import generator


class Linear(Module):
    """`input @ weight.T + bias`. Both start uniform within `1 / sqrt(in_features)` of 0."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        bound = in_features**-0.5 if in_features > 0 else 0.0

        def uniform(*shape: int) -> Parameter:
            draws = generator().uniform(-bound, bound, shape)
            return Parameter(asarray(draws, np.float32 if dtype is None else dtype, device=device))

        self.weight = uniform(out_features, in_features)
        self.bias = uniform(out_features) if bias else None

    def forward(self, input: ArrayLike) -> Tensor:
        return neural.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"


class ReLU(Module):
    """`maximum(input, 0)`. `inplace` is accepted and changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()

    def forward(self, input: ArrayLike) -> Tensor:
        return neural.relu(input)


class Sequential(Module):
    """Modules that run one after another, given in order or as one dict of named ones."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        named = modules[0] if len(modules) == 1 and isinstance(modules[0], Mapping) else dict(enumerate(modules))
        self._modules: dict[str, Module] = {}
        for name, module in named.items():
            self._add(str(name), module)

    def _add(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            raise TypeError(f"Sequential takes Modules, not {type(module).__name__}; unpack a list with *")
        self._modules[name] = module

    def append(self, module: Module) -> Sequential:
        """Add a module at the end."""
        self._add(str(len(self)), module)
        return self

    def named_children(self) -> Iterator[tuple[str, Module]]:
        yield from self._modules.items()
        yield from (entry for entry in super().named_children() if not entry[0].startswith("_modules."))

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input

    def __getitem__(self, index: int | slice) -> Any:
        chosen: Any = list(self._modules.items())[index]
        return Sequential(dict(chosen)) if isinstance(index, slice) else chosen[1]

    def __setitem__(self, index: int, module: Module) -> None:
        self._add(list(self._modules)[index], module)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)
