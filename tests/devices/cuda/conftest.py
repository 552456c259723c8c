"""These tests run on the GPU if there is one, and otherwise on the stand-ins."""

import pytest

from tensorlite.devices import cuda
from tests.devices.cuda import standins
from tests.devices.cuda.standins import driver


@pytest.fixture
def gpus(second_device):  # Asking for that sends new Tensors to the CPU.
    if cuda.devices():
        yield cuda.devices()
        return
    if driver.COMPILER is None:
        pytest.skip("there is neither a GPU, nor a C++ compiler to run the generated kernels with")
    with standins.installed():
        yield standins.gpus()


@pytest.fixture
def gpu(gpus):
    return gpus[0]


@pytest.fixture
def counts(gpu):
    """What the stand-ins have been asked to do."""
    if cuda.devices():
        pytest.skip("only the stand-ins count what they run")
    driver.COUNTS.clear()
    return driver.COUNTS
