"""Where NumPy does the work itself, nothing but the speed may tell."""

import operator
import tracemalloc

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same

WRITES = [
    lambda x: operator.iadd(x, 1),
    lambda x: operator.setitem(x, np.s_[1:], operator.imul(x[1:], 2)),
    lambda x: operator.setitem(x, [0, 2], 5),
    lambda x: np.negative(x, out=x),
    lambda x: np.multiply.at(x, [0, 0], 3),
    lambda x: x[::-1].sort(),
]


@pytest.mark.parametrize("write", WRITES)
def test_a_write_needs_no_temporary(write):
    x = tl.ones(100_000)[:]
    write(x)
    tracemalloc.start()
    write(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * (1.1 if write is WRITES[-1] else 0.1)  # NumPy sorts a strided line in a buffer.


@pytest.mark.parametrize("write", WRITES)
def test_a_write_leaves_what_backward_saved(write):
    x, w = tl.tensor([1.0, 2, 3]), tl.ones(3, requires_grad=True)
    loss = (x * w).sum()
    write(x)
    loss.backward()
    assert w.grad.tolist() == [1, 2, 3] != x.tolist()


@pytest.mark.parametrize("write", WRITES)
def test_a_leaf_is_written_only_off_the_tape(write):
    w, expected = tl.tensor([1.0, 2, 3], requires_grad=True), np.array([1.0, 2, 3])
    with pytest.raises(RuntimeError, match="leaf"):
        write(w)
    with tl.no_grad():
        write(w)
    write(w.data), write(expected), write(expected)
    (w * w).sum().backward()
    assert_same(w.grad, 2 * expected)


@pytest.mark.parametrize("write", WRITES)
def test_read_only_memory_is_not_written(write):
    array = np.arange(3.0)
    array.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        write(tl.asarray(array))
    assert array.tolist() == [0, 1, 2]


def test_an_update_of_a_slice_is_recorded_as_one_write():
    def update(x):
        y = x.copy()
        y[1:] += 1
        return y

    assert str(tl.capture(update, tl.ones(4))).count("assign") == 1


def test_the_parts_of_a_shared_complex_array_follow_it():
    array = np.zeros(3, complex)
    part = tl.asarray(array).imag
    array += 2j
    assert part.tolist() == [2, 2, 2]


def test_an_argument_is_neither_changed_nor_returned():
    x = tl.tensor([3.0, 1, 2])
    assert tl.median(x, overwrite_input=True) == 2
    tl.polyint(x, 0)[0] = 7  # Which is `x` itself, as in NumPy.
    assert x.tolist() == [7, 1, 2]


def test_a_profile_sees_the_primitives():
    x = tl.ones(4)
    with tl.profile() as profile:
        x += tl.sort(x)
    assert {"sort", "add"} <= {event.name for event in profile.events}


@pytest.mark.parametrize("function", [tl.mean, np.mean, tl.var, tl.nanmean, lambda x: x.std(ddof=1)])
def test_warnings_about_arguments_name_the_callers_line(function):
    with pytest.warns(RuntimeWarning) as caught, np.errstate(all="ignore"):
        function(tl.zeros(0, requires_grad=True))
    assert {warning.filename for warning in caught} == {__file__}
