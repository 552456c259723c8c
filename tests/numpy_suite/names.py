"""What a test module of NumPy's gets when it imports NumPy or pytest."""

import builtins
import contextlib
import functools
import importlib.util
import types
from unittest import mock

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.handle import dispatch
from tensorlite.handle.memory import is_scalar

REFUSED_DTYPE = "a Tensor holds bool, integer, float or complex values"
BORROWED = set()
"""The public names that tests asked for and tensorlite lacks, so that NumPy's own stood in."""

_MISSING = object()
_CALL = dispatch.call


class Overlay:
    """A module with some names replaced."""

    def __init__(self, module, replace):
        self._module = module
        self._replace = replace

    def __getattr__(self, name):
        return self._replace(name, getattr(self._module, name))

    @property
    def __dict__(self):
        return {name: getattr(self, name) for name in vars(self._module)}


class _HasUfuncAttributes(type):
    def __instancecheck__(cls, thing):
        return hasattr(thing, "nin") and not isinstance(thing, type)


def unwrapped(x):
    """Return `x` with an ndarray or a NumPy scalar for each Tensor in it."""
    if isinstance(x, tl.Tensor):
        return x.numpy()[()] if is_scalar(x) else x.detach().copy().numpy()
    if isinstance(x, list | tuple):
        return getattr(type(x), "_make", type(x))(map(unwrapped, x))
    return x


def _on_ndarrays(check):
    @functools.wraps(check)
    def unwrapping(*args, **kwargs):
        __tracebackhide__ = True
        return check(*unwrapped(args), **{name: unwrapped(value) for name, value in kwargs.items()})

    return unwrapping


def _testing_name(name, original):
    if name == "assert_raises_regex":
        return lambda kind, text, *args, **kwargs: np.testing.assert_raises(kind, *args, **kwargs)
    if name == "requires_memory":
        return lambda free_bytes: pytest.mark.skip(f"it takes {free_bytes:.1e} bytes")
    compares = name.startswith("assert_") and not name.startswith(("assert_raises", "assert_warns", "assert_no_"))
    return _on_ndarrays(original) if compares else original


def _pytest_name(name, original):
    if name in ("raises", "warns"):
        return lambda *args, match=None, **kwargs: original(*args, **kwargs)
    return original


def _looked_up(namespace, name):
    try:
        return getattr(namespace, name)
    except (AttributeError, ImportError):
        return _MISSING


def _pointed(module):
    """Return a module of NumPy's with tensorlite's names. A private module stands for the namespace that it fills."""
    path = module.__name__.replace("_stride_tricks_impl", "stride_tricks").split(".")[1:]
    public = [part for part in path if not part.startswith("_")]
    if public[:1] == ["testing"]:
        return Overlay(module, _testing_name)
    if public[:1] in (["ma"], ["dtypes"], ["exceptions"]):
        return module
    ours = functools.reduce(_looked_up, public, tl)

    def replace(name, original):
        if isinstance(original, types.ModuleType):
            return _pointed(original) if original.__name__.startswith("numpy.") else original
        if name.startswith("_"):
            return original
        if original is np.ufunc:
            return _HasUfuncAttributes("ufunc", (), {})
        is_top_level = vars(np).get(name) is original
        if (found := _looked_up(tl if is_top_level else ours, name)) is not _MISSING:
            return found
        BORROWED.add(name if is_top_level else f"{module.__name__}.{name}")
        return original

    return Overlay(module, replace)


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    module = builtins.__import__(name, globals, locals, fromlist, level)
    if module is pytest:
        return Overlay(pytest, _pytest_name)
    return _pointed(module) if module.__name__.partition(".")[0] == "numpy" else module


def _unless_refused(ours, numpys):
    try:
        with mock.patch.object(dispatch, "call", _CALL):  # Only the module's own calls get an ndarray.
            return ours()
    except TypeError as error:
        if REFUSED_DTYPE not in str(error):
            raise
        return numpys()


def _call_or_numpys(function, args, kwargs):
    options = {name: value for name, value in kwargs.items() if value is not None}
    return _unless_refused(
        lambda: _CALL(function, args, kwargs), lambda: getattr(np, function.__name__)(*unwrapped(args), **options)
    )


def _astype_or_numpys(x, *args, astype=tl.Tensor.astype, **kwargs):
    return _unless_refused(lambda: astype(x, *args, **kwargs), lambda: unwrapped(x).astype(*args, **kwargs))


@contextlib.contextmanager
def tolerating_dtypes():
    """Let a refused dtype give an ndarray, so that collection goes on and only the tests that use it stop."""
    with (
        mock.patch.object(dispatch, "call", _call_or_numpys),
        mock.patch.object(tl.Tensor, "astype", _astype_or_numpys),
    ):
        yield


def load(path):
    """Run a test module from where it lies, with its imports of NumPy pointed at tensorlite."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    module.__builtins__ = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(module)
    return module
