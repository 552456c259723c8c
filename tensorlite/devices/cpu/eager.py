"""The eager operations that run as native code, where NumPy would take many passes, one core, or short inner loops.

What NumPy itself has runs natively only on the tape, so a script without gradients gets NumPy's very bits and never
waits for the compiler. Otherwise sizes alone decide, so the same call gives the same result every time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite.core.device import Device, Kernel
from tensorlite.core.layout import Layout
from tensorlite.core.modes import current
from tensorlite.core.primitive import Primitive
from tensorlite.devices.cpu.cores import thread_count
from tensorlite.primitives.pointwise import SIMPLE_POWERS
from tensorlite.primitives.shapes import inverse

# The sizes from which native code wins: multiplications, then elements by the number of passes that NumPy makes.
_PRODUCTS = 1 << 19  # Where OpenBLAS would wake a pool of its own, which then spins against ours.
_MANY_PASSES = 1 << 14
_FEW_PASSES = 1 << 16
_ONE_PASS = 1 << 18
_INNER_LOOPS = 1 << 11  # NumPy spends some 20 ns on starting each.

Choice = Callable[..., Any]
"""Takes a kernel's arguments, and says whether native code pays."""


def _each(names: str, choice: Choice) -> dict[str, Choice]:
    return dict.fromkeys(names.split(), choice)


def _from(size: int) -> Choice:
    return lambda x, *others, **params: x.size >= size


def _has_many_taps(x: Any, y: Any, *, window: Any, **params: Any) -> Any:
    return x.size * y.shape[1] * math.prod(window.size) >= _PRODUCTS


def _has_many_scores(*operands: Any, **params: Any) -> Any:
    query, key = operands[-5:-3]
    return math.prod(query.shape[:-1]) * key.shape[-2] >= _FEW_PASSES


def _has_many_products(x: Any, y: Any) -> Any:
    return max(x.size * y.shape[-1], y.size * x.shape[-2]) >= _PRODUCTS


def _has_many_choices(*operands: Any) -> Any:
    """A number is compiled in, so only those that do not change from step to step will do."""
    fixed = all(hasattr(x, "shape") or x in (0, 1, -math.inf) for x in operands)
    return fixed and np.size(operands[0]) >= _MANY_PASSES


def _is_slow_in_numpy(*arrays: Any) -> bool:
    """Say whether a pass over arrays of different shapes is long, or is made of many short inner loops."""
    loops = np.nditer(arrays, ["external_loop", "zerosize_ok"])
    return loops.itersize >= _FEW_PASSES or (loops.itersize > 0 and loops.itersize // len(loops[0]) >= _INNER_LOOPS)


def _are_arrays(*operands: Any) -> bool:
    return all(type(x) is np.ndarray for x in operands)


def _has_many_results(*operands: Any) -> bool:
    return _are_arrays(*operands) and np.broadcast(*operands).size >= _MANY_PASSES


def _has_slow_power(x: Any, y: Any) -> bool:
    """NumPy has quick loops for a few exponents, and calls `pow` for the rest."""
    return type(y) in (int, float) and y in SIMPLE_POWERS and y not in (-1, 0.5, 1, 2) and x.size >= _MANY_PASSES


def _has_slow_arithmetic(x: Any, y: Any) -> Any:
    if not _are_arrays(x, y):
        return False
    return (
        x.nbytes >= 2 * _ONE_PASS if x.shape == y.shape else x.size * y.size >= _FEW_PASSES and _is_slow_in_numpy(x, y)
    )


def _has_slow_reduction(x: Any, *, axes: tuple[int, ...], keepdims: bool) -> Any:
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return x.size >= _MANY_PASSES and _is_slow_in_numpy(x, np.empty(kept, bool))


_IMAGES = _each("convolve_images convolve_transposed", _has_many_taps) | _each(
    "max_pool max_unpool", _from(_MANY_PASSES)
)
_LAYERS = {
    **_IMAGES,
    **_each("correlate_images", _has_many_taps),
    **_each("gelu tanh_gelu silu gelu_slope tanh_gelu_slope silu_slope sigmoid", _from(_MANY_PASSES)),
    **_each("relu", _from(_FEW_PASSES)),
    **_each("standardize log_softmax", _from(_MANY_PASSES)),
    **_each("uniform", lambda key, shape, dtype: math.prod(shape) >= _MANY_PASSES),
    **_each("attention attention_gradients", _has_many_scores),
}
_SLOW_IN_NUMPY = """exp2 expm1 log2 log1p logaddexp hypot tan sinh cosh arcsin arccos arctan arctan2 arcsinh arccosh
    arctanh fmod remainder"""
_MAY_WARN = {
    **_each("add subtract multiply divide", _has_slow_arithmetic),
    **_each("exp log tanh erf sin cos", lambda x: x.size * x.itemsize**2 >= _ONE_PASS),
    **_each(_SLOW_IN_NUMPY, _has_many_results),
    **_each("power", _has_slow_power),
    **_each("sqrt square", _from(_ONE_PASS)),
    **_each("sum", _has_slow_reduction),
    **_each("euclidean", _from(_MANY_PASSES)),
}
"""If one of these gives inf or NaN, NumPy does it again, and warns or raises as `np.errstate` says."""
_ON_THE_TAPE = {
    **_MAY_WARN,
    **_each("max min", _has_slow_reduction),
    **_each("cholesky solve_triangular", _from(_MANY_PASSES)),
    **_each("where", _has_many_choices),
    **_each("matmul", _has_many_products),
}


def _formula(xp: Any, *operands: Any, primitive: Primitive, **params: Any) -> Any:
    results = primitive(*operands, **params)
    results = results if primitive.multiple else (results,)
    if primitive.name in _MAY_WARN:
        xp.bounded(xp.cast(xp.isfinite(results[0]), dtype=np.dtype(np.int32)), low=1, high=1, what=None)
    if primitive.name in _IMAGES and results[0].ndim > 2:  # Keep channels last in memory, as the compiler has them.
        for result in results:
            result.data.layout = Layout.dense(result.shape, (0, *range(2, result.ndim), 1))
    return results


def _natively(device: Device, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """Return a primitive's result, or None if NumPy has to work it out."""
    from tensorlite.graph.eager_fusion import fused  # With the recorder, it is needed only from here on.

    results = fused(device, _formula, operands, {"primitive": primitive, **params})
    return results and (tuple(results) if primitive.multiple else results[0])


def on_the_tape(device: Device, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """Return the result of an operation that needs a gradient from native code, or None if that does not pay."""
    pays = _ON_THE_TAPE.get(primitive.name)
    if pays is None or not pays(*operands, **params):
        return None
    if primitive.name in _MAY_WARN and np.geterr()["under"] != "ignore":  # Native code does not notice underflow.
        return None
    return _natively(device, primitive, operands, params)


def _with_channels_last(kernel: Kernel, *operands: Any, **params: Any) -> Any:
    """Lay images out as native code does, so that their size does not decide whether a `reshape` is a view."""

    def moved(x: Any) -> Any:
        if x.ndim < 3:
            return x
        order = (0, *range(2, x.ndim), 1)
        return np.ascontiguousarray(x.transpose(order)).transpose(inverse(order))

    result = kernel(*operands, **params)
    return tuple(map(moved, result)) if type(result) is tuple else moved(result)


def _fourier_transform(primitive: Any, kernel: Kernel, x: Any, **params: Any) -> Any:
    """SciPy's transforms are NumPy's, but take several lines at once, in vectors and in threads."""
    if x.size < _MANY_PASSES:
        return kernel(x, **params)
    import scipy.fft

    with scipy.fft.set_workers(thread_count() if x.size >= _FEW_PASSES else 1):
        return primitive.kernel(scipy)(x, **params)


def with_native_path(device: Device, primitive: Primitive, kernel: Kernel) -> Kernel:
    """Return a layer's kernel, which native code replaces where that pays. A recording is compiled later anyway."""
    if primitive.name in ("fft", "rfft", "irfft"):
        return partial(_fourier_transform, primitive, kernel)
    if (pays := _LAYERS.get(primitive.name)) is None:
        return kernel

    if primitive.name in _IMAGES:
        kernel = partial(_with_channels_last, kernel)

    def either(*operands: Any, **params: Any) -> Any:
        native = pays(*operands, **params) and current().recorder is None
        result = _natively(device, primitive, operands, params) if native else None
        return kernel(*operands, **params) if result is None else result

    return either
