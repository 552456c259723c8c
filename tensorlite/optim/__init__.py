"""Optimizers, with PyTorch's names, defaults and update rules."""

from tensorlite.optim.optimizer import Optimizer
from tensorlite.optim.rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer"]
