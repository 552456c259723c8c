import os
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

import tensorlite as tl

os.environ["TENSORLITE_CACHE_DIR"] = ""  # The user's disk cache is neither read nor written.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.register_profile("thorough", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    tl.manual_seed(0)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="the device that receives each test's new Tensors")


@pytest.fixture(autouse=True)
def on_device(request):
    """Run the test on the device that --device names. The CPU needs no block, so its tests see the default mode."""
    name = request.config.getoption("--device")
    with nullcontext() if name == "cpu" or "second_device" in request.fixturenames else tl.device(name):
        yield


@pytest.fixture
def second_device(request):
    """The device that --device names, or else the TPU, for a test whose new Tensors go to the CPU."""
    name = request.config.getoption("--device")
    return tl.device("tpu" if name == "cpu" else name)
