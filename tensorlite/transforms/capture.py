"""`capture`: a function as a static graph, whose sizes may be names."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.errors import TraceError, describe, user_line
from tensorlite.core.modes import using
from tensorlite.core.nests import Structure, flatten, unflatten
from tensorlite.core.program import Program, Var
from tensorlite.core.sizes import Size, names_in, substitute
from tensorlite.core.value import PRIMITIVES, Spec, Value, layout_of
from tensorlite.graph.listing import listing
from tensorlite.handle.convert import as_value
from tensorlite.handle.gradients import get_grad
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.ops.creation import as_shape
from tensorlite.transforms.boundary import has_tensor, is_numeric, name_of, to_numpy, wrap_like
from tensorlite.transforms.jit.recording import Flow, Recording
from tensorlite.transforms.jit.tracer import Tracer
from tensorlite.transforms.routine import Routine

_MOST_SIZES = 64


class _Placeholder(Spec):
    __slots__ = ("name",)
    name: str | None


def placeholder(shape: Any, dtype: Any, name: str | None = None) -> Tensor:
    """Return a Tensor without values, to stand for an input of `capture`. A size may be a name, such as "batch"."""
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    spec = _Placeholder(as_shape([Size.named(n) if isinstance(n, str) else n for n in sizes]), dtypes.checked(dtype))
    if any(size < 0 for size in spec.shape if type(size) is int):
        raise ValueError(f"a placeholder's sizes are names or numbers that are not negative, not {shape}")
    spec.name = name
    return wrap_array(Value(spec, find_device()))


def _is_input(example: Any) -> bool:
    return isinstance(example, Tensor | np.ndarray | np.generic)


def _stand_in(example: Any) -> Tensor:
    value = as_value(example)
    stand_in = wrap_like(Value(Spec(value.shape, value.dtype, layout_of(value)), value.device), example)
    return stand_in.requires_grad_() if value.node else stand_in


def capture(f: Callable[..., Any], *examples: Any) -> Graph:
    """Return the graph of `f` for arguments like `examples`: placeholders, arrays, or nests of them.

    Python values are fixed as they are now. Tensors that `f` reaches, such as weights, stay connected: the graph
    reads them, and writes what `f` would, at each call. Capturing itself changes none of them.
    """
    leaves, structure = flatten(examples)
    arguments = [_stand_in(leaf) if _is_input(leaf) else leaf for leaf in leaves]
    tensors = [leaf for leaf in arguments if isinstance(leaf, Tensor)]
    others = [leaf for leaf in arguments if not isinstance(leaf, Tensor)]
    if sys.getprofile() is not None:
        raise TraceError("capture needs the hook that a profiler holds; capture before profiling")
    with using(recorder=None, taping=True, scope=()), Tracer(tensors, (name_of(f), user_line())) as tracer:
        recording = tracer.recording(tracer.run(f, unflatten(structure, arguments), {}, others))
        if tracer.objection:
            reason, (file, line) = tracer.objection
            raise TraceError(f"{file}:{line}: cannot capture {name_of(f)}: {reason}")
        tracer.undo()

    reached = _differentiable(recording.program)
    for position, (var, output) in enumerate(zip(recording.program.outputs, recording.outputs, strict=True)):
        if output.flow is Flow.NONE and var in reached and position >= len(recording.written):
            recording.outputs[position] = output._replace(flow=Flow.LIVE)
    names = [getattr(as_value(leaf).data, "name", None) for leaf in leaves if _is_input(leaf)]
    fixed = {at: leaf for at, leaf in enumerate(leaves) if not _is_input(leaf)}
    return Graph(recording, structure, [name or f"input {at}" for at, name in enumerate(names)], fixed)


def _differentiable(program: Program) -> set[Var]:
    """Return the values that a gradient would flow back from, should a call's inputs need one."""
    reached = set(program.inputs)
    for primitive, operands, _, results, taped in program.instructions:
        if taped and primitive.derivatives is not None and any(type(x) is Var and x in reached for x in operands):
            reached.update(results)
    return reached


class Graph:
    """A captured function. Calling it compiles it for the sizes at hand, and gradients flow through the call."""

    def __init__(self, recording: Recording, structure: Structure, names: list[str], fixed: dict[int, Any]) -> None:
        self._recording = recording
        self._structure = structure
        self._names = names
        self._fixed = fixed
        self._routines: dict[Any, tuple[Recording, Routine]] = {}

    def _reachable(self) -> Sequence[Any]:
        return self._recording.captured

    def __repr__(self) -> str:
        return listing(self._recording.program)

    def __call__(self, *inputs: Any) -> Any:
        recording = self._recording
        leaves, structure = flatten(inputs)
        if structure != self._structure:
            raise TypeError(f"the graph takes {', '.join(self._names)}, nested as its examples were")
        for position, value in self._fixed.items():
            if leaves[position] is not value and (_is_input(leaves[position]) or leaves[position] != value):
                raise ValueError(
                    f"the graph was captured with {value!r} for the argument that is now {leaves[position]!r}"
                )
        given = [leaf for position, leaf in enumerate(leaves) if position not in self._fixed]
        if not all(map(is_numeric, given)):
            raise TypeError(f"the graph takes arrays, not {', '.join(type(leaf).__name__ for leaf in given)}")
        arguments = [leaf if isinstance(leaf, Tensor) else wrap_like(as_value(leaf), leaf) for leaf in given]
        sources = [*recording.captured, *arguments]
        for owner, present in recording.grads_read:
            if ((grad := get_grad(sources[owner])) is not None) != present:
                raise RuntimeError("the graph reads a .grad, which must be None or not, as it was at capture")
            sources += [grad] * present

        values = [value_of(sources[position]) for position in recording.inputs]
        sizes = self._sizes(values)
        key = tuple(sizes.items())
        if key not in self._routines:
            if len(self._routines) == _MOST_SIZES:
                self._routines.clear()
            sized = recording.with_sizes(sizes)
            self._routines[key] = sized, Routine(sized.program)
        sized, routine = self._routines[key]
        result = sized.deliver(sources, routine(PRIMITIVES, *values))
        return result if has_tensor(leaves) or not leaves else to_numpy(result)

    def _sizes(self, values: list[Value]) -> dict[str, Any]:
        """Return the number for each name, having checked every input."""
        program = self._recording.program
        sizes: dict[str, Any] = {}
        for var, value in zip(program.inputs, values, strict=True):
            for expected, size in zip(var.shape, value.shape, strict=False):
                for name in names_in(expected):
                    sizes.setdefault(name, size)
        for position, (var, value) in enumerate(zip(program.inputs, values, strict=True)):
            name = self._names[position] if position < len(self._names) else "a Tensor that it captured"
            if value.ndim != var.ndim or value.shape != substitute(var.shape, sizes.__getitem__):
                raise ValueError(f"the graph needs {describe(var)} for {name}, not {describe(value)}; so far {sizes}")
            if value.dtype != var.dtype or value.device is not var.device:
                raise TypeError(
                    f"the graph needs {describe(var)} on {var.device} for {name}, "
                    f"not {describe(value)} on {value.device}"
                )
        return sizes
