"""Records for the less common functions that make, index and rearrange arrays."""

import operator

import numpy as np

from tests.rig.case import Case, bools, calls, complexes, floats, ints, positive, written

COUNTED = "it needs the length as a number"
SIZED_BY_VALUES = "its size depends on values"
S = np.s_


def case(name, *inputs, args=(), **options):
    """Return the record for a function of these arrays and then of `args`."""
    return Case(name, *inputs, call=lambda xp, *arrays: getattr(xp, name)(*arrays, *args), **options)


def writing(name, *inputs, args=(), **options):
    return Case(name, *inputs, call=written(lambda xp, *arrays: getattr(xp, name)(*arrays, *args)), **options)


def constant(name, *args):
    """Return the record for a function that takes no array."""
    return Case(name, ints(3), call=lambda xp, _: getattr(xp, name)(*args), dispatches=False)


GRIDS = [
    case("linspace", floats(3), floats(), args=(4, False), ulps=2),
    case("logspace", floats(3), floats(), args=(4,), ulps=8),
    Case("logspace", floats(3), positive(3), call=lambda xp, x, base: xp.logspace(x, 1, 4, base=base, axis=1), ulps=8),
    case("geomspace", positive(3), positive(), args=(4,), ulps=8),
    case("geomspace", complexes(3), complexes(), args=(4,), ulps=16),
    Case("meshgrid", floats(3), floats(2)),
    *calls("meshgrid", floats(3), ints(2))(lambda xp, x, y: xp.meshgrid(x, y, x, sparse=True, indexing="ij")),
    Case("ix_", ints(3), ints(2)),
    constant("indices", (2, 3)),
    constant("fromfunction", operator.sub, (2, 3)),
    *calls("fromiter", floats(4), dispatches=False)(lambda xp, x: xp.fromiter((each * 2 for each in x), x.dtype)),
    *calls("r_", floats(3), dispatches=False)(
        lambda xp, x: (xp.r_[x, 0, 1:3, 0:1:3j], xp.r_["0,2", x, x], xp.r_[x, 1])
    ),
    *calls("c_", floats(3), floats(3, 2), dispatches=False)(lambda xp, x, y: xp.c_[x, y]),
    *calls("mgrid", positive(), dispatches=False, ulps=2)(lambda xp, x: xp.mgrid[0 : x.sum() : 4j, 1:3]),
    *calls("ogrid", positive(), dispatches=False, ulps=2)(lambda xp, x: xp.ogrid[x.sum() : 3 : 3j, 0:1:0.25]),
    *calls("ndenumerate", floats(2, 2), dispatches=False)(lambda xp, x: [each for _, each in xp.ndenumerate(x)]),
]

MATRICES = [
    constant("tri", 3, 4, -1),
    constant("diag_indices", 3, 3),
    constant("tril_indices", 3, 1, 4),
    constant("triu_indices", 3),
    constant("mask_indices", 3, np.triu, 1),
    Case("diag_indices_from", ints(3, 3)),
    Case("tril_indices_from", ints(4, 2)),
    case("triu_indices_from", ints(2, 4), args=(1,)),
    case("diagflat", floats(2, 2), args=(1,)),
    Case("vander", floats(3), ulps=2),
    case("vander", floats(3), args=(4, True), ulps=2),
]

LAYOUTS = [
    *(Case(name, floats(3, 4)) for name in ("fliplr", "flipud", "rot90", "atleast_3d")),
    *(Case(name, floats(3, 4), dispatches=False) for name in ("asfortranarray", "asanyarray")),
    Case("asarray_chkfinite", floats(3), dispatches=False, eager_only="it looks at the values"),
    *calls("require", floats(3, 4), dispatches=False)(lambda xp, x: [xp.require(x.T, None, each) for each in "CFO"]),
    *calls("rot90", floats(3, 4, 2))(lambda xp, x: [xp.rot90(x, k, (2, 0)) for k in (0, 2, 3)]),
    *calls("rollaxis", floats(3, 4, 2))(lambda xp, x: (xp.rollaxis(x, 2), xp.rollaxis(x, 0, 3), xp.rollaxis(x, 0, -1))),
    Case("packbits", bools(3, 4), eager_only="NumPy runs it"),
    *calls("unpackbits", ints(3, low=0), eager_only="NumPy runs it")(lambda xp, x: xp.unpackbits(x.astype(np.uint8))),
    *calls("sliding_window_view", floats(3, 4))(
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x, (2, 3)),
        lambda xp, x: xp.lib.stride_tricks.sliding_window_view(x.T, (2, 2), (0, 0)),
    ),
    *calls("as_strided", floats(6), dispatches=False)(
        lambda xp, x: xp.lib.stride_tricks.as_strided(x.copy(), (x.size // 2,) * 2, (x.itemsize,) * 2)
    ),
]

EDITING = [
    *calls("dstack", floats(3), floats(1, 3, 2))(lambda xp, x, y: xp.dstack([x, y])),
    *calls("block", floats(3, 2), floats(2))(lambda xp, x, y: xp.block([[x, x], [y, 1, y[0]]])),
    *calls("unstack", floats(3, 2))(lambda xp, x: xp.unstack(x, axis=1)),
    case("vsplit", floats(4, 3), args=(2,)),
    case("hsplit", floats(3, 4), args=([1, 3],)),
    case("dsplit", floats(3, 1, 2), args=(2,)),
    Case("append", floats(3, 2), floats(2)),
    case("append", floats(3, 2), floats(1, 2), args=(0,)),
    *calls("insert", floats(3, 4), floats(3))(
        lambda xp, x, v: (xp.insert(x, 1, v, 1), xp.insert(x, -1, v), xp.insert(x, [4], v[:, None], 1)),
        lambda xp, x, v: (xp.insert(x, [3, 0, 3], v[:, None], 1), xp.insert(x, S[::2], v[0], 1)),
    ),
    *calls("delete", floats(3, 4))(
        lambda xp, x: (xp.delete(x, -2, 0), xp.delete(x, 5), xp.delete(x, [0, 0, 3], 1), xp.delete(x, S[::2], 1)),
    ),
    *calls("delete", floats(5))(lambda xp, x: (xp.delete(x, S[1:-1]), xp.delete(x, S[3:1]))),
    *calls("resize", floats(2, 2))(lambda xp, x: (xp.resize(x, (3, 3)), xp.resize(x, 3))),
    *calls("trim_zeros", floats(3, 4), eager_only=SIZED_BY_VALUES)(lambda xp, x: xp.trim_zeros(x * (x > 1))),
]

PADDING = [
    *(
        case("pad", floats(3, 2), args=(((1, 2), (5, 0)), mode), ulps=4)
        for mode in "constant edge wrap reflect symmetric linear_ramp maximum minimum mean".split()
    ),
    case("pad", floats(4, 2), args=(1, "median"), ulps=4),
    *calls("pad", floats(3, 2), ulps=8)(
        lambda xp, x: [xp.pad(x, (4, 5), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
        lambda xp, x: xp.pad(x, 1, "mean", stat_length=(1, 2)),
    ),
    *calls("pad", floats(3, 2), floats(2), ulps=4)(
        lambda xp, x, ends: (xp.pad(x, 1, constant_values=ends), xp.pad(x, 2, "linear_ramp", end_values=ends)),
    ),
]

CHOOSING = [
    *calls("select", floats(3, 4), floats(4))(lambda xp, x, y: xp.select([x > 1, x > 0], [x * x, y], -1)),
    *calls("choose", floats(3, 4), ints(3, 1, low=0, high=3))(
        lambda xp, x, i: (xp.choose(i, [x, 2.0, x[0] * 2]), xp.choose(i * 2, x, mode="wrap"), i.choose(x, mode="clip")),
    ),
    *calls("piecewise", floats(3, 4), eager_only=SIZED_BY_VALUES)(
        lambda xp, x: xp.piecewise(x, [x > 1, x < -1], [xp.log, 3.0, lambda part: part * part]),
    ),
    *calls("compress", floats(3, 4), eager_only=SIZED_BY_VALUES)(
        lambda xp, x: (xp.compress([False, True, True], x, 1), x.compress(x[0] > 0)),
    ),
    *calls("extract", floats(3, 4), eager_only=SIZED_BY_VALUES)(lambda xp, x: xp.extract(x > 0, x)),
    *(Case(name, bools(3, 4), eager_only=SIZED_BY_VALUES) for name in ("argwhere", "flatnonzero")),
    *calls("ravel_multi_index", ints(2, 3, low=0, high=4))(
        lambda xp, i: (xp.ravel_multi_index(i, (4, 5)), xp.ravel_multi_index(i, (2, 3), ("wrap", "clip"), "F")),
    ),
    *(case("unravel_index", ints(3, low=0, high=24), args=((2, 3, 4), order)) for order in "CF"),
]

WRITING = [
    writing("copyto", floats(3, 4), floats(4)),
    *calls("copyto", floats(3, 4), floats(4))(written(lambda xp, y, v: xp.copyto(y, v, where=y > 0))),
    writing("put", floats(3, 4), ints(5), floats(2)),
    *calls("put", floats(3, 4), ints(5), floats(5))(written(lambda xp, y, i, v: y.T.put(i * 3, v, "wrap"))),
    writing("putmask", floats(2, 4), bools(2, 4), floats(5)),
    writing("place", floats(3, 4), bools(3, 4), floats(2), eager_only=SIZED_BY_VALUES),
    writing("put_along_axis", floats(3, 4), ints(3, 1, low=0, high=4), floats(3, 1), args=(1,)),
    writing("fill_diagonal", floats(5, 2), floats(3), args=(True,), fixed_sizes=COUNTED),
    writing("fill_diagonal", floats(2, 2, 2), floats()),
    *calls("flat", floats(2, 4), floats(2))(
        lambda xp, x, v: (x.flat[1], x.flat[::3], x.T.flat[-2], x.T.flat[1:6:2], x.T.flat[[[0, 5]]]),
        written(lambda xp, y, v: operator.setitem(y.T.flat, S[1::2], v)),
    ),
    *calls("in-place methods", floats(2, 4))(
        written(lambda xp, y: y.sort()),
        written(lambda xp, y: y.T[1:].sort(0)),
    ),
]

MAPPING = [
    *calls("apply_along_axis", floats(3, 2))(lambda xp, x: xp.apply_along_axis(lambda v: xp.outer(v, v), 0, x)),
    *calls("apply_over_axes", floats(3, 4, 2), ulps=4)(lambda xp, x: xp.apply_over_axes(xp.sum, x, (0, -1))),
    *calls("vectorize", floats(2, 1), floats(2), dispatches=False, ulps=4)(
        lambda xp, x, y: xp.vectorize(lambda a, b: (a * b, a - b), [float, float])(x, y),
        lambda xp, x, y: xp.vectorize(lambda a, v: a * v[::-1], signature="(),(n)->(n)")(x, y),
    ),
]


def einsum(subscripts, *inputs, **options):
    return Case("einsum", *inputs, call=lambda xp, *arrays: xp.einsum(subscripts, *arrays), ulps=16, **options)


PRODUCTS = [
    einsum("ij,jk", floats(3, 4), floats(4, 2)),
    einsum("...ij,k...j->i...k", floats(1, 3, 2), complexes(2, 2, 2)),
    einsum("ij,jk,kl,l->i", floats(3, 2), floats(2, 2), floats(2, 3), floats(3)),
    einsum("iij,jk->ki", floats(3, 3, 2), floats(2, 2), fixed_sizes=COUNTED),
    einsum("ii->i", floats(3, 3), fixed_sizes=COUNTED),
    einsum("i,j->ji", floats(3), ints(2)),
    einsum("ijk->j", bools(3, 2, 2)),
    Case("vdot", complexes(3, 2), complexes(2, 3), ulps=4),
    Case("vecdot", complexes(3, 4), floats(4), ulps=4),
    *calls("vecdot", floats(4, 3), floats(4), ulps=4)(lambda xp, x, y: xp.vecdot(x, y, axis=0, keepdims=True)),
    Case("matvec", floats(3, 2, 4), floats(3, 4), ulps=4),
    Case("vecmat", complexes(3, 4), floats(4, 2), ulps=4),
    *calls("matmul", floats(2, 4, 3), floats(4, 2), ulps=4)(
        lambda xp, x, y: xp.matmul(x, y, axes=[(0, 1), (0, 1), (2, 0)]),
    ),
    Case("kron", floats(3, 2), floats(2)),
]

CASES = GRIDS + MATRICES + LAYOUTS + EDITING + PADDING + CHOOSING + WRITING + MAPPING + PRODUCTS
