"""`grad`, `value_and_grad`, and the products of derivatives with vectors: `vjp`, `jvp` and `hvp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.nests import Structure, flatten_like
from tensorlite.core.value import Value
from tensorlite.handle.gradients import seed_for
from tensorlite.transforms.autodiff.linearize import Linearization
from tensorlite.transforms.boundary import named_after, numpy_if_no_tensor, open_module

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def linearize_at(f: Function, argnums: Argnums, has_aux: bool, args: Sequence[Any], kwargs: Any) -> Linearization:
    """Call `f` and record how its result depends on the arguments at `argnums`."""
    is_single = isinstance(argnums, int | np.integer)
    positions: Any = [argnums] if is_single else argnums
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums={argnums} needs more positional arguments than the {len(args)} given")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice")

    def call(watched: Any) -> Any:
        arguments = list(args)
        for position, nest in zip(positions, [watched] if is_single else watched, strict=True):
            arguments[position] = nest
        return f(*arguments, **kwargs)

    chosen = args[positions[0]] if is_single else tuple([args[position] for position in positions])
    return Linearization(f, chosen, call, has_aux)


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the value of `f`, one real number, and its gradient.

    Args:
        f: The function. What it writes into a differentiated argument stays within the call.
        argnums: The position of the argument to differentiate, or a sequence of them. Each may be a nest or a
            Module, whose gradient is a Module with the gradients as its parameters.
        has_aux: `f` returns a pair, of which the first is differentiated. The value is then that pair.
    """

    @named_after(f)
    def with_gradient(*args: Any, **kwargs: Any) -> Any:
        call = linearize_at(f, argnums, has_aux, args, kwargs)
        if call.result_structure is not None:
            raise TypeError(
                f"the gradient of {call.name} needs it to return one real number, not {type(call.value).__name__}; "
                "has_aux=True allows a second result"
            )
        seed = seed_for(call.outputs[0], None, f"the gradient of {call.name}")
        # What is returned beside the value may still need the tape, for a gradient from outside.
        gradients, _ = call.segment.pull([seed], retain=has_aux)
        return numpy_if_no_tensor(
            ((call.value, call.aux) if has_aux else call.value, call.like_inputs(gradients)), args, kwargs
        )

    return with_gradient


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of `f`, and with `has_aux` its second result too.

    The arguments are those of `value_and_grad`. Given no Tensor, the function returns NumPy values.
    """
    both = value_and_grad(f, argnums, has_aux)

    @named_after(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, slopes = both(*args, **kwargs)
        return (slopes, value[1]) if has_aux else slopes

    return gradient


def _matching(nest: Any, structure: Structure, values: Sequence[Value], what: str) -> list[Value | None]:
    """Return the tangent or cotangent that `nest` has for each of `values`. It is None for 0, and for an integer."""
    if (leaves := flatten_like(structure, nest, open_module)) is None:
        raise ValueError(f"{what} must be nested like its {len(values)} values, with the same lengths and keys")
    pairs = zip(leaves, values, strict=True)
    return [
        seed_for(value, leaf, what) if leaf is not None and is_inexact(value.dtype) else None for leaf, value in pairs
    ]


def vjp(f: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*primals)` and its pullback, and with `has_aux` the second result of `f`.

    The pullback takes a cotangent like the value, and returns a tuple with a gradient for each primal.
    """
    call = linearize_at(f, range(len(primals)), has_aux, primals, {})

    def pullback(cotangent: Any) -> Any:
        gradients, _ = call.segment.pull(
            _matching(cotangent, call.result_structure, call.outputs, "the cotangent of vjp")
        )
        return numpy_if_no_tensor(call.like_inputs(gradients), primals, cotangent)

    value, aux = numpy_if_no_tensor((call.value, call.aux), primals)
    return (value, pullback, aux) if has_aux else (value, pullback)


def jvp(f: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> tuple[Any, ...]:
    """Return `f(*primals)` and its derivative along `tangents`, and with `has_aux` the second result of `f`."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes its primals and its tangents as tuples, as in jvp(f, (x,), (v,))")
    call = linearize_at(f, range(len(primals)), has_aux, primals, {})
    given = _matching(tangents, call.input_structure, call.watched, "the tangent of jvp")
    found = call.forward_mode(lambda segment: segment.pull(given)[0], any(x and x.node for x in given))
    slopes = call.like_outputs(call.tangents(found))
    return numpy_if_no_tensor((call.value, slopes, call.aux)[: 2 + has_aux], primals, tangents)


def hvp(f: Function, primals: Any = None, tangents: Any = None) -> Any:
    """Return the Hessian of `f` times a vector, without forming the Hessian.

    `hvp(f, (x,), (v,))` takes tuples as `jvp` does, `hvp(f, x, v)` takes one argument, and `hvp(f)` is the
    function of `x` and `v` that `scipy.optimize.minimize` wants as `hessp`. The result is like one argument, or a
    tuple for several.
    """
    if primals is None:
        return named_after(f)(lambda x, v, *args: hvp(lambda x: f(x, *args), (x,), (v,)))
    if not isinstance(primals, tuple):
        primals, tangents = (primals,), (tangents,)
    # The Hessian is symmetric, so a second backward pass gives the same as forward mode, for less.
    _, pullback = vjp(grad(f, range(len(primals))), *primals)
    products = pullback(tangents)
    return products[0] if len(products) == 1 else products
