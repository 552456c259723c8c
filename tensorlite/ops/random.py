"""The three sources of random numbers, and how to seed, save and restore them together.

`draw_uniform` is for what a compiled step draws, such as dropout's masks. `generator()` initialises layers and
shuffles data. `legacy_generator()` is behind the functions of `tl.random`.
"""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.errors import TraceError, user_line
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import current, prevent_recording, using
from tensorlite.core.nests import flatten, unflatten
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.ops.arguments import as_new_shape
from tensorlite.ops.conversion import array
from tensorlite.primitives.random import STEP, split, uniform

STATE = array(np.frombuffer(os.urandom(8), np.uint64), device="cpu")
"""The key of the CPU's next counter-based draw. It is a Tensor, so a compiled function reads and advances it."""

_keys = {"cpu": STATE}
"""By name, the key of each device that has drawn. With one of its own, a compiled step stays on its device."""
_first_keys = {"": np.array(STATE)}
"""By name, the key that a device starts from. That of "" is for any other."""

_CHANGES_STATE = "it seeds, saves or restores the random state"

_generators: dict[str, Any] = {}
"""Filled at first use, because `numpy.random` is slow to import."""


def draw_uniform(shape: Any, dtype: Any = np.float32, device: Any = None) -> Tensor:
    """Return fresh draws from [0, 1), which are the same in eager and compiled code and on every device.

    Each device counts its own draws since the seed. Under `vmap`, each example gets draws of its own.
    """
    shape, dtype, device = as_new_shape(shape), dtypes.checked(dtype), find_device(device)
    if dtype.kind not in "fV":
        raise TypeError(f"uniform draws need a real floating dtype, not {dtype}")
    recorder = current().recorder
    if device.name not in _keys:
        with using(recorder=None):
            _keys.setdefault(device.name, array(_first_key(device.name), device=device))
    state = _keys[device.name]
    if recorder is not None:
        recorder.hold_accumulators()
        recorder.capture(state)
    with ACCUMULATORS:
        key = value_of(state[0])
        state += STEP
    for number in recorder.example_numbers() if recorder else ():
        key = split(key, number)
    return wrap(uniform(key, shape=shape, dtype=dtype))


def _first_key(name: str) -> np.ndarray:
    return _first_keys.get(name, _first_keys[""])


def _restart(keys: dict[str, np.ndarray]) -> None:
    _first_keys.clear()
    _first_keys.update(keys)
    for name, state in _keys.items():
        state[...] = _first_key(name)


def generator() -> np.random.Generator:
    """Return the generator that initialises layers and shuffles data."""
    note_draw()
    return _sources()["generator"]


def legacy_generator() -> np.random.RandomState:
    """Return the generator behind the functions of `tl.random`."""
    note_draw()
    return _sources()["legacy"]


def note_draw() -> None:
    """Keep a draw from a NumPy generator out of any program, which would repeat it for ever."""
    recorder = current().recorder
    if recorder is None:
        return
    if recorder.is_repeated():
        file, line = user_line()
        raise TraceError(
            f"{file}:{line}: under vmap or scan, every example or turn would get the same random numbers; "
            "draw outside, and map or scan over the draws"
        )
    recorder.reject("it draws from a NumPy generator; draw outside, and pass the numbers in")


def manual_seed(seed: int) -> None:
    """Make initial weights, dropout, shuffling and the functions of `tl.random` repeatable.

    The functions of `tl.random` then give what NumPy's give after `np.random.seed(seed)`.
    """
    seed = operator.index(seed) % 2**64
    prevent_recording(_CHANGES_STATE)
    _restart({"": np.random.SeedSequence(seed).generate_state(1, np.uint64)})
    _generators["generator"] = np.random.default_rng(seed)
    _generators["legacy"] = np.random.RandomState(seed if seed < 2**32 else divmod(seed, 2**32))


def get_rng_state() -> dict[str, Any]:
    """Return all that `manual_seed` fixes, as a nest of numbers, strings and Tensors that `tl.save` can store."""
    prevent_recording(_CHANGES_STATE)
    sources = _sources()
    leaves, structure = flatten(
        {
            "key": np.array(STATE),
            "device_keys": _first_keys | {name: np.array(state) for name, state in _keys.items()},
            "generator": sources["generator"].bit_generator.state,
            "legacy": sources["legacy"].get_state(legacy=False),
        }
    )
    return unflatten(structure, [array(x, device="cpu") if isinstance(x, np.ndarray) else x for x in leaves])


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Go on drawing from where `get_rng_state` returned `state`."""
    prevent_recording(_CHANGES_STATE)
    leaves, structure = flatten(state)
    plain = unflatten(structure, [np.array(x) if isinstance(x, Tensor) else x for x in leaves])
    modern, legacy = np.random.default_rng(), np.random.RandomState()
    try:
        given = {"": plain["key"], **plain.get("device_keys", {}), "cpu": plain["key"]}
        keys = {name: np.asarray(key, np.uint64).reshape(STATE.shape) for name, key in given.items()}
        modern.bit_generator.state = plain["generator"]
        legacy.set_state(plain["legacy"])
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"set_rng_state needs what get_rng_state returned, and this is not that: {error!r}") from None
    _restart(keys)
    _generators.update(generator=modern, legacy=legacy)


def _sources() -> dict[str, Any]:
    if not _generators:
        _generators.update(generator=np.random.default_rng(), legacy=np.random.RandomState())
    return _generators
