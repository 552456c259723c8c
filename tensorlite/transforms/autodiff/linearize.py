"""The part of the tape between some watched values and what was computed from them. Every derivative starts here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorlite.autograd.accumulation import constant
from tensorlite.autograd.backward import Seed, backpropagate, between, is_recording
from tensorlite.autograd.batching import raw_array
from tensorlite.autograd.lazy_tape import Deferred
from tensorlite.autograd.nan_checks import any_nan, can_check_values
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.effects import Effect
from tensorlite.core.errors import describe
from tensorlite.core.modes import TAPED, UNTAPED, current, restores_mode, using
from tensorlite.core.nests import unflatten
from tensorlite.core.profiler import active_profiler
from tensorlite.core.tape import DEAD_END, IDENTITY, Hooks, Node, can_flow, new_node
from tensorlite.core.value import PRIMITIVES, Spec, Value
from tensorlite.handle.gradients import as_gradient
from tensorlite.handle.memory import snapshot, value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap
from tensorlite.primitives.shapes import detach, full
from tensorlite.transforms.boundary import flatten_modules, is_numeric, name_of, wrap_like
from tensorlite.transforms.device_inference import infer_device

_ENCLOSED = ContextVar("tensorlite.enclosed", default=False)
"""Whether the function of some derivative is running."""


def watch(value: Value) -> Value:
    """Return `value` with a fresh node, so that its uses from now on can be told from all others."""
    value = snapshot(value)
    if current().taping and can_flow(value.node):
        return value.with_node(new_node(value, value.device, IDENTITY, (value.node,)))
    return value.with_node(new_node(value, value.device))


def filled(number: int, like: Any, leading: tuple[Any, ...] = ()) -> Value:
    return full(constant(PRIMITIVES, number, like), shape=(*leading, *like.shape))


class Segment:
    """From `watched` to `outputs`. With `connected`, a gradient from outside may flow through what it returns."""

    def __init__(self, watched: Sequence[Value], outputs: Sequence[Value], connected: bool) -> None:
        self.targets: list[Any] = [value.node for value in watched]
        self.roots = [output.node for output in outputs]
        for node in self.targets:
            if node.derivative is None and node.owner is None and node.parents is not None:
                node.derivative = DEAD_END  # What the function kept needs no gradient for our sake any more.
        self.inside, escapes = between(self.targets, [node for node in self.roots if node is not None])
        self.escapes = escapes and connected

    @restores_mode
    def pull(
        self,
        cotangents: Sequence[Value | None],
        lives: Sequence[Value | None] = (),
        *,
        retain: bool = True,
        masking: bool | None = None,
    ) -> tuple[list[Value], list[Value | None]]:
        """Return the gradient of each watched value, and its mask if there is one, from the outputs' cotangents."""
        mode = current()
        triples = zip(self.roots, cotangents, lives or [None] * len(self.roots), strict=True)
        seeds = [Seed(node, g, live) for node, g, live in triples if node in self.inside and g is not None]
        through = mode.taping and self.escapes
        tracked = mode.taping and can_flow(*(seed.gradient.node for seed in seeds))
        if through and not tracked and masking is None and self._can_defer():
            return self._deferred(seeds), []
        return self._pull(seeds, through, through or tracked, retain, masking)

    def _can_defer(self) -> bool:
        """Say whether no derivative is being taken around this one, and nobody would see a pass run twice."""
        return not (_ENCLOSED.get() or is_recording() or active_profiler() or any(map(_is_observed, self.inside)))

    def _deferred(self, seeds: list[Seed]) -> list[Value]:
        """Return the gradients of a plain pass, with stand-ins for their nodes: inside a `vmap`, and outside it."""
        tracer = current().recorder

        def make() -> list[Node | None]:
            with using(taping=True, recorder=tracer):
                gradients = self._pull(seeds, True, True, True, None)[0]
            return [x.node for g in gradients for x in (g, tracer.outside(g) if tracer else g)]

        gradients = self._pull(seeds, False, False, True, None)[0]
        deferred = Deferred(make)
        for at, g in enumerate(gradients):
            if tracer and tracer.taping:
                g = tracer.linked(g, deferred.stand_in(2 * at + 1, tracer.outside(g)))
            gradients[at] = g.with_node(deferred.stand_in(2 * at, g))
        return gradients

    def _pull(
        self, seeds: list[Seed], through: bool, tracked: bool, retain: bool, masking: bool | None
    ) -> tuple[list[Value], list[Value | None]]:
        mode = current()
        if not tracked:
            seeds = [seed._replace(gradient=seed.gradient.with_node(None)) for seed in seeds]
        # A recorded program may be differentiated later, so it must not take this pass for a no_grad block.
        with using(taping=tracked or (mode.taping and mode.recorder is not None)):
            options: dict[str, Any] = {"retain_graph": retain or through, "create_graph": through}
            found, masks = backpropagate(
                seeds, within=self.inside, targets=set(self.targets), masking=masking, **options
            )
            gradients = [as_gradient(found[node]) if node in found else filled(0, node) for node in self.targets]
        kept = [masks.get(node) if node in found else g for node, g in zip(self.targets, gradients, strict=True)]
        pairs = zip(kept, gradients, strict=True)
        return gradients, [x if x is None or type(x) is Value else Value(x, g.device) for x, g in pairs]


def _is_observed(node: Node) -> bool:
    effect = node.derivative is not None and type(node.derivative.primitive) is Effect
    return effect or _runs_users_rule(node)


def _runs_users_rule(node: Node) -> bool:
    return type(node.owner) is Hooks or has_custom_rule(node.params)


def has_custom_rule(params: dict[str, Any]) -> bool:
    """Say whether the derivative of an operation with these params runs a user's Python."""
    routine = params["loop"].routine if "loop" in params else params.get("routine")
    return "backward" in params or getattr(routine, "has_custom_rules", False)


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
        token = _ENCLOSED.set(True)
        try:
            with TAPED:
                result = call(self.like_inputs(self.watched))
        finally:
            _ENCLOSED.reset(token)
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
        if any(map(_runs_users_rule, self.segment.inside)) and not _is_linear(segment, gradients):
            raise RuntimeError(
                f"forward mode through {self.name} needs each custom bwd rule and hook to be linear in its gradient, "
                "and to compute with Tensor functions, not through .numpy() or .item(); use grad or vjp instead"
            )
        return segment

    def tangents(self, found: Sequence[Value], leading: tuple[Any, ...] = ()) -> list[Value]:
        """Return a tangent for each output from what the transposed segment gives. That of an integer output is 0."""
        rest = iter(found)
        return [next(rest) if is_inexact(each.dtype) else filled(0, each, leading) for each in self.outputs]
