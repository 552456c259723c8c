"""The numeric parts of `numpy.lib`."""

from numpy.lib import NumpyVersion, array_utils

from tensorlite.lib import stride_tricks

__all__ = ["NumpyVersion", "array_utils", "stride_tricks"]
