"""Static graphs, whose sizes may be names: `capture` makes one of a function, and `with Graph()` of a block."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.errors import TraceError, describe
from tensorlite.core.locks import ACCUMULATORS
from tensorlite.core.modes import restores_mode, using
from tensorlite.core.nests import flatten, map_leaves
from tensorlite.core.program import Var
from tensorlite.core.sizes import Size, names_in, same, substitute
from tensorlite.core.value import PRIMITIVES, Spec, Value, layout_of
from tensorlite.graph.listing import listing
from tensorlite.graph.named_program import NamedProgram
from tensorlite.graph.placement import devices_of, split
from tensorlite.handle.gradients import get_grad
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.primitives.shapes import snapshot
from tensorlite.transforms.boundary import has_tensor, name_of, to_numpy, wrap_like
from tensorlite.transforms.jit.recording import Recording
from tensorlite.transforms.routine import Routine, run_in_parts
from tensorlite.transforms.static.block import BlockTracer, placeholder
from tensorlite.transforms.static.naming import Signature, is_array, parameter_names, variables_of
from tensorlite.transforms.static.tracer import GraphTracer

__all__ = ["Graph", "capture", "placeholder"]

_MOST_SIZES = 64


def _stand_in(example: Any) -> Any:
    if not is_array(example):
        return example
    value = as_value(example)
    stand_in = wrap_like(Value(Spec(value.shape, value.dtype, layout_of(value)), value.device), example)
    return stand_in.requires_grad_() if value.node else stand_in


def _as_it_is_now(leaf: Any) -> Any:
    return wrap_like(snapshot(value_of(leaf)), leaf) if isinstance(leaf, Tensor) else leaf


@restores_mode
def capture(f: Callable[..., Any], /, *examples: Any, **named_examples: Any) -> Graph:
    """Return the graph of `f` for arguments like the examples: placeholders, arrays, or nests of them.

    Python values are fixed as they are now. Tensors that `f` reaches, such as weights, stay connected: the graph
    reads them, and writes what `f` would, at each call. Capturing itself changes none of them.
    """
    if sys.getprofile() is not None:
        raise TraceError("capture needs the hook that a profiler holds; capture before profiling")
    given = dict(zip(parameter_names(f, len(examples)), examples, strict=True))
    signature = Signature(given | named_examples)
    args, kwargs = map_leaves(_stand_in, (examples, named_examples))
    leaves = flatten((args, kwargs))[0]
    arguments = dict(zip(signature.inputs, filter(is_array, leaves), strict=True))
    graph = Graph()
    with using(recorder=None, taping=True, scope=()), GraphTracer(name_of(f), arguments) as tracer:
        result = tracer.run(f, args, kwargs, [leaf for leaf in leaves if not is_array(leaf)])
        tracer.refuse_python_state()
        graph._fill(signature, *tracer.conclude(result, tracer.reached(), variables_of(f)))
    return graph


class Graph:
    """A static graph. Calling it compiles it for the sizes at hand, and gradients flow through the call.

    `capture` returns one. As a `with` block, a new one records what is done to the placeholders that are made there,
    up to what is passed to `output`.
    """

    def __init__(self) -> None:
        self._recording: Any = None
        self._block: Any = None
        self._outputs: Any = None
        self._runners: dict[Any, tuple[Recording, Callable[[list[Value]], Sequence[Value]]]] = {}

    def _fill(
        self, signature: Signature, recording: Recording, blueprint: NamedProgram, weights: dict[str, Any]
    ) -> None:
        signature.inputs = dict.fromkeys(signature.inputs)
        self._signature, self._recording, self._blueprint, self._weights = signature, recording, blueprint, weights

    # The block

    def __enter__(self) -> Graph:
        if self._recording or self._block:
            raise RuntimeError("this Graph already has its block; make another with tl.Graph()")
        caller = sys._getframe(1)
        with ExitStack() as stack:
            stack.enter_context(using(recorder=None, taping=True, scope=()))
            block = stack.enter_context(BlockTracer({**caller.f_globals, **caller.f_locals}))
            self._block = stack.pop_all(), block
        return self

    def output(self, *results: Any, **named_results: Any) -> None:
        """Say what the graph returns: one result, a tuple of several, or a dict of named ones. Calls add up."""
        if not self._block:
            raise RuntimeError("call output() within the graph's `with` block")
        results, named_results = map_leaves(_as_it_is_now, (results, named_results))
        earlier: Any = self._outputs or ({} if named_results else ())
        if (results and named_results) or isinstance(earlier, dict) != bool(named_results):
            raise TypeError("give all of a graph's outputs a name, or none")
        if twice := [name for name in named_results if name in earlier]:
            raise ValueError(f"the graph already has an output named {twice[0]!r}")
        self._outputs = earlier | named_results if named_results else earlier + results

    def __exit__(self, *error: Any) -> None:
        (stack, block), outputs = self._block, self._outputs
        self._block = self._outputs = None
        if error[0] is not None:
            stack.__exit__(*error)
            return
        with stack:
            self._fill(*block.close(outputs[0] if type(outputs) is tuple and len(outputs) == 1 else outputs))

    # What it holds

    def _finished(self) -> Recording:
        if self._recording is None:
            raise RuntimeError(
                "this Graph is not finished: it comes from tl.capture, or from a `with` block that ended"
            )
        return self._recording

    def _named(self) -> NamedProgram:
        inputs = self._finished().program.inputs
        for name, var in zip(self._blueprint.inputs, inputs, strict=True):
            if name in self._weights:
                _require(var, value_of(self._weights[name]), name, {})
        return self._blueprint._replace(weights={name: value_of(each) for name, each in self._weights.items()})

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs, in order."""
        return list(self._named().arguments)

    @property
    def outputs(self) -> list[str]:
        """The names of an exported model's outputs, in order."""
        return list(self._named().outputs)

    @property
    def state(self) -> dict[str, Tensor]:
        """Copies of the Tensors that a call changes, by their names in an exported model."""
        return {name: self._weights[name].detach().copy() for name in self._named().state}

    @property
    def devices(self) -> list[Device]:
        """The devices that hold any of its values."""
        return devices_of(self._named().program)

    def _reachable(self) -> Sequence[Any]:
        return self._recording.captured if self._recording else ()

    def __repr__(self) -> str:
        return listing(self._named()) if self._recording else "<unfinished Graph>"

    def _repr_svg_(self) -> str:
        from tensorlite.graph.drawing import picture

        return picture(self._named(), "svg").decode()

    def draw(self, path: str | os.PathLike[str], depth: int | None = None) -> None:
        """Write a picture, grouped by scope and coloured by device, to a .svg, .png, .pdf or .dot file.

        Scopes that lie deeper than `depth` are single boxes. By default that is the deepest level that stays readable.
        """
        from tensorlite.graph.drawing import draw

        draw(self._named(), path, depth)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model with the present weights. Past 2 GB those go beside it, with ".data" after its name.

        It is first checked in onnxruntime against eager execution. If anything fails, no file changes.
        """
        from tensorlite.graph.onnx.export import export

        export(self._named(), path)

    # Calling

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        recording = self._finished()
        with ACCUMULATORS if recording.accumulates else nullcontext():
            return self._run(recording, self._signature.bind(inputs, named_inputs))

    def _run(self, recording: Recording, given: list[Any]) -> Any:
        variables = dict(zip(self._blueprint.inputs, recording.program.inputs, strict=True))
        pairs = zip(given, self._signature.inputs, strict=True)
        sources = [*recording.captured, *(_as_tensor(leaf, variables[name], name) for leaf, name in pairs)]
        for owner, present in recording.grads_read:
            if ((grad := get_grad(sources[owner])) is not None) != present:
                raise RuntimeError("the graph reads a .grad, which must be None or not, as it was at capture")
            sources += [grad] * present

        values = [value_of(sources[position]) for position in recording.inputs]
        sizes: dict[str, Any] = {}
        for (name, var), value in zip(variables.items(), values, strict=True):
            _require(var, value, name, sizes)
        key = tuple(sizes.items())
        if key not in self._runners:
            if len(self._runners) == _MOST_SIZES:
                self._runners.clear()
            sized = recording.with_sizes(sizes)
            self._runners[key] = sized, _runner(sized)
        sized, runner = self._runners[key]
        result = sized.deliver(sources, runner(values))
        return result if has_tensor(given) or not given else to_numpy(result)


def _runner(recording: Recording) -> Callable[[list[Value]], Sequence[Value]]:
    """Return the function that runs a program as one compiled part on each device, between the transfers."""
    if len(devices_of(recording.program)) < 2:
        routine = Routine(recording.program)
        return lambda values: routine(PRIMITIVES, *values)
    parts = split(recording.program, Routine)
    return lambda values: run_in_parts(parts, values)


def _as_tensor(leaf: Any, var: Var, name: str) -> Any:
    """Return an input as a Tensor. NumPy's values follow it to its device, and Python's to its dtype too."""
    if isinstance(leaf, Tensor):
        return leaf
    try:
        value = as_value(leaf, None, var.device)
    except (TypeError, ValueError) as error:
        raise TypeError(f"the graph needs an array of numbers for {name}, not this {type(leaf).__name__}") from error
    if type(leaf) in (list, tuple, *NUMBERS) and value.dtype != var.dtype and _is_weaker(value.dtype, var.dtype):
        value = as_value(leaf, var.dtype, var.device)
    return wrap_like(value, leaf) if is_array(leaf) else wrap_array(value)


def _is_weaker(given: np.dtype[Any], needed: np.dtype[Any]) -> bool:
    ranks = {"b": 0, "i": 1, "u": 1, "f": 2, "V": 2, "c": 3}
    return ranks[given.kind] <= ranks[needed.kind]


def _require(var: Var, value: Value, name: str, sizes: dict[str, Any]) -> None:
    """Raise unless a value fits an input. Add to `sizes` the number for each name that is new."""
    shape = var.shape
    if Size in map(type, shape):
        for expected, size in zip(shape, value.shape, strict=False):
            sizes.update(dict.fromkeys(names_in(expected) - sizes.keys(), size))
        shape = substitute(shape, sizes.__getitem__) if value.ndim == var.ndim else shape
    if not same(value.shape, shape):
        known = "".join(f", where {each} is {sizes[each]}" for each in sorted(names_in(var.shape) & sizes.keys()))
        raise ValueError(f"the graph needs {describe(var)} for {name}, not {describe(value)}{known}")
    if value.dtype != var.dtype or value.device is not var.device:
        raise TypeError(
            f"the graph needs {describe(var)} on {var.device} for {name}, not {describe(value)} on {value.device}"
        )
