"""The Tensor as a Python object: scalars, printing, promotion, sharing, copying and errors."""

import copy
import itertools
import operator
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.ops.fallback import run_in_numpy
from tests.rig.oracles import assert_same

pytestmark = pytest.mark.usefixtures("either_way")

DTYPES = [bool, np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.float64, np.complex64]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.lt, operator.and_]


def outcome(function, *args):
    try:
        return function(*args)
    except (TypeError, ValueError, OverflowError) as error:
        return type(error)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("make", [lambda x: x, lambda x: x[0], lambda x: x[0, ...]], ids=["array", "scalar", "0-d"])
def test_promotion_and_its_errors_are_numpys(dtype, make):
    others = [True, 3, 300, 2.5, 1j, [1, 2], *(np.ones(2, each) for each in DTYPES), np.float64(2), np.int8(2)]
    for function, other in itertools.product([*OPERATORS, operator.iadd, operator.itruediv], others):
        for order in (1, -1) if function in OPERATORS else (1,):
            theirs = outcome(function, *(make(np.ones(2, dtype)), other)[::order])
            ours = outcome(function, *(make(tl.ones(2, dtype)), other)[::order])
            if isinstance(theirs, type) and not isinstance(ours, tl.Tensor):
                assert ours is theirs, (function, other)
            elif isinstance(theirs, np.ndarray | np.generic):
                assert_same(ours, theirs)
            else:  # A NumPy scalar leaves lists, and Python's complex, to Python.
                assert type(other) in (list, complex), (function, other)


def test_a_scalar_is_immutable_and_acts_as_a_number():
    x = tl.tensor([1, 2, 3])
    total = alias = x.sum()
    total += 1
    assert (alias, total) == (6, 7)
    assert {6: "found"}[alias] == "found"
    assert ["a", "b"][x[0]] == "b"
    assert (f"{x.mean():.1f}", round(x.mean()), list(range(x[1]))) == ("2.0", 2, [0, 1])
    with pytest.raises(TypeError, match="scalar"):
        alias[...] = 0


def test_a_0d_array_is_mutable_and_hashes_by_identity():
    x = alias = tl.tensor(1.0)
    names = {x: "x"}
    x += 1
    assert alias == 2
    assert names[x] == "x"


def test_repr_and_str_follow_numpy():
    x = tl.tensor([[1, 2.5], [3, 4]], np.float32, requires_grad=True)
    assert repr(x) == "tensor([[1. , 2.5],\n        [3. , 4. ]], dtype=float32, requires_grad=True)"
    assert str(x) == str(x.numpy())
    with np.printoptions(precision=2):
        assert repr(tl.tensor([1 / 3]).sum()) == "tensor(0.33)"


def test_asarray_and_numpy_share_memory_and_tensor_copies():
    array = np.zeros(4)
    shared, copied = tl.asarray(array), tl.tensor(array)
    array[0] = 1
    shared[1:][0] = 2
    shared += 1
    assert shared.tolist() == array.tolist() == [2, 3, 1, 1]
    window = copied[1:3].numpy()
    copied += 5
    window[0] = 7
    assert (copied.tolist(), window.tolist()) == ([5, 7, 5, 5], [7, 5])


def test_a_gradient_cannot_be_written_into_memory_while_it_is_shared():
    x, array = tl.ones(2, requires_grad=True), np.zeros(2)
    shared = tl.asarray(array)
    for write in (lambda: shared.__setitem__(0, x[0]), lambda: operator.iadd(array, x)):
        with pytest.raises(RuntimeError, match=r"\.copy\(\)"):
            write()
    array = None
    shared[0] = 3 * x[0]
    shared.sum().backward()
    assert x.grad.tolist() == [3, 0]


def test_a_leaf_is_updated_under_no_grad_or_through_data():
    w = tl.ones(2, requires_grad=True)
    first = w[:1]
    for write in (lambda: operator.isub(w, 1), lambda: first.fill(0)):
        with pytest.raises(RuntimeError, match="no_grad"):
            write()
    pending = (w * w).sum()
    with tl.no_grad():
        w += 1
        w[0] = 5
        assert first.tolist() == [5]
    w.data *= 2
    w.data = w.data + w
    (pending + first.sum()).backward()
    assert (w.tolist(), w.grad.tolist()) == ([20, 8], [3, 2])


def test_a_write_that_would_hide_from_a_gradient_is_an_error():
    x = tl.ones(2, requires_grad=True)
    y = x * 2
    with pytest.raises(RuntimeError, match="no_grad"), tl.no_grad():
        y *= 3
    with pytest.raises(RuntimeError, match="drop the gradient"):
        tl.zeros(2).detach()[0] = x[0]
    detached = y.detach()
    detached *= 3
    assert y.tolist() == [2, 2]


def test_a_loss_converts_once_backward_has_used_its_graph():
    loss = (tl.ones(2, requires_grad=True) ** 2).sum()
    with tl.no_grad():
        assert float(loss) == 2
    loss.backward()
    assert float(loss / 2) == np.asarray(loss) - 1 == 1


def test_gradients_share_no_memory_and_add_up_in_place():
    a, b = tl.ones(3, requires_grad=True), tl.ones(3, requires_grad=True)
    seed = tl.ones(3)
    (a + b).backward(seed)
    kept = a.grad
    a.grad *= 2
    (a + b).sum().backward()
    assert (kept.tolist(), b.grad.tolist(), seed.tolist()) == ([3] * 3, [2] * 3, [1] * 3)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_leaf_is_duplicated_with_its_class_and_gradient(duplicate):
    w = tl.nn.Parameter(np.float32([1, 2]))
    (w * w).sum().backward()
    twin = duplicate(w)
    twin.sum().backward()
    assert (type(twin), twin.dtype, twin.grad.tolist(), w.grad.tolist()) == (type(w), np.float32, [3, 5], [2, 4])
    assert hash(duplicate(tl.ones(2).sum())) == hash(2.0)


@pytest.mark.parametrize(
    ("mistake", "kind", "text"),
    [
        (lambda x: x + tl.ones(2), ValueError, r"add of float64\(2, 3\), float64\(2,\)"),
        (lambda x: x @ x, ValueError, r"matmul of shapes \(2, 3\) and \(2, 3\)"),
        (lambda x: x.reshape(4), ValueError, r"reshape of float64\(2, 3\).*\(4,\)"),
        (lambda x: x.sum(2), np.exceptions.AxisError, r"sum of float64\(2, 3\).*axis 2"),
        (lambda x: x[:, [3]], IndexError, r"float64\(2, 3\).*index 3 is out of bounds for axis 1"),
        (lambda x: x[0.5], IndexError, "only integers"),
        (lambda x: x & 1, TypeError, "bitwise_and"),
        (lambda x: x.__setitem__((0, [0, 3]), 9), IndexError, "index 3"),
        (lambda x: x.__setitem__(0, [9, 9]), ValueError, r"\(2,\) into shape \(3,\)"),
        (lambda x: x.__setitem__(0, 1j), TypeError, "complex"),
        (lambda x: operator.iadd(x[0], x), ValueError, r"add.*\(2, 3\).*\(3,\)"),
        (lambda x: operator.iadd(x, 1j), TypeError, "Cannot cast ufunc 'add'"),
        (lambda x: tl.add.at(x, [0, 2], 1), IndexError, "index 2"),
        (lambda x: x.diagonal().fill(9), ValueError, "read-only"),
        (lambda x: bool(x), ValueError, "ambiguous"),
        (lambda x: tl.tensor(["a"]), TypeError, "<U1"),
        (lambda x: x.astype("datetime64[s]"), TypeError, "datetime64"),
        (lambda x: tl.tensor([1], requires_grad=True), TypeError, "int64"),
        (lambda x: x.to("gpu"), ValueError, "no device 'gpu'"),
        (lambda x: x.size(0), TypeError, r"x\.shape\[0\]"),
        (lambda x: x.view(-1), TypeError, "reshape"),
        (lambda x: x.flatten(1), TypeError, "reshape"),
        (lambda x: x.sum(dim=0, keepdim=True), TypeError, "axis= for dim= and keepdims= for keepdim="),
        (lambda x: tl.stack([x], dim=0), TypeError, "axis="),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, kind, text):
    x = tl.ones((2, 3))
    with pytest.raises(kind, match=text):
        mistake(x)
    assert x.tolist() == [[1] * 3] * 2


def test_other_numpy_functions_run_unless_a_gradient_would_be_lost():
    x = tl.tensor([3.0, 1.0, 2.0], requires_grad=True)
    assert_same(run_in_numpy(np.argsort, (x,), {}), np.array([1, 2, 0]))
    assert_same(run_in_numpy(np.median, (x.detach(),), {}), np.float64(2))
    with pytest.raises(NotImplementedError, match=r"np\.median has no gradient"):
        run_in_numpy(np.median, (x,), {})
    with pytest.raises(ValueError, match="read-only"):
        run_in_numpy(np.rot90, (tl.ones((2, 2)),), {})[0] = 5


def test_bfloat16_sums_in_float32_and_differentiates():
    x = tl.ones(1000, tl.bfloat16, requires_grad=True)
    total = (x * x).sum() + x[None] @ x
    total.backward()
    assert (total.item(), total.dtype, x.grad.dtype, x.grad[0].item()) == (2000, tl.bfloat16, tl.bfloat16, 4)


def test_importing_loads_nothing_heavy_and_starts_no_thread():
    code = "import sys, threading, tensorlite as tl; tl.ones(2) + 1; print(threading.active_count(), *sys.modules)"
    threads, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert threads == "1"
    assert not {"scipy", "llvmlite", "ml_dtypes", "tqdm"} & set(modules)
