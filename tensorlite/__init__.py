"""NumPy that differentiates."""

import os as _os
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from numpy import bool, bool_, complex64, complex128, complexfloating, double, dtype, e, errstate, euler_gamma, finfo
from numpy import float16, float32, float64, floating, get_printoptions, iinfo, inexact, inf, int8, int16, int32, int64
from numpy import int_, integer, intp, issubdtype, nan, newaxis, number, pi, printoptions, set_printoptions, single
from numpy import uint8, uint16, uint32, uint64

from tensorlite.core.device import device, list_devices
from tensorlite.core.errors import EagerFallbackWarning, TraceError
from tensorlite.core.modes import no_grad
from tensorlite.core.scopes import name_scope
from tensorlite.handle import torch_hints as _torch_hints
from tensorlite.handle.tensor import Tensor
from tensorlite.ops import fallback as _fallback
from tensorlite.ops.conversion import *
from tensorlite.ops.creation import *
from tensorlite.ops.elementwise import *
from tensorlite.ops.joining import *
from tensorlite.ops.logic import *
from tensorlite.ops.products import *
from tensorlite.ops.random import get_rng_state, manual_seed, set_rng_state
from tensorlite.ops.reductions import *
from tensorlite.ops.rounding import *
from tensorlite.ops.selection import *
from tensorlite.ops.shapes import *
from tensorlite.ops.tiling import *

if _TYPE_CHECKING:
    from ml_dtypes import bfloat16
    from tensorlite import autograd, data, distributed, exceptions, fft, lib, linalg, nn, optim, polynomial, random
    from tensorlite import scipy, summary, testing, tpu
    from tensorlite.nn.precision import autocast
    from tensorlite.serialization import load, save
    from tensorlite.ops.uncommon import *
    from tensorlite.profiling import profile
    from tensorlite.transforms.static.graph import Graph, capture, placeholder
    from tensorlite.transforms.autodiff.custom_vjp import custom_vjp
    from tensorlite.transforms.autodiff.anomaly import detect_anomaly
    from tensorlite.transforms.autodiff.gradcheck import gradcheck
    from tensorlite.transforms.custom_primitive import Primitive, register_kernel
    from tensorlite.transforms.autodiff.checkpoint import checkpoint
    from tensorlite.transforms.scan.api import scan
    from tensorlite.transforms.autodiff.grad import grad, hvp, jvp, value_and_grad, vjp
    from tensorlite.transforms.autodiff.jacobians import hessian, jacobian
    from tensorlite.transforms.jit.cache import jit
    from tensorlite.transforms.vmap.api import vmap

__version__ = "0.1.0"

ndarray = Tensor

# These load at first use, which keeps `import tensorlite` close to `import numpy`.
_LAZY = {
    "nn": "tensorlite.nn",
    "optim": "tensorlite.optim",
    "distributed": "tensorlite.distributed",
    **{
        name: f"tensorlite.{name}"
        for name in "data exceptions fft lib linalg polynomial random scipy summary testing tpu".split()
    },
    **dict.fromkeys(["save", "load"], "tensorlite.serialization"),
    "autocast": "tensorlite.nn.precision",
    "bfloat16": "ml_dtypes",
    "jit": "tensorlite.transforms.jit.cache",
    "vmap": "tensorlite.transforms.vmap.api",
    **dict.fromkeys(["Graph", "capture", "placeholder"], "tensorlite.transforms.static.graph"),
    **dict.fromkeys(["grad", "value_and_grad", "vjp", "jvp", "hvp"], "tensorlite.transforms.autodiff.grad"),
    "profile": "tensorlite.profiling",
    "scan": "tensorlite.transforms.scan.api",
    "checkpoint": "tensorlite.transforms.autodiff.checkpoint",
    "custom_vjp": "tensorlite.transforms.autodiff.custom_vjp",
    **dict.fromkeys(["Primitive", "register_kernel"], "tensorlite.transforms.custom_primitive"),
    "detect_anomaly": "tensorlite.transforms.autodiff.anomaly",
    "gradcheck": "tensorlite.transforms.autodiff.gradcheck",
    **dict.fromkeys(["jacobian", "hessian"], "tensorlite.transforms.autodiff.jacobians"),
}
_INTERNAL = {*"compiler core devices graph handle ops primitives profiling serialization transforms".split()}


def __dir__() -> list[str]:
    _load_the_rest()
    return [*{*globals(), *_LAZY} - _INTERNAL]


def _load_the_rest() -> None:
    """Define the NumPy names that are not everyday ones."""
    names = vars(_import_module("tensorlite.ops.uncommon"))
    globals().update({name: names[name] for name in names if not name.startswith("_") or name.startswith("__array_")})


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return [name for name in __dir__() if not name.startswith("_")]
    if name in _LAZY:
        module = _import_module(_LAZY[name])
        return globals().setdefault(name, getattr(module, name, module))
    if not name.startswith("_") or name.startswith("__array_"):
        _load_the_rest()
        if name in globals():
            return globals()[name]
    raise AttributeError(f"module 'tensorlite' has no attribute {name!r}{_torch_hints.hint_for_function(name)}")


if "PMI_SIZE" in _os.environ:  # MPICH's mpiexec has started this process.
    _import_module("tensorlite.distributed.process").prepare()
