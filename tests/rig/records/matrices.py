"""Records for `numpy.linalg`."""

import numpy as np

from tests.rig.case import Case, Input, floats, ints

COUNTED = "it needs the length as a number"
RESIZED = "repeating the elements to fill a larger matrix makes it singular"


def general(*shape, kind=float):
    """Matrices whose singular values lie between 0.7 and 2, well apart, so that finite differences are accurate."""

    def draw(rng, shape):
        noise = rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind is complex else 0)
        u, s, vh = np.linalg.svd(noise, full_matrices=False)
        return (u * (np.linspace(1.9, 0.7, s.shape[-1]) + rng.uniform(0, 0.1, s.shape))[..., None, :]) @ vh

    return Input(shape, draw)


def definite(*shape, kind=float):
    """Matrices whose lower triangles stand for positive definite ones, as do the upper, though for others."""

    def draw(rng, shape):
        return np.diag(np.arange(2.0, shape[-1] + 2)) + 0.2 * general(*shape, kind=kind).draw(rng, shape)

    return Input(shape, draw)


def hermitian(a):
    return (a + a.conj().mT) / 2


def case(name, *inputs, call=None, ulps=16, fixed_sizes=RESIZED, **options):
    """A record whose call gets the module `linalg` of NumPy or of ours."""
    call = call or (lambda la, *arrays: getattr(la, name)(*arrays))
    return Case(
        f"linalg.{name}",
        *inputs,
        call=lambda xp, *arrays: call(xp.linalg, *arrays),
        ulps=ulps,
        fixed_sizes=fixed_sizes,
        **options,
    )


def null_projector(la, a):
    rest = la.svd(a).U[..., 1:]
    return rest @ rest.conj().mT


SOLVES = [
    case("solve", general(2, 2), floats(3, 2, 1), fixed_sizes=None),
    case("solve", general(2, 2, 2, kind=complex), floats(2)),
    case("inv", general(3, 2, 2), fixed_sizes=None),
    case("inv", general(2, 2, kind=complex)),
    case("tensorsolve", general(2, 2), floats(1, 2), call=lambda la, a, b: la.tensorsolve(a[:, None], b, (0,))),
    case("tensorinv", general(2, 2), call=lambda la, a: la.tensorinv(a[:, None])),
    case("pinv", general(2, 3, 2)),
    case("pinv", general(2, 3, kind=complex)),
    case("pinv", general(3, 3), call=lambda la, a: la.pinv(a, rtol=0.5), ulps=64),
    case("pinv", definite(2, 2), call=lambda la, a: la.pinv(a, hermitian=True), in_numpy=False),
    case("lstsq", general(3, 2), floats(3), ulps=64),
    case("lstsq", general(2, 3, kind=complex), floats(2, 2), ulps=64),
    case("matrix_rank", ints(2, 3, 2, low=0, high=2)),
]

FACTORIZATIONS = [
    case("det", general(3, 2, 2), fixed_sizes=None),
    case("det", general(3, 3, kind=complex)),
    case("slogdet", general(3, 2, 2), fixed_sizes=None),
    case("slogdet", general(2, 2, kind=complex)),
    case("cholesky", definite(3, 2, 2), call=lambda la, a: la.cholesky(hermitian(a)), fixed_sizes=None),
    case("cholesky", definite(3, 3, kind=complex), call=lambda la, a: la.cholesky(a, upper=True)),
    case("qr", general(2, 3, 2)),
    case("qr", general(2, 3, kind=complex)),
    case("qr", general(3, 2), call=lambda la, a: (la.qr(a, "complete"), la.qr(a, "r"))),
    case("eigh", definite(3, 2, 2), call=lambda la, a: la.eigh(hermitian(a)), fixed_sizes=None),
    case("eigh", general(3, 3, kind=complex), ulps=64),
    case("eigh", general(2, 2, kind=complex), call=lambda la, a: la.eigh(a, "U")),
    case("eigvalsh", general(2, 2, 2, kind=complex)),
    case("eig", definite(3, 3, kind=complex)),
    case("eig", definite(2, 2), eager_only="its dtype depends on the values"),
    case("eigvals", definite(2, 2, 2, kind=complex)),
    case("svd", general(2, 3, 2)),
    case("svd", general(3, 2, kind=complex), call=lambda la, a: la.svd(a, full_matrices=False)),
    case("svd", general(2, 3, kind=complex), call=lambda la, a: la.svd(a, full_matrices=False)),
    case("svd", general(3, 1), call=null_projector),
    case("svd", general(2, 2), call=lambda la, a: la.svd(a, hermitian=True), eager_only="it sorts"),
    case("svdvals", general(3, 2, kind=complex)),
]

NORMS = [
    case(
        "norm", general(3, 2, kind=complex), call=lambda la, x: (la.norm(x), la.norm(x, 3, 0, True)), fixed_sizes=None
    ),
    case("norm", floats(3), call=lambda la, x: [la.norm(x, p) for p in (None, 0, 1, -1, np.inf, -np.inf)]),
    case("norm", general(2, 3), call=lambda la, x: [la.norm(x, p) for p in ("fro", "nuc", 2, -2, 1, -np.inf)]),
    case("vector_norm", floats(2, 3, 2), call=lambda la, x: la.vector_norm(x, axis=(0, 2), ord=3), fixed_sizes=None),
    case("matrix_norm", floats(3, 2, 2), fixed_sizes=None),
    case("cond", general(2, 2), call=lambda la, x: [la.cond(x, p) for p in (None, -2, "fro")]),
]

PRODUCTS = [
    case("matrix_power", general(2, 2), call=lambda la, a: [la.matrix_power(a, n) for n in (0, 1, 5, -2)]),
    case("multi_dot", floats(3), floats(3, 2), floats(2, 2), call=lambda la, *chain: la.multi_dot(chain)),
    case("cross", floats(2, 3), floats(3), fixed_sizes=COUNTED),
    case("vecdot", general(2, 3, kind=complex), floats(3), fixed_sizes=None),
    case("outer", floats(3), floats(2), fixed_sizes=None),
    case("matmul", floats(2, 3), floats(3), fixed_sizes=None),
    case("tensordot", floats(2, 3), floats(2, 3), fixed_sizes=None),
    *(case(name, floats(3, 2, 2), fixed_sizes=None) for name in ("matrix_transpose", "diagonal", "trace")),
]

CASES = [*SOLVES, *FACTORIZATIONS, *NORMS, *PRODUCTS]
