"""Errors that give NumPy's spelling to someone who wrote PyTorch's."""

from __future__ import annotations

import opcode
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import numpy as np

C = TypeVar("C", bound=type)

KEYWORDS = {"dim": "axis", "dims": "axes", "keepdim": "keepdims"}

TENSOR_METHODS = {
    "cpu": "x.to('cpu')", "cuda": "x.to('cuda')", "float": "x.astype(tl.float32)", "double": "x.astype(tl.float64)",
    "long": "x.astype(int)", "clone": "x.copy()", "contiguous": "tl.ascontiguousarray(x), which no operation needs",
    "numel": "x.size", "dim": "x.ndim", "t": "x.T", "permute": "x.transpose(axes)",
    "unsqueeze": "tl.expand_dims(x, axis)", "expand": "tl.broadcast_to(x, shape)", "clamp": "x.clip(low, high)",
    "gather": "tl.take_along_axis(x, indices, axis)", "masked_fill": "tl.where(mask, value, x)",
    "softmax": "tl.nn.functional.softmax(x, axis)", "abs": "abs(x)", "pow": "x ** y", "exp": "tl.exp(x)",
    "log": "tl.log(x)", "sqrt": "tl.sqrt(x)", "norm": "tl.linalg.norm(x)", "zero_": "x.fill(0)",
    "add_": "x += y", "sub_": "x -= y", "mul_": "x *= y", "copy_": "x[...] = y",
}  # fmt: skip
MODULE_METHODS = {"cpu": "model.to('cpu')", "cuda": "model.to('cuda')", "half": "model.to(tl.float16)"}
_FUNCTIONS = {
    "cat": "tl.concatenate", "from_numpy": "tl.asarray", "as_tensor": "tl.asarray", "clamp": "tl.clip",
    "unsqueeze": "tl.expand_dims", "norm": "tl.linalg.norm", "mm": "x @ y", "bmm": "x @ y",
    "is_tensor": "isinstance(x, tl.Tensor)", "float": "tl.float32 or tl.float64", "int": "tl.int32 or tl.int64",
    "randperm": "tl.random.permutation", "compile": "tl.jit", "inference_mode": "tl.no_grad",
    "utils": "tl.data for torch.utils.data", "cuda": "tl.list_devices() to look for a GPU",
    "onnx": "tl.capture(model, example).export(path)",
    **{name: f"tl.random.{name}" for name in ("rand", "randn", "randint")},
    **{name: f"tl.nn.functional.{name}" for name in ("relu", "sigmoid", "softmax", "log_softmax")},
}  # fmt: skip

_LOAD_ATTR = opcode.opmap["LOAD_ATTR"]


def refuse_keywords(function: str, names: Iterable[str]) -> None:
    spellings = [f"{KEYWORDS[name]}= for {name}=" for name in names if name in KEYWORDS]
    raise TypeError(f"{function}() follows NumPy: write {' and '.join(spellings)}")


def hint_for_function(name: str) -> str:
    """Return the end of the error for a name that `tl` lacks."""
    if name in _FUNCTIONS:
        return f"; write {_FUNCTIONS[name]}"
    return f"; np.{name} runs on Tensors that need no gradient" if callable(vars(np).get(name)) else ""


class _Absent:
    """An attribute that is missing, and says what to write. A `__getattr__` would slow down all the others."""

    def __init__(self, name: str, spelling: str) -> None:
        self._name = name
        self.__doc__ = f"That is PyTorch's: write {spelling}"

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__!r} object has no attribute {self._name!r}. {self.__doc__}")


def lacking(spellings: dict[str, str]) -> Callable[[C], C]:
    """Return a decorator that makes a class explain these missing names."""

    def names(self: Any) -> list[str]:
        return [name for name in object.__dir__(self) if name not in spellings or hasattr(self, name)]

    def decorate(kind: C) -> C:
        for name, spelling in spellings.items():
            setattr(kind, name, _Absent(name, spelling))
        kind.__dir__ = names  # type: ignore[method-assign, assignment]
        return kind

    return decorate


def is_being_called() -> bool:
    """Say, from within a property, whether its reader is about to call what it returns.

    An int that explained itself when called would be a subclass, which NumPy promotes as an int64.
    """
    frame = sys._getframe(2)
    instruction, argument = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
    if sys.version_info >= (3, 12):
        return instruction == _LOAD_ATTR and bool(argument & 1)
    return instruction == opcode.opmap["LOAD_METHOD"]
