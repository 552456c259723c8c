"""SciPy, with gradients for the core of `special`, `linalg`, `signal` and `stats`. Any other name is SciPy's own."""

import importlib
import pkgutil
from typing import Any

from scipy import submodules

from tensorlite.scipy import special as special  # So that SciPy's own ufuncs find ours.
from tensorlite.scipy.forwarding import forward_to_scipy, stand_in

_OURS = {module.name for module in pkgutil.iter_modules(__path__)}
__dir__ = submodules.copy


globals().update({name: stand_in(f"{__name__}.{name}") for name in submodules if name not in _OURS})


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}") if name in _OURS else forward_to_scipy(__name__)(name)
