"""Matrix products by cuBLASLt, called directly because CuPy refuses while a graph is being captured.

cuBLAS stores matrices by columns, so it sees each of ours as its transpose, and computes `right.T @ left.T`.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy
import numpy as np
from nvmath.bindings import cublas, cublasLt

from tensorlite.compiler.steps import Access, Kernel, MatmulStep, copy_kernel
from tensorlite.core.layout import Layout

TF32 = os.environ.get("CUPY_TF32", "0") == "1"
"""CuPy's own switch, so that eager and compiled products agree."""

_WORKSPACE = 32 << 20
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}  # cudaDataType


@dataclass
class Gemm(MatmulStep):
    """A product whose layouts cuBLAS can describe. A third operand is a bias, added to each row."""


def _stack_stride(layout: Layout) -> int | None:
    """Return the one distance between consecutive matrices, if there is one."""
    stack = Layout(layout.shape[:-2], layout.strides[:-2])
    flat = stack.reshape((stack.size,))
    return 0 if stack.size == 1 else flat.strides[0] if flat and flat.strides[0] >= 0 else None


def _storage(layout: Layout) -> tuple[bool, int] | None:
    """Return whether matrices are stored by columns, and their leading dimension, if cuBLAS can read them."""
    (rows, columns), (down, across) = layout.shape[-2:], layout.strides[-2:]
    if _stack_stride(layout) is None:
        return None
    if across == 1 and down >= columns:
        return False, down
    return (True, across) if down == 1 and across >= rows else None


def _bias(product: MatmulStep) -> Access | None:
    """Return the vector that the epilogue adds to each row of the result, if that is all it does."""
    kernel, result = product.epilogue, product.result
    if kernel is None or [each.name for each in kernel.body] != ["load", "load", "add"]:
        return None
    others = [access for access in kernel.reads if access != result]
    if [tuple(store) for store in kernel.stores] != [(result, 2, None, None)] or len(others) != 1:
        return None
    *outer, last = others[0].layout.strides
    return others[0] if last == 1 and not any(outer) and set(kernel.body[2].operands) == {0, 1} else None


def arrange(product: MatmulStep, unguarded: bool) -> list[Gemm | Kernel]:
    """Return a product as a Gemm, with copies for what cuBLAS cannot reach and a kernel for the epilogue.

    cuBLAS cannot skip its stores after a failed check, so it writes the result directly only if that is `unguarded`.
    """
    assert product.left is None, "convolutions are kept whole"
    shape, dtype = product.result.layout.shape, product.result.buffer.dtype
    before, operands = list[Gemm | Kernel](), []
    for operand in product.operands:
        operands.append(operand if _storage(operand.layout) else Access.temporary(operand.layout.shape, dtype))
        before += [copy_kernel(operand, operands[-1])] * (operands[-1] is not operand)
    storage, bias = _storage(product.result.layout), _bias(product)
    result = product.result if unguarded and storage and not storage[0] else Access.temporary(shape, dtype)
    after = [copy_kernel(result, product.result)] * (result is not product.result)
    after += [product.epilogue] if product.epilogue and not bias else []
    return [*before, Gemm([*operands, bias] if bias else operands, result), *after]


@cache
def _resources(number: int) -> tuple[int, Any]:
    """Return a GPU's handle and workspace. One stream runs all its products, so they can share these."""
    return cublasLt.create(), cupy.empty(_WORKSPACE, np.uint8)


def _set(setter: Any, target: int, attribute: Any, number: int, dtype: Any) -> None:
    value = np.array(number, dtype)
    setter(target, attribute, value.ctypes.data, value.itemsize)


def _alignment(address: int) -> int:
    return min(address & -address, 256)


class GemmRunner:
    """Runs a Gemm, given the addresses of its `accesses`."""

    def __init__(self, gemm: Gemm, number: int) -> None:
        self.accesses = [gemm.result, *gemm.operands]
        self._handle, self._workspace = _resources(number)
        dtype, types = gemm.result.buffer.dtype, cublas.ComputeType
        scale = np.dtype(np.float64 if dtype == np.float64 else np.float32)
        single = types.COMPUTE_32F_FAST_TF32 if TF32 and dtype == np.float32 else types.COMPUTE_32F
        self._factors = np.array([1, 0], scale)
        self._algorithms: dict[tuple[int, ...], Any] = {}
        compute = types.COMPUTE_64F if dtype == np.float64 else single
        self._operation = cublasLt.matmul_desc_create(compute, _DATA_TYPES[scale.name])
        weakref.finalize(self, cublasLt.matmul_desc_destroy, self._operation)
        left, right = gemm.operands[:2]
        self._layouts = [self._layout(right, "TRANSA"), self._layout(left, "TRANSB"), *[self._layout(gemm.result)] * 2]
        self._steps = [_stack_stride(x.layout) * dtype.itemsize for x in (right, left, gemm.result)]  # type: ignore[operator]
        if gemm.operands[2:]:
            self._describe("EPILOGUE", cublasLt.Epilogue.BIAS, np.uint32)

    def _describe(self, attribute: str, number: int, dtype: Any) -> None:
        name = getattr(cublasLt.MatmulDescAttribute, attribute)
        _set(cublasLt.matmul_desc_set_attribute, self._operation, name, number, dtype)

    def _layout(self, access: Access, transposing: str | None = None) -> int:
        (rows, columns), stride = access.layout.shape[-2:], _stack_stride(access.layout)
        storage = _storage(access.layout)
        assert storage is not None and stride is not None
        by_columns, leading = storage
        shape = (rows, columns) if by_columns else (columns, rows)
        layout = cublasLt.matrix_layout_create(_DATA_TYPES[access.buffer.dtype.name], *shape, leading)
        weakref.finalize(self, cublasLt.matrix_layout_destroy, layout)
        setter, attributes = cublasLt.matrix_layout_set_attribute, cublasLt.MatrixLayoutAttribute
        _set(setter, layout, attributes.BATCH_COUNT, access.layout.size // (rows * columns), np.int32)
        _set(setter, layout, attributes.STRIDED_BATCH_OFFSET, stride, np.int64)
        if transposing:
            self._describe(transposing, cublas.Operation.T if by_columns else cublas.Operation.N, np.int32)
        return int(layout)

    def _choose(self, alignments: Sequence[int]) -> Any:
        preference, attributes = cublasLt.matmul_preference_create(), cublasLt.MatmulPreferenceAttribute
        setter = cublasLt.matmul_preference_set_attribute
        found, count = cublasLt.MatmulHeuristicResult(1), np.zeros(1, np.int32)
        try:
            _set(setter, preference, attributes.MAX_WORKSPACE_BYTES, _WORKSPACE, np.uint64)
            # Partial sums stay in the compute type, and are not rounded to half precision.
            _set(setter, preference, attributes.REDUCTION_SCHEME_MASK, cublasLt.ReductionScheme.COMPUTE_TYPE, np.uint32)
            for letter, alignment in zip("ABCD", (*alignments, alignments[2]), strict=True):
                _set(setter, preference, getattr(attributes, f"MIN_ALIGNMENT_{letter}_BYTES"), alignment, np.uint32)
            cublasLt.matmul_algo_get_heuristic(
                self._handle, self._operation, *self._layouts, preference, 1, found.ptr, count.ctypes.data
            )
        finally:
            cublasLt.matmul_preference_destroy(preference)
        if not count[0]:
            raise RuntimeError(f"cuBLASLt has no algorithm for a product of {[x.layout for x in self.accesses[1:]]}")
        return found

    def __call__(self, addresses: Sequence[int], failed: int) -> None:
        result, left, right, *bias = addresses
        if bias:
            self._describe("BIAS_POINTER", bias[0], np.uint64)
        starts = right, left, result | sum(bias)
        alignments = tuple([_alignment(start | step) for start, step in zip(starts, self._steps, strict=True)])
        if alignments not in self._algorithms:
            self._algorithms[alignments] = self._choose(alignments)
        one, (a, b, c, d) = self._factors.ctypes.data, self._layouts
        operands = one, right, a, left, b, one + self._factors.itemsize, result, c, result, d
        algorithm = self._algorithms[alignments].ptr  # The result's first field.
        stream = cupy.cuda.get_current_stream().ptr
        cublasLt.matmul(
            self._handle, self._operation, *operands, algorithm, self._workspace.data.ptr, _WORKSPACE, stream
        )
