"""Records for SciPy's convolutions and distributions."""

import numpy as np

import tensorlite as tl
from tests.rig.case import complexes, floats, ints, positive
from tests.rig.records.matrices import COUNTED, definite
from tests.rig.records.scientific import fractions, records_for

signal = records_for("signal", lambda: tl.scipy.signal, ulps=16, in_numpy=False, fixed_sizes=COUNTED)
stats = records_for("stats", lambda: tl.scipy.stats, ulps=64, in_numpy=False)

SIGNAL = [
    signal("convolve", floats(3), floats(2)),
    signal("convolve", floats(2, 2), floats(2, 1), call=lambda sg, a, b: sg.convolve(a, b, "same")),
    signal("correlate", complexes(2), floats(3), call=lambda sg, a, b: sg.correlate(b, a, "valid", "fft")),
    signal("fftconvolve", floats(2, 2), floats(1, 2)),
    signal("oaconvolve", floats(3), floats(2)),
    signal("convolve2d", floats(2, 2), floats(2, 2), call=lambda sg, a, b: sg.convolve2d(a, b, "same", "wrap")),
    signal("correlate2d", floats(2, 2), floats(1, 2)),
]


def distribution(name, point, *parameters, fixed=()):
    """Differentiate a density in all its parameters, and the probabilities in all but the `fixed` shapes."""
    discrete = point(np.random.default_rng(0)).dtype.kind == "i"
    density = "logpmf" if discrete else "logpdf"

    def call(module, x, *given):
        family, given = getattr(module, name), [each.astype(float) for each in given]
        x = x.astype(float)
        tails = family(*fixed, *given[len(fixed) :])
        return getattr(family, density)(x, *given), tails.cdf(x), tails.logsf(x)

    return stats(name, point, *parameters, call=call)


def wide():
    return floats(low=1.5, high=2.5)


def shift():
    return floats(low=-0.3, high=0)


STATS = [
    *(distribution(name, floats(3), shift(), wide()) for name in ("norm", "cauchy", "laplace", "logistic", "gumbel_r")),
    *(distribution(name, fractions(3), shift(), wide()) for name in ("uniform", "expon")),
    *(distribution(name, positive(3), wide(), fixed=[2.5]) for name in ("t", "gamma", "chi2")),
    distribution("invgamma", floats(3, low=1.1), wide(), fixed=[2.5]),
    *(distribution(name, floats(3, low=1.1), wide()) for name in ("lognorm", "weibull_min", "pareto")),
    distribution("beta", fractions(3), wide(), wide(), fixed=[2.5, 1.5]),
    distribution("poisson", ints(3, low=0, high=5), wide()),
    distribution("bernoulli", ints(3, low=0, high=1), fractions()),
    distribution("binom", ints(3, low=0, high=4), ints(low=4, high=7), fractions()),
    distribution("nbinom", ints(3, low=0, high=4), wide(), fractions(), fixed=[2.5]),
    distribution("geom", ints(3, low=1, high=4), fractions()),
    stats("norm", fractions(3), call=lambda st, q: st.norm.ppf(q.astype(float), 1, 2)),
    stats(
        "multivariate_normal",
        floats(3, 2),
        floats(2),
        definite(2, 2),
        call=lambda st, x, mean, cov: st.multivariate_normal.logpdf(x, mean, cov.astype(float)),
        fixed_sizes="it drops axes of length 1",
    ),
    stats(
        "dirichlet",
        floats(2, low=0.2, high=0.4),
        positive(3),
        call=lambda st, x, alpha: st.dirichlet(alpha.astype(float)).logpdf(x.astype(float)),
        fixed_sizes=COUNTED,
    ),
]

CASES = [*SIGNAL, *STATS]
