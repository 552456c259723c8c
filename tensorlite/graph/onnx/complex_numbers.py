"""Complex numbers, which ONNX lacks, as pairs of real arrays: their arithmetic and Fourier transforms.

A rule here gets the operands as they are, and returns a real Wire or the two parts.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import result_type
from tensorlite.graph.onnx.arrays import counted, joined, taken
from tensorlite.graph.onnx.builder import COMPLEX_RULES, INT64, Wire

Parts = tuple[Wire, Wire]


def parts(xp: Any, z: Any, *others: Any) -> Parts:
    """Return the real and the imaginary part of an operand, in the precision that it has beside the others."""
    dtype = np.finfo(np.result_type(result_type(z, *others), np.complex64)).dtype
    if type(z) is complex:
        return xp.wire(z.real, dtype), xp.wire(z.imag, dtype)
    if type(z) is Wire and z.parts:
        return z.parts[0].to(dtype), z.parts[1].to(dtype)
    real = xp.wire(z, dtype)
    return real, xp.broadcast(xp.wire(0, dtype), shape=real.shape)


def paired(xp: Any, z: Wire) -> Wire:
    """Return the parts side by side along a new last axis, which is ONNX's form."""
    return joined(xp, [part[..., None] for part in parts(xp, z)], -1)


def _linear(name: str, chosen: slice = slice(1)) -> Callable[..., Any]:
    """Return the rule of a primitive that treats the two parts of the `chosen` operands alike."""

    def translate(xp: Any, *operands: Any, **params: Any) -> Any:
        split = {at: parts(xp, operands[at], *operands[chosen]) for at in range(len(operands))[chosen]}
        sides = ([split[at][side] if at in split else x for at, x in enumerate(operands)] for side in (0, 1))
        return tuple([getattr(xp, name)(*side, **params) for side in sides])

    return translate


def _on_parts(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Return the rule that calls `formula(xp, a, b, c, d)` for operands `a + bi` and `c + di`."""
    return lambda xp, *operands, **params: formula(
        xp, *(part for z in operands for part in parts(xp, z, *operands)), **params
    )


def _product(name: str) -> Callable[..., Any]:
    def translate(xp: Any, x: Any, y: Any, **params: Any) -> Parts:
        (a, b), (c, d) = parts(xp, x, y), parts(xp, y, x)

        def times(left: Wire, right: Wire) -> Wire:
            return getattr(xp, name)(left, right, **params)

        return times(a, c) - times(b, d), times(a, d) + times(b, c)

    return translate


def _quotient(xp: Any, a: Wire, b: Wire, c: Wire, d: Wire) -> Parts:
    size = xp.hypot(c, d)
    c, d = c / size, d / size
    return (a * c + b * d) / size, (b * c - a * d) / size


def _root(xp: Any, a: Wire, b: Wire) -> Parts:
    larger = xp.sqrt(0.5 * abs(a) + 0.5 * xp.hypot(a, b))
    smaller = abs(b) / xp.where(xp.equal(larger, 0), 1, 2 * larger)
    return xp.where(a < 0, smaller, larger), xp.copysign(xp.where(a < 0, larger, smaller), b)


def _cast(xp: Any, z: Any, dtype: Any) -> Any:
    real, imaginary = parts(xp, z, np.zeros((), dtype))
    return (real, imaginary) if dtype.kind == "c" else xp.logical_or(real, imaginary) if dtype.kind == "b" else real


def _transformed(xp: Any, z: Wire, axis: int, norm: str, inverse: bool) -> Parts:
    """The inverse is the forward transform between conjugates, since onnxruntime's own is scaled in float32."""
    result = xp.op("DFT", paired(xp, xp.conjugate(z) if inverse else z), None, xp.wire(z.ndim + axis, INT64))
    if power := {"backward": float(inverse), "ortho": 0.5, "forward": float(not inverse)}[norm]:
        result = result * z.shape[axis] ** -power
    return result[..., 0], -result[..., 1] if inverse else result[..., 1]


def _rfft(xp: Any, x: Wire, axis: int, norm: str) -> Any:
    half = counted(xp, x.shape[axis] // 2 + 1)
    return tuple([taken(xp, part, half, axis) for part in _transformed(xp, x, axis, norm, False)])


def _irfft(xp: Any, z: Wire, n: Any, axis: int, norm: str) -> Wire:
    frequency = counted(xp, n)
    real, imaginary = (taken(xp, part, xp.minimum(frequency, n - frequency), axis) for part in parts(xp, z))
    is_twin = (2 * frequency > n).reshape(n, *(1,) * (-1 - axis))
    return _transformed(xp, xp.make_complex(real, xp.where(is_twin, -imaginary, imaginary)), axis, norm, True)[0]


COMPLEX_RULES.update(
    {name: _linear(name) for name in "reshape permute subscript broadcast full copy detach transfer gather".split()},
    **{name: _linear(name) for name in "windows sum cumsum negative positive".split()},
    **{name: _linear(name, slice(2)) for name in ("add", "subtract", "assign", "accumulate")},
    **{name: _product(name) for name in ("multiply", "matmul", "convolve_rows")},
    concatenate=_linear("concatenate", slice(None)),
    where=_linear("where", slice(1, 3)),
    iota=lambda xp, like, size: parts(xp, counted(xp, size), like),
    cast=_cast,
    make_complex=lambda xp, x, y: (x, y),
    real=_on_parts(lambda xp, a, b: a),
    imag=_on_parts(lambda xp, a, b: b),
    conjugate=_on_parts(lambda xp, a, b: (a, -b)),
    absolute=_on_parts(lambda xp, a, b: xp.hypot(a, b)),
    equal=_on_parts(lambda xp, a, b, c, d: xp.equal(a, c) & xp.equal(b, d)),
    not_equal=lambda xp, x, y: ~xp.equal(x, y),
    isnan=_on_parts(lambda xp, a, b: xp.isnan(a) | xp.isnan(b)),
    isinf=_on_parts(lambda xp, a, b: xp.isinf(a) | xp.isinf(b)),
    isfinite=_on_parts(lambda xp, a, b: xp.isfinite(a) & xp.isfinite(b)),
    divide=_on_parts(_quotient),
    sqrt=_on_parts(_root),
    square=lambda xp, z: z * z,
    reciprocal=lambda xp, z: 1 / z,
    sign=lambda xp, z: z / xp.where(xp.equal(z, 0), 1, abs(z)),
    exp=_on_parts(lambda xp, a, b: (xp.exp(a) * xp.cos(b), xp.exp(a) * xp.sin(b))),
    log=_on_parts(lambda xp, a, b: (xp.log(xp.hypot(a, b)), xp.arctan2(b, a))),
    sin=_on_parts(lambda xp, a, b: (xp.sin(a) * xp.cosh(b), xp.cos(a) * xp.sinh(b))),
    cos=_on_parts(lambda xp, a, b: (xp.cos(a) * xp.cosh(b), -xp.sin(a) * xp.sinh(b))),
    power=lambda xp, x, y: xp.where(
        xp.equal(x, 0), xp.equal(y, 0), xp.exp(y * xp.log(xp.make_complex(*parts(xp, x, y))))
    ),
    sinh=lambda xp, z: -1j * xp.sin(1j * z),
    cosh=lambda xp, z: xp.cos(1j * z),
    tanh=_on_parts(lambda xp, a, b: (xp.tanh(a) + 1j * xp.tan(b)) / (1 + 1j * xp.tanh(a) * xp.tan(b))),
    tan=lambda xp, z: -1j * xp.tanh(1j * z),
    exp2=lambda xp, z: xp.exp(z * math.log(2)),
    expm1=lambda xp, z: xp.tanh(0.5 * z) * (xp.exp(z) + 1),
    log2=lambda xp, z: xp.log(z) / math.log(2),
    log10=lambda xp, z: xp.log(z) / math.log(10),
    fft=_transformed,
    rfft=_rfft,
    irfft=_irfft,
)
