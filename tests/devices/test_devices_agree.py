"""Every record gives the CPU's values and gradients on another device, and leaves nothing behind on the CPU.

New Tensors go to the CPU here, so whatever a function makes for itself has to follow its operands.
"""

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same, leaves, mix
from tests.rig.records import CASES

NARROW = {"f": np.float32, "c": np.complex64, "i": np.int32, "b": bool}


MAKERS = """arange array asarray empty eye full identity indices linspace ones tri zeros fromfunction diag_indices
    tril_indices triu_indices mask_indices bartlett blackman hamming hanning kaiser""".split()
"""What the records themselves call with no Tensor to follow."""


def within(device, function):
    def placed(*args, **kwargs):
        with device:
            return function(*args, **kwargs)

    return placed


def outcome(case, device):
    arrays = [array.astype(NARROW[array.dtype.kind]) for array in case.arrays()]
    inputs = [tl.tensor(array, device=device, requires_grad=array.dtype.kind in "fc") for array in arrays]
    result = case.call(tl, *inputs)
    if getattr(total := mix(tl, result), "requires_grad", False):
        total.backward()
    return [*leaves(result), *(x.grad for x in inputs if x.grad is not None)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_are_the_cpus(case, request, monkeypatch):
    name = request.config.getoption("--device")
    device = tl.device("tpu" if name == "cpu" else name)
    expected = outcome(case, "cpu")
    for maker in MAKERS:
        monkeypatch.setattr(tl, maker, within(device, getattr(tl, maker)))
    results = outcome(case, device)
    assert {part.device for part in results} == {device}
    assert_same(results, expected, 64)
