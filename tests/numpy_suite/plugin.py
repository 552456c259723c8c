"""The pytest plugin that loads NumPy's test modules, and marks the tests of what tensorlite leaves out.

`left_out/MODULE.txt` has a line `PATTERN: reason` for such tests, where the pattern is a glob for `Class::test[id]`.
A test that ends in the refusal of a dtype needs no line.
"""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.numpy_suite import names
from tests.rig.ways import by_primitives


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


def pytest_itemcollected(item):
    listing = Path(__file__).parent / "left_out" / f"{item.path.stem}.txt"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        pattern, _, reason = line.partition(": ")
        if fnmatchcase(item.nodeid.partition("::")[2], pattern.replace("[", "[[]")):
            item.add_marker(pytest.mark.xfail(reason=reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except TypeError as error:
        if names.REFUSED_DTYPE in str(error):
            pytest.xfail(str(error))
        raise


def pytest_terminal_summary(terminalreporter):
    if names.BORROWED:
        terminalreporter.write_line(f"NumPy's own stood in for: {', '.join(sorted(names.BORROWED))}")
