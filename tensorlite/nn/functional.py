"""Layers and losses as functions."""

from tensorlite.ops.neural import cross_entropy, linear, log_softmax, relu, sigmoid, softmax

__all__ = ["cross_entropy", "linear", "log_softmax", "relu", "sigmoid", "softmax"]
