"""Layers and losses, with PyTorch's names, defaults and weight layouts."""

from tensorlite.nn import functional, init, utils
from tensorlite.nn.containers import ModuleDict, ModuleList, Sequential
from tensorlite.nn.layers import Linear, ReLU
from tensorlite.nn.module import Module, Parameter

__all__ = [
    "Linear",
    "Module",
    "ModuleDict",
    "ModuleList",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
    "init",
    "utils",
]
