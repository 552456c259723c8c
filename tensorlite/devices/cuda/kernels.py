"""Each primitive's eager kernel: CuPy's where that agrees with NumPy, a generated one, or NumPy's on a copy."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np

from tensorlite.core.device import Device, Kernel
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import NUMBERS, DType, is_bfloat16
from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Spec
from tensorlite.devices.cuda import indexing, libraries
from tensorlite.primitives.kernels import array_kernels
from tensorlite.primitives.neural.windows import summing_dtype
from tensorlite.primitives.pointwise import LOOPS, UFUNCS
from tensorlite.primitives.sliding_windows import windows

_ON_THE_HOST = """argpartition partition lexsort ranked rank_positions isin interp convolve_rows select_at running
    running_extreme fold extreme lu_factor pivot_order pinv least_squares eig cofactors cofactor_change expm sylvester
    sqrtm""".split()
"""CuPy lacks these, or treats their edge cases in its own way."""
_LAYERS = """sigmoid gelu tanh_gelu silu gelu_slope tanh_gelu_slope silu_slope standardize log_softmax uniform
    euclidean max_pool max_unpool sum_pool sum_unpool""".split()
_CUDNN_LAYERS = "convolve_images convolve_transposed correlate_images attention attention_gradients".split()
_UNLIKE_NUMPYS = "floor_divide remainder left_shift right_shift sign".split()
"""CuPy divides floats before it rounds down, and leaves long shifts and the sign of NaN to C."""
_PROMOTING = "add subtract multiply divide where".split()


def _formula(xp: Any, *operands: Any, primitive: Primitive, **params: Any) -> Any:
    results = primitive(*operands, **params)
    return results if primitive.multiple else (results,)


def _is_array(x: Any) -> bool:
    return isinstance(x, cupy.ndarray)


@lru_cache(maxsize=4096)
def _loop(primitive: Primitive, kinds: tuple[Any, ...]) -> tuple[Sequence[DType], DType, Kernel | None]:
    """Return the dtypes that NumPy computes in and gives, and CuPy's function for them if there is one."""
    *dtypes, result = LOOPS[primitive](*(kind() if isinstance(kind, type) else Spec((), kind) for kind in kinds))
    if primitive.name == "where":
        return dtypes, result, cupy.where
    library = cupy if primitive in UFUNCS.values() else importlib.import_module("cupyx.scipy.special")
    function = getattr(library, primitive.name, None)
    if primitive.name.startswith("logical_"):
        dtypes = [result] * len(dtypes)
    if not isinstance(function, cupy.ufunc) or (primitive.name in ("reciprocal", "fmod") and result.kind in "iu"):
        return dtypes, result, None
    # CuPy widens integers as it needs. It has to have a loop of its own for anything else.
    letters = "".join(dtype.char for dtype in dtypes)
    has_loop = all(dtype.kind in "biu" for dtype in dtypes) or f"{letters}->{result.char}" in function.types
    return dtypes, result, function if has_loop else None


def _reduce(method: str, x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    if not axes:
        return x.copy("K")
    wide = x.astype(summing_dtype(x.dtype), copy=False)
    return getattr(wide, method)(axis=axes, keepdims=keepdims).astype(x.dtype, copy=False)


def _cumulative(function: Kernel, x: Any, axis: int) -> Any:
    return function(x.astype(summing_dtype(x.dtype), copy=False), axis).astype(x.dtype, copy=False)


def _subscript(x: Any, index: tuple[Any, ...]) -> Any:
    """Where NumPy gives a scalar, CuPy gives a view."""
    part = x[index]
    return part if part.ndim or ... in index else part.copy()


def _windows(x: Any, axis: int, size: int) -> Any:
    """CuPy's `sliding_window_view` would hold no reference to `x`, which could then be overwritten in place."""
    view, shape = x.view(), windows.infer(x, axis=axis, size=size).shape
    view._set_shape_and_strides(shape, (*x.strides, x.strides[axis]), True, True)
    return view


def _full(fill: Any, shape: tuple[int, ...]) -> Any:
    """Fill without reading the value, which would wait for the GPU."""
    return cupy.broadcast_to(fill, shape).copy()


class Registry:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._generic = generic = array_kernels(cupy, device.to_host)
        self._basic: dict[str, Kernel] = {
            **{name: kernel for name, kernel in generic.items() if name not in _PROMOTING},
            **{name: partial(_reduce, name) for name in ("sum", "prod", "max", "min")},
            **{name: partial(_cumulative, getattr(cupy, name)) for name in ("cumsum", "cumprod")},
            **indexing.kernels(generic),
            "subscript": _subscript,
            "windows": _windows,
            "full": _full,
            "iota": lambda like, size: cupy.arange(size).astype(like.dtype, copy=False),
        }

    def kernel(self, primitive: Primitive) -> Kernel | None:
        """Return a primitive's kernel, or None if its own record will do."""
        name = primitive.name
        if name in ("cast", "matmul"):
            return partial(self._cast if name == "cast" else self._matmul, primitive)
        if name in self._basic:
            return self._basic[name]
        if name in _LAYERS:
            return partial(self._layer, primitive, partial(self._on_the_host, primitive))
        if name in _CUDNN_LAYERS and primitive.kernel:
            return partial(self._layer, primitive, primitive.kernel(cupy))
        if name in libraries.KERNELS:
            return partial(self._in_a_library, primitive)
        if name in _ON_THE_HOST:
            return partial(self._on_the_host, primitive)
        if name in ("relu", "clip") and primitive.decompose:
            return partial(primitive.decompose, self.device.namespace)
        return partial(self._pointwise, primitive) if primitive.pointwise else None

    def _on_the_host(self, primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
        kernel = getattr(find_device("cpu").namespace, primitive.name)
        results = kernel(*(self.device.to_host(x) if _is_array(x) else x for x in operands), **params)
        return tuple(map(self.device.from_host, results)) if primitive.multiple else self.device.from_host(results)

    def _generated(self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """Return a result by way of the compiler, or None if that has no code for it."""
        from tensorlite.graph.eager_fusion import fused  # With the recorder, it is needed only from here on.

        results = fused(self.device, _formula, operands, {"primitive": primitive, **params}, at_once=True)
        return results and (tuple(results) if primitive.multiple else results[0])

    def _layer(self, primitive: Primitive, otherwise: Kernel, /, *operands: Any, **params: Any) -> Any:
        result = self._generated(primitive, operands, params)
        return otherwise(*operands, **params) if result is None else result

    def _in_a_library(self, primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
        kernel, letters = libraries.KERNELS[primitive.name]
        if not all(x.size and x.dtype.char in letters for x in operands):
            return self._on_the_host(primitive, *operands, **params)
        return kernel(*operands, **params)

    def _cast(self, primitive: Primitive, x: Any, dtype: Any) -> Any:
        if not _is_array(x):
            return self.device.from_host(np.asarray(x, dtype))
        if x.dtype.kind in "fV" and np.dtype(dtype).kind in "iu":  # CuPy saturates.
            return self._generated(primitive, [x], {"dtype": np.dtype(dtype)})
        return x.astype(dtype)

    def _matmul(self, primitive: Primitive, x: Any, y: Any) -> Any:
        if summing_dtype(x.dtype) != x.dtype:  # CuPy would leave the tensor cores out for stacks, or refuse them.
            return self._generated(primitive, [x, y], {})
        if x.dtype.kind == "b":
            return self._generic["matmul"](x.astype(np.float32), y.astype(np.float32)).astype(bool)
        return self._generic["matmul"](x, y)

    def _pointwise(self, primitive: Primitive, /, *operands: Any, **params: Any) -> Any:
        """NumPy's rules choose the dtypes, so CuPy never has to promote."""
        name, kinds = primitive.name, tuple[Any, ...]([type(x) if type(x) in NUMBERS else x.dtype for x in operands])
        if params or not any(map(_is_array, operands)):
            return self._on_the_host(primitive, *operands, **params)
        dtypes, result, function = _loop(primitive, kinds)
        try:
            typed = [
                x.astype(dtype, copy=False) if _is_array(x) else np.array(x, dtype)[()]
                for x, dtype in zip(operands, dtypes, strict=True)
            ]
        except OverflowError:  # NumPy compares with such a number, and says what is wrong with it anywhere else.
            return self._on_the_host(primitive, *operands)
        if name in _UNLIKE_NUMPYS and result.kind != "c":
            return self._generated(primitive, [x if _is_array(x) else self.device.from_host(x) for x in typed], {})
        if function is None or (name == "power" and result.kind == "i" and (typed[1] < 0).any()):
            return self._on_the_host(primitive, *operands)
        typed = [float(x) if is_bfloat16(x.dtype) and not _is_array(x) else x for x in typed]
        return function(*typed).astype(result, copy=False)
