"""`checkpoint`: memory for a segment's intermediate values, traded for computing them again in backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlite.core.apply import attach
from tensorlite.core.effects import has_effects
from tensorlite.core.modes import current, restores_mode
from tensorlite.core.nests import flatten, unflatten
from tensorlite.core.program import Program
from tensorlite.core.value import Value
from tensorlite.graph.rewrites import prune
from tensorlite.handle.journal import Journal
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.primitives.calls import call
from tensorlite.primitives.shapes import snapshot
from tensorlite.transforms.boundary import named_after, wrap_like
from tensorlite.transforms.routine import Routine


def checkpoint(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Return `f` in a form that keeps only its inputs for backward; or, given arguments too, call that.

    Backward repeats the operations that ran, and not the Python that ran them. So it sees the same random draws,
    and side effects happen once. Under `jit`, `vmap` and `capture` this is plain `f`.
    """

    @named_after(f)
    @restores_mode
    def segment(*args: Any, **kwargs: Any) -> Any:
        if not current().taping or current().recorder is not None:
            return f(*args, **kwargs)
        with Journal() as journal:
            result = f(*args, **kwargs)
            leaves, structure = flatten(result)
            made = {at: value_of(x) for at, x in enumerate(leaves) if isinstance(x, Tensor) and x.requires_grad}
        made = {at: value for at, value in made.items() if journal.owns(value)}
        if not made or _is_watched(list(made.values()), journal.first_rank) or _changes_outside(journal):
            return result
        program = prune(journal.finish(list(made.values())))
        if has_effects(program):  # Backward could not repeat them.
            return result
        routine = Routine(Program([*program.constants], {}, program.instructions, program.outputs), compiles=False)
        values = tuple([Value(snapshot(value).data, value.device) for value in made.values()])
        attach(call, [*program.constants.values()], {"routine": routine}, values)
        for position, value in zip(made, values, strict=True):
            leaves[position] = wrap_like(value, leaves[position])
        return unflatten(structure, leaves)

    return segment(*args, **kwargs) if args or kwargs else segment


def _is_watched(outputs: Sequence[Value], first_rank: int) -> bool:
    """Say whether a hook, `retain_grad` or a new leaf needs the segment's own nodes."""
    stack, seen = [value.node for value in outputs], set()
    while stack:
        node = stack.pop()
        if node is not None and node.rank < first_rank and node not in seen:
            if node.owner is not None:
                return True
            seen.add(node)
            stack += node.parents or ()
    return False


def _changes_outside(journal: Journal) -> bool:
    """Say whether a Tensor from outside now depends on the segment's own nodes, which then cannot go."""
    outside = (root._value.node for root, entry in journal.written() if not journal.owns(entry.before))
    return any(node is not None and node.rank < journal.first_rank for node in outside)
