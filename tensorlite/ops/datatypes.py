"""NumPy's scalar types and constants, and its functions that inspect dtypes or format numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.nests import map_leaves
from tensorlite.handle.dispatch import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.host import to_numpy

__all__ = ["array_repr", "result_type"]

_NUMPYS_OWN = """
    False_ True_ ScalarType little_endian sctypeDict typecodes dtypes generic signedinteger unsignedinteger byte ubyte
    short ushort intc uintc long ulong longlong ulonglong uint uintp half longdouble csingle cdouble clongdouble
    float96 float128 complex192 complex256 promote_types isdtype typename binary_repr base_repr iterable
    geterr seterr geterrcall seterrcall getbufsize setbufsize
""".split()
_ON_VALUES = "array2string array_str min_scalar_type format_float_positional format_float_scientific".split()
_ON_DTYPES = "can_cast common_type mintypecode".split()


def _numpys_own(name: str, read: Callable[[Tensor], Any]) -> Callable[..., Any]:
    """Return NumPy's function of this name, which gets what `read` gives in place of each Tensor."""
    original = getattr(np, name)

    @functools.wraps(original, ("__name__", "__qualname__", "__doc__"), ())
    def function(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(lambda x: read(x) if isinstance(x, Tensor) else x, (args, kwargs))
        return original(*args, **kwargs)

    return implements(original)(function)


# Which of the widest types there are depends on the platform.
_NAMES = {name: getattr(np, name) for name in _NUMPYS_OWN if hasattr(np, name)}
_NAMES |= {name: _numpys_own(name, lambda x: to_numpy(x, "a function of NumPy's")) for name in _ON_VALUES}
_NAMES |= {name: _numpys_own(name, lambda x: np.empty(0, x.dtype)) for name in _ON_DTYPES}
globals().update(_NAMES)
__all__.extend(_NAMES)


@implements(np.array_repr)
def array_repr(
    arr: ArrayLike, max_line_width: int | None = None, precision: int | None = None, suppress_small: bool | None = None
) -> str:
    """Return `repr(arr)` under these print options."""
    with np.printoptions(linewidth=max_line_width, precision=precision, suppress=suppress_small):
        return repr(arr)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """Return the dtype that NumPy's promotion gives."""
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))
