"""Usage: python -m tests.numpy_suite MODULE... [pytest options], such as numpy.lib.tests.test_shape_base -x."""

import importlib.util
import os
import sys

import pytest

from tests.numpy_suite import plugin


def located(argument):
    found = argument.startswith("numpy.") and importlib.util.find_spec(argument)
    return found.origin if found else argument


if len(sys.argv) < 2:
    sys.exit(__doc__)
isolated = ["--noconftest", "-c", os.devnull, "-p", "no:cacheprovider", "-W", "ignore::pytest.PytestUnknownMarkWarning"]
sys.exit(pytest.main([*isolated, "-q", "--tb=native", "-m", "not slow", *map(located, sys.argv[1:])], plugins=[plugin]))
