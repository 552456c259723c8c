"""The less common ufuncs, and the other functions that work element by element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.handle.memory import is_scalar
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.calculation.common import floating, fresh, run
from tensorlite.ops.creation import as_tensor, zeros_like
from tensorlite.ops.elementwise import arctan2, isinf, isnan, logical_and, signbit, trunc
from tensorlite.ops.selection import where
from tensorlite.ops.ufuncs import Ufunc, define
from tensorlite.primitives import numerics, pointwise

__all__ = [
    "angle", "bitwise_count", "copysign", "deg2rad", "degrees", "divmod", "fabs", "fix", "float_power", "fmax", "fmin",
    "fmod", "frexp", "gcd", "heaviside", "iscomplex", "iscomplexobj", "isneginf", "isposinf", "isreal", "isrealobj",
    "lcm", "ldexp", "logaddexp2", "modf", "nan_to_num", "nextafter", "rad2deg", "radians", "real_if_close", "sinc",
    "spacing",
]  # fmt: skip


def _ours(original: np.ufunc) -> Ufunc:
    return define(original, pointwise.UFUNCS[original])


fmax, fmin, fmod, fabs = map(_ours, (np.fmax, np.fmin, np.fmod, np.fabs))
copysign, heaviside, float_power, logaddexp2 = map(_ours, (np.copysign, np.heaviside, np.float_power, np.logaddexp2))
deg2rad, radians, rad2deg, degrees = map(_ours, (np.deg2rad, np.radians, np.rad2deg, np.degrees))
ldexp, nextafter, spacing = map(_ours, (np.ldexp, np.nextafter, np.spacing))
gcd, lcm, bitwise_count = map(_ours, (np.gcd, np.lcm, np.bitwise_count))
divmod = define(np.divmod, pointwise.floor_divide, pointwise.remainder)
modf = define(np.modf, numerics.fractional_part, numerics.integral_part)
frexp = define(np.frexp, numerics.mantissa, numerics.binary_exponent)


@implements(np.fix)
def fix(x: ArrayLike, out: Any = None) -> Tensor:
    """Round towards zero."""
    return trunc(x, out=out)


@implements(np.sinc)
def sinc(x: ArrayLike) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, which is 1 at 0."""
    return run(numerics.sinc, floating(as_tensor(x)))


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Tensor:
    """Return the angle of complex numbers from the positive real axis."""
    z = as_tensor(z)
    result = arctan2(z.imag, z.real) if z.dtype.kind == "c" else arctan2(0, z)
    return result * (180 / math.pi) if deg else result


@implements(np.nan_to_num)
def nan_to_num(
    x: ArrayLike, copy: bool = True, nan: ArrayLike = 0.0, posinf: ArrayLike = None, neginf: ArrayLike = None
) -> Tensor:
    """Replace NaN by `nan`, and the infinities by the given numbers or else by the largest finite ones."""

    def cleaned(part: Tensor) -> Tensor:
        largest = np.nextafter(part.dtype.type(np.inf), part.dtype.type(0))
        result = where(isnan(part), nan, part)
        result = where(part == np.inf, largest if posinf is None else posinf, result)
        result = where(part == -np.inf, -largest if neginf is None else neginf, result)
        return result.astype(part.dtype, copy=False)

    x = as_tensor(x)
    if not is_inexact(x.dtype):
        result = x.copy("K")
    elif x.dtype.kind == "c":
        result = run(pointwise.make_complex, cleaned(x.real), cleaned(x.imag))
    else:
        result = cleaned(x)
    if copy or is_scalar(x):
        return fresh(result)
    x[...] = result
    return x if x.ndim else x[()]


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Tensor:
    """Return the real part if every imaginary part is below `tol`, which counts machine epsilons if it exceeds 1."""
    a = as_tensor(a)
    if a.dtype.kind != "c":
        return a
    return a.real if (abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol)).all() else a


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Tensor:
    """Say where the imaginary part is not zero."""
    x = as_tensor(x)
    return x.imag != 0 if x.dtype.kind == "c" else fresh(zeros_like(x, bool))


@implements(np.isreal)
def isreal(x: ArrayLike) -> Tensor:
    """Say where the imaginary part is zero."""
    return ~iscomplex(x)


@implements(np.iscomplexobj)
def iscomplexobj(x: ArrayLike) -> bool:
    """Say whether the dtype is complex."""
    return as_tensor(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: ArrayLike) -> bool:
    """Say whether the dtype is not complex."""
    return not iscomplexobj(x)


@implements(np.isposinf)
def isposinf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are positive infinity."""
    return logical_and(isinf(x), ~signbit(x), out=out)


@implements(np.isneginf)
def isneginf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are negative infinity."""
    return logical_and(isinf(x), signbit(x), out=out)
