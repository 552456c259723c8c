"""Every record gives the CPU's values and gradients on another device, and leaves nothing behind on the CPU.

New Tensors go to the CPU here, so whatever a function makes for itself has to follow its operands.
"""

import operator
from functools import partial

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same, leaves, mix
from tests.rig.records import CASES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = {"f": np.float32, "c": np.complex64, "i": np.int32, "b": bool}


MAKERS = """arange array asarray empty eye full identity indices linspace ones tri zeros fromfunction diag_indices
    tril_indices triu_indices mask_indices bartlett blackman hamming hanning kaiser""".split()
"""What the records themselves call with no Tensor to follow."""
NESTED = "writes through views", "scipy.linalg.cho_solve", "scipy.linalg.lu_solve"
"""These records have an inner call, which may see ndarrays alone."""


def place(monkeypatch, device, names):
    """Make these functions of `tl` put their results on a device."""

    def placed(function, *args, **kwargs):
        with device:
            return function(*args, **kwargs)

    for name in names:
        monkeypatch.setattr(tl, name, partial(placed, getattr(tl, name)))


def outcome(case, device):
    arrays = [array.astype(NARROW[array.dtype.kind]) for array in case.arrays()]
    inputs = [tl.tensor(array, device=device, requires_grad=array.dtype.kind in "fc") for array in arrays]
    result = case.call(tl, *inputs)
    if getattr(total := mix(tl, result), "requires_grad", False):
        total.backward()
    return [*leaves(result), *(x.grad for x in inputs if x.grad is not None)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_gradients_are_the_cpus(case, second_device, monkeypatch):
    expected = outcome(case, "cpu")
    place(monkeypatch, second_device, MAKERS)
    results = outcome(case, second_device)
    with tl.profile() as profile:
        assert_same(outcome(case, second_device), results, 4)
    assert profile.total["calls"] and all(event.device in (second_device, "cpu") for event in profile.events)
    assert {part.device for part in results} == {second_device}
    assert_same(results, expected, 64)


@pytest.mark.parametrize("case", [case for case in CASES if len(case.inputs) > 1 and case.name not in NESTED], ids=str)
def test_ndarrays_follow_the_one_tensor_among_them(case, second_device, monkeypatch):
    for position in range(len(case.inputs)):
        ours, theirs = case.arrays(), case.arrays()
        ours[position], theirs[position] = tl.tensor(ours[position], device=second_device), tl.tensor(theirs[position])
        expected = case.call(tl, *theirs)
        with monkeypatch.context() as patch:
            place(patch, second_device, [*MAKERS, "copy"])
            assert_same(case.call(tl, *ours), expected, 64)


@pytest.mark.parametrize(
    "write",
    [
        lambda a, x: np.add(x, 1, out=a),
        lambda a, x: x.cumsum(out=a),
        lambda a, x: operator.iadd(a, x),
        lambda a, x: np.copyto(a, x),
        lambda a, x: np.add.at(a, [0, 0], x),
        lambda a, x: tl.put(a, [1, 0], x),
        lambda a, x: tl.nn.functional.batch_norm(tl.outer(x, x), a, np.ones(2), training=True),
    ],
)
@pytest.mark.parametrize("in_block", [False, True])
def test_a_write_into_an_ndarray_reaches_it(write, in_block, second_device):
    ours, theirs = np.zeros(2), np.zeros(2)
    write(theirs, tl.tensor([1.0, 2.0]))
    with second_device if in_block else tl.device("cpu"):
        write(ours, tl.tensor([1.0, 2.0], device=second_device))
    assert ours.tolist() == theirs.tolist() != [0, 0]


def test_a_view_as_another_dtype_stays_there_and_loses_no_write(second_device):
    bits = tl.ones(2, tl.float32, device=second_device).view(tl.int32)
    assert (bits.device, bits.tolist()) == (second_device, [0x3F800000] * 2)
    with pytest.raises(ValueError, match="read-only"):
        bits[0] = 0
