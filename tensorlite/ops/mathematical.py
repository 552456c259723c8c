"""The less common ufuncs, and the other mathematical functions that work element by element."""

from __future__ import annotations

import math

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import is_scalar
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_inexact, as_tensor
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import arctan2, isnan
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.results import as_result, run
from tensorlite.ops.selection import where
from tensorlite.ops.ufuncs import Ufunc, define_ufunc
from tensorlite.primitives import pointwise, rare_ufuncs
from tensorlite.primitives.rare_ufuncs import modified_bessel

__all__ = [
    "angle", "bitwise_count", "copysign", "deg2rad", "degrees", "divmod", "fabs", "float_power", "fmax", "fmin", "fmod",
    "frexp", "gcd", "heaviside", "i0", "lcm", "ldexp", "logaddexp2", "modf", "nan_to_num", "nextafter", "packbits",
    "rad2deg", "radians", "real_if_close", "sinc", "spacing", "unpackbits",
]  # fmt: skip


def _define(original: np.ufunc) -> Ufunc:
    return define_ufunc(original, pointwise.UFUNCS[original])


fmax, fmin, fmod, fabs = map(_define, (np.fmax, np.fmin, np.fmod, np.fabs))
copysign, heaviside, float_power, logaddexp2 = map(_define, (np.copysign, np.heaviside, np.float_power, np.logaddexp2))
deg2rad, radians, rad2deg, degrees = map(_define, (np.deg2rad, np.radians, np.rad2deg, np.degrees))
ldexp, nextafter, spacing = map(_define, (np.ldexp, np.nextafter, np.spacing))
gcd, lcm, bitwise_count = map(_define, (np.gcd, np.lcm, np.bitwise_count))
divmod = define_ufunc(np.divmod, pointwise.floor_divide, pointwise.remainder)
modf = define_ufunc(np.modf, rare_ufuncs.fractional_part, rare_ufuncs.integral_part)
frexp = define_ufunc(np.frexp, rare_ufuncs.mantissa, rare_ufuncs.binary_exponent)


@delegates(np.sinc)
def sinc(x: ArrayLike) -> Tensor:
    """Return `sin(pi * x) / (pi * x)`, which is 1 at 0."""
    return run(rare_ufuncs.sinc, as_inexact(x))


@delegates(np.i0)
def i0(x: ArrayLike) -> Tensor:
    """Return the modified Bessel function of the first kind and order 0."""
    x = as_tensor(x)
    if x.dtype.kind == "c":
        raise TypeError("i0 not supported for complex values")
    return run(modified_bessel, as_inexact(x), order=0)


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Tensor:
    """Return the angle of complex numbers from the positive real axis."""
    z = as_tensor(z)
    result = arctan2(z.imag, z.real) if z.dtype.kind == "c" else arctan2(0, z)
    return result * (180 / math.pi) if deg else result


@delegates(np.nan_to_num)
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
        return as_result(result)
    x[...] = result
    return x if x.ndim else x[()]


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Tensor:
    """Return the real part if every imaginary part is below `tol`, which counts machine epsilons if it exceeds 1."""
    a = as_tensor(a)
    if a.dtype.kind != "c":
        return a
    return a.real if (abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol)).all() else a


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Pack each eight truth values into a uint8."""
    return run_in_numpy(np.packbits, (as_tensor(a), axis, bitorder), {})


@implements(np.unpackbits)
def unpackbits(a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Tensor:
    """Unpack each uint8 into its eight bits."""
    return run_in_numpy(np.unpackbits, (as_tensor(a), axis, count, bitorder), {})
