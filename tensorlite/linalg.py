"""`numpy.linalg`, with gradients."""

from numpy.linalg import LinAlgError

from tensorlite.ops.linalg.decompositions import cholesky, det, eig, eigh, eigvals, eigvalsh, qr, slogdet, svd, svdvals
from tensorlite.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from tensorlite.ops.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from tensorlite.ops.linalg.solving import inv, lstsq, matrix_rank, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq",
    "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv",
    "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip
