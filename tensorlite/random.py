"""`numpy.random` for Tensors: the same numbers for the same seed.

NumPy makes every draw. A location or a scale that needs a gradient is applied afterwards, to a standard draw, and
Tensors are rearranged by drawn indices, so gradients flow through both.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import MT19937, PCG64, PCG64DXSM, SFC64, BitGenerator, Philox, SeedSequence

from tensorlite.core.nests import flatten
from tensorlite.handle.operands import device_of, holds_tensors
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.host import from_numpy_if_numeric, needs_gradient, to_numpy
from tensorlite.ops.random import legacy_generator, note_draw

__all__ = ["MT19937", "PCG64", "PCG64DXSM", "SFC64", "BitGenerator", "Philox", "SeedSequence"]
__all__ += [name for name in np.random.__all__ if name not in __all__]
__dir__ = __all__.copy

Draw = Callable[..., Any]


def _draw(method: Draw, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of one of NumPy's generators, with Tensors for arrays."""
    out = kwargs.get("out")
    if isinstance(out, Tensor):
        out[...] = _draw(method, *args, **kwargs | {"out": np.empty(out.shape, out.dtype)})
        return out
    name = f"random.{method.__name__}"
    result = method(*to_numpy(args, name), **to_numpy(kwargs, name))
    if needs_gradient((args, kwargs)) and np.asarray(result).dtype.kind == "f":
        raise NotImplementedError(
            f"{name} has a gradient only in a location or a scale; detach() the other parameters, "
            "or transform a standard draw yourself"
        )
    return from_numpy_if_numeric(result, device_of(flatten((args, kwargs))[0])) if out is None else out


# Locations and scales. Each function takes the parameters of NumPy's methods.


def _zeros(like: ArrayLike) -> Any:
    return np.zeros(as_tensor(like).shape)


def _signs(scale: ArrayLike) -> Tensor:
    """Return ones with the shape and the signs of `scale`, which NumPy then checks as it would `scale`."""
    return np.where(as_tensor(scale) < 0, -1.0, 1.0)  # type: ignore[return-value]


def _location_scale(draw: Draw, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Tensor:
    return loc + scale * as_tensor(draw(_zeros(loc), _signs(scale), size))


def _scale(draw: Draw, scale: ArrayLike = 1.0, size: Any = None) -> Tensor:
    return scale * as_tensor(draw(_signs(scale), size))


def _gamma(draw: Draw, shape: ArrayLike, scale: ArrayLike = 1.0, size: Any = None) -> Tensor:
    return _scale(functools.partial(draw, shape), scale, size)


def _uniform(draw: Draw, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> Tensor:
    width = as_tensor(high).astype(np.float64) - low
    return low + width * abs(as_tensor(draw(0.0, _signs(width), size)))


def _lognormal(draw: Draw, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Any = None) -> Any:
    return np.exp(_location_scale(lambda *standard: np.log(draw(*standard)), mean, sigma, size))


def _multivariate_normal(draw: Draw, mean: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
    return mean + draw(_zeros(mean), *args, **kwargs)


_REPARAMETERISED: dict[str, Draw] = {
    "normal": _location_scale,
    "laplace": _location_scale,
    "logistic": _location_scale,
    "gumbel": _location_scale,
    "exponential": _scale,
    "rayleigh": _scale,
    "gamma": _gamma,
    "uniform": _uniform,
    "lognormal": _lognormal,
    "multivariate_normal": _multivariate_normal,
}

# Rearrangements. NumPy does to the positions what it would have done to the elements.


def _positions(x: Tensor, axis: int) -> np.ndarray:
    return np.arange(x.shape[np.lib.array_utils.normalize_axis_index(axis, x.ndim)])


def _choice(
    method: Draw, a: ArrayLike, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, **options: Any
) -> Any:
    if not _is_array(a):
        return _draw(method, a, size, replace, p, **({"axis": axis} if axis else {}), **options)
    a = as_tensor(a)
    return np.take(a, _draw(method, _positions(a, axis), size, replace, p, **options), axis)


def _permutation(method: Draw, x: ArrayLike, axis: int = 0) -> Any:
    if not _is_array(x):
        return _draw(method, x, *([axis] if axis else []))
    x = as_tensor(x)
    return np.take(x, method(_positions(x, axis)), axis)


def _shuffle(method: Draw, x: Any, axis: int = 0) -> None:
    if not isinstance(x, Tensor):
        return method(x, *([axis] if axis else []))
    order = _positions(x, axis)
    method(order)
    x[...] = np.take(x, order, axis)


def _permuted(method: Draw, x: ArrayLike, *, axis: int | None = None, out: Any = None) -> Any:
    x = as_tensor(x)
    result = x.reshape(-1)[method(np.arange(x.size).reshape(x.shape), axis=axis)]
    if out is None:
        return result
    out[...] = result
    return out


def _is_array(x: Any) -> bool:
    return x.ndim > 0 if isinstance(x, Tensor) else holds_tensors(x)


def _state_method(method: Draw, *args: Any, **kwargs: Any) -> Any:
    return method(*to_numpy(args, "seeding"), **to_numpy(kwargs, "seeding"))


_SPECIAL_METHODS: dict[str, Draw] = {
    "choice": _choice,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "permuted": _permuted,
    **dict.fromkeys(["seed", "get_state", "set_state"], _state_method),
}


def _call(source: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    note_draw()
    method = getattr(source, name)
    if name in _REPARAMETERISED and needs_gradient((args, kwargs)):
        return _REPARAMETERISED[name](functools.partial(_draw, method), *args, **kwargs)
    return _SPECIAL_METHODS.get(name, _draw)(method, *args, **kwargs)


def _named_like(original: Any, function: Draw) -> Draw:
    """Give a function the name and the signature of NumPy's."""
    functools.update_wrapper(function, original, ("__name__", "__qualname__"), ())
    function.__doc__ = f"As NumPy's `{original.__qualname__}`, with Tensors for arrays."
    return function


def _wrap_methods(kind: type) -> type:
    """Give a subclass of one of NumPy's generators the methods that it does not define itself.

    They call a plain generator with the same bits, because NumPy's methods call one another and need ndarrays.
    """

    def method(name: str) -> Draw:
        return _named_like(getattr(kind, name), lambda self, *args, **kwargs: _call(self._plain, name, args, kwargs))

    for name in dir(kind):
        if not name.startswith("_") and name not in vars(kind) and callable(getattr(kind, name)):
            setattr(kind, name, method(name))
    return kind


@_wrap_methods
class Generator(np.random.Generator):
    """NumPy's `Generator`, whose methods take and return Tensors."""

    def __init__(self, bit_generator: BitGenerator) -> None:
        super().__init__(bit_generator)
        self._plain = np.random.Generator(bit_generator)

    def spawn(self, n_children: int) -> list[Any]:
        """Return independent generators."""
        note_draw()
        return super().spawn(n_children)

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,)


@_wrap_methods
class RandomState(np.random.RandomState):
    """NumPy's legacy generator, whose methods take and return Tensors."""

    def __init__(self, seed: Any = None) -> None:
        super().__init__(to_numpy(seed, "seeding"))
        self._plain = np.random.RandomState(self._bit_generator)

    def __reduce__(self) -> Any:
        return type(self), (self._bit_generator,), self.get_state(legacy=False)


def default_rng(seed: Any = None) -> Generator:
    """Return a `Generator` that gives the numbers of `np.random.default_rng(seed)`."""
    if isinstance(seed, Generator):
        return seed
    return Generator(np.random.default_rng(to_numpy(seed, "seeding")).bit_generator)


def _legacy(name: str) -> Draw:
    method = name if hasattr(np.random.RandomState, name) else "random_sample"  # For its aliases, ranf and sample.
    return _named_like(
        getattr(np.random, name), lambda *args, **kwargs: _call(legacy_generator(), method, args, kwargs)
    )


globals().update({name: _legacy(name) for name in set(__all__) - set(globals())})
