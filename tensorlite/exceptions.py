"""The exceptions and warnings that Tensors raise: NumPy's own, and those of tracing."""

from numpy.exceptions import (
    AxisError,
    ComplexWarning,
    DTypePromotionError,
    RankWarning,
    TooHardError,
    VisibleDeprecationWarning,
)

from tensorlite.core.errors import EagerFallbackWarning, TraceError

__all__ = [
    "AxisError", "ComplexWarning", "DTypePromotionError", "EagerFallbackWarning", "RankWarning", "TooHardError",
    "TraceError", "VisibleDeprecationWarning",
]  # fmt: skip
