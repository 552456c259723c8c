"""Stand-ins for CuPy, cuBLASLt and cuDNN, written on NumPy, that let the CUDA device's code run with no GPU.

They encode our reading of those libraries' sources and documentation, so they prove nothing about the libraries.
`pytest -p tests.devices.cuda.standins.plugin --device cuda` runs any tests on them.
"""

import importlib
import pkgutil
import sys
from contextlib import contextmanager
from functools import cache

from tensorlite.devices import cuda


@contextmanager
def installed():
    """Return a block in which the libraries' names import the stand-ins."""
    from tests.devices.cuda.standins import arrays, libraries

    modules = {**arrays.MODULES, **libraries.MODULES}
    hidden = {name: sys.modules.pop(name) for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(hidden)


@cache
def gpus():
    """Return two devices on the stand-ins, of which `tl.list_devices` knows nothing."""
    with installed():
        for module in pkgutil.iter_modules(cuda.__path__):
            importlib.import_module(f"{cuda.__name__}.{module.name}")
        return [cuda.gpu.SwitchingGPU(number) for number in range(2)]
