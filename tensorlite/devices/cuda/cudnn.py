"""Convolution, and attention in half precision, by cuDNN. Every array that it sees is dense and in C order."""

from __future__ import annotations

import math
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import cudnn
import cupy
import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib

from tensorlite.compiler.steps import Access, Kernel, LibraryCall, copy_kernel
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.core.sizes import Shape
from tensorlite.devices.cuda.cublas import TF32
from tensorlite.devices.cuda.scalars import is_half
from tensorlite.primitives.neural.attention import Scoring
from tensorlite.primitives.neural.windows import Window

_DATA_TYPES = {"float16": "HALF", "bfloat16": "BFLOAT16", "float32": "FLOAT", "float64": "DOUBLE"}
_CONVOLUTIONS = {"convolve_images": "conv_fprop", "convolve_transposed": "conv_dgrad", "correlate_images": "conv_wgrad"}
_ALIGNMENT = 256
_lock = threading.Lock()
"""A handle has one stream, which another thread must not change while this one executes or captures."""


@cache
def _handle(number: int) -> Any:
    # The front end opens libcudart by its bare name, which finds the one from PyPI only if that is already loaded.
    load_nvidia_dynamic_lib("cudart")
    return cudnn.create_handle()


class _Graph:
    """One of cuDNN's graphs. Each of its tensors stands for the array at some position in a call."""

    def __init__(self, number: int, dtype: DType) -> None:
        self.dtype, self.types = dtype, cudnn.data_type
        self.data_type = getattr(self.types, _DATA_TYPES[dtype.name])
        wide = self.types.FLOAT if is_half(dtype) else self.data_type
        self.graph = cudnn.pygraph(
            io_data_type=self.data_type, intermediate_data_type=wide, compute_data_type=wide, handle=_handle(number)
        )
        self.tensors: list[tuple[Any, int]] = []

    def input(self, position: int, shape: Shape, data_type: Any = None) -> Any:
        strides = list(Layout.dense(shape).strides)
        tensor = self.graph.tensor(dim=list(shape), stride=strides, data_type=data_type or self.data_type)
        self.tensors.append((tensor, position))
        return tensor

    def output(self, tensor: Any, position: int, shape: Shape, data_type: Any = None) -> None:
        tensor.set_output(True).set_dim(list(shape)).set_stride(list(Layout.dense(shape).strides))
        tensor.set_data_type(data_type or self.data_type)
        self.tensors.append((tensor, position))

    def build(self) -> _Graph:
        graph, notes = self.graph, cudnn.numerical_note
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        if self.dtype.name == "float32" and not TF32:
            graph.deselect_numeric_notes([notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS])
        graph.check_support()
        graph.build_plans()
        return self


@dataclass
class Plan:
    """Graphs that run in turn on a primitive's arrays, its results, some `scratch` arrays and a workspace."""

    number: int
    graphs: list[_Graph]
    scratch: list[int] = field(default_factory=list)
    """Their sizes in bytes."""


def _convolution(number: int, name: str, shapes: Sequence[Shape], dtype: DType, window: Window) -> Plan | None:
    """cuDNN tells the number of groups from the shapes."""
    if window.ndim > 3 or min(map(min, window.padding)) < 0:
        return None
    if window.ndim == 1:  # As images of one row.
        shapes = [(*shape[:2], 1, shape[2]) for shape in shapes]
        window = Window((1, *window.size), (1, *window.stride), ((0, 0), *window.padding), (1, *window.dilation))
    made, (before, after) = _Graph(number, dtype), map(list, zip(*window.padding, strict=True))
    result = getattr(made.graph, _CONVOLUTIONS[name])(
        made.input(0, shapes[0]),
        made.input(1, shapes[1]),
        pre_padding=before,
        post_padding=after,
        stride=list(window.stride),
        dilation=list(window.dilation),
    )
    made.output(result, 2, shapes[2])
    return Plan(number, [made.build()])


def _attention(number: int, backward: bool, shapes: Sequence[Shape], dtype: DType, scoring: Scoring) -> Plan | None:
    """The gradients need the result and the statistics of the softmax, so they start by working those out again."""
    if len(shapes) != (7 if backward else 4) or scoring.dropout or not is_half(dtype):
        return None  # Dropout's draws are our own, and a bias may hide every key, which has to give zeros.
    shapes = [(math.prod(shape[:-3]), math.prod(shape[-3:-2]), *shape[-2:]) for shape in shapes]
    inputs = range(backward, backward + 3)
    options = {"attn_scale": scoring.scale, "use_causal_mask": scoring.causal}
    first = _Graph(number, dtype)
    out, stats = first.graph.sdpa(*(first.input(at, shapes[at]) for at in inputs), generate_stats=backward, **options)
    if not backward:
        first.output(out, 3, shapes[3])
        return Plan(number, [first.build()])
    rows, single, second = (*shapes[0][:-1], 1), cudnn.data_type.FLOAT, _Graph(number, dtype)
    first.output(out, 7, shapes[0])
    first.output(stats, 8, rows, single)
    saved = second.input(7, shapes[0]), second.input(0, shapes[0]), second.input(8, rows, single)
    gradients = second.graph.sdpa_backward(*(second.input(at, shapes[at]) for at in inputs), *saved, **options)
    for at, gradient in enumerate(gradients, 4):
        second.output(gradient, at, shapes[at])
    return Plan(number, [first.build(), second.build()], [math.prod(shapes[0]) * 2, math.prod(rows) * 4])


@lru_cache(maxsize=1024)
def plan(number: int, name: str, shapes: tuple[Shape, ...], dtype: DType, setting: Any) -> Plan | None:
    """Return how cuDNN runs a primitive whose arrays and then results have these shapes, if it can."""
    if dtype.name not in _DATA_TYPES or not all(map(math.prod, shapes)):
        return None
    try:
        if name in _CONVOLUTIONS:
            return _convolution(number, name, shapes, dtype, setting)
        return _attention(number, name == "attention_gradients", shapes, dtype, setting)
    except cudnn.cudnnGraphNotSupportedError:
        return None
    except RuntimeError as error:  # What the front end lets through and the library refuses, such as a huge array.
        warnings.warn(f"{name} of {shapes} runs without cuDNN, which failed: {error}", stacklevel=1)
        return None


@dataclass
class CudnnCall(LibraryCall):
    """A call that cuDNN runs. It writes its results, then the plan's scratch arrays, and last a workspace."""

    plan: Plan
    fallible = can_raise = False

    @property
    def accesses(self) -> list[Access]:
        return self.reads + self.writes

    def __call__(self, addresses: Sequence[int], failed: int) -> None:
        handle, workspace = _handle(self.plan.number), -(-addresses[-1] // _ALIGNMENT) * _ALIGNMENT
        with _lock:
            cudnn.set_stream(handle=handle, stream=cupy.cuda.get_current_stream().ptr)
            for each in self.plan.graphs:
                each.graph.execute({tensor: addresses[at] for tensor, at in each.tensors}, workspace, handle=handle)


def arrange(call: LibraryCall, plan: Plan) -> list[CudnnCall | Kernel]:
    """Return a call as a CudnnCall, after copies of the operands that are not dense and aligned."""
    steps, operands = list[CudnnCall | Kernel](), []
    for operand in call.reads:
        if not operand.layout.is_contiguous or operand.layout.offset * operand.buffer.dtype.itemsize % 16:
            dense = Access.temporary(operand.layout.shape, operand.buffer.dtype)
            steps.append(copy_kernel(operand, dense))
            operand = dense
        operands.append(operand)
    workspace = max(each.graph.get_workspace_size() for each in plan.graphs) + _ALIGNMENT
    spare = [Access.temporary((size,), np.dtype(np.uint8)) for size in (*plan.scratch, workspace)]
    return [*steps, CudnnCall(call.primitive, operands, call.params, call.writes + spare, plan)]
