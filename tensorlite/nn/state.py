"""Loading a `state_dict`: all of it, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tensorlite.core.modes import no_grad
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import asarray


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the `state_dict` has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


@no_grad()
def load_state(
    owner: str, targets: Mapping[str, Tensor], state: Mapping[str, ArrayLike], strict: bool
) -> IncompatibleKeys:
    """Copy each entry of `state` into the target of its name, once all are known to fit."""
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict takes a dict of arrays by name, not a {type(state).__name__}")
    missing = [name for name in targets if name not in state]
    unexpected = [name for name in state if name not in targets]
    faults = []
    if strict:
        faults += [f"missing key {name!r}" for name in missing]
        faults += [f"unexpected key {name!r}" for name in unexpected]
    staged = []
    for name, target in targets.items():
        if name in state:
            try:
                staged.append((target, _fitted(state[name], target)))
            except (TypeError, ValueError) as error:
                faults.append(f"{name!r}: {error}")
    if faults:
        raise RuntimeError("\n  ".join([f"this state_dict does not fit {owner}, which is unchanged:", *faults]))
    for target, values in staged:
        target.data[...] = values
    return IncompatibleKeys(missing, unexpected)


def _fitted(entry: ArrayLike, target: Tensor) -> Tensor:
    """Return a copy of `entry` that suits `target`. The entry itself may be an alias of another target."""
    values = asarray(entry)
    if values.shape != target.shape:
        raise ValueError(f"its shape is {values.shape}, and the module's is {target.shape}")
    if values.dtype.kind == "c" != target.dtype.kind:
        raise TypeError(f"its dtype is {values.dtype}, and the module's is {target.dtype}")
    return values.to(target.device).astype(target.dtype)
