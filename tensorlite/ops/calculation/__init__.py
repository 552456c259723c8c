"""NumPy's less common functions that calculate: statistics, sorting, calculus and polynomials."""

from tensorlite.ops.calculation import (
    calculus,
    elementwise,
    emath,
    histograms,
    nans,
    polynomials,
    quantiles,
    sorting,
    statistics,
    windows,
)

_PARTS = (calculus, elementwise, histograms, nans, polynomials, quantiles, sorting, statistics, windows)
_FUNCTIONS = {name: getattr(part, name) for part in _PARTS for name in part.__all__}
globals().update(_FUNCTIONS)

__all__ = ["emath", *_FUNCTIONS]
