"""The kernels that run on the matrix unit. The others are NumPy's, whose values are those of the vector unit."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorlite.core.device import Kernel
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.primitive import Primitive
from tensorlite.devices.tpu.arithmetic import Arithmetic
from tensorlite.graph.rewrites import in_float32
from tensorlite.primitives.neural.attention import composed_attention, composed_gradients

_FLOAT32 = np.dtype(np.float32)


def _but_first(x: Any) -> tuple[int, ...]:
    return tuple(range(1, x.ndim))


def _matmul(arithmetic: Arithmetic, product: Kernel, x: Any, y: Any) -> Any:
    return arithmetic.multiply(product, x, y, ((-1,), (-2,)))


def _convolve(arithmetic: Arithmetic, product: Kernel, x: Any, weight: Any, **params: Any) -> Any:
    axes = _but_first(x), _but_first(weight)
    return arithmetic.multiply(partial(product, **params), x, weight, axes, lambda a, b: a * b.swapaxes(0, 1))


def _with_one_step(arithmetic: Arithmetic, product: Kernel, x: Any, y: Any, **params: Any) -> Any:
    return arithmetic.multiply(partial(product, **params), x, y, (None, None))


PRODUCTS: dict[str, Kernel] = {
    "matmul": _matmul,
    "convolve_images": _convolve,
    "convolve_transposed": _with_one_step,
    "correlate_images": _with_one_step,
}
"""Each takes the arithmetic, the primitive's NumPy kernel, and then that kernel's arguments."""


ATTENTION = {
    "attention": partial(in_float32, composed_attention),
    "attention_gradients": partial(in_float32, composed_gradients),
}


def parts_of(primitive: Primitive, operands: Any) -> Callable[..., Any] | None:
    """Return the decomposition that the chip runs in place of a primitive, if there is one."""
    if primitive.name not in ATTENTION:
        return primitive.decompose
    key = operands[-4]
    return ATTENTION[primitive.name] if key.size and key.dtype.itemsize <= 4 else None


@np.errstate(all="ignore")
def error_against_float32(primitive: Primitive, operands: Any, params: Any, results: Any) -> float:
    """Return the norm of the difference between the chip's results and the CPU's, relative to the norm of those."""
    wide = [x.astype(_FLOAT32, copy=False) if hasattr(x, "dtype") and is_inexact(x.dtype) else x for x in operands]
    if not is_inexact(results[0].dtype):
        return 0.0
    expected = getattr(find_device("cpu").namespace, primitive.name)(*wide, **params)
    gap = size = 0.0
    for ours, theirs in zip(results, expected if primitive.multiple else [expected], strict=True):
        finite = np.isfinite(theirs)
        gap += np.square(ours - theirs, dtype=float).sum(where=finite)
        size += np.square(theirs, dtype=float).sum(where=finite)
    return float(np.sqrt(gap / size)) if gap else 0.0
