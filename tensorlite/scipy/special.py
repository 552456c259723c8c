"""`scipy.special`, with gradients. SciPy's own ufuncs of these names take Tensors too."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import NUMBERS, dtype_of
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import FUNCTIONS, implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of, operands
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, wrap
from tensorlite.ops.arguments import as_axes
from tensorlite.ops.conversion import as_inexact, as_tensor
from tensorlite.ops.creation import full_like
from tensorlite.ops.delegation import try_numpy
from tensorlite.ops.elementwise import exp, isfinite, log, sign
from tensorlite.ops.fusion import fuses
from tensorlite.ops.results import into
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import atleast_1d, broadcast_arrays, squeeze
from tensorlite.primitives import pointwise
from tensorlite.primitives.special import SPECIAL, in_scipy
from tensorlite.primitives.special import polygamma as polygamma_primitive
from tensorlite.scipy.forwarding import forward_to_scipy, names_in_scipy

__getattr__ = forward_to_scipy(__name__)
__dir__ = names_in_scipy(__name__)


def _ufunc(name: str, compute: Callable[..., Value] | None = None) -> Callable[..., Tensor]:
    """Define one of SciPy's ufuncs, by default as its primitive. `compute` gets the dtypes that SciPy would use."""
    original, compute = in_scipy(name), compute or SPECIAL[name]

    def function(*args: ArrayLike, out: Any = None) -> Tensor:
        if len(args) == original.nin + 1 and out is None:
            args, out = args[:-1], args[-1]
        if len(args) != original.nin:
            raise TypeError(f"{name} takes {original.nin} arrays, not {len(args)}")
        if out is None and (result := try_numpy(original, args)) is not NotImplemented:
            return result
        given, device = operands(*args), device_of(args)
        if all(type(x) in NUMBERS for x in given):
            given = [as_value(x) for x in given]
        loop = original.resolve_dtypes((*map(dtype_of, given), None))
        cast = [
            as_value(x, dtype, device) if type(x) in NUMBERS else as_dtype(x, dtype)
            for x, dtype in zip(given, loop, strict=False)
        ]
        return into(out, compute(*cast), name, broadcasts=True)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As `scipy.special.{name}`, element by element, with gradients."
    FUNCTIONS[original] = function
    return function


erf, erfc, erfcx, erfi, erfinv, erfcinv = map(_ufunc, ["erf", "erfc", "erfcx", "erfi", "erfinv", "erfcinv"])
ndtr, log_ndtr, ndtri, stdtr = map(_ufunc, ["ndtr", "log_ndtr", "ndtri", "stdtr"])
gamma, rgamma, gammaln, loggamma, gammasgn = map(_ufunc, ["gamma", "rgamma", "gammaln", "loggamma", "gammasgn"])
gammainc, gammaincc, poch, binom = map(_ufunc, ["gammainc", "gammaincc", "poch", "binom"])
digamma = psi = _ufunc("psi")
beta, betaln, betainc = map(_ufunc, ["beta", "betaln", "betainc"])
xlogy, xlog1py, entr, rel_entr, kl_div = map(_ufunc, ["xlogy", "xlog1py", "entr", "rel_entr", "kl_div"])
logit = _ufunc("logit")
expit = _ufunc("expit", pointwise.sigmoid)
log_expit = _ufunc("log_expit", lambda x: -pointwise.logaddexp(0, -x))
log1p, expm1 = _ufunc("log1p", pointwise.log1p), _ufunc("expm1", pointwise.expm1)
j0, j1, jv, y0, y1, yv = map(_ufunc, ["j0", "j1", "jv", "y0", "y1", "yv"])
i0, i1, iv, k0, k1, kv = map(_ufunc, ["i0", "i1", "iv", "k0", "k1", "kv"])
i0e, i1e, ive, k0e, k1e, kve = map(_ufunc, ["i0e", "i1e", "ive", "k0e", "k1e", "kve"])
jn, yn, kn = jv, _ufunc("yn"), _ufunc("kn")


def polygamma(n: ArrayLike, x: ArrayLike) -> Tensor:
    """Return the `n`th derivative of `digamma`."""
    value, orders = value_of(as_tensor(x).astype(float, copy=False)), np.asarray(n)
    result = wrap(value)
    for order in np.unique(orders).tolist():
        result = where(orders == order, wrap(polygamma_primitive(value, order=order)), result)
    return result


def multigammaln(a: ArrayLike, d: int) -> Tensor:
    """Return the logarithm of the gamma function of `d` dimensions, or NaN unless `a > (d - 1) / 2`."""
    a, d = as_tensor(a), operator.index(d)
    total = gammaln(a[..., None] - np.arange(d, dtype=as_inexact(a).dtype) / 2).sum(-1)
    return where(a > (d - 1) / 2, total + d * (d - 1) / 4 * math.log(math.pi), math.nan)[()]


def _finite_max(x: Tensor, axis: Axis) -> Tensor:
    """Return what to subtract before `exp`. It is a constant, since the results do not depend on it."""
    peak = x.detach().real.max(axis, keepdims=True)
    return where(isfinite(peak), peak, 0)


@implements()
def softmax(x: ArrayLike, axis: Axis = None) -> Tensor:
    """Return `exp(x)`, scaled to sum to 1 along `axis`, or in all."""
    return _softmax(as_tensor(x), axis)


@fuses
def _softmax(x: Tensor, axis: Axis) -> Tensor:
    weights = exp(x - x.detach().real.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@implements()
def log_softmax(x: ArrayLike, axis: Axis = None) -> Tensor:
    """Return the logarithm of `softmax`, without overflow."""
    return _log_softmax(as_tensor(x), axis)


@fuses
def _log_softmax(x: Tensor, axis: Axis) -> Tensor:
    shifted = x - _finite_max(x, axis)
    return shifted - log(exp(shifted).sum(axis, keepdims=True))


def _scaled_sum(a: Tensor, b: Tensor | None, axes: tuple[int, ...]) -> tuple[Any, Tensor]:
    """Return a `peak`, and the sum of `b * exp(a - peak)`."""
    if same(a.size, 0):
        return 0, a.sum(axes, keepdims=True)
    if b is None:
        peak = _finite_max(a, axes)
        return peak, exp(a - peak).sum(axes, keepdims=True)
    # A term without weight cannot set the scale, nor spoil the sum by overflowing. Its weight still has a slope.
    peak = _finite_max(where(b == 0, -math.inf, a.detach()), axes)
    spoils = (b == 0) & ~isfinite(exp((a - peak).detach()))
    return peak, (b * exp(where(spoils, -math.inf, a - peak))).sum(axes, keepdims=True)


@implements()
def logsumexp(
    a: ArrayLike, axis: Axis = None, b: ArrayLike = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """Return `log(sum(b * exp(a)))` without overflow. Where every term is `-inf`, its gradient is 0."""
    a = atleast_1d(as_inexact(as_tensor(a, b)))
    if b is not None:
        a, b = broadcast_arrays(a, b if isinstance(b, Tensor) or np.ndim(b) else full_like(a, b, shape=()))
    axes = as_axes(axis, a.ndim)
    with np.errstate(all="ignore"):
        results = _logsumexp(a, b, axes, return_sign)
    results = [part if keepdims else squeeze(part, axes)[()] for part in (results if return_sign else [results])]
    return tuple(results) if return_sign else results[0]


@fuses
def _logsumexp(a: Tensor, b: Tensor | None, axes: tuple[int, ...], with_sign: bool) -> Any:
    peak, total = _scaled_sum(a, b, axes)
    size = abs(total) if with_sign else total
    empty = (size == 0) if b is None else False
    result = where(empty, -math.inf, log(where(empty, 1, size))) + peak
    return (result, sign(total)) if with_sign else result
