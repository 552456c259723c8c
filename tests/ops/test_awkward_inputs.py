"""Every record against NumPy, on the inputs that ordinary tests avoid."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tensorlite as tl
from tensorlite.handle import fast_path
from tests.rig.oracles import assert_same
from tests.rig.records import CASES

pytestmark = pytest.mark.usefixtures("either_way")

ERRORS = (np.linalg.LinAlgError, ValueError, IndexError, TypeError, ArithmeticError, RuntimeError)


def emptied(rng, arrays):
    """Give length 0 to all axes of one length, so that those which had to match still do."""
    length = rng.choice([size for array in arrays for size in array.shape] or [0])
    return [array[..., *(slice(0 if size == length else None) for size in array.shape)] for array in arrays]


def without_axes(rng, arrays):
    chosen = rng.integers(1, 2 ** len(arrays))
    return [np.array(a.flat[0]) if chosen >> at & 1 and a.size else a for at, a in enumerate(arrays)]


def scattered(rng, arrays):
    """Keep the values, in memory with gaps, reversed axes and the axes in any order."""

    def scatter(array):
        order, steps = rng.permutation(array.ndim), rng.choice([-2, -1, 1, 2], array.ndim)
        memory = np.zeros([array.shape[axis] * abs(steps[axis]) for axis in order], array.dtype)
        view = memory.transpose(np.argsort(order))[..., *(slice(None, None, step) for step in steps)]
        view[...] = array
        return view

    return list(map(scatter, arrays))


def holding(*specials):
    def spoil(rng, arrays):
        for array in arrays:
            if array.dtype.kind in "fc" and array.size:
                array.flat[rng.integers(array.size, size=2)] = rng.choice(specials, 2)
        return arrays

    return spoil


SPOILERS = {
    "empty": emptied,
    "0-d": without_axes,
    "non-contiguous": scattered,
    "nan": holding(np.nan),
    "inf": holding(np.inf, -np.inf),
}

NO_ORACLE = {
    ("inf", "linalg"): "LAPACK's iterations may never end",
    ("nan", "linalg.cond"): "some versions of NumPy raise, and others give NaN",
    ("nan", "searching"): "bins that hold a NaN are not sorted",
    ("empty", "fft.irfftn"): "NumPy returns uninitialised memory",
    ("non-contiguous", "put_along_axis"): "which of two writes to one place wins depends on the layout in NumPy",
}
"""By the kind of input and a part of a record's name, why NumPy's result says nothing."""

KNOWN = {
    ("inf", "einsum"): "it contracts in pairs, so other elements come out as NaN",
    ("inf", "pad"): "an odd reflection is summed in another order, so other elements come out as NaN",
}
"""Likewise, how our primitives differ."""


def comparable(kind):
    excused = [part for each, part in NO_ORACLE | ({} if fast_path.HOST else KNOWN) if each == kind]
    return [case for case in CASES if case.in_numpy and case.inputs and not any(part in case.name for part in excused)]


def outcome(case, xp, arrays):
    try:
        return case.call(xp, *arrays)
    except ERRORS as error:
        return error


def difference(case, spoil, seed):
    """Say how a record differs from NumPy on spoilt inputs, if it does."""
    arrays, twins = (spoil(np.random.default_rng(seed), case.arrays(seed)) for _ in range(2))
    theirs, ours = outcome(case, np, arrays), outcome(case, tl, map(tl.asarray, twins))
    try:
        if isinstance(theirs, Exception) or isinstance(ours, Exception):
            kinds = [kind for kind in ERRORS if isinstance(theirs, kind)]
            assert kinds and isinstance(ours, kinds[0]), f"NumPy gives {theirs!r}, and we give {ours!r}"
        else:
            assert_same(ours, theirs, max(case.ulps, 16))
    except AssertionError as error:
        code = case.call.__code__
        return f"{case} ({code.co_filename}:{code.co_firstlineno}) on {[a.shape for a in arrays]}: {error}"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", SPOILERS)
@settings(max_examples=settings().max_examples // 25, phases=[Phase.generate])
@given(seed=st.integers(0, 15))
def test_values_dtypes_shapes_and_errors_are_numpys(kind, seed):
    differences = [difference(case, SPOILERS[kind], seed) for case in comparable(kind)]
    assert not any(differences), "\n\n".join(filter(None, differences))
