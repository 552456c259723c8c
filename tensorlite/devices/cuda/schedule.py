"""Compiling a program to the steps that a GPU runs: kernel launches, and calls of cuBLASLt, cuDNN and CuPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite.compiler.schedule import schedule
from tensorlite.compiler.steps import Kernel, LibraryCall, MatmulStep
from tensorlite.core.profiler import unprofiled
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.sizes import Shape
from tensorlite.devices.cuda import cublas, scalars
from tensorlite.devices.cuda.gpu import GPU
from tensorlite.devices.cuda.launches import launches
from tensorlite.graph.rewrites import decompose, in_float32
from tensorlite.primitives.neural.windows import Window, summing_dtype, taps
from tensorlite.primitives.shapes import subscript

_CONVOLUTIONS = ("convolve_images", "convolve_transposed", "correlate_images")
_ATTENTION = ("attention", "attention_gradients")
_MOST_TAPS = 49


def _in_cudnn(number: int, name: str, arrays: Sequence[Any], dtype: Any, params: Mapping[str, Any]) -> Any:
    """Return cuDNN's plan for a primitive with these operands and results, if it has one."""
    if name not in _CONVOLUTIONS and (name not in _ATTENTION or not scalars.is_half(dtype)):
        return None
    from tensorlite.devices.cuda import cudnn  # cuDNN is large, and many programs have no use for it.

    setting = params["window" if name in _CONVOLUTIONS else "scoring"]
    return cudnn.plan(number, name, tuple([x.shape for x in arrays]), dtype, setting)


def _by_taps(spreads: bool, xp: Any, x: Any, *, window: Window, extents: Shape) -> Any:
    """Decompose `sum_pool`, or its adjoint if it `spreads`, into one sliced addition for each element of the window."""
    dtype = summing_dtype(x.dtype)
    shape = (*x.shape[: -window.ndim], *(extents if spreads else window.positions(extents)))
    wide = xp.cast(x, dtype=dtype)
    total = xp.full(xp.sum(xp.iota(wide, size=1), axes=(0,), keepdims=False), shape=shape)
    for pair in taps(window, extents):
        target, source = reversed(pair) if spreads else pair
        total = xp.accumulate(total, xp.subscript(wide, index=source), path=((subscript, {"index": target}),))
    return xp.cast(total, dtype=x.dtype)


def _decomposition(number: int, instruction: Instruction) -> Any:
    """Return a decomposition for what would otherwise be a slow library call."""
    primitive, name, params = instruction.primitive, instruction.primitive.name, instruction.params
    if name in ("sum_pool", "sum_unpool") and np.prod(params["window"].size) <= _MOST_TAPS:
        return partial(_by_taps, name == "sum_unpool")
    if name in _ATTENTION and scalars.is_half(dtype := instruction.results[0].dtype):
        arrays = [x for x in (*instruction.operands, *instruction.results) if type(x) is Var]
        return (
            None
            if _in_cudnn(number, name, arrays, dtype, params)
            else partial(in_float32, lambda xp, *x, **params: primitive(*x, **params))
        )
    return None


@unprofiled()
def steps_of(program: Program, state: Mapping[int, int | None], device: GPU) -> list[Any]:
    device.use()
    number = device.number
    if any(_decomposition(number, instruction) for instruction in program.instructions):
        program = decompose(program, partial(_decomposition, number))
    kept = {len(program.inputs) + position for position in state}
    steps, checked = list[Any](), False
    for step in schedule(program, state, scalars.supports, (*_CONVOLUTIONS, "cholesky", "solve_triangular")):
        parts: Sequence[Any] = [step]
        if isinstance(step, MatmulStep):
            parts = cublas.arrange(step, not checked or step.result.buffer.slot not in kept)
            parts = parts if step.result.layout.size else []
        elif isinstance(step, LibraryCall):
            arrays, dtype = [x.layout for x in step.reads + step.writes], step.writes[0].buffer.dtype
            if plan := _in_cudnn(number, step.primitive.name, arrays, dtype, step.params):
                from tensorlite.devices.cuda import cudnn

                parts = cudnn.arrange(step, plan)
        steps += [each for part in parts for each in (launches(part) if isinstance(part, Kernel) else [part])]
        checked |= isinstance(step, Kernel) and step.fallible
    return steps
