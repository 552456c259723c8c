"""Programs that between them reach every part of the generator: each with a maker of inputs, and its rounding."""

import numpy as np
from ml_dtypes import bfloat16

import tensorlite as tl

F = tl.nn.functional

ANY = """equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor logical_not maximum
    minimum add multiply absolute""".split()
NUMBERS = [*ANY, *"subtract square negative sign floor_divide remainder".split()]
INTEGERS = [*NUMBERS, *"bitwise_and bitwise_or bitwise_xor invert left_shift right_shift".split()]
FLOATS = [
    *NUMBERS,
    *"""sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos
    arctan arcsinh arccosh arctanh hypot fmod copysign arctan2 power divide reciprocal isnan isinf isfinite
    signbit""".split(),
]


def edges(dtype):
    if dtype is bool:
        return np.array([False, True])
    if np.dtype(dtype).kind in "iu":
        return np.array([0, 1, -1, 2, -7, 7, 8, 33, 64, np.iinfo(dtype).min]).astype(dtype)
    return np.array([0, -0.0, 1, -1, 0.1, 0.5, 2.5, -7.25, 9, np.inf, -np.inf, np.nan]).astype(dtype)


def scalars(names, dtypes, rounding):
    functions = [getattr(np, name) for name in names]

    def f(*arrays):
        return [each(*(x[:, None], x)[: each.nin]) for x in arrays for each in functions]

    return f, lambda rng: [rng.permutation(edges(dtype)) for dtype in dtypes], rounding


def normal(*shapes, dtype=np.float32):
    return lambda rng: [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def with_gradients(f):
    def both(*arrays):
        results = f(*arrays)
        return sum(tl.sin(x.astype(np.float32)).sum() for x in results), results

    return lambda *arrays: tl.grad(both, range(len(arrays)), has_aux=True)(*arrays)


def casts(*arrays):
    dtypes = bool, np.int8, np.uint16, np.int64, np.uint64, np.float16, bfloat16, np.float32, np.float64
    return [x.astype(dtype) for x in arrays for dtype in dtypes]


def reductions(wide, tall, cube, counts):
    both = tl.exp(cube)
    return [
        *(wide.sum(), wide.max(1), wide.argmin(1), tall.sum(0), tall.min(0), tall.sum(1), tall.astype(bfloat16).sum(0)),
        *(both, both.sum((0, 2)), both.sum(1), both.max(2), cube[:2, :3].prod(0)),
        *(counts.max(), counts.sum(dtype=np.int8), (counts > 90).any(), (counts > -90).all()),
    ]


def scatters(x, index):
    results = []
    for dtype in (np.float32, np.int64, np.int8, np.float16, bool):
        values = (x * 3).astype(np.int64).astype(dtype)
        written, added = tl.zeros_like(values[:7]), tl.zeros_like(values[:7])
        written[index] = values
        np.add.at(added, index, values)
        results += [written, added, values[index]]
    x[index[0]] = 5
    return [*results, x]


def stencils(x, y):
    x = x + tl.roll(x, 1, 0) + tl.roll(x, -3, 1)
    return [tl.pad(x, 2) * 2, x[1:-1, 2:] - x[2:, :-2], tl.concatenate([x, y.T]), x.ravel()[1:4097] + y.ravel()[:4096]]


def products(a, b, stack, bias):
    return [
        *(a @ b + bias, b.T @ a.T, a.T @ a, tl.tanh(a[::2, ::-1] @ b), a[:, :8] @ b[2:10, 1:], a @ bias[:1].repeat(24)),
        *(stack @ stack.mT, stack.swapaxes(0, 1) @ stack[0].mT[:, None], (stack @ stack[0].mT).swapaxes(1, 2) * 2),
    ]


def images(x, weight, line):
    return [
        F.max_pool2d(F.conv2d(x, weight, stride=(1, 2), padding=1, groups=2), 3, 2),
        F.avg_pool2d(F.conv_transpose2d(x[:, :, ::2], weight, stride=2, dilation=(2, 1)), 2),
        F.conv1d(line, weight[..., 0, :2], padding="same"),
    ]


def attention(q, k, v):
    attend = F.scaled_dot_product_attention
    return [attend(q, k, v, is_causal=True), attend(q[0, ..., :5], k[0, ..., :5], v[0]), attend(q, k, v, q @ k.mT > -1)]


def libraries(a, z):
    factor = tl.linalg.cholesky(a @ a.T + 9 * tl.eye(6, device=a.device))
    return [tl.sort(factor[::-1] * 2).cumsum(0), tl.where(a > 0, z, 1j).T * 2, tl.linalg.solve(factor, a)]


def to_cast(rng):
    return [rng.uniform(0, 100, 9), *(rng.uniform(0, 100, 9).astype(x) for x in (np.float16, bfloat16, np.int32, bool))]


def to_reduce(rng):
    return [*normal((2, 9000), (3000, 6), (9, 20, 40))(rng), rng.integers(-99, 99, 5000).astype(np.int8)]


_HEADS = [(2, 2, 12, 8)] * 3

PROGRAMS = {
    "booleans": scalars(ANY, [bool], 0),
    "integers": scalars(INTEGERS, [np.int8, np.uint16, np.int64], 0),
    "floats": scalars(FLOATS, [np.float32, np.float64], 1e-6),
    "half precision": scalars(FLOATS, [np.float16], 2e-3),
    "bfloat16": scalars([*ANY, "subtract", "divide", "sqrt"], [bfloat16], 0),
    "casts": (casts, to_cast, 0),
    "reductions": (reductions, to_reduce, 1e-4),
    "scatters": (scatters, lambda rng: [*normal((300, 3))(rng), rng.integers(-7, 7, 300)], 0),
    "stencils": (with_gradients(stencils), normal((68, 64), (64, 68)), 1e-4),
    "products": (with_gradients(products), normal((16, 24), (24, 12), (3, 3, 10, 12), 12, dtype=float), 1e-4),
    "images": (with_gradients(images), normal((2, 4, 8, 9), (4, 2, 3, 3), (2, 2, 7)), 1e-3),
    "attention": (with_gradients(attention), normal(*_HEADS), 1e-3),
    "attention in float16": (with_gradients(attention), normal(*_HEADS, dtype=np.float16), 3e-2),
    "libraries": (libraries, lambda rng: [*normal((6, 6), dtype=float)(rng), rng.random((6, 6)) + 1j], 1e-12),
}
WITH_LIBRARIES = "images", "attention in float16", "libraries"
