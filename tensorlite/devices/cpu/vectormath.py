"""Elementary functions as vector code for float32 and float64, within 4 ulp over their whole range.

The tables are keyed by the size of a float, and start with the constant term. `tools/fit_polynomials.py` derives the
polynomials. A lane's result never depends on the other lanes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from tensorlite.devices.cpu.ir import Lanes, align

# fmt: off
# (expm1(x) - x) / x**2
_EXPM1 = {
    4: (0.49999997, 0.16666546, 0.041667443, 0.008366257, 0.0013869859),
    8: (0.5000000000000006, 0.1666666666666665, 0.04166666666657631, 0.008333333333360438, 0.0013888888931372072,
        0.00019841269769419956, 2.480150563476371e-05, 2.755737029508868e-06, 2.762587788809618e-07,
        2.5063762619992574e-08),
}
# Each of the next four is (f(x) / x - 1) / x**2, in powers of x**2.
_TANH = {
    4: (-0.33331272, 0.13110583),
    8: (-0.3333333333333249, 0.1333333333278476, -0.05396825278338331, 0.02186937079965321, -0.008857311240241078,
        0.003444865066763657),
}
_ATANH = {
    4: (0.33333388, 0.19988792, 0.14935432),
    8: (0.3333333333333367, 0.19999999999708334, 0.1428571437101582, 0.1111109930150805, 0.09091781530933307,
        0.07657038279412617, 0.07397873112065136),
}
_ATAN = {
    4: (-0.33333153, 0.19993767, -0.14211003, 0.106657885, -0.07551747, 0.043206453, -0.016364759, 0.0029199538),
    8: (-0.3333333333333307, 0.19999999999951756, -0.14285714282588605, 0.11111111007357775, -0.09090907008065277,
        0.07692279891773508, -0.0666640444433749, 0.05880529918963847, -0.05253527216563902, 0.04722349662573529,
        -0.042192465749895935, 0.03664321365631419, -0.029905822063996793, 0.021987157601068036,
        -0.013902641682433107, 0.0071979219028070794, -0.0028856236896885987, 0.0008315630276412472,
        -0.00015221157829823457, 1.3230016609708523e-05),
}
_SIN = {
    4: (-0.16666654, 0.008332106, -0.00019507883),
    8: (-0.16666666666666627, 0.008333333333321128, -0.0001984126982877159, 2.7557313329891107e-06,
        -2.5050701024069058e-08, 1.5893462883276242e-10),
}
# (cos(x) - 1) / x**2, in powers of x**2
_COS = {
    4: (-0.49999878, 0.041655347, -0.0013586169),
    8: (-0.4999999999999935, 0.04166666666647193, -0.001388888886930345, 2.480157819742965e-05, -2.7555170869646575e-07,
        2.062644528433825e-09),
}
# log(erfc(x)) / x + 1
_ERF = {
    4: (-0.12837921, -0.63661623, -0.102817275, 0.019333059, -0.00022634275, -0.0012332693, 0.0003731171,
        -3.9435297e-05),
    8: (-0.1283791670955125, -0.6366197723676105, -0.10277260330009982, 0.01912844696373522, 0.00020919522387075355,
        -0.0016962104908301275, 0.0005901466514280901, -2.5954732041244072e-05, -6.429103544952398e-05,
        2.9325198498123735e-05, -2.7979160036951397e-06, -3.5627291383454847e-06, 2.4283558119966353e-06,
        -8.528976159155571e-07, 1.7374280914972365e-07, -8.261407736539024e-09, -7.8052984489156e-09,
        3.155263829342324e-09, -6.807441287581543e-10, 9.531868074804596e-11, -8.693626847657383e-12,
        4.731450372733199e-13, -1.1715853670752595e-14),
}
# fmt: on

# ln 2 in two parts. The first is short enough that its product with any exponent is exact.
_LN2 = {4: (0.693359375, -2.1219444005469057e-4), 8: (0.6931471803691238, 1.9082149292705877e-10)}
# pi / 2 in three parts, all positive so that the sine of -0 keeps its sign, and the largest angle that they serve.
_HALF_PI = {
    4: (1.5707963, 7.5497894e-08, 5.390303e-15),
    8: (1.5707963267948966, 6.123233995736765e-17, 1.082856673921914e-32),
}
_LARGEST_ANGLE = {4: 1e5, 8: 1e9}


def _bits(x: Lanes) -> Lanes:
    return x.convert("bitcast", f"u{x.dtype.itemsize}")


def _fma(x: Lanes, y: Lanes | float, z: Lanes | float) -> Lanes:
    return x.intrinsic("fmuladd", y, z)


def _horner(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    total = x.function.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(x, total, coefficient)
    return total


def _polynomial(x: Lanes, table: Mapping[int, Sequence[float]]) -> Lanes:
    coefficients = table[x.dtype.itemsize]
    if len(coefficients) < 8:
        return _horner(x, coefficients)
    square = x * x  # Two chains of half the length run side by side.
    return _fma(x, _horner(square, coefficients[1::2]), _horner(square, coefficients[::2]))


def _clamp(x: Lanes, low: float, high: float) -> Lanes:
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _nearest(x: Lanes, factor: float, bias: int) -> tuple[Lanes, Lanes]:
    """Return the whole number n nearest to x * factor, and an integer whose low bits hold n + bias."""
    # Adding this pushes the fraction out of the significand.
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = _fma(x, factor, magic)
    return shifted - magic, _bits(shifted)


def _bias(x: Lanes) -> int:
    return np.finfo(x.dtype).maxexp - 1


def _from_exponent(biased: Lanes, like: Lanes) -> Lanes:
    return (biased << np.finfo(like.dtype).nmant).convert("bitcast", like.dtype)


def unless(rare: Lanes, usual: Lanes, name: str, *operands: Lanes) -> Lanes:
    """Return `usual`, except in the `rare` lanes, which get the C library's function of that name."""
    function, dtype, lanes = usual.function, usual.dtype, usual.lanes
    result = function.variable(usual)
    with function.when(rare.any(), rarely=True):
        arrays = [function.scratch(dtype, lanes) for _ in operands]
        for array, x in zip(arrays, operands, strict=True):
            array.store(x.spread(lanes), lanes)
        with function.loop(0, lanes) as lane:
            numbers = [(array + lane).load() for array in arrays]
            (arrays[0] + lane).store(function.call(name + "f" * (dtype.itemsize == 4), *numbers))
        result.set(rare.select(arrays[0].load(lanes), usual))
    return result.get()


def _less_halvings(x: Lanes, n: Lanes) -> Lanes:
    """Return x - n * ln(2)."""
    high, low = _LN2[x.dtype.itemsize]
    return _fma(n, -low, _fma(n, -high, x))


def _exponential(per_doubling: float, x: Lanes) -> Lanes:
    """Return 2 ** (x / per_doubling), where that is ln(2) or 1."""
    info = np.finfo(x.dtype)
    # A masked score is -inf, and some processors take a hundred cycles over a product that underflows.
    vanishes, high = x < (info.minexp - info.nmant - 2) * per_doubling, (info.maxexp + 1) * per_doubling
    x = vanishes.select(0, (x > high).select(high, x))
    n, exponent = _nearest(x, 1 / per_doubling, 2 * _bias(x))
    r = (x - n) * math.log(2) if per_doubling == 1 else _less_halvings(x, n)
    half = exponent >> 1  # Two factors, because 2**n itself may overflow or be subnormal.
    power = _fma(r, _fma(r, _polynomial(r, _EXPM1), 1), 1) * _from_exponent(half, x)
    return vanishes.select(0, power * _from_exponent(exponent - half, x))


exp, exp2 = partial(_exponential, math.log(2)), partial(_exponential, 1)


def expm1(x: Lanes) -> Lanes:
    clamped = _clamp(x, -40, (np.finfo(x.dtype).maxexp + 0.4) * math.log(2))
    n, exponent = _nearest(clamped, 1 / math.log(2), _bias(x) - 1)
    r = _less_halvings(clamped, n)
    half = _from_exponent(exponent, x)  # Of 2**n, which itself may overflow.
    small = _fma(r * r, _polynomial(r, _EXPM1), r)
    return n.equals(0).select(small, 2 * _fma(half, small, half - 0.5)).intrinsic("copysign", x)


def tanh(x: Lanes) -> Lanes:
    """Use the sum formula on a small angle and a multiple of ln(2) / 2, whose tanh is (2**n - 1) / (2**n + 1)."""
    x = _clamp(x, -20, 20)
    n, exponent = _nearest(x, 2 / math.log(2), _bias(x))
    r = _fma(n, -math.log(2) / 2, x)
    square = r * r
    small = r * _fma(square, _polynomial(square, _TANH), 1)
    power = _from_exponent(exponent, x)
    below, above = 1 - power, 1 + power
    return _fma(small, above, -below) / _fma(small, -below, above)


def erf(x: Lanes) -> Lanes:
    """Take -expm1 of a polynomial for log(erfc(|x|)), which is accurate near 0 and near 1 alike."""
    size, limit = x.intrinsic("fabs"), 3.95 if x.dtype.itemsize == 4 else 5.95  # From there on, it rounds to 1.
    size = (size > limit).select(limit, size)
    logarithm = _fma(size, _polynomial(size, _ERF), -size)
    n, exponent = _nearest(logarithm, 1 / math.log(2), _bias(x))
    r = _fma(n, -math.log(2), logarithm)
    power = _from_exponent(exponent, x)
    return _fma(power, _fma(r * r, _polynomial(r, _EXPM1), r), power - 1).intrinsic("copysign", x)


def _logarithm(x: Lanes) -> tuple[Lanes, Lanes]:
    """Return a whole number n and a small one m, for which log(x) = n * ln(2) + m."""
    function, info = x.function, np.finfo(x.dtype)
    whole = 2.0**info.nmant  # Its low bits count in ones.
    normal, offset = (
        function.variable(x),
        function.variable(function.constant(whole + _bias(x), x.dtype).spread(x.lanes)),
    )
    with function.when((~((x >= info.smallest_normal) & (x < math.inf))).any(), rarely=True):
        subnormal = x < info.smallest_normal
        normal.set(subnormal.select(x * whole, x))
        special = x.equals(0).select(math.inf, (x < 0).select(math.nan, -x))
        offset.set(
            ((x > 0) & (x < math.inf)).select(subnormal.select(offset.get() + info.nmant, offset.get()), special)
        )

    # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    one, root, counter = (_bits(function.constant(number, x.dtype)) for number in (1, math.sqrt(0.5), whole))
    moved = _bits(normal.get()) + (one - root)
    n = ((moved >> info.nmant) | counter).convert("bitcast", x.dtype) - offset.get()
    f = ((moved & (2**info.nmant - 1)) + root).convert("bitcast", x.dtype) - 1
    # log(1 + f) = 2 * atanh(s) = f + s * (tail - f)
    s = f / (f + 2)
    square = s * s
    doubled = {size: [2 * each for each in row] for size, row in _ATANH.items()}
    return n, _fma(s, _fma(square, _polynomial(square, doubled), -f), f)


def log(x: Lanes) -> Lanes:
    n, m = _logarithm(x)
    return _fma(n, math.log(2), m)


def log2(x: Lanes) -> Lanes:
    n, m = _logarithm(x)
    return _fma(m, 1 / math.log(2), n)


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    """Find the angle within the first eighth of the circle, and reflect it to where it belongs."""
    y, x = align(y, x)
    rise, run = y.intrinsic("fabs"), x.intrinsic("fabs")
    steep = rise > run
    slope = steep.select(run, rise) / steep.select(rise, run)
    slope = rise.equals(run).select((rise > 0).select(1, rise), slope)  # For two zeros, or two infinities.
    square = slope * slope
    angle = _fma(slope * square, _polynomial(square, _ATAN), slope)
    angle = steep.select(math.pi / 2 - angle, angle)
    behind = x.convert("bitcast", f"i{x.dtype.itemsize}") < 0
    return behind.select(math.pi - angle, angle).intrinsic("copysign", y)


def _circular(name: str, x: Lanes) -> Lanes:
    """Return "sin", "cos" or "tan" from the sine and cosine of what is left after some quarter turns."""
    size = x.dtype.itemsize
    n, quadrant = _nearest(x, 2 / math.pi, name == "cos")
    r = x
    for part in _HALF_PI[size]:
        r = n.intrinsic("fma", -part, r)  # These cancel, so they must be fused on every processor.
    square = r * r
    sine, cosine = r * _fma(square, _polynomial(square, _SIN), 1), _fma(square, _polynomial(square, _COS), 1)
    odd = (quadrant << (8 * size - 1)).convert("bitcast", f"i{size}") < 0
    if name == "tan":
        result = odd.select(-cosine, sine) / odd.select(sine, cosine)
    else:
        result = (_bits(odd.select(cosine, sine)) ^ ((quadrant >> 1) << (8 * size - 1))).convert("bitcast", x.dtype)
    return unless(x.intrinsic("fabs") > _LARGEST_ANGLE[size], result, name, x)


sin, cos, tan = (partial(_circular, name) for name in ("sin", "cos", "tan"))
