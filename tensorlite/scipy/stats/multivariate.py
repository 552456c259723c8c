"""Distributions of vectors."""

from __future__ import annotations

import math

from tensorlite.core.sizes import same
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.creation import eye, zeros_like
from tensorlite.ops.elementwise import exp, log
from tensorlite.ops.linalg.decompositions import cholesky
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import atleast_1d, diagonal, moveaxis, squeeze
from tensorlite.scipy.linalg import solve_triangular
from tensorlite.scipy.special import gammaln, xlogy
from tensorlite.scipy.stats.distribution import Distribution, Frozen, as_float64

__all__ = ["dirichlet", "multivariate_normal"]


class _MultivariateNormal(Distribution):
    """The normal distribution of vectors, with a `mean` and a covariance matrix `cov`."""

    name = "multivariate_normal"

    def logpdf(
        self,
        x: ArrayLike,
        mean: ArrayLike = None,
        cov: ArrayLike = 1,
        allow_singular: bool = False,
        seed: object = None,
    ) -> Tensor:
        """Return the logarithm of the density at vectors along the last axis. `cov` may be just its diagonal."""
        if allow_singular:
            return self.__getattr__("logpdf")(x, mean, cov, allow_singular)
        x, cov, centre = as_float64(x, cov, 0 if mean is None else mean)
        centre = zeros_like(cov, shape=cov.shape[:1] or 1) if mean is None else atleast_1d(centre)
        size = centre.shape[-1]
        if centre.ndim != 1 or not any(same(cov.shape, (size,) * rank) for rank in range(3)):
            raise ValueError(
                f"multivariate_normal with a mean of shape {centre.shape} cannot take a cov of {cov.shape}"
            )
        factor = cholesky(cov if cov.ndim == 2 else cov * eye(size, device=cov.device))
        gaps = (x[..., None] if x.ndim < 2 and same(size, 1) else x) - centre
        white = solve_triangular(factor, gaps.reshape(-1, size).T, lower=True)
        squares = (white * white).sum(0).reshape(gaps.shape[:-1])
        return squeeze(-0.5 * (squares + size * math.log(math.tau)) - log(diagonal(factor)).sum())[()]

    def pdf(self, x: ArrayLike, *args: ArrayLike, **kwargs: ArrayLike) -> Tensor:
        """Return the density."""
        return exp(self.logpdf(x, *args, **kwargs))

    def __call__(self, mean: ArrayLike = None, cov: ArrayLike = 1, *args: object, **kwargs: object) -> Frozen:
        frozen = Frozen(self, (mean, cov, *args), kwargs)
        vars(frozen).update(mean=mean, cov=cov)
        return frozen


class _Dirichlet(Distribution):
    """The Dirichlet distribution of shares that sum to 1, with concentrations `alpha`."""

    name = "dirichlet"

    def logpdf(self, x: ArrayLike, alpha: ArrayLike) -> Tensor:
        """Return the logarithm of the density at shares along the first axis, or NaN if they are not shares of 1."""
        x, alpha = as_float64(x, alpha)
        if alpha.ndim != 1 or x.ndim == 0 or alpha.shape[0] - x.shape[0] not in (0, 1):
            raise ValueError(
                f"dirichlet needs a share for each alpha, or for all but the last, not {x.shape} for {alpha.shape}"
            )
        x = moveaxis(x, 0, -1)
        count, rest = x.shape[-1], 1 - x.sum(-1)
        total = xlogy(alpha[:count] - 1, x).sum(-1) + gammaln(alpha.sum()) - gammaln(alpha).sum()
        if count < alpha.shape[0]:
            total, whole = total + xlogy(alpha[-1] - 1, rest), rest >= 0
        else:
            whole = abs(rest) <= 1e-6
        return squeeze(where(whole & (x >= 0).all(-1) & (alpha > 0).all(), total, math.nan))[()]

    def pdf(self, x: ArrayLike, alpha: ArrayLike) -> Tensor:
        """Return the density."""
        return exp(self.logpdf(x, alpha))


multivariate_normal, dirichlet = _MultivariateNormal(), _Dirichlet()
