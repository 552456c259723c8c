"""Records for `numpy.polynomial`. The functions of all bases share their code, so one basis stands for the grids."""

from tests.rig.case import Case, floats

BASES = {
    "polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag", "hermite": "herm",
    "hermite_e": "herme",
}  # fmt: skip


def inside(*shape):
    return floats(*shape, low=-1, high=1)


def each_basis(suffix, *arguments):
    def call(xp, *arrays):
        return [getattr(getattr(xp.polynomial, name), BASES[name] + suffix)(*arrays, *arguments) for name in BASES]

    return call


def several_variables(xp, x, c):
    basis, y = xp.polynomial.legendre, x[::-1] / 2
    return basis.legval2d(x, y, c[0]), basis.legval3d(x, y, x, c), basis.leggrid2d(x, y, c), basis.leggrid3d(x, y, x, c)


CASES = [
    Case("polynomial.val", inside(3), inside(4, 2), call=each_basis("val"), ulps=16, dispatches=False),
    Case("polynomial.vander", floats(3), call=each_basis("vander", 3), ulps=16, dispatches=False),
    Case("polynomial.grid", floats(2), floats(2, 2, 2), call=several_variables, ulps=16, dispatches=False),
]
