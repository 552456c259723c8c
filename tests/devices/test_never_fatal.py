"""No input, and no way of running, kills the process."""

import subprocess
import sys

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.nn import functional as F
from tests.rig.oracles import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def written(x, index):
    x = x.copy()
    x[index] = 1
    return x


INDEXED = [
    lambda x, index: x[index].sum(),
    lambda x, index: x[:, index] * 2,
    lambda x, index: x[index, index],
    lambda x, index: x[index[-1]] @ x,
    lambda x, index: tl.take_along_axis(x, index[:, None], 1),
    lambda x, index: tl.grad(lambda x: (F.embedding(index, x) ** 2).sum())(x),
    lambda x, index: tl.grad(F.cross_entropy)(x, index),
    lambda x, index: np.add.at(x.copy(), index, x),
    lambda x, index: tl.scan(lambda total, at: (total + x[at], None), x[0], index)[0],
    written,
]


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int16])
@pytest.mark.parametrize("f", INDEXED)
def test_an_index_out_of_range_raises_what_eager_code_does(f, dtype):
    x, compiled = tl.ones((37, 37)), tl.jit(f, strict=True)
    good, info = tl.arange(37).astype(dtype), np.iinfo(dtype)
    for bad in (37, info.max // 4 + 1, *((-38, info.min) if info.min else ())):
        assert_same(compiled(x, good) is None or compiled(x, good), f(x, good) is None or f(x, good), 8)
        index = good.copy()
        index[-1] = bad
        with pytest.raises(IndexError):
            f(x, index)
        with pytest.raises(IndexError):
            compiled(x, index)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.int64, np.uint64])
def test_integer_division_by_zero_and_overflow_give_numpys_results(dtype):
    def f(x, y):
        return x // y, x % y, divmod(x, y[0]), x // 0, x % 0, 7 // y, x // y[-1], np.fmod(x, y)

    info = np.iinfo(dtype)
    x, y = np.array([info.min, 0, 5, info.max] * 9, dtype), np.array([0, -1, 3] * 11 + [0, 0, -1]).astype(dtype)
    assert_same(tl.jit(f, strict=True)(x, y), f(x, y))


def test_arrays_that_are_read_only_or_oddly_placed_are_neither_written_nor_misread():
    def double(x):
        x *= 2
        return x.sum()

    compiled = tl.jit(double)
    compiled(np.ones(64))
    with pytest.raises(ValueError, match="read-only"):
        compiled(np.frombuffer(bytes(512)))
    unaligned = np.frombuffer(bytearray(513), offset=1)
    unaligned[...] = 1
    assert (compiled(unaligned), unaligned[0]) == (128, 2)


def test_a_small_stack_and_an_exit_in_the_middle_of_a_call_do_no_harm():
    script = """if True:
        import threading, tensorlite as tl
        threading.stack_size(512 << 10)  # What macOS gives a thread.
        x, started = tl.ones((700, 1100)), threading.Event()
        f = tl.jit(lambda x: (x.T @ x).sum(0) + x.var(0))

        def work():
            while f(x)[0] == 700 * 1100:
                started.set()

        threading.Thread(target=work, daemon=True).start()
        assert started.wait(60)
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
