"""The records. Every module here has a list `CASES`, and each of those gets all the tests in `tests/ops`."""

import importlib
import pkgutil

CASES = [
    case for each in pkgutil.iter_modules(__path__) for case in importlib.import_module(f"{__name__}.{each.name}").CASES
]
