"""Records for SciPy's special functions and linear algebra. SciPy is the reference where NumPy would be."""

import importlib

import numpy as np

import tensorlite as tl
from tests.rig.case import Case, complexes, floats, positive
from tests.rig.records.matrices import RESIZED, definite, general, hermitian


def theirs(part):
    return importlib.import_module(f"scipy.{part}")


def records_for(part, find, **defaults):
    """Return what makes records whose calls get one module: ours, which `find` names for `jit`, or SciPy's."""

    def case(name, *inputs, call=None, **options):
        call = call or (lambda module, *arrays: getattr(module, name)(*arrays))
        return Case(
            f"scipy.{part}.{name}",
            *inputs,
            call=lambda xp, *arrays: call(find() if xp is tl else theirs(part), *arrays),
            **{**defaults, **options},
        )

    return case


special = records_for("special", lambda: tl.scipy.special, ulps=4)
linalg = records_for("linalg", lambda: tl.scipy.linalg, ulps=16, in_numpy=False, fixed_sizes=RESIZED)


def fractions(*shape):
    return floats(*shape, low=0.1, high=0.9)


def with_parameters(name, *parameters, make=positive):
    return special(name, make(3), call=lambda module, x: getattr(module, name)(*parameters, x))


SPECIAL = [
    *(special(name, floats(3)) for name in "erf erfc ndtr log_ndtr expit log_expit expm1 gammasgn".split()),
    *(special(name, floats(3)) for name in "j0 j1 i0 i1 i0e i1e".split()),
    *(special(name, fractions(3)) for name in "erfcx erfi erfinv erfcinv ndtri logit entr log1p".split()),
    *(special(name, positive(3)) for name in "gamma rgamma gammaln loggamma digamma y0 y1 k0 k1 k0e k1e".split()),
    *(special(name, positive(3), positive(1)) for name in "beta betaln poch xlogy xlog1py rel_entr kl_div".split()),
    special("binom", floats(3, low=2, high=3), fractions(3)),
    special("erf", complexes(3)),
    *(with_parameters(name, 1.5) for name in "jv yv iv kv ive kve gammainc gammaincc stdtr".split()),
    *(with_parameters(name, 1.5, make=complexes) for name in ("jv", "ive")),
    *(with_parameters(name, 1) for name in ("yn", "kn")),
    with_parameters("betainc", 1.5, 2.5, make=fractions),
    special(
        "polygamma", floats(3, low=1.5, high=3), call=lambda sp, x: sp.polygamma(2, x.astype(float)), in_numpy=False
    ),
    special(
        "multigammaln", floats(3, low=2, high=3), call=lambda sp, a: sp.multigammaln(a.astype(float), 3), in_numpy=False
    ),
    special("softmax", floats(3, 2), call=lambda sp, x: (sp.softmax(x), sp.log_softmax(x, 0)), dispatches=False),
    special("logsumexp", floats(3, 2), call=lambda sp, a: (sp.logsumexp(a), sp.logsumexp(a, 1)), in_numpy=False),
    special(
        "logsumexp",
        floats(3, 2),
        positive(2),
        call=lambda sp, a, b: sp.logsumexp(a, 0, -b, True, True),
        in_numpy=False,
    ),
]

LINALG = [
    linalg("solve", general(2, 2), floats(2, 1), call=lambda la, a, b: la.solve(a, b, transposed=True)),
    linalg(
        "solve",
        definite(2, 2),
        floats(2),
        call=lambda la, a, b: [la.solve(a, b, assume_a=s) for s in ("pos", "sym", "diagonal")],
    ),
    linalg("inv", general(2, 2)),
    linalg("det", general(2, 2), call=lambda la, a: la.det(a.astype(float))),
    linalg("solve_triangular", definite(3, 3), floats(3), call=lambda la, a, b: la.solve_triangular(a, b, lower=True)),
    linalg(
        "solve_triangular",
        definite(2, 2, kind=complex),
        floats(2, 2, 1),
        call=lambda la, a, b: la.solve_triangular(a, b, "C", False, True),
    ),
    linalg("solve_sylvester", definite(2, 2), definite(1, 1), floats(2, 1)),
    linalg("cholesky", definite(2, 2, kind=complex)),
    linalg(
        "cho_solve",
        definite(2, 2, kind=complex),
        floats(2),
        call=lambda la, a, b: la.cho_solve(la.cho_factor(hermitian(a)), b),
    ),
    linalg("lu_factor", general(2, 2, 2)),
    linalg("lu", general(3, 2, kind=complex), call=lambda la, a: la.lu(a, permute_l=True)),
    linalg("lu", general(2, 3), call=lambda la, a: (la.lu(a), la.lu(a, p_indices=True))),
    linalg(
        "lu_solve", general(3, 3), floats(3), call=lambda la, a, b: [la.lu_solve(la.lu_factor(a), b, t) for t in (0, 1)]
    ),
    linalg("expm", floats(3, 2, 2, low=-0.5, high=0.5), fixed_sizes=None),
    linalg("expm", complexes(2, 2), call=lambda la, a: la.expm(a / 2)),
    linalg("sqrtm", definite(2, 2, kind=complex)),
    linalg("sqrtm", definite(2, 2), eager_only="its dtype depends on the values"),
    linalg("block_diag", floats(3, 2), floats(2), fixed_sizes=None),
    linalg("toeplitz", complexes(3), fixed_sizes=None),
    linalg("toeplitz", floats(2, 2), floats(3), fixed_sizes=None),
]


def cofactors(xp, a):
    return tl.grad(tl.linalg.det)(a) if xp is tl else np.linalg.det(a) * np.linalg.inv(a).T


CASES = [*SPECIAL, *LINALG, Case("linalg.det", general(2, 2), call=cofactors, ulps=16, in_numpy=False)]
