"""NumPy's file formats, and memory that belongs to something else."""

import io

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same

TABLE = np.arange(6.0).reshape(2, 3) / 7


@pytest.fixture
def table():
    """A view, of a Tensor that needs a gradient."""
    return (tl.tensor(TABLE.T, requires_grad=True) * 1).T


@pytest.mark.parametrize("xp", [np, tl])
@pytest.mark.parametrize("read", ["loadtxt", "genfromtxt"])
def test_a_text_file_round_trips(xp, read, table, tmp_path):
    xp.savetxt(tmp_path / "table.csv", table, delimiter=",", header="a,b,c")
    loaded = getattr(tl, read)(tmp_path / "table.csv", delimiter=",")
    assert isinstance(loaded, tl.Tensor)
    assert_same(loaded, TABLE)


def test_columns_unpack_and_text_stays_with_numpy():
    first, second = tl.genfromtxt(io.StringIO("1 a\n2 b"), dtype=None, unpack=True)
    assert isinstance(first, tl.Tensor)
    assert (first.tolist(), second.tolist()) == ([1, 2], ["a", "b"])


@pytest.mark.parametrize("save", [tl.savez, tl.savez_compressed, np.savez, np.savez_compressed])
def test_an_archive_holds_each_tensor(save, table, tmp_path):
    save(tmp_path / "all.npz", table, total=table.sum(), rows=[table[0], table[1]])
    with np.load(tmp_path / "all.npz") as archive:
        assert_same([archive["arr_0"], archive["total"], archive["rows"]], [TABLE, TABLE.sum(), TABLE])


def test_numpys_save_takes_a_tensor(table, tmp_path):
    np.save(tmp_path / "table.npy", table)
    assert_same(np.load(tmp_path / "table.npy"), TABLE)


def test_a_raw_file_is_read_in_either_byte_order(tmp_path):
    TABLE.astype(">f8").tofile(tmp_path / "raw")
    assert_same(tl.fromfile(tmp_path / "raw", ">f8"), TABLE.ravel())


def test_jit_reads_a_file_at_each_call(tmp_path):
    path = str(tmp_path / "value.txt")
    shifted = tl.jit(lambda x: x + tl.loadtxt(path))
    np.savetxt(path, [1.0])
    with pytest.warns(tl.EagerFallbackWarning, match="loadtxt"):
        shifted(tl.zeros(1))
    np.savetxt(path, [2.0])
    assert shifted(tl.zeros(1)).tolist() == [2]


def test_fromstring_reads_text():
    assert_same(tl.fromstring("1, 2", tl.int8, sep=","), np.array([1, 2], np.int8))


def test_frombuffer_shares_memory():
    memory = bytearray(3)
    tl.frombuffer(memory, tl.uint8)[1] = 7
    assert memory == b"\0\7\0"
    with pytest.raises(ValueError, match="read-only"):
        tl.frombuffer(bytes(3), tl.uint8)[1] = 7


@pytest.mark.parametrize(("copy", "seen"), [(None, 5), (False, 5), (True, 0)])
def test_from_dlpack_shares_memory_unless_told_to_copy(copy, seen):
    array = np.zeros((2, 4))
    tl.from_dlpack(array[:, ::2], copy=copy)[1, 1] = 5
    assert array[1, 2] == seen


def test_from_dlpack_of_a_tensor_keeps_its_gradient():
    x = tl.ones(2, requires_grad=True)
    tl.from_dlpack(x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]
