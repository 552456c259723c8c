"""`numpy.testing` for Tensors, on any device, and whether or not they need gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.modes import prevent_recording
from tensorlite.ops.host import to_numpy

_COMPARISONS = [
    "assert_allclose", "assert_almost_equal", "assert_approx_equal", "assert_array_almost_equal",
    "assert_array_almost_equal_nulp", "assert_array_compare", "assert_array_equal", "assert_array_less",
    "assert_array_max_ulp", "assert_equal",
]  # fmt: skip

__all__ = list(np.testing.__all__)
__dir__ = __all__.copy


def _on_values(assertion: Callable[..., Any]) -> Callable[..., Any]:
    def check(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        prevent_recording(f"it calls {name}, which reads values in Python")
        return assertion(*to_numpy(args, name), **to_numpy(kwargs, name))

    name = assertion.__name__
    functools.update_wrapper(check, assertion, ("__name__", "__qualname__"), ())
    check.__doc__ = f"As `numpy.testing.{name}`, on the values of Tensors."
    return check


globals().update({name: getattr(np.testing, name) for name in __all__})
globals().update({name: _on_values(getattr(np.testing, name)) for name in _COMPARISONS})
