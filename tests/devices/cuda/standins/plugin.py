"""Makes "cuda" name the stand-ins for a whole run of pytest."""

import pytest

from tensorlite.devices import cuda
from tests.devices.cuda import standins


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    with standins.installed(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuda, "require", standins.gpus)
        return (yield)
