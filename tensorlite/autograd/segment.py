"""The part of the tape between some watched values and what was computed from them. Every derivative starts here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import compress
from typing import Any

from tensorlite.autograd.accumulation import constant
from tensorlite.autograd.backward import Seed, as_gradient, backpropagate, between, is_recording
from tensorlite.autograd.lazy_tape import Deferred
from tensorlite.autograd.state import conjugated
from tensorlite.core.effects import Effect
from tensorlite.core.modes import current, restores_mode, using
from tensorlite.core.profiler import active_profiler
from tensorlite.core.tape import DEAD_END, IDENTITY, Hooks, Node, can_flow, new_node
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.primitives.shapes import detach, full, snapshot

ENCLOSED = ContextVar("tensorlite.enclosed", default=False)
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
        return not (ENCLOSED.get() or is_recording() or active_profiler() or any(map(_is_observed, self.inside)))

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
    return effect or runs_users_rule(node)


def runs_users_rule(node: Node) -> bool:
    return type(node.owner) is Hooks or has_custom_rule(node.params)


def has_custom_rule(params: dict[str, Any]) -> bool:
    """Say whether the derivative of an operation with these params runs a user's Python."""
    routine = params["loop"].routine if "loop" in params else params.get("routine")
    return "backward" in params or getattr(routine, "has_custom_rules", False)


def pullback_of(
    function: Callable[..., Sequence[Value]], wanted: Sequence[bool], seeded: Sequence[bool], masked: bool
) -> Callable[..., list[Value]]:
    """Return the pullback of a function of Values, in the form that `Routine.pullback` has it."""
    count = sum(seeded)

    def backward(*values: Value) -> list[Value]:
        inputs = [watch(value) if flag else value for value, flag in zip(values, wanted, strict=False)]
        segment = Segment(list(compress(inputs, wanted)), list(compress(function(*inputs), seeded)), True)
        given = values[len(wanted) :]
        gradients, masks = segment.pull([conjugated(g) for g in given[:count]], given[count:], masking=masked)
        lives = [detach(mask or filled(1, g)) for g, mask in zip(gradients, masks, strict=True)] if masked else []
        return [*map(conjugated, gradients), *lives]

    return backward
