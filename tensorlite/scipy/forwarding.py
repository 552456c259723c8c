"""SciPy's names that have no definition here: SciPy runs them, as long as no gradient is lost."""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from tensorlite.core.modes import prevent_recording
from tensorlite.core.nests import flatten
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.host import needs_gradient
from tensorlite.transforms.jit.purity import is_pure

_PURE = re.compile(r"scipy\.(fft|signal|interpolate|ndimage|constants|stats\.\w+(?!\.rvs))\.")
"""Beyond what `is_pure` knows, the names whose results depend on their arguments alone."""


def run_in_scipy(function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call one of SciPy's functions, which returns Tensors if it is given any."""
    if not any(isinstance(leaf, Tensor) for leaf in flatten((args, kwargs))[0]):
        if not (_PURE.match(name) or is_pure(function)):
            prevent_recording(f"it calls {name}, and whether that draws or reads cannot be checked; call it outside")
        return function(*args, **kwargs)
    # Its result cannot be asked whether it needs a gradient: SciPy returns splines, trees and other such objects.
    if needs_gradient((args, kwargs)):
        raise NotImplementedError(f"{name} has no gradient in tensorlite; pass x.detach() if none is needed")
    return run_in_numpy(function, args, kwargs)


def forwarded(thing: Any, name: str) -> Any:
    """Return a function of SciPy's so that it takes Tensors, and anything else as it is.

    Classes need no help: they call `np.asarray`, which raises for a Tensor that needs a gradient.
    """
    if not (inspect.isroutine(thing) or isinstance(thing, np.ufunc)):
        return thing

    @functools.wraps(thing)
    def function(*args: Any, **kwargs: Any) -> Any:
        return run_in_scipy(thing, name, args, kwargs)

    return function


def forward_to_scipy(module: str) -> Callable[[str], Any]:
    """Return the `__getattr__` for our module of this name, which finds what it lacks in SciPy's namesake."""
    theirs = module.removeprefix("tensorlite.")

    def find(name: str) -> Any:
        if name == "__all__":
            return names_in_scipy(module)()
        if name.startswith("_") or not hasattr(importlib.import_module(theirs), name):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        found, path = getattr(sys.modules[theirs], name), f"{theirs}.{name}"
        is_subpackage = sys.modules.get(path) is found
        found = stand_in(f"{module}.{name}") if is_subpackage else forwarded(found, path)
        return vars(sys.modules[module]).setdefault(name, found)

    return find


def names_in_scipy(module: str) -> Callable[[], list[str]]:
    """Return the `__dir__` for our module of this name, which has all the names of SciPy's namesake."""
    return lambda: list(importlib.import_module(module.removeprefix("tensorlite.")).__all__)


def stand_in(name: str) -> ModuleType:
    """Make a subpackage that only forwards, and that an import statement can find."""
    module = sys.modules[name] = ModuleType(name, f"`{name.removeprefix('tensorlite.')}`, without gradients.")
    vars(module).update(__getattr__=forward_to_scipy(name), __dir__=names_in_scipy(name))
    return module
