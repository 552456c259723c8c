"""An eager update of one parameter as one fused kernel, recorded from the optimizer's own rule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tensorlite.core.device import Executable
from tensorlite.core.modes import restores_mode
from tensorlite.core.value import Spec, Value
from tensorlite.graph.eager_fusion import inputs_like, signature
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import View, drop_views, is_exclusive, root_of, value_of
from tensorlite.handle.tensor import Tensor, wrap_array

Rule = Callable[[Tensor, Tensor, dict[str, Any], Mapping[str, Any]], None]

_MOST_KERNELS = 4096
_kernels: dict[Any, Executable | None] = {}


class _Dial(Tensor):
    """Stands for a setting that changes and is not 0."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return True


def _peek(count: Tensor) -> Any:
    """Return the array of a view without making its Value, which the next step's count would only throw away."""
    view, value = count._memory, root_of(count)._value
    data = value.data
    for primitive, params in view.steps if type(view) is View else ():
        data = value.device.kernels[primitive](data, **params)
    return data


class FusedRule:
    """A rule with one group's settings for one step. Its code is shared by all optimizers of one `kind`."""

    def __init__(self, rule: Rule, kind: type, settings: Mapping[str, Any], changing: list[str]) -> None:
        self.rule = rule
        self.settings = settings
        self.dials = {name: np.array(settings[name]) for name in changing if settings.get(name)}
        fixed = [tuple(x) if type(x) is list else x for name, x in settings.items() if name not in self.dials]
        parts = [part for x in fixed for part in (x if type(x) is tuple else (x,))]
        self.key = (kind, *self.dials, *fixed) if all([isinstance(x, int | float | np.number) for x in parts]) else None

    def __call__(self, param: Tensor, grad: Tensor, state: dict[str, Any]) -> None:
        """Update in place, with the plain rule if something else can see the memory or there is no code."""
        written = [param, *[held for name, held in state.items() if name != "step"]]
        for each in written:
            if self.key is None or not isinstance(each, Tensor) or type(each._memory) is View:
                return self.rule(param, grad, state, self.settings)
            drop_views(each)
            if not is_exclusive(each):
                return self.rule(param, grad, state, self.settings)
        device, targets = param.device, [each._value.data for each in written]
        arrays = [*targets, value_of(grad).data, *map(device.from_host, self.dials.values())]
        if "step" in state:
            arrays.append(_peek(state["step"]))
        key = self.key, device.name, *state, *map(signature, arrays)
        kernel: Any = _kernels.get(key, key)
        if kernel is key:
            if len(_kernels) >= _MOST_KERNELS:
                _kernels.clear()
            kernel = _kernels[key] = self._compile(device, list(state), arrays)
        if kernel is None or len(set(map(type, arrays))) > 1:  # A NumPy scalar has no address.
            del arrays, targets
            return self.rule(param, grad, state, self.settings)
        kernel((*arrays, *targets))
        return None

    @restores_mode
    def _compile(self, device: Any, names: list[str], arrays: list[Any]) -> Executable | None:
        inputs = inputs_like(list(map(signature, arrays)), device)
        if inputs is None:
            return None
        with Journal() as journal:
            values = (journal.add_input(Value(Spec(var.shape, var.dtype, var.layout), device)) for var in inputs)
            param = wrap_array(next(values))
            state = {name: wrap_array(next(values)) for name in names if name != "step"}
            written, grad = [param, *state.values()], wrap_array(next(values))
            settings = {**self.settings, **{name: wrap_array(next(values), _Dial) for name in self.dials}}
            state.update(zip(["step"], map(wrap_array, values), strict=False))
            self.rule(param, grad, state, settings)
            program = journal.finish([value_of(each) for each in written])
        return device.fuse(program, {at: at for at in range(len(written))})
