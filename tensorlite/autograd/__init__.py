"""Backward and batching. Both work through primitives' rules, and know neither devices nor the compiler."""

from importlib import import_module
from typing import Any

__all__ = ["grad"]
__dir__ = __all__.copy


def __getattr__(name: str) -> Any:
    """Show `tl.autograd.grad` here, though it takes Tensors and so is defined among the transforms."""
    if name != "grad":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, import_module("tensorlite.transforms.autodiff.autograd_grad").grad)
