"""`tl.autograd.grad`: gradients between Tensors that are on the tape already."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlite.autograd.backward import Seed, as_gradient, backpropagate, between
from tensorlite.core.modes import current, restores_mode, using
from tensorlite.core.sizes import same
from tensorlite.handle.gradients import seed_for
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import Tensor, wrap_array


def _tracked(tensors: Any, role: str) -> list[Any]:
    tensors = [tensors] if hasattr(tensors, "shape") else list(tensors)
    for position, each in enumerate(tensors):
        if not isinstance(each, Tensor) or not each.requires_grad:
            raise RuntimeError(f"autograd.grad needs Tensors that require a gradient, and {role} {position} does not")
    return [value_of(each) for each in tensors]


@restores_mode
def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """Return the gradient of `outputs` with respect to each of `inputs`, and leave every `.grad` alone.

    An input that the outputs do not depend on is an error, or with `allow_unused` gets None.
    """
    if isinstance(outputs, Tensor):
        outputs = [outputs]
        is_listed = isinstance(grad_outputs, tuple | list) and len(grad_outputs) == 1
        if not is_listed or not (
            grad_outputs[0] is None or same(getattr(grad_outputs[0], "shape", 0), outputs[0].shape)
        ):
            grad_outputs = [grad_outputs]
    results, watched = _tracked(outputs, "output"), _tracked(inputs, "input")
    if grad_outputs is not None and len(grad_outputs) != len(results):
        raise ValueError(f"autograd.grad got {len(grad_outputs)} grad_outputs for {len(results)} outputs")
    given = zip(results, [None] * len(results) if grad_outputs is None else grad_outputs, strict=True)
    seeds = [Seed(result.node, seed_for(result, cotangent, "autograd.grad")) for result, cotangent in given]

    targets = [value.node for value in watched]
    inside, _ = between(targets, [seed.node for seed in seeds])
    if current().recorder is not None and any(
        node.rank > current().recorder.first_rank and node.parents for node in inside - set(targets)
    ):
        current().recorder.reject("its autograd.grad goes through operations that ran before it was called")
    retain = create_graph if retain_graph is None else retain_graph
    with using(taping=create_graph):
        seeds = [seed for seed in seeds if seed.node in inside]
        found, _ = backpropagate(
            seeds, within=inside, targets=set(targets), retain_graph=retain, create_graph=create_graph
        )
        unused = [position for position, node in enumerate(targets) if node not in found]
        if unused and not allow_unused:
            raise RuntimeError(f"the outputs do not depend on input {unused[0]}; allow_unused=True gives None for it")
        return tuple([wrap_array(as_gradient(found[node])) if node in found else None for node in targets])
