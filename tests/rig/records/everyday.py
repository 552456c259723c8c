"""Records for the everyday functions, and for each way of calling them that takes another path."""

import operator

import numpy as np
import scipy.special

import tensorlite as tl
from tests.rig.case import Case, assigned, bools, calls, complexes, floats, ints, positive, written

S = np.s_
MASK = np.array([[True, False, True, True], [False, False, True, False], [True, True, False, True]])
PAIRED = "it pairs an axis with a constant of that length"
COUNTED = "it needs the length as a number"


ELEMENTWISE = [
    *(
        Case(name, make(3, 4))
        for name in "negative positive conjugate reciprocal square absolute sign exp exp2 expm1 sin cos sinh cosh "
        "tanh arctan arcsinh real imag".split()
        for make in (floats, complexes)
    ),
    *(Case(name, make(3, 4)) for name in "sqrt log log2 log10 log1p".split() for make in (positive, complexes)),
    *(Case(name, floats(3, 4, low=-0.9, high=0.9)) for name in ("tan", "arcsin", "arccos", "arctanh")),
    *(Case(name, complexes(3)) for name in ("tan", "arcsin", "arccos", "arctanh", "arccosh")),
    Case("arccosh", floats(3, 4, low=1.2, high=3)),
    *(Case(name, floats(3, 4)) for name in "cbrt floor ceil trunc rint isnan isinf isfinite signbit round".split()),
    *(
        Case(name, floats(3, 1), floats(4))
        for name in "add subtract multiply divide floor_divide remainder logaddexp arctan2 hypot maximum minimum equal "
        "not_equal less less_equal greater greater_equal isclose".split()
    ),
    *(Case(name, complexes(3, 1), floats(4)) for name in ("add", "subtract", "multiply", "divide")),
    Case("power", positive(3, 1), floats(4)),
    Case("power", complexes(3), complexes(3)),
    Case("power", floats(3), ints(3, low=0, high=4)),
    *(
        Case(name, ints(3, 1), ints(4))
        for name in "floor_divide remainder bitwise_and bitwise_or bitwise_xor left_shift right_shift maximum".split()
    ),
    *(Case(name, ints(3, 4)) for name in ("invert", "absolute", "sign", "negative", "logical_not", "sin")),
    *(Case(name, bools(3, 1), bools(4)) for name in "logical_and logical_or logical_xor add multiply less".split()),
    Case("where", bools(3, 4), floats(3, 1), floats(4)),
    *calls("operators", positive(3, 4))(
        lambda xp, x: (2 + x, x + 2, 2 - x, x - 2.5, 3 * x, x / 3, 3 / x, -x, +x, abs(x)),
        lambda xp, x: (x**2, x**3, x**0.5, x**-1, x**1.7, 1.3**x, x**0, x**1),
        lambda xp, x: (x // 0.7, 5 // x, x % 0.7, 5 % x, divmod(x, 0.7), x < 1, x >= 1, x == 1, x != 1),
    ),
    *calls("operators", ints(3, 4, low=1))(lambda xp, x: (x & 3, 3 | x, x ^ 5, ~x, x << 2, 64 >> x, x / 2, x * 0.5)),
    *calls("clip", floats(3, 4))(lambda xp, x: xp.clip(x, -1, 0.5), lambda xp, x: x.clip(max=0.2)),
    Case("clip", floats(3, 4), floats(4, high=0), positive(3, 1)),
    *calls("round", floats(3, 4))(lambda xp, x: x.round(1), lambda xp, x: xp.around(x * 40, -1)),
    *calls("ufunc keywords", floats(3, 4), floats(3, 4))(
        lambda xp, x, y: xp.add(x, y, out=xp.zeros_like(x)),
        lambda xp, x, y: xp.multiply(x, y, out=y * 2, where=x > 0),
        lambda xp, x, y: xp.add(x, 1, dtype=complex),
    ),
    *calls("ufunc methods", floats(3, 4))(
        lambda xp, x: (xp.add.reduce(x), xp.maximum.reduce(x, 1), xp.add.accumulate(x), xp.subtract.outer(x[0], x[1])),
    ),
]

REDUCTIONS = [
    *(
        Case(
            name,
            floats(3, 4, 2),
            call=lambda xp, x, name=name, options=options: getattr(xp, name)(x, **options),
            ulps=4,
        )
        for name in "sum mean max min var std any all".split()
        for options in ({}, {"axis": 1}, {"axis": (0, -1), "keepdims": True})
    ),
    *calls("prod", floats(3, 4))(
        lambda xp, x: xp.prod(x, 1), lambda xp, x: x.prod(), lambda xp, x: x.prod(0, keepdims=True)
    ),
    *(Case(name, complexes(3, 4), ulps=4) for name in ("sum", "prod", "mean", "var", "cumsum", "cumprod")),
    *(Case(name, make(3, 4), ulps=4) for name in ("sum", "mean", "max", "var", "cumsum") for make in (ints, bools)),
    *(
        Case(name, floats(3, 4), call=lambda xp, x, name=name, axis=axis: getattr(xp, name)(x, axis))
        for name in ("argmax", "argmin", "cumsum", "cumprod")
        for axis in (None, 0, -1)
    ),
    *calls("reduction keywords", floats(3, 4), ulps=4)(
        lambda xp, x: (x.sum(0, where=x > 0, initial=2), x.max(1, where=x > 0, initial=0.1), x.min(initial=-1)),
        lambda xp, x: (x.var(1, ddof=1), x.argmax(keepdims=True), x.mean(where=x > -1.5)),
        lambda xp, x: xp.sum(x, 0, out=xp.zeros(4)),
    ),
    *calls("empty", floats(0, 3), fixed_sizes=COUNTED)(lambda xp, x: (x.sum(0), x.prod(0), x.max(1), x.T @ x, x + 1)),
    *calls("diff", floats(4, 3))(lambda xp, x: xp.diff(x, 2, 0), lambda xp, x: xp.diff(x, prepend=1.0)),
    Case("trace", floats(3, 4), fixed_sizes=COUNTED),
]

PRODUCTS = [
    Case("matmul", floats(3, 4), floats(4, 2)),
    Case("matmul", floats(4), floats(4, 2)),
    Case("matmul", floats(3, 4), floats(4)),
    Case("matmul", floats(4), floats(4)),
    Case("matmul", floats(3, 2, 4), floats(4, 2), ulps=4),
    Case("matmul", floats(3, 1, 2, 4), floats(2, 4, 2)),
    Case("matmul", floats(4), floats(3, 4, 2)),
    Case("matmul", complexes(3, 4), floats(4, 2)),
    Case("matmul", ints(3, 4), ints(4, 2)),
    *calls("matmul", floats(9, 7), floats(10, 7))(lambda xp, x, w: x @ w.T),
    Case("dot", floats(3, 4), floats(2, 4, 2), ulps=4),
    Case("dot", floats(3, 4), floats(4), ulps=4),
    Case("dot", floats(), floats(3)),
    Case("inner", floats(3, 4), floats(2, 4), ulps=4),
    Case("outer", floats(3), floats(4)),
    *calls("tensordot", floats(3, 4, 2), floats(2, 4), ulps=4)(lambda xp, a, b: xp.tensordot(a, b, ((1, 2), (1, 0)))),
]

SHAPES = [
    *calls("views", floats(3, 4, 2), dispatches=False)(
        lambda xp, x: (x.reshape(-1, 2), xp.reshape(x, (x.shape[0], -1)), x.T.reshape(-1), x.reshape(8, -1, order="F")),
        lambda xp, x: (x.ravel(), x.T.ravel(), x.T.ravel("K"), x[:, ::2].ravel(), x.flatten(), x.copy(), x.view()),
        lambda xp, x: (
            x.T,
            x.mT,
            x.transpose(1, 0, 2),
            x.swapaxes(0, -1),
            xp.moveaxis(x, 0, -1),
            xp.matrix_transpose(x),
        ),
        lambda xp, x: (xp.expand_dims(x, (0, 2)), x[:, :1].squeeze(1), xp.flip(x), xp.flip(x, 1)),
        lambda xp, x: (xp.atleast_1d(x[0, 0, 0]), xp.atleast_2d(x[0, 0]), xp.ascontiguousarray(x.T), xp.asarray(x)),
        lambda xp, x: (xp.broadcast_to(x[:, :1], x.shape), xp.broadcast_arrays(x, x[0, 0])[0], x.astype(complex)),
        lambda xp, x: (xp.array(x, ndmin=5), xp.array([x[0, 0], x[1, 1] * 2]), xp.array([[x[0, 0, 0], 1.0]])),
    ),
    *calls("diagonals", floats(3, 4), fixed_sizes=COUNTED)(
        lambda xp, x: (x.diagonal(), x.diagonal(2), x.T.diagonal(-1), xp.diag(x), xp.diag(x[0], -1), x.diagonal(9)),
    ),
    *calls("triangles", floats(3, 4))(lambda xp, x: (xp.tril(x), xp.triu(x, 1), xp.tril(x[0], -1))),
    *calls("joining", floats(3, 4), floats(3, 4))(
        lambda xp, x, y: (xp.concatenate([x, y[1:]]), xp.concatenate([x, y], -1), xp.concatenate([x, y], None)),
        lambda xp, x, y: (xp.stack([x, y], 1), xp.vstack([x, y[0]]), xp.hstack([x, y]), xp.column_stack([x[:, 0], y])),
        lambda xp, x, y: (xp.split(x, 2, 1), xp.split(y, [1, 2], 1), xp.array_split(x, 3, 1)),
    ),
    *calls("repeating", floats(3, 4))(
        lambda xp, x: (xp.roll(x, 1, 0), xp.roll(x, (-1, 5), (0, 1)), xp.roll(x, 2), xp.roll(x, 0, 0)),
        lambda xp, x: (xp.tile(x, 2), xp.tile(x, (2, 1, 3)), x.repeat(2), x.repeat(2, 0), x.repeat([1, 0, 2, 1], 1)),
    ),
    *calls("creation", floats(3, 4), dispatches=False)(
        lambda xp, x: (
            xp.zeros(x.shape),
            xp.ones_like(x),
            xp.full(x.shape, x[0]),
            xp.full_like(x, 2),
            xp.zeros_like(x.T),
        ),
        lambda xp, x: (xp.arange(x.shape[0]), xp.arange(1, 2, 0.25), xp.eye(2, 3, 1), xp.identity(2), xp.ones(2, int)),
    ),
    *calls("linspace", floats(3), ulps=4, dispatches=False)(
        lambda xp, x: (xp.linspace(x, 3, 4), xp.linspace(0, 1, 3) * x[0])
    ),
]

INDEXES = [
    S[1], S[-1, 2], S[1, 2, 0], S[1, 2, 0, ...], S[1:], S[::-1], S[:, 1::2, None], S[..., 0], S[None, 1, :, -1],
    S[()], S[:, 3:1], S[[2, 0, 2]], S[:, [1, 1, 3]], S[[0, 2], [3, 3]], S[[0, 2], :, [1, 0]], S[1, :, [1, 0]],
    S[:, [[0], [3]], [1, 0]], S[:, 2, [0, 0]], S[[0, 1], ..., [1, 0]], S[:, [0, 1], ..., [1, 0]], S[None, [1, -1]],
    S[[1, 2], None, [0, 3]], S[np.array(1)], S[[]], S[True], S[:, False], S[:, [True, False, False, True], 1],
]  # fmt: skip

INDEXING = [
    *(Case(f"x[{index}]", floats(3, 4, 2), call=lambda xp, x, index=index: x[index]) for index in INDEXES),
    *(
        Case(
            f"x[{index}] = y",
            floats(3, 4, 2),
            floats(*np.zeros((3, 4, 2))[index].shape),
            call=assigned(index),
            fixed_sizes=COUNTED,
        )
        for index in INDEXES
    ),
    Case("x[:, [1, 1]] = y", floats(3, 4, 2), floats(2), call=assigned(S[:, [1, 1]])),
    Case("x[0] = y", floats(3, 4), floats(1, 1, 4), call=assigned(0)),
    Case("x[...] = y", floats(3, 4), floats(4), call=assigned(...)),
    Case("x[mask] = y", floats(3, 4), floats(7), call=assigned(MASK), fixed_sizes=PAIRED),
    *calls("x[mask]", floats(3, 4), fixed_sizes=PAIRED)(lambda xp, x: x[MASK]),
    *calls("x[x > 0]", floats(3, 4), eager_only="its size depends on values")(
        lambda xp, x: (x[x > 0], x[xp.nonzero(x < 0)], x[xp.where(x[:, 0] > 0)]),
    ),
    *calls("computed indices", floats(3, 4), ints(5, low=-3, high=3))(
        lambda xp, x, i: (x[i], x[:, i], x[i, i], x[i[0]], x[i[0], i[1]], x[1:, i[2]], x.take(i, 1), xp.take(x, i)),
        lambda xp, x, i: (xp.take_along_axis(x, i[None], 1), xp.take(x, i * 3, 1, mode="wrap")),
    ),
    *calls("computed writes", floats(3, 4), ints(5, low=-3, high=3), floats(5, 4))(
        written(lambda xp, y, i, v: operator.setitem(y, i, v)),
        written(lambda xp, y, i, v: xp.add.at(y, i, v)),
        written(lambda xp, y, i, v: xp.subtract.at(y.T, (i, i), v[:, 0])),
        written(lambda xp, y, i, v: operator.imul(y[i[0]][1:], v[0, 1:])),
        written(lambda xp, y, i, v: operator.setitem(y, y > 0, v[0, 0])),
    ),
    *calls("writes through views", floats(3, 4), floats(4))(
        written(lambda xp, y, v: operator.imul(y[1:], v)),
        written(lambda xp, y, v: operator.iadd(y.T[::-1].T, y * v)),
        written(lambda xp, y, v: operator.setitem(y.reshape(-1), S[2:6], v * v)),
        written(lambda xp, y, v: operator.setitem(y, S[1:], y[:-1])),
        written(lambda xp, y, v: operator.imatmul(y, xp.outer(v, v))),
        written(lambda xp, y, v: y[0].fill(v[1])),
    ),
    *calls("writes to parts", complexes(3), floats(3))(
        written(lambda xp, y, v: operator.imul(y.imag, v)),
        written(lambda xp, y, v: operator.setitem(y.real, 0, v[1])),
    ),
]


def neural(name, reference):
    return lambda xp, *arrays: getattr(tl.nn.functional, name)(*arrays) if xp is tl else reference(*arrays)


def cross_entropy(logits, labels):
    return -np.take_along_axis(scipy.special.log_softmax(logits, 1), labels[:, None], 1).mean()


NEURAL = [
    Case(name, *inputs, call=neural(name, reference), ulps=4, in_numpy=False)
    for name, reference, *inputs in [
        ("relu", lambda x: np.maximum(x, 0), floats(3, 4)),
        ("sigmoid", scipy.special.expit, floats(3, 4)),
        ("softmax", lambda x: scipy.special.softmax(x, -1), floats(3, 4)),
        ("log_softmax", lambda x: scipy.special.log_softmax(x, -1), floats(3, 4)),
        ("linear", lambda x, w, b: x @ w.T + b, floats(3, 4), floats(2, 4), floats(2)),
        ("cross_entropy", cross_entropy, floats(3, 4), ints(3, low=0, high=4)),
        ("cross_entropy", cross_entropy, floats(3, 4, 2), ints(3, 2, low=0, high=4)),
    ]
]

CASES = ELEMENTWISE + REDUCTIONS + PRODUCTS + SHAPES + INDEXING + NEURAL
