"""`scipy.stats`, with gradients for the densities and probabilities of the common distributions."""

from tensorlite.scipy.forwarding import forward_to_scipy, names_in_scipy
from tensorlite.scipy.stats.multivariate import *  # noqa: F403
from tensorlite.scipy.stats.univariate import *  # noqa: F403

__getattr__ = forward_to_scipy(__name__)
__dir__ = names_in_scipy(__name__)
