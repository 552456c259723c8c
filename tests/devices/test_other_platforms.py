"""The generated code compiles for other platforms, and asks them only for what their C libraries export."""

import os
import platform
import re
import sys
import types
import weakref
from pathlib import Path
from unittest import mock

import llvmlite.binding as binding
import numpy as np
import pytest

import tensorlite as tl
from tensorlite.devices.cpu import llvm, runtime
from tensorlite.nn import functional as F
from tensorlite.primitives.pointwise import UFUNCS

MATH = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp2 expm1 log2 log10 log1p pow cbrt erfc"
MATH += " fmod fma floor ceil trunc rint"  # The last five are for processors without those instructions.
EVERYWHERE = {name + suffix for name in MATH.split() for suffix in ("", "f")} | {"hypot", "memcpy", "memmove", "memset"}
POSIX = {"sched_yield"}

PLATFORMS = {
    "aarch64-unknown-linux-gnu": ("generic", llvm.Target(16, 32), "aarch64", POSIX),
    "arm64-apple-darwin": ("apple-m1", llvm.Target(16, 32), "arm64", POSIX | {"bzero"}),
    "x86_64-pc-windows-msvc": ("skylake-avx512", llvm.Target(64, 32), "AMD64", {"SwitchToThread"}),
    "x86_64-unknown-linux-gnu": ("x86-64", llvm.Target(16, 16), "x86_64", POSIX),
}


def everything(x, y, images, weight, labels):
    """Use every scalar operation and every template, with stack frames of many pages."""
    results = []
    for z in (x[0, :3], y[0, :3], labels[:3], labels[:3].astype(np.uint8)):
        for ufunc in UFUNCS:
            if f"{z.dtype.char * ufunc.nin}->" in " ".join(ufunc.types):
                results.append(getattr(tl, ufunc.__name__)(*[z] * ufunc.nin))
        results += [z.astype(dtype) for dtype in (bool, np.uint64, np.float32)]

    def loss(x, images, weight):
        pooled = F.max_pool2d(F.conv2d(images, weight, padding=1), 2)
        attended = F.scaled_dot_product_attention(*[x[None, :, :16]] * 3, is_causal=True)
        return F.cross_entropy(F.gelu(x @ x.T), labels) + pooled.sum() + attended.sum() + x[labels].sum()

    return results, tl.grad(loss, (0, 1, 2))(x, images, weight), tl.linalg.cholesky(y @ y.T + tl.eye(len(y)))


def sources(target, machine):
    """Return the IR of `everything` and of the runtime, as another platform would write it."""
    rng, found = np.random.default_rng(0), []
    x, images, weight = (rng.random(shape, np.float32) for shape in ((70, 600), (2, 3, 8, 8), (9, 3, 3, 3)))

    class Enough(Exception):
        pass

    def load(source, names):
        found.append(source)
        raise Enough

    compiled = tl.jit(everything, strict=True)
    replaced = {"load": load, "host": lambda: target, "_loaded": weakref.WeakValueDictionary()}
    with mock.patch.multiple(llvm, **replaced), np.errstate(all="ignore"), pytest.raises(Enough):
        compiled(x, rng.random((40, 9)), images, weight, rng.integers(9, size=70))

    text, names = Path(runtime.__file__).read_text(), {}
    system = types.SimpleNamespace(**vars(os) | {"name": "nt" if machine == "AMD64" else "posix"})
    with mock.patch.object(platform, "machine", lambda: machine), mock.patch.dict(sys.modules, os=system):
        exec(text, names)
    return [*found, names["_SOURCE"]]


def undefined(assembly):
    defined = set(
        re.findall(r"^([\w.$]+)(?:@\w+)?:", assembly, re.MULTILINE) + re.findall(r"\.l?comm\s+(\w+)", assembly)
    )
    named = re.findall(r"^\s+(?:callq?|jmp|bl|b|\.globl)\s+\*?([A-Za-z_][\w.$]*)", assembly, re.MULTILINE)
    return set(named + re.findall(r"(\w+)@(?:GOT|PLT)", assembly) + re.findall(r":got:(\w+)", assembly)) - defined


@pytest.mark.parametrize("triple", PLATFORMS)
def test_code_cross_compiles_with_no_unresolved_symbol(triple):
    processor, target, machine_name, extra = PLATFORMS[triple]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = llvm.target_machine(triple, processor, "")
    symbols = set()
    for source in sources(target, machine_name):
        symbols |= undefined(machine.emit_assembly(llvm.prepared(source, machine)))
    symbols = {name.removeprefix("_") if "apple" in triple else name for name in symbols}
    assert {"pow", "sinf"} <= symbols
    assert symbols - EVERYWHERE - extra == set()
