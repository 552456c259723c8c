"""Gradients of functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensorlite.autograd.backward import backpropagate, between
from tensorlite.core.dtypes import is_inexact
from tensorlite.core.errors import describe
from tensorlite.core.modes import TAPED, current, using
from tensorlite.core.nests import flatten, map_leaves, unflatten
from tensorlite.core.tape import DEAD_END, IDENTITY, Node, can_flow, new_node
from tensorlite.core.value import Value
from tensorlite.handle.convert import as_value
from tensorlite.handle.gradients import as_gradient, seed_for
from tensorlite.handle.memory import stable, value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.primitives.shapes import detach, full
from tensorlite.transforms.boundary import has_tensor, is_numeric, name_of, named_after, to_numpy, wrap_like


def watch(value: Value) -> Value:
    """Return `value` with a fresh node, so that its uses from now on can be told from all others."""
    value = stable(value)
    if current().taping and can_flow(value.node):
        return value.with_node(new_node(value, value.device, IDENTITY, (value.node,)))
    return value.with_node(new_node(value, value.device))


def gradients(seeds: Sequence[tuple[Value, Value]], watched: Sequence[Value], connected: bool) -> list[Value]:
    """Return the gradient for each watched Value, from pairs of an output and its cotangent.

    The results stay on the tape if they may be `connected` to an outer gradient, and one can flow.
    """
    nodes: list[Any] = [value.node for value in watched]
    roots = [(output.node, seed) for output, seed in seeds if output.node is not None]
    inside, escapes = between(nodes, [node for node, _ in roots])
    nested = connected and (escapes or can_flow(*(seed.node for _, seed in roots)))
    # A recorded program may be differentiated later, so it must not take this pass for a no_grad block.
    taped = nested or (connected and current().recorder is not None)
    roots = [(node, seed) for node, seed in roots if node in inside]
    results = []
    with using(taping=taped):
        found = backpropagate(roots, within=inside, targets=set(nodes), retain_graph=nested)
        for node in nodes:
            gradient = as_gradient(found[node]) if node in found else _zeros(node)
            results.append(gradient if nested else gradient.with_node(None))
            node.derivative = node.derivative or DEAD_END
    return results


def _zeros(node: Node) -> Value:
    return full(as_value(0, node.dtype, node.device), shape=node.shape)


def _watched_input(leaf: Any, function: Any) -> Value:
    value = as_value(leaf) if is_numeric(leaf) else None
    if value is None or not is_inexact(value.dtype):
        found = type(leaf).__name__ if value is None else describe(value)
        raise TypeError(
            f"the gradient of {name_of(function)} needs float or complex arguments, not {found}; "
            "pass 2.0 for 2, use astype(float), or leave that argument out of argnums"
        )
    return watch(value)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Return a function that gives the value of `f`, one real number, and its gradient.

    Args:
        f: The function. What it writes into a differentiated argument stays within the call.
        argnums: The position of the argument to differentiate, or a sequence of them. Each may be a nest.
        has_aux: `f` returns a pair, of which the first is differentiated. The value is then that pair.
    """

    @named_after(f)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        positions = [argnums] if isinstance(argnums, int) else list(argnums)
        if not all(-len(args) <= position < len(args) for position in positions):
            raise TypeError(f"argnums={argnums} needs more positional arguments than the {len(args)} given")
        if len({position % len(args) for position in positions}) < len(positions):
            raise ValueError(f"argnums={argnums} names an argument twice")
        leaves, structure = flatten([args[position] for position in positions])
        watched = [_watched_input(leaf, f) for leaf in leaves]
        arguments = list(args)
        for position, nest in zip(positions, unflatten(structure, map(wrap_like, watched, leaves)), strict=True):
            arguments[position] = nest

        with TAPED:
            result = f(*arguments, **kwargs)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"with has_aux=True, {name_of(f)} must return a pair, not {type(result).__name__}")
        target = result[0] if has_aux else result
        if not is_numeric(target):
            raise TypeError(
                f"the gradient of {name_of(f)} needs it to return one real number, not {type(target).__name__}; "
                "has_aux=True allows a second result"
            )
        output = as_value(target)
        connected = current().taping
        found = gradients([(output, seed_for(output, None, f"the gradient of {name_of(f)}"))], watched, connected)

        slopes = unflatten(structure, map(wrap_like, found, leaves))
        results = map_leaves(_released, result), slopes[0] if isinstance(argnums, int) else tuple(slopes)
        return results if has_tensor(flatten((args, kwargs))[0]) else to_numpy(results)

    return with_gradient


def _released(leaf: Any) -> Any:
    """Take a result off the tape, unless an outer gradient flows through it."""
    if not isinstance(leaf, Tensor):
        return leaf
    value = value_of(leaf)
    if not current().taping:
        return wrap_like(stable(detach(value)), leaf)
    return leaf if value.node is None or can_flow(value.node) else wrap_like(stable(value.with_node(None)), leaf)


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Return a function that gives the gradient of `f`, and with `has_aux` its second result too.

    The arguments are those of `value_and_grad`. Given no Tensor, the function returns NumPy values.
    """
    both = value_and_grad(f, argnums, has_aux)

    @named_after(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient
