"""Records for the less common ufuncs, statistics, sorting, calculus and polynomials."""

import numpy as np

from tests.rig.case import Case, Input, calls, complexes, floats, ints, positive, written

COUNTED = "it needs the length as a number"
SIZED = "the size or the dtype of its result depends on the values"
GAPS = np.array([[0, np.nan, 0, 0], [np.nan, 0, np.nan, 0], [0, 0, 0, 0]], np.float32)


def rising(length):
    return Input((length,), lambda rng, shape: np.cumsum(rng.uniform(0.3, 1, shape)) - 1.5)


def each(names, *arguments, **options):
    """Return a call of several functions on the same arguments, since every record costs some compilations."""
    return lambda xp, *arrays: [getattr(xp, name)(*arrays, *arguments, **options) for name in names.split()]


def with_gaps(call):
    return lambda xp, x, *others: call(xp, x + GAPS, *others)


def applied_at(name):
    return written(lambda xp, y, *values: getattr(xp, name).at(y, [2, 0, 2, -1], *values))


UFUNCS = [
    Case("angles", floats(3), call=each("fabs deg2rad radians rad2deg degrees modf frexp fix sinc i0 angle")),
    Case("pairs", floats(3, 1), floats(2), call=each("fmax fmin fmod divmod copysign heaviside logaddexp2 nextafter")),
    Case("float_power", positive(3), floats(3)),
    Case("ldexp", floats(3), ints(3, low=-2, high=3)),
    Case("integers", ints(3, 1), ints(4), call=each("gcd lcm fmod divmod fmax")),
    Case("questions", floats(3), call=each("spacing isposinf isneginf isreal iscomplex count_nonzero")),
    Case("bitwise_count", ints(3)),
    Case("complex", complexes(3), call=each("angle sinc isreal iscomplex nan_to_num sort_complex")),
    Case("real_if_close", complexes(3), eager_only=SIZED),
    *calls("nan_to_num", floats(3, 4), fixed_sizes=COUNTED)(with_gaps(each("nan_to_num", nan=2))),
    *calls("emath", floats(4), eager_only=SIZED, ulps=4)(
        lambda xp, x: [each("sqrt log log2 log10")(xp.emath, x), xp.emath.logn(3, x), xp.emath.power(x, 1.5)],
        lambda xp, x: each("arcsin arccos arctanh")(xp.emath, x / 3),
    ),
    *calls("ufunc keywords", floats(3), positive(3))(
        lambda xp, x, y: (xp.log(x, out=y * 2, where=x > 0), xp.divmod(x, y, out=(x * 2, None))),
    ),
    *calls("ufunc methods", positive(2, 3), fixed_sizes=COUNTED, ulps=4)(
        lambda xp, x: (xp.logaddexp.reduce(x, None), xp.subtract.reduce(x, 1), xp.fmin.reduce(x, initial=1)),
        lambda xp, x: (xp.maximum.accumulate(x.ravel()), xp.divide.accumulate(x, 1), xp.hypot.outer(x, x[0])),
        lambda xp, x: (xp.hypot.reduce(-x, where=x > 1), xp.subtract.reduce(x, 1, where=x > 1, initial=2)),
        lambda xp, x: (xp.add.reduceat(x, [0, 2, 1, 1], 1), xp.maximum.reduceat(x.ravel(), [1, 4])),
    ),
    *calls("ufunc methods", ints(3, 4))(
        lambda xp, x: (xp.gcd.reduce(x), xp.bitwise_xor.accumulate(x), xp.logical_and.reduce(x, 1)),
    ),
    Case("at", positive(3), positive(4), call=applied_at("multiply"), fixed_sizes=COUNTED, ulps=4),
    Case(
        "at", floats(2, 2), ints(3, low=0, high=2), floats(3, 1), call=written(lambda xp, y, i, v: xp.fmin.at(y, i, v))
    ),
    Case("at", floats(3), call=applied_at("sin"), fixed_sizes=COUNTED),
]

STATISTICS = [
    Case("ranges", floats(3, 2), call=each("ptp average count_nonzero cumulative_sum", axis=-1), ulps=4),
    Case("cumulative", floats(3), call=each("cumulative_sum cumulative_prod", include_initial=True)),
    Case("average", floats(2, 3), positive(3), call=lambda xp, x, w: xp.average(x, 1, w, returned=True), ulps=4),
    Case("covariances", floats(2, 3), call=each("cov corrcoef"), ulps=8),
    Case("covariances", complexes(3), complexes(3), call=each("cov corrcoef"), ulps=8),
    *calls("cov", floats(4, 2), ulps=8)(
        lambda xp, x: xp.cov(x, rowvar=False, fweights=[1, 2, 1, 3], aweights=xp.exp(x[:, 0]))
    ),
    *calls("nan functions", floats(3, 4), fixed_sizes=COUNTED, ulps=8)(
        with_gaps(each("nansum nanprod nanmax nanmin nanmean nanargmax nanargmin")),
        with_gaps(each("nancumsum nancumprod nanmedian nanvar nanstd", 1)),
        with_gaps(lambda xp, x: (xp.nanquantile(x, [0.2, 0.9], 1), xp.nanpercentile(x, 35, 0, keepdims=True))),
    ),
    *calls("median", floats(3, 4), fixed_sizes=COUNTED)(lambda xp, x: (xp.median(x), xp.median(x, 0, keepdims=True))),
    *calls("quantile", floats(2, 4), floats(3, low=0.05, high=0.95), fixed_sizes=COUNTED, ulps=8)(
        lambda xp, x, q: (xp.quantile(x, q, 1), xp.percentile(x, 100 * q[0], method="hazen")),
        lambda xp, x, q: xp.quantile(x, q, 1, method="inverted_cdf", weights=[1, 0, 2, 0.5]),
    ),
    *calls("bincount", floats(5), eager_only=SIZED)(
        lambda xp, w: (xp.bincount([1, 0, 4, 1, 1], w), xp.bincount((w * w).astype(int), minlength=3))
    ),
    *calls("histogram", floats(6), positive(6), fixed_sizes=COUNTED, ulps=16)(
        lambda xp, x, w: (xp.histogram(x, 3, density=True), xp.histogram(x, [-1, 0, 1.5], weights=w)),
        lambda xp, x, w: xp.histogram2d(x, w, (2, 3), weights=w, density=True),
    ),
    Case("histogramdd", floats(4, 2), call=lambda xp, x: xp.histogramdd(x, 2), fixed_sizes=COUNTED, ulps=4),
    Case("histogram_bin_edges", floats(6), call=each("histogram_bin_edges", "auto"), eager_only=SIZED, ulps=4),
]

SORTING = [
    *calls("sort", floats(3, 4))(
        each("sort argsort", 0),
        lambda xp, x: (xp.sort(x, None), xp.partition(x, 1), xp.argpartition(x, [0, 2]), xp.lexsort((x, x > 0))),
    ),
    *calls("searching", floats(3, 2), rising(4))(
        lambda xp, x, edges: (xp.searchsorted(edges, x), xp.digitize(x, edges), xp.digitize(x, edges[::-1], True))
    ),
    Case("isin", ints(3, 4), ints(6)),
    *calls("unique", floats(4), eager_only=SIZED)(
        lambda xp, x: each("unique unique_all unique_counts unique_inverse")(xp, x[[1, 0, 1, 3]]),
        lambda xp, x: (xp.sort(xp.unique_values(x)), xp.unique(xp.stack([x, -x, x]), return_counts=True, axis=0)),
        lambda xp, x: each("intersect1d union1d setdiff1d setxor1d")(xp, x[:3], x[1:]),
    ),
]

CALCULUS = [
    *calls("gradient", floats(3, 4), rising(4), ulps=16)(
        lambda xp, f, x: (xp.gradient(f), xp.gradient(f, x[0], x, edge_order=2)),
        lambda xp, f, x: (xp.trapezoid(f, x), xp.trapezoid(f, dx=x[0], axis=0), xp.ediff1d(f, x, 1), xp.unwrap(f * 3)),
    ),
    *calls("interp", floats(3, 2), rising(4), floats(4), ulps=4)(
        lambda xp, x, knots, values: (xp.interp(x, knots, values), xp.interp(x, knots, values, values[1], 2)),
        lambda xp, x, knots, values: xp.interp(x, knots, values * (1 + 2j), period=1.7),
    ),
    *calls("convolve", floats(5), floats(2), fixed_sizes=COUNTED, ulps=4)(
        lambda xp, x, y: [xp.convolve(x, y, mode) for mode in ("full", "same", "valid")],
        lambda xp, x, y: (xp.correlate(x, y * 1j), xp.correlate(y, x, "same"), xp.correlate(x, y, "same")),
    ),
    Case("cross", floats(2, 3), floats(3), fixed_sizes=COUNTED),
    *calls("windows", positive(), dispatches=False, ulps=4)(
        lambda xp, beta: (each("bartlett blackman hamming hanning")(xp, 5), xp.kaiser(5, beta))
    ),
]

POLYNOMIALS = [
    Case("arithmetic", floats(4), floats(2), call=each("polyval polyadd polysub"), fixed_sizes=COUNTED),
    Case("arithmetic", floats(4), positive(2), call=each("polymul polydiv"), eager_only=SIZED, ulps=4),
    *calls("calculus", floats(4), floats(2), fixed_sizes=COUNTED, ulps=4)(
        lambda xp, p, k: (xp.polyder(p, 2), xp.polyint(p, 2, k), xp.poly(p))
    ),
    *calls("polyfit", rising(4), floats(4), positive(4), fixed_sizes=COUNTED, ulps=256)(
        lambda xp, x, y, w: xp.polyfit(x, y, 2, w=w)
    ),
    *calls("polyfit", rising(4), floats(4, 2), eager_only=SIZED, ulps=256)(
        lambda xp, x, y: (xp.polyfit(x, y, 1, cov=True), xp.polyfit(x, y, 1, full=True)[:2])
    ),
    Case("roots", floats(4), call=lambda xp, p: xp.sort_complex(xp.roots(p)), eager_only=SIZED, ulps=64),
]

CASES = [*UFUNCS, *STATISTICS, *SORTING, *CALCULUS, *POLYNOMIALS]
for case in CASES:
    case.name = f"calculation: {case.name}"
