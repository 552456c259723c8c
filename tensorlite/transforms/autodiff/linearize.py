"""One call of a user's function with its arguments watched, from which reverse and forward mode follow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.autograd.batching import raw_array
from tensorlite.autograd.nan_checks import any_nan, can_check_values
from tensorlite.autograd.segment import ENCLOSED, Segment, filled, runs_users_rule, watch
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import describe
from tensorlite.core.modes import TAPED, UNTAPED, current, restores_mode
from tensorlite.core.nests import unflatten
from tensorlite.core.value import Spec, Value
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.primitives.shapes import detach, snapshot
from tensorlite.transforms.boundary import flatten_modules, is_numeric, name_of, wrap_like
from tensorlite.transforms.device_inference import infer_device


@np.errstate(all="ignore")
def _is_linear(segment: Segment, results: Sequence[Value]) -> bool:
    """Check that `results`, which come from ones, agree with the segment's slope. Without values, trust them."""
    slack = 0.1 if any(node.dtype.itemsize == 2 for node in segment.inside if hasattr(node, "dtype")) else 1e-3
    with UNTAPED:
        pulled = segment.pull([x.with_node(None) for x in results])[0]
        given, found = ([wrap(x).to(results[0].device) for x in side] for side in (results, pulled))
        expected = sum((abs(x) ** 2).sum() for x in given)
        size: Any = 1e-9 + expected + sum(abs(x).sum() for x in found)
        wrong = as_value(abs(sum(x.real.sum() for x in found) - expected) > slack * size)
    return isinstance(raw_array(wrong), Spec) or not wrong.device.to_host(raw_array(wrong)).any()


class Linearization:
    """One call of `f`, with a nest of its arguments watched."""

    @restores_mode
    def __init__(self, f: Callable[..., Any], nest: Any, call: Callable[[Any], Any], has_aux: bool = False) -> None:
        self.name = name_of(f)
        self.inputs, self.input_structure = flatten_modules(nest)
        device = infer_device(f, self.inputs)
        self.watched = [watch(self._differentiable(leaf, device)) for leaf in self.inputs]
        token = ENCLOSED.set(True)
        try:
            with TAPED:
                result = call(self.like_inputs(self.watched))
        finally:
            ENCLOSED.reset(token)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"with has_aux=True, {self.name} must return a pair, not {type(result).__name__}")
        primary, aux = result if has_aux else (result, None)
        self.results, self.result_structure = flatten_modules(primary)
        for leaf in self.results:
            if not is_numeric(leaf):
                raise TypeError(f"the derivative of {self.name} needs numbers, and it returned {type(leaf).__name__}")
        self.outputs = [as_value(leaf, None, device) for leaf in self.results]
        self.segment = Segment(self.watched, self.outputs, current().taping)
        self.value = self._released(primary, self.segment.escapes)
        self.aux = self._released(aux, None) if has_aux else None

    def _differentiable(self, leaf: Any, device: Any) -> Value:
        value = as_value(leaf, None, device) if is_numeric(leaf) else None
        if value is None or not is_inexact(value.dtype):
            found = type(leaf).__name__ if value is None else describe(value)
            raise TypeError(
                f"the derivative of {self.name} needs float or complex arguments, not {found}; "
                "pass 2.0 for 2, use astype(float), or leave that argument out of argnums"
            )
        return value

    def _released(self, nest: Any, escapes: bool | None) -> Any:
        """Take results off the tape, unless an outer gradient flows through them."""
        leaves, structure = flatten_modules(nest)
        for position, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                value = value_of(leaf)
                if not current().taping:
                    leaves[position] = wrap_like(snapshot(detach(value)), leaf)
                elif value.node and not (Segment(self.watched, [value], True).escapes if escapes is None else escapes):
                    leaves[position] = wrap_like(snapshot(value.with_node(None)), leaf)
        return unflatten(structure, leaves)

    def like_inputs(self, values: Sequence[Value]) -> Any:
        return unflatten(self.input_structure, map(wrap_like, values, self.inputs))

    def like_outputs(self, values: Sequence[Value]) -> Any:
        return unflatten(self.result_structure, map(wrap_like, values, self.results))

    def forward_mode(self, push: Callable[[Segment], list[Value]], tracked: bool = False) -> list[Value]:
        """Return what `push` makes of the transposed segment: without masks, unless it then gives a NaN.

        A result that is `tracked` may be differentiated again, and so needs them in any case.
        """
        if can_check_values() and not ((tracked or self.segment.escapes) and current().taping):
            results = push(self._transposed(masking=False))
            if not any_nan([x for x in results if is_inexact(x.dtype)]):
                return results
        return push(self._transposed(masking=True))

    def _transposed(self, masking: bool) -> Segment:
        """Return the segment from cotangents to gradients. It is linear, so pulling along it is forward mode."""
        connected = current().taping
        with TAPED:
            stand_ins = [watch(filled(1, each)) if is_inexact(each.dtype) else None for each in self.outputs]
            gradients, _ = self.segment.pull(stand_ins, masking=masking)
        segment = Segment([each for each in stand_ins if each is not None], gradients, connected)
        if any(map(runs_users_rule, self.segment.inside)) and not _is_linear(segment, gradients):
            raise RuntimeError(
                f"forward mode through {self.name} needs each custom bwd rule and hook to be linear in its gradient, "
                "and to compute with Tensor functions, not through .numpy() or .item(); use grad or vjp instead"
            )
        return segment

    def tangents(self, found: Sequence[Value], leading: tuple[Any, ...] = ()) -> list[Value]:
        """Return a tangent for each output from what the transposed segment gives. That of an integer output is 0."""
        rest = iter(found)
        return [next(rest) if is_inexact(each.dtype) else filled(0, each, leading) for each in self.outputs]
