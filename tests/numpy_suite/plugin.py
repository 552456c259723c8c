"""The pytest plugin that loads NumPy's test modules, and marks the tests of what tensorlite leaves out.

`left_out/MODULE.txt` has a line `PATTERN: reason` for such tests, where the pattern is a glob for `Class::test[id]`.
The lines of `all.txt` hold for every module. A test that ends in one of the `REFUSALS` needs no line.
"""

from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

import pytest

from tests.numpy_suite import names
from tests.rig.ways import by_primitives

REFUSALS = (
    names.REFUSED_DTYPE,
    "cannot hold a masked array's mask",
    "no attribute '__array_interface__'",
    "no attribute '__array_struct__'",
    "unexpected keyword argument 'buffer'",
    "a bytes-like object is required, not 'Tensor'",
)


class PointedModule(pytest.Module):
    def _getobj(self):
        return names.load(self.path)


def pytest_addoption(parser):
    parser.addoption("--composed", action="store_true", help="use the primitives throughout, as under a gradient")


def pytest_configure(config):
    if config.getoption("composed"):
        by_primitives().start()


def pytest_pycollect_makemodule(module_path, parent):
    return PointedModule.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with names.tolerating_dtypes():
        return (yield)


@cache
def listed(module):
    listing = Path(__file__).parent / "left_out" / f"{module}.txt"
    return listing.read_text().splitlines() if listing.exists() else []


def pytest_itemcollected(item):
    for line in listed("all") + listed(item.path.stem):
        pattern, _, reason = line.partition(": ")
        if fnmatchcase(item.nodeid.partition("::")[2], pattern.replace("[", "[[]")):
            item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except (TypeError, AttributeError) as error:
        if any(text in str(error) for text in REFUSALS):
            pytest.xfail(str(error))
        raise


def pytest_terminal_summary(terminalreporter):
    if names.BORROWED:
        terminalreporter.write_line(f"NumPy's own stood in for: {', '.join(sorted(names.BORROWED))}")
