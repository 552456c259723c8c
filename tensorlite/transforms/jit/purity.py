"""Which objects are known never to change and never to act on the world, and which classes hide nothing."""

from __future__ import annotations

import abc
import builtins
import collections
import functools
import operator
import types
from typing import Any

import numpy as np

from tensorlite.core.errors import package_of
from tensorlite.handle.tensor import Tensor

SEQUENCES = (list, set, collections.deque)
MAPPINGS = (dict, types.MappingProxyType)

EXTENDED_BY_USERS = ("tensorlite.nn", "tensorlite.optim")

_CONSTANTS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, slice, object, types.EllipsisType}
    | {types.NotImplementedType, types.GenericAlias, types.UnionType, types.CodeType, vars(builtins).get("sentinel")}
    | {types.MemberDescriptorType, types.GetSetDescriptorType, operator.itemgetter, np.finfo, np.iinfo}
    | {
        type(each)
        for each in (
            vars(abc.ABC)["_abc_impl"],
            np.r_,
            np.c_,
            np.s_,
            np.mgrid,
            np.ogrid,
            vars(collections.namedtuple("Pair", "a"))["a"],
        )
    }
)
_PURE_MODULES = frozenset({"math", "cmath", "operator", "_operator", "itertools", "_functools", "typing", "ml_dtypes"})
_PURE_BUILTINS = frozenset(
    "abs all any ascii bin callable chr delattr divmod format getattr hasattr hash hex isinstance issubclass iter "
    "len max min next oct ord pow repr round setattr sorted sum vars".split()
)
_IMPURE_NUMPY = frozenset(
    "load loadtxt genfromtxt fromfile fromregex memmap save savez savez_compressed savetxt datetime64 info "
    "show_config show_runtime seterr seterrcall geterr geterrcall setbufsize getbufsize set_printoptions "
    "get_printoptions printoptions".split()
)
_PURE_NUMPY = ("numpy", "numpy.linalg", "numpy.fft", "numpy.exceptions", "numpy.dtypes", "numpy.lib.stride_tricks")
_PURE_SCIPY = (
    "scipy.linalg._",
    "scipy.special._",
    "scipy.fft._basic",
    "scipy.signal.windows",
    "scipy.spatial.distance",
)
_IMPURE_SCIPY = frozenset({"clarkson_woodruff_transform", "cwt_matrix"})
_STATELESS_LAYERS = ("tensorlite.core", "tensorlite.primitives", "tensorlite.devices")
_TRANSPARENT_BASES = frozenset(
    {
        object,
        tuple,
        frozenset,
        types.SimpleNamespace,
        collections.OrderedDict,
        collections.defaultdict,
        dict,
        *SEQUENCES,
    }
)
_NATIVE_METHODS = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)

REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller)
"""These can get at an attribute that no code names."""
TEXT_MAKERS = (str, repr, ascii, format, str.format, str.format_map)


def is_ours(thing: Any) -> bool:
    return package_of(getattr(thing, "__module__", None)) == "tensorlite"


def is_read_like_users(thing: Any) -> bool:
    """Say whether a class or function of ours is one that users extend, so that its code is read as theirs is.

    Of an object of any other class of ours, every attribute is followed.
    """
    return bool(thing.__module__.startswith(EXTENDED_BY_USERS))


def is_pure(thing: Any) -> bool:
    """Say whether `thing` is a constant, or a callable that depends on its arguments alone."""
    kind = type(thing)
    if isinstance(thing, np.void):  # A record is a view of its array.
        return False
    if kind in _CONSTANTS or isinstance(thing, np.generic | np.dtype) or kind.__module__ == "typing":
        return True
    if kind is np.ufunc:
        return not thing.__name__.endswith("(vectorized)")  # Those call a function that we cannot see.
    if is_ours(kind) or (isinstance(thing, type) and is_ours(thing)):
        if isinstance(thing, type):
            return not is_read_like_users(thing)
        return kind.__module__.startswith(_STATELESS_LAYERS)
    if isinstance(thing, type) and (thing in _TRANSPARENT_BASES or thing in _CONSTANTS or thing is functools.partial):
        return True
    if _is_method_of_container(thing):
        return True
    if not isinstance(thing, type | types.FunctionType | types.BuiltinFunctionType | type(np.sum)):
        return False
    # A wrapper can claim any module; its globals cannot.
    source = thing.__globals__.get("__name__") if isinstance(thing, types.FunctionType) else thing.__module__
    if package_of(source) == "numpy":
        public = thing.__module__ in _PURE_NUMPY or (
            thing.__module__.startswith("numpy.polynomial.") and not isinstance(thing, type)
        )
        return public and thing.__name__ not in _IMPURE_NUMPY
    if package_of(source) == "scipy" and not isinstance(thing, type):
        return str(thing.__module__).startswith(_PURE_SCIPY) and thing.__name__ not in _IMPURE_SCIPY
    if source == "builtins":
        return isinstance(thing, type) or thing.__name__ in _PURE_BUILTINS
    return source in _PURE_MODULES


def _is_method_of_container(thing: Any) -> bool:
    return isinstance(thing, _NATIVE_METHODS) and getattr(thing, "__objclass__", None) in (dict, list, tuple)


def is_native_with_effects(thing: Any) -> bool:
    return type(thing) is types.BuiltinFunctionType and type(thing.__self__) is types.ModuleType and not is_pure(thing)


def is_transparent(kind: type) -> bool:
    """Say whether this one class of an object's ancestry keeps all its state in attributes that we can read."""
    native = (member for member in vars(kind).values() if isinstance(member, _NATIVE_METHODS))
    return kind in _TRANSPARENT_BASES or all(map(_is_method_of_container, native))


def needs_watching(kind: type) -> bool:
    """Say whether a class of an object's ancestry has methods or attributes that could change."""
    return not is_pure(kind) and kind.__module__ not in ("abc", "typing")


def is_opaque_to_names(kind: type, searched: bool) -> bool:
    """Say whether code that we do not read may use this class's attributes. If `searched`, ours has called `vars`."""
    if any(package_of(base.__module__) == "numpy" for base in kind.__mro__):
        return True
    ours = [base for base in kind.__mro__ if is_ours(base) and base.__module__ != "tensorlite"]
    return not all(map(is_read_like_users, ours)) or bool(searched and ours and not hasattr(kind, "named_parameters"))


def has_members(attribute: Any) -> bool:
    """Say whether a Module's attribute is a Tensor or a Module, or a container with a Parameter or a Module in it."""
    if type(attribute) in _CONSTANTS:
        return False
    if isinstance(attribute, Tensor) or hasattr(type(attribute), "named_parameters"):
        return True
    stack, seen = [[attribute]], set()
    while stack:
        items = stack.pop()
        kinds = set(map(type, items)) - _CONSTANTS - {Tensor}
        if any(issubclass(kind, Tensor) or hasattr(kind, "named_parameters") for kind in kinds):
            return True
        for item in items if kinds else ():
            if isinstance(item, list | tuple | dict) and id(item) not in seen:
                seen.add(id(item))
                stack.append(list(item.values() if isinstance(item, dict) else item))
    return False
