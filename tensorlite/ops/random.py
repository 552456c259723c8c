"""The source of the random numbers that initialise layers."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.modes import current

_state: dict[str, Any] = {}


def manual_seed(seed: int) -> None:
    """Make the initial weights of the layers that are built from now on repeatable."""
    _note_use()
    _state["generator"] = np.random.default_rng(seed)


def generator() -> np.random.Generator:
    _note_use()
    if not _state:
        _state["generator"] = np.random.default_rng()
    return _state["generator"]


def _note_use() -> None:
    if current().recorder is not None:
        current().recorder.object("it draws random initial weights, or seeds them")
