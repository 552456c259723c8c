"""The formulas of the univariate distributions: log-density, distribution function and survival function."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.elementwise import arctan2, exp, expm1, floor, log, log1p
from tensorlite.ops.selection import where
from tensorlite.scipy.special import (
    betainc,
    betaln,
    expit,
    gammainc,
    gammaincc,
    gammaln,
    log_expit,
    log_ndtr,
    ndtr,
    ndtri,
    stdtr,
    xlog1py,
    xlogy,
)
from tensorlite.scipy.stats.distribution import Continuous, Discrete, Formula, as_float64

__all__ = [
    "bernoulli", "beta", "binom", "cauchy", "chi2", "expon", "gamma", "geom", "gumbel_r", "invgamma", "laplace",
    "logistic", "lognorm", "nbinom", "norm", "pareto", "poisson", "t", "uniform", "weibull_min",
]  # fmt: skip


def _mirrored(formula: Formula | None) -> Any:
    return formula and (lambda z, *shapes: formula(-z, *shapes))


def _symmetric(
    name: str,
    shapes: str,
    log_density: Formula,
    cumulative: Formula,
    log_cumulative: Formula | None = None,
    kind: Callable[..., Any] = Continuous,
) -> Any:
    return kind(
        name,
        shapes,
        log_density,
        cumulative,
        _mirrored(cumulative),
        log_cumulative=log_cumulative,
        log_survival=_mirrored(log_cumulative),
    )


def _from_log_survival(
    kind: Callable[..., Any], name: str, shapes: str, log_density: Formula, log_survival: Formula, **options: Any
) -> Any:
    cumulative, survival = lambda *at: -expm1(log_survival(*at)), lambda *at: exp(log_survival(*at))
    return kind(name, shapes, log_density, cumulative, survival, log_survival=log_survival, **options)


def _log_normal(z: Tensor) -> Tensor:
    return -0.5 * z * z - 0.5 * math.log(math.tau)


def _log_gamma(z: Tensor, a: Tensor) -> Tensor:
    return xlogy(a - 1, z) - z - gammaln(a)


def _laplace_cdf(z: Tensor) -> Tensor:
    tail = 0.5 * exp(where(z > 0, -z, z))  # Unlike `abs`, this has a slope at 0.
    return where(z > 0, 1 - tail, tail)


def _vanishing_at_zero(formula: Formula) -> Formula:
    return lambda z, *shapes: where(z == 0, -math.inf, formula(where(z == 0, 1, z), *shapes))


class _Normal(Continuous):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    def ppf(self, q: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Tensor:
        """Return the point up to which the probability is `q`."""
        q, loc, scale = as_float64(q, loc, scale)
        return where(scale > 0, loc + scale * ndtri(q), math.nan)[()]


norm = _symmetric("norm", "", _log_normal, ndtr, log_ndtr, _Normal)
t = _symmetric(
    "t",
    "df",
    lambda z, df: -0.5 * (df + 1) * log1p(z * z / df) - 0.5 * log(df) - betaln(0.5 * df, 0.5),
    lambda z, df: stdtr(df, z),
)
cauchy = _symmetric("cauchy", "", lambda z: -log1p(z * z) - math.log(math.pi), lambda z: arctan2(1, -z) / math.pi)
laplace = _symmetric("laplace", "", lambda z: -abs(z) - math.log(2), _laplace_cdf)
logistic = _symmetric("logistic", "", lambda z: log_expit(z) + log_expit(-z), expit, log_expit)
gumbel_r = Continuous(
    "gumbel_r",
    "",
    lambda z: -z - exp(-z),
    lambda z: exp(-exp(-z)),
    lambda z: -expm1(-exp(-z)),
    log_cumulative=lambda z: -exp(-z),
)
uniform = Continuous("uniform", "", lambda z: 0 * z, lambda z: z, lambda z: 1 - z, low=0, high=1)
beta = Continuous(
    "beta",
    "a b",
    lambda z, a, b: xlogy(a - 1, z) + xlog1py(b - 1, -z) - betaln(a, b),
    lambda z, a, b: betainc(a, b, z),
    lambda z, a, b: betainc(b, a, 1 - z),
    low=0,
    high=1,
)
gamma = Continuous("gamma", "a", _log_gamma, lambda z, a: gammainc(a, z), lambda z, a: gammaincc(a, z), low=0)
chi2 = Continuous(
    "chi2",
    "df",
    lambda z, df: _log_gamma(z / 2, df / 2) - math.log(2),
    lambda z, df: gammainc(df / 2, z / 2),
    lambda z, df: gammaincc(df / 2, z / 2),
    low=0,
)
invgamma = Continuous(
    "invgamma",
    "a",
    _vanishing_at_zero(lambda z, a: -(a + 1) * log(z) - 1 / z - gammaln(a)),
    lambda z, a: gammaincc(a, 1 / z),
    lambda z, a: gammainc(a, 1 / z),
    low=0,
)
lognorm = Continuous(
    "lognorm",
    "s",
    _vanishing_at_zero(lambda z, s: _log_normal(log(z) / s) - log(s * z)),
    lambda z, s: ndtr(log(z) / s),
    lambda z, s: ndtr(-log(z) / s),
    low=0,
    log_cumulative=lambda z, s: log_ndtr(log(z) / s),
    log_survival=lambda z, s: log_ndtr(-log(z) / s),
)
expon = _from_log_survival(Continuous, "expon", "", lambda z: -z, lambda z: -z, low=0)
weibull_min = _from_log_survival(
    Continuous, "weibull_min", "c", lambda z, c: log(c) + xlogy(c - 1, z) - z**c, lambda z, c: -(z**c), low=0
)
pareto = _from_log_survival(
    Continuous, "pareto", "b", lambda z, b: log(b) - (b + 1) * log(z), lambda z, b: -b * log(z), low=1
)


def _is_probability(p: Tensor) -> Tensor:
    return (p >= 0) & (p <= 1)


def _log_binomial(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    n = floor(n)
    return xlogy(k, p) + xlog1py(n - k, -p) - log1p(n) - betaln(k + 1, n - k + 1)


def _failures(k: Tensor, n: Tensor) -> Tensor:
    """Return `n - k`, or a harmless number where there are no trials, and so no point below the last."""
    return where(n > k, floor(n) - k, 1)


poisson = Discrete(
    "poisson",
    "mu",
    lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
    lambda k, mu: gammaincc(k + 1, mu),
    lambda k, mu: gammainc(k + 1, mu),
    low=0,
    allows=lambda mu: mu >= 0,
)
bernoulli = Discrete(
    "bernoulli",
    "p",
    lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p),
    lambda k, p: 1 - p,
    lambda k, p: p,
    low=0,
    high=1,
    allows=_is_probability,
)
binom = Discrete(
    "binom",
    "n p",
    _log_binomial,
    lambda k, n, p: betainc(_failures(k, n), k + 1, 1 - p),
    lambda k, n, p: betainc(k + 1, _failures(k, n), p),
    low=0,
    high=lambda n, p: n,
    allows=lambda n, p: (n >= 0) & (n == floor(n)) & _is_probability(p),
)
nbinom = Discrete(
    "nbinom",
    "n p",
    lambda k, n, p: n * log(p) + xlog1py(k, -p) - log(n + k) - betaln(n, k + 1),
    lambda k, n, p: betainc(n, k + 1, p),
    lambda k, n, p: betainc(k + 1, n, 1 - p),
    low=0,
    allows=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
)
geom = _from_log_survival(
    Discrete,
    "geom",
    "p",
    lambda k, p: xlog1py(k - 1, -p) + log(p),
    lambda k, p: k * log1p(-p),
    low=1,
    allows=lambda p: (p > 0) & (p <= 1),
)
