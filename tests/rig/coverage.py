"""Writes docs/coverage.md from the public names and the records: `python -m tests.rig.coverage`.

A function is listed as differentiating if a record, run on Tensors that need gradients, got one through it.
"""

import contextlib
import functools
import importlib
import inspect
import textwrap
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import scipy

import tensorlite as tl
from tests.rig.oracles import leaves
from tests.rig.records import CASES

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"

LEFT_OUT = {
    "Strings and bytes: a Tensor holds numbers": "bytes_ char character flexible str_ strings",
    "Dates: likewise": "busday_count busday_offset busdaycalendar datetime64 datetime_as_string datetime_data "
    "is_busday isnat timedelta64",
    "Python objects: likewise": "frompyfunc object_",
    "Records: keep one Tensor for each field": "fromregex rec recarray record void",
    "`matrix`, which NumPy itself advises against: use `@`": "asmatrix bmat matrix",
    "Masked arrays: use `where=`, a boolean index or the `nan` functions": "ma",
    "Raw memory and iterators over it, through which no gradient can be followed": "ctypeslib memmap nested_iters",
    "The type of NumPy's ufuncs: ours are functions with the same methods": "ufunc",
    "Tools for NumPy's own installation": "core f2py get_include info show_config show_runtime test typing",
}

UNLIKE = """\
These sides of an ndarray are left out too:

- Subclasses of `ndarray`, and dispatch from `tl` functions to a third kind of array.
- NumPy's scalar types. `tl.float64` names a dtype, but results are 0-d Tensors and no instances of it.
- The layout of bytes: other byte orders, unaligned memory, the buffer protocol and `__array_interface__`.
- Spellings that NumPy deprecates give no warning, and some malformed arguments that it refuses are accepted.
- `tl.array` and the ufuncs are Python functions. As a class attribute, one needs `staticmethod`.
"""

VERSIONS = "NumPy {}.{}".format(*np.__version__.split(".")) + " and SciPy {}.{}".format(*scipy.__version__.split("."))

INTRODUCTION = f"""\
# Coverage

Which names of {VERSIONS} tensorlite has. `python -m tests.rig.coverage` writes this page.

- **Differentiates**: the tests compare its first and second derivatives with finite differences.
- **No gradient**: it makes an array from nothing, returns integers or booleans, or describes its argument.

A NumPy function that is left out still runs as `np.f(t)`, and a SciPy name that is not listed runs in SciPy. Both
raise where a gradient would be lost. `tl.random` and `tl.testing` have all of NumPy's names; see [Arrays](arrays.md).
`tl.top_k` and `tl.minmax`, which NumPy 2.6 has, differentiate too, whichever NumPy is installed.

Each basis of `tl.polynomial` differentiates its `val`, `val2d`, `val3d`, `grid2d`, `grid3d` and `vander`, such as
`tl.polynomial.chebyshev.chebval`. Its other functions and its classes are NumPy's, and raise likewise.
"""


def namespaces():
    """Yield each namespace's title, the namespace, and its names."""
    for title, ours, theirs in ("numpy", tl, np), ("numpy.linalg", tl.linalg, np.linalg), ("numpy.fft", tl.fft, np.fft):
        yield title, ours, [name for name in public(theirs) if is_present(name, ours)]
    for part in ("special", "linalg", "signal", "stats"):
        ours, theirs = getattr(tl.scipy, part), importlib.import_module(f"scipy.{part}")
        yield f"scipy.{part}", ours, [name for name in public(theirs) if is_defined(name, ours, theirs)]


def is_present(name, ours):
    return hasattr(ours, name) and name != "core"  # We have a package of that name, but it is not NumPy's.


def is_defined(name, ours, theirs):
    """Say whether one of SciPy's names has a definition of ours, and is not just forwarded."""
    thing = vars(ours).get(name)
    return (
        thing is not None
        and not inspect.ismodule(thing)
        and inspect.unwrap(thing) is not inspect.unwrap(getattr(theirs, name))
    )


def public(module):
    return sorted({name for name in module.__all__ if not name.startswith("_")}, key=lambda name: (name.lower(), name))


def is_function(thing):
    return callable(thing) and not inspect.isclass(thing)


def differentiating():
    """Return the ids of the functions through which some record gets a gradient."""
    found = set()

    def needs_gradient(result):
        return any(getattr(part, "requires_grad", False) is True for part in leaves(result))

    def watched(function):
        @functools.wraps(function)
        def call(*args, **kwargs):
            result = function(*args, **kwargs)
            if needs_gradient(args[:1] if result is None else result):
                found.add(id(function))
            return result

        return call

    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for _, namespace, names in namespaces():
            for name in names:
                if inspect.isfunction(function := getattr(namespace, name)):
                    stack.enter_context(mock.patch.object(namespace, name, watched(function)))
        for case in CASES:
            inputs = [tl.tensor(array, requires_grad=array.dtype.kind in "fc") for array in case.arrays()]
            if needs_gradient(case.call(tl, *inputs)) and case.name.startswith("scipy.stats."):
                found.add(id(getattr(tl.scipy.stats, case.name.split(".")[2])))  # A distribution is not a function.
    return found


def listed(names):
    return " ".join(f"`{name}`" for name in names)


def page():
    found, parts = differentiating(), [INTRODUCTION]
    for title, namespace, names in namespaces():
        groups = {"Differentiates": [], "No gradient": [], "Types, constants and other objects": []}
        for name in names:
            thing = getattr(namespace, name)
            groups[list(groups)[0 if id(thing) in found else 1 if is_function(thing) else 2]].append(name)
        parts.append(f"## `{title}`\n")
        parts += [
            textwrap.fill(f"**{key}** ({len(each)}): {listed(each)}", 120) + "\n"
            for key, each in groups.items()
            if each
        ]
    rows = [f"| {reason} | {listed(names.split())} |" for reason, names in LEFT_OUT.items()]
    return "\n".join([*parts, "## Left out\n", "| What, and why | Names |", "|---|---|", *rows, "", UNLIKE])


if __name__ == "__main__":
    PAGE.write_text(page())
