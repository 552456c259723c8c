"""The coverage page is current, and accounts for all of NumPy."""

import numpy as np
import pytest

import tensorlite as tl
from tests.rig import coverage


@pytest.mark.skipif(coverage.VERSIONS not in coverage.PAGE.read_text(), reason="the page describes other versions")
def test_the_page_is_current():
    assert coverage.PAGE.read_text() == coverage.page(), "run `python -m tests.rig.coverage`"


def test_each_of_numpys_names_is_present_or_listed_as_left_out():
    missing = {name for name in coverage.public(np) if not coverage.is_present(name, tl)}
    assert missing == {name for names in coverage.LEFT_OUT.values() for name in names.split()}


@pytest.mark.parametrize("part", ["linalg", "fft", "random", "testing"])
def test_a_submodule_has_all_of_numpys_names(part):
    assert [name for name in getattr(np, part).__all__ if not hasattr(getattr(tl, part), name)] == []
