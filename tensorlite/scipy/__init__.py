"""SciPy, with gradients for the core of `special`, `linalg`, `signal` and `stats`. Any other name is SciPy's own."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import Any

from scipy import submodules

from tensorlite.scipy import special as special  # So that SciPy's own ufuncs find ours.
from tensorlite.scipy.forwarding import forward_to_scipy

_OURS = {module.name for module in pkgutil.iter_modules(__path__)}


def _stand_in(name: str) -> ModuleType:
    """Make a subpackage that only forwards, and that an import statement can find."""
    module = sys.modules[name] = ModuleType(name, f"`{name.removeprefix('tensorlite.')}`, without gradients.")
    vars(module)["__getattr__"] = forward_to_scipy(name)
    return module


globals().update({name: _stand_in(f"{__name__}.{name}") for name in submodules if name not in _OURS})


def __getattr__(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}") if name in _OURS else forward_to_scipy(__name__)(name)
