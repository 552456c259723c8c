"""`gradcheck`: comparing derivatives with finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.errors import describe
from tensorlite.core.modes import UNTAPED
from tensorlite.core.nests import unflatten
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap_array
from tensorlite.transforms.autodiff.grad import vjp
from tensorlite.transforms.boundary import flatten_modules, is_numeric, name_of


def gradcheck(f: Callable[..., Any], inputs: Any, *, eps: float = 1e-6, atol: float = 1e-5, rtol: float = 1e-3) -> bool:
    """Return True if the derivatives of `f(*inputs)` match central differences, and else raise AssertionError.

    Every float and complex input is checked, in double precision, except Tensors that need no gradient beside
    others that do. It takes one call of `f` for each element of those, and one backward pass for each of the results'.
    """
    leaves, structure = flatten_modules(inputs if isinstance(inputs, tuple | list) else (inputs,))
    chosen = [at for at, leaf in enumerate(leaves) if is_numeric(leaf) and as_value(leaf).dtype.kind in "fcV"]
    if any(as_value(leaves[at]).node for at in chosen):
        chosen = [at for at in chosen if as_value(leaves[at]).node]
    if not chosen:
        raise TypeError(f"gradcheck of {name_of(f)} needs a float or complex input")
    values = [as_value(leaves[at]) for at in chosen]
    points = [np.array(x.device.to_host(x.data), complex if x.dtype.kind == "c" else float) for x in values]

    def tensors(arrays: Sequence[np.ndarray]) -> list[Tensor]:
        return [wrap_array(as_value(array.copy(), None, x.device)) for array, x in zip(arrays, values, strict=True)]

    def flat(*given: Tensor) -> Any:
        arguments = [dict(zip(chosen, given, strict=True)).get(at, leaf) for at, leaf in enumerate(leaves)]
        results = [
            wrap_array(as_value(x)) for x in flatten_modules(f(*unflatten(structure, arguments)))[0] if is_numeric(x)
        ]
        parts = [
            part for x in results if x.dtype.kind in "fcV" for part in (x.real, x.imag)[: 1 + (x.dtype.kind == "c")]
        ]
        if not parts:
            raise TypeError(f"gradcheck of {name_of(f)} needs a float or complex result")
        return np.concatenate([part.ravel() for part in parts])

    value, pullback = vjp(flat, *tensors(points))
    with UNTAPED:
        rows = [[g.numpy() for g in pullback(np.arange(value.size) == row)] for row in range(value.size)]
        for number, point in enumerate(points):
            for index in np.ndindex(point.shape):
                for direction in (1, 1j) if point.dtype.kind == "c" else (1,):
                    centre, sides = point[index], []
                    for sign in (1, -1):
                        point[index] = centre + sign * eps * direction
                        sides.append(flat(*tensors(points)).numpy())
                    point[index] = centre
                    numeric = (sides[0] - sides[1]) / (2 * eps)
                    stated = np.array([(row[number][index] / direction).real for row in rows])
                    wrong = np.flatnonzero(~np.isclose(stated, numeric, rtol, atol))
                    if wrong.size:
                        raise AssertionError(
                            f"gradcheck of {name_of(f)}: the derivative of result element {wrong[0]} by element "
                            f"{index} of input {chosen[number]}, {describe(point)}, is {stated[wrong[0]]}, but finite "
                            f"differences give {numeric[wrong[0]]}"
                        )
    return True
