"""What all distributions share: their arguments, their support, freezing, and SciPy for the other methods."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import and_
from pkgutil import resolve_name
from typing import Any

import numpy as np

from tensorlite.handle.operands import as_value, device_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.elementwise import exp, floor, isinf, isnan, log
from tensorlite.ops.selection import where
from tensorlite.scipy.forwarding import forwarded

Formula = Callable[..., Any]


def as_float64(*arrays: ArrayLike) -> list[Tensor]:
    """Return Tensors on one device in double precision, which SciPy's distributions always work in."""
    device = device_of(arrays)
    return [wrap(as_value(array, np.dtype(float), device)) for array in arrays]


class Distribution:
    """A family of distributions, with the name that it has in SciPy. Calling it fixes its parameters."""

    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        return Frozen(self, args, kwargs)

    def in_scipy(self) -> Any:
        return getattr(importlib.import_module("scipy.stats"), self.name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return forwarded(getattr(self.in_scipy(), name), f"scipy.stats.{self.name}.{name}")

    def __dir__(self) -> list[str]:
        return [name for name in dir(self.in_scipy()) if not name.startswith("_")]

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve_name, (f"tensorlite.scipy.stats:{self.name}",)

    def __repr__(self) -> str:
        return f"tensorlite.scipy.stats.{self.name}"


class Frozen:
    """A distribution with its parameters. It reads them at each call, so it follows updates in place."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, args, kwds

    def _reachable(self) -> list[Any]:
        return [self.args, self.kwds]

    def __repr__(self) -> str:
        parameters = [*map(repr, self.args), *(f"{name}={value!r}" for name, value in self.kwds.items())]
        return f"{self.dist!r}({', '.join(parameters)})"

    def _ours(self, method: Formula, x: ArrayLike) -> Tensor:
        return method(x, *self.args, **self.kwds)

    def _theirs(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def method(parameters: Any, named: Any, args: Any, kwargs: Any) -> Any:
            return getattr(self.dist.in_scipy()(*parameters, **named), name)(*args, **kwargs)

        return forwarded(method, f"scipy.stats.{self.dist.name}.{name}")(self.args, self.kwds, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(getattr(type(self.dist), name, None)):
            return partial(self._ours, getattr(self.dist, name))
        if callable(getattr(self.dist.in_scipy(), name)):
            return partial(self._theirs, name)
        return self._theirs("__getattribute__", name)


def all_positive(*shapes: Tensor) -> Any:
    return reduce(and_, [shape > 0 for shape in shapes], True)


@dataclass(frozen=True, repr=False, eq=False)
class Univariate(Distribution):
    """A distribution of one variable. Each formula takes `(x - loc) / scale` within the support, then the shapes."""

    name: str
    shapes: str
    log_density: Formula
    cumulative: Formula
    """The probability up to a point."""
    survival: Formula
    """The probability beyond it."""
    low: Any = -math.inf
    high: Any = math.inf
    """A bound is a number, or a formula of the shapes."""
    allows: Formula = all_positive
    log_cumulative: Formula | None = None
    log_survival: Formula | None = None
    """These are for tails whose probability underflows."""

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any], optional: dict[str, float]) -> list[Any]:
        names = [*self.shapes.split(), *optional]
        given = {**optional, **dict(zip(names, args, strict=False)), **kwargs}
        if len(args) > len(names) or given.keys() != set(names) or kwargs.keys() & set(names[: len(args)]):
            raise TypeError(
                f"{self.name} takes each of {', '.join(names)} once, not {len(args)} values and {[*kwargs]}"
            )
        return [given[name] for name in names]

    def _standardize(
        self, x: ArrayLike, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tensor, Any, list[Tensor]]:
        """Return the standard point, the scale and the shapes."""
        raise NotImplementedError

    def _limits(self, shapes: list[Tensor]) -> list[Any]:
        return [bound(*shapes) if callable(bound) else bound for bound in (self.low, self.high)]

    def _piecewise(
        self, formula: Formula, z: Tensor, scale: Any, shapes: list[Tensor], *outside: tuple[Any, float]
    ) -> Tensor:
        """Evaluate a formula, except where a condition calls for a constant, or the arguments for NaN."""
        # The formula never sees those points, where its slope could be NaN.
        excluded = reduce(lambda a, b: a | b, [condition for condition, _ in outside])
        with np.errstate(all="ignore"):
            result = formula(where(excluded, self._inner_point, z), *shapes)
        for condition, constant in outside:
            result = where(condition, constant, result)
        return where(self.allows(*shapes) & (scale > 0) & ~isnan(z), result, math.nan)[()]

    @property
    def _inner_point(self) -> float:
        return max(self.low, 0) + 0.5

    def _tail(self, formula: Formula, ends: tuple[float, float], x: ArrayLike, args: Any, kwargs: Any) -> Tensor:
        z, scale, shapes = self._standardize(x, args, kwargs)
        low, high = self._limits(shapes)
        z, before = self._effective_point(z, low)
        return self._piecewise(formula, z, scale, shapes, (before, ends[0]), (z >= high, ends[1]))

    def _effective_point(self, z: Tensor, low: Any) -> tuple[Tensor, Tensor]:
        """Return the point up to which probability counts, and whether there is none."""
        return z, z <= low

    def cdf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the probability of a value up to `x`."""
        return self._tail(self.cumulative, (0, 1), x, args, kwargs)

    def sf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the probability of a value beyond `x`."""
        return self._tail(self.survival, (1, 0), x, args, kwargs)

    def logcdf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logarithm of `cdf`."""
        return self._tail(
            self.log_cumulative or (lambda *at: log(self.cumulative(*at))), (-math.inf, 0), x, args, kwargs
        )

    def logsf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logarithm of `sf`."""
        return self._tail(self.log_survival or (lambda *at: log(self.survival(*at))), (0, -math.inf), x, args, kwargs)


class Continuous(Univariate):
    """A continuous distribution, as in `scipy.stats`. Its methods take a point, the shapes, `loc` and `scale`."""

    def _standardize(
        self, x: ArrayLike, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tensor, Any, list[Tensor]]:
        x, *shapes, loc, scale = as_float64(x, *self._bind(args, kwargs, {"loc": 0, "scale": 1}))
        return (x - loc) / scale, scale, shapes

    def logpdf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logarithm of the density."""
        z, scale, shapes = self._standardize(x, args, kwargs)
        outside = (z < self.low) | (z > self.high) | isinf(z)
        return self._piecewise(lambda *at: self.log_density(*at) - log(scale), z, scale, shapes, (outside, -math.inf))

    def pdf(self, x: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the density."""
        return exp(self.logpdf(x, *args, **kwargs))


class Discrete(Univariate):
    """A discrete distribution, as in `scipy.stats`. Its methods take a count (no gradient), the shapes and `loc`."""

    def _standardize(
        self, x: ArrayLike, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tensor, Any, list[Tensor]]:
        x, *shapes, loc = as_float64(x, *self._bind(args, kwargs, {"loc": 0}))
        return x - loc, 1, shapes

    @property
    def _inner_point(self) -> float:
        return self.low

    def _effective_point(self, z: Tensor, low: Any) -> tuple[Tensor, Tensor]:
        return floor(z), z < low

    def logpmf(self, k: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the logarithm of the probability of `k`."""
        z, scale, shapes = self._standardize(k, args, kwargs)
        low, high = self._limits(shapes)
        outside = (z < low) | (z > high) | (z != floor(z)) | isinf(z)
        return self._piecewise(self.log_density, floor(z), scale, shapes, (outside, -math.inf))

    def pmf(self, k: ArrayLike, *args: Any, **kwargs: Any) -> Tensor:
        """Return the probability of `k`."""
        return exp(self.logpmf(k, *args, **kwargs))
