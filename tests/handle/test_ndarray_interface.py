"""The attributes, in-place methods and protocols that a Tensor has as an ndarray does."""

import io
import pickle

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same

pytestmark = pytest.mark.usefixtures("either_way")

LAYOUTS = [lambda x: x, lambda x: x.T, lambda x: x[:, ::2], lambda x: x[::-1], lambda x: x[1], lambda x: x.diagonal()]


def on_both(script):
    assert_same(script(tl), script(np))


@pytest.mark.parametrize("view", LAYOUTS)
def test_strides_flags_and_bytes_are_numpys(view):
    ours, theirs = (view(xp.arange(12.0).reshape(3, 4)) for xp in (tl, np))
    assert (ours.strides, ours.tobytes(), ours.tobytes("F")) == (theirs.strides, theirs.tobytes(), theirs.tobytes("F"))
    assert [ours.flags[key] for key in "CFOWA"] == [theirs.flags[key] for key in "CFOWA"]


@pytest.mark.parametrize("view", LAYOUTS[:-1])
@pytest.mark.parametrize("index", [1, -1, np.s_[1::2], np.s_[::-1], [0, -2, 0], np.array([[1], [2]])], ids=str)
def test_flat_reads_and_writes_in_c_order(view, index):
    def script(xp):
        x = xp.arange(12.0).reshape(3, 4)
        read = view(x).flat[index]
        view(x).flat[index] = [-1, -2] if read.ndim else -1
        return x, read, list(view(x).flat)

    on_both(script)


def test_flat_refuses_a_position_past_the_end():
    with pytest.raises(IndexError, match="out of bounds"):
        tl.zeros((2, 3)).T.flat[6] = 1


def test_a_read_only_tensor_refuses_writes_until_it_is_made_writeable():
    x = tl.zeros(3)
    x.setflags(write=False)
    for target in (x, x[1:]):
        with pytest.raises(ValueError, match="read-only"):
            target[0] = 1
    x.flags.writeable = True
    x[0] = 2
    assert x.tolist() == [2, 0, 0]


def test_a_read_only_leaf_keeps_its_gradient():
    x = tl.ones(2, requires_grad=True)
    x.flags["WRITEABLE"] = False
    (3 * x).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_setting_the_shape_and_resizing_work_in_place():
    def script(xp):
        x, grown, shrunk = xp.arange(6.0), xp.arange(3), xp.array([[1, 2], [3, 4]], order="F")
        x.shape = (2, -1)
        view = x[1]
        view.shape = (3, 1)
        view[0] = 9
        grown.resize(2, 3, refcheck=False)
        shrunk.resize((2, 1), refcheck=False)
        return x, view, grown, shrunk

    on_both(script)


def test_gradients_flow_through_a_change_of_shape_in_place():
    x = tl.arange(4.0, requires_grad=True)
    y = x * 2
    y.shape = (2, 2)
    y.resize(3)
    y.sum().backward()
    assert x.grad.tolist() == [2, 2, 2, 0]


def test_a_tensor_that_has_views_keeps_its_shape():
    x = tl.arange(6)
    view = x[2:]
    with pytest.raises(ValueError, match=r"x\.reshape"):
        x.shape = (2, 3)
    assert (x.shape, view.tolist()) == ((6,), [2, 3, 4, 5])


def test_a_view_as_another_dtype_shares_the_bytes():
    def script(xp):
        z = xp.array([1 + 2j, 3 - 4j])
        z.view(float)[1] = 7
        z.setfield(5, float)
        return z, z.view(np.int64), z.getfield(float, 8), xp.arange(3).byteswap()

    on_both(script)


def test_dlpack_shares_memory_both_ways():
    x = tl.zeros((2, 3))
    exported = np.from_dlpack(x.T)
    x[0, 1] = 4
    exported[2, 1] = 5
    assert x.tolist() == exported.T.tolist() == [[0, 4, 0], [0, 0, 5]]


@pytest.mark.parametrize("leave", [np.from_dlpack, lambda x: x.view(np.int64), lambda x: x.byteswap()])
def test_raw_memory_is_refused_where_a_gradient_would_be_lost(leave):
    with pytest.raises(RuntimeError, match="would drop"):
        leave(tl.ones(2, requires_grad=True))


def test_the_array_namespace_is_the_package():
    assert tl.ones(1).__array_namespace__() is tl.ones(1).__array_namespace__(api_version="2024.12") is tl
    with pytest.raises(ValueError, match="2019"):
        tl.ones(1).__array_namespace__(api_version="2019.01")


def test_files_hold_what_numpy_would_write(tmp_path):
    x, pickled = tl.arange(4.0).reshape(2, 2).T, io.BytesIO()
    x.tofile(tmp_path / "raw")
    x.dump(pickled)
    assert np.fromfile(tmp_path / "raw").tolist() == [0, 2, 1, 3]
    assert_same(pickle.loads(pickled.getvalue()), x)


@pytest.mark.parametrize("relaid", [lambda a: a.T.copy().T, lambda a: a[::-1, ::-1].copy()[::-1, ::-1]])
def test_the_last_of_repeated_indices_wins_whatever_their_layout(relaid):
    x, values = tl.zeros(2), tl.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    x[relaid(tl.array([[0, 1], [1, 0]]))] = relaid(values)
    x.sum().backward()
    assert (x.tolist(), values.grad.tolist()) == ([4, 3], [[0, 0], [1, 1]])
