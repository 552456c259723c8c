"""Without a gradient NumPy often does the work itself, which would leave the primitives untested."""

from unittest import mock

import pytest

from tensorlite.handle import fast_path


def by_primitives():
    """Return a block in which every function is composed of its primitives."""
    return mock.patch.object(fast_path, "HOST", None)


@pytest.fixture(params=["direct", "composed"])
def either_way(request):
    if request.param == "direct":
        yield
    else:
        with by_primitives():
            yield
