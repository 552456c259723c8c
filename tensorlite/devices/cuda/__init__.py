"""NVIDIA GPUs: CuPy for single operations, and generated kernels in a CUDA graph for whole programs.

Only this file can be imported without CuPy.
"""

from __future__ import annotations

import ctypes
import importlib.util
import sys
from functools import cache

from tensorlite.core.device import Device

_INSTALL = 'in a clone of tensorlite, pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows CUDA 12'


def _count() -> int:
    """Return the number of GPUs, or raise. CuPy takes a second to import, so that is left until it may find one."""
    if importlib.util.find_spec("cupy") is None:
        raise ImportError(f"the device 'cuda' needs CuPy: {_INSTALL}")
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise RuntimeError(
            "the device 'cuda' needs NVIDIA's driver: install it, or start the container with --gpus all, "
            "so that nvidia-smi lists a GPU"
        ) from error
    try:
        import cupy

        return int(cupy.cuda.runtime.getDeviceCount())
    except ImportError as error:
        raise ImportError(f"CuPy is installed but does not load: {_INSTALL}") from error
    except RuntimeError as error:
        raise RuntimeError(
            f"CUDA finds no GPU that it can use ({error}): check nvidia-smi and CUDA_VISIBLE_DEVICES, "
            "and update the driver or install the cuda12 extra if it is too old"
        ) from error


@cache
def require() -> list[Device]:
    """Return the GPUs, or raise an error that says how to get one."""
    count = _count()
    from tensorlite.devices.cuda.gpu import GPU, SwitchingGPU

    return [(GPU if count == 1 else SwitchingGPU)(number) for number in range(count)]


def devices() -> list[Device]:
    try:
        return require()
    except (ImportError, RuntimeError):
        return []
