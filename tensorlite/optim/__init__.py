"""Optimizers, with PyTorch's names, defaults and update rules."""

from tensorlite.optim import lr_scheduler
from tensorlite.optim.lbfgs import LBFGS
from tensorlite.optim.optimizer import Optimizer
from tensorlite.optim.rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["LBFGS", "SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
__dir__ = __all__.copy
