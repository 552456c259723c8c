"""Layers and losses, with PyTorch's names, defaults and weight layouts."""

from tensorlite.nn import functional
from tensorlite.nn.layers import Linear, ReLU, Sequential
from tensorlite.nn.module import Module, Parameter

__all__ = ["Linear", "Module", "Parameter", "ReLU", "Sequential", "functional"]
