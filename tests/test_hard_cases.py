"""Small inputs on which other autodiff libraries fail, or once failed."""

import copy
import math
import multiprocessing
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl

GRADIENTS = []


def gradient_at(x, expected):
    def register(f):
        GRADIENTS.append(pytest.param(f, np.array(x, float), expected, id=f.__name__))
        return f

    return register


@gradient_at([1, 1], [6, 6])
def buffer_refilled_after_use(x):
    buffer, total = np.empty(2), 0
    for k in (1.0, 2.0, 3.0):
        buffer[:] = k
        total = total + (x * tl.asarray(buffer)).sum()
    return total


@gradient_at([1, 1], [12, 6])
def buffer_refilled_behind_one_tensor_and_its_view(x):
    buffer, total = np.empty(2), 0
    shared = tl.asarray(buffer)
    first = shared[:1]
    for k in (1.0, 2.0, 3.0):
        buffer[:] = k
        total = total + (x * shared).sum() + (x[:1] * first).sum()
    return total


@gradient_at([0, 1], [1, math.e])
def write_over_a_saved_value(x):
    y = tl.exp(x)
    y += 1
    return y.sum()


@gradient_at([2, 3, 4], [16, 10, 6])
def recurrence_in_a_preallocated_array(x):
    h = tl.ones(4)
    for t in range(3):
        h[t + 1] = h[t] * x[t]
    return h.sum()


@gradient_at([1, 2], [2, 36])
def write_through_a_slice(x):
    y = x * 1
    tail = y[1:]
    tail *= 3
    return (y * y).sum()


@gradient_at([5, 6, 7], [0, 1, 1])
def assignment_with_a_repeated_index(x):
    y = tl.zeros(2)
    y[np.array([0, 0, 1])] = x
    return y.sum()


@gradient_at([5, 6], [1, 3])
def gather_with_a_repeated_index(x):
    return x[np.array([1, 1, 1, 0])].sum()


@gradient_at([5, 6], [1, 1])
def index_array_changed_after_use(x):
    index = np.array([0])
    first = x[index]
    index[0] = 1
    return (first + x[index]).sum()


@gradient_at([7, 7, 1], [0.5, 0.5, 0])
def tie_in_max(x):
    return tl.max(x)


@gradient_at([0, 1, 2], [0.5, 1.5, 1])
def ties_in_maximum_and_clip(x):
    return (tl.maximum(x, 1) + x.clip(0, 1) + 0.5 * (x == 1) * x).sum()


@gradient_at([0, 0], [0, 0])
def kinks_at_zero(x):
    return abs(x).sum() + tl.nn.functional.relu(x).sum() + x.std()


@gradient_at([2, 3], [4, 4])
def array_of_tensors(x):
    return x.sum() + tl.array([x[0] * x[1], x[1]]).sum()


@gradient_at([3, 8], [2, 1])
def negative_step(x):
    return (x[::-1] * tl.asarray(np.array([1.0, 2.0]))).sum()


@gradient_at([3, 0, 5], [0, 15, 0])
def product_with_a_zero(x):
    return x.prod()


@gradient_at([0], [1])
def polynomial_at_zero(x):
    return (x ** np.array([0.0, 1.0, 2.0])).sum()


@gradient_at([400], [1])
def arcsinh_of_a_huge_value(x):
    return tl.arcsinh(tl.exp(x)).sum()


@gradient_at([0, 0, 2], [0, 0, 1])
def logaddexp_of_impossible_paths(x):
    return tl.logaddexp(tl.logaddexp(x[0] - np.inf, x[1] - np.inf), x[2])


@pytest.mark.parametrize(("f", "x", "expected"), GRADIENTS)
def test_the_gradient_is_right_eager_batched_and_compiled(f, x, expected):
    assert_allclose(tl.grad(f)(x), expected)
    assert_allclose(tl.vmap(tl.grad(f))(np.stack([x, x])), [expected] * 2)
    for function in (tl.jit(tl.grad(f), strict=True), tl.grad(tl.jit(f, strict=True))):
        for _ in range(3):
            assert_allclose(function(x), expected)


def test_editing_the_array_from_numpy_leaves_a_pending_gradient_alone():
    x = tl.tensor([2.0, 3.0], requires_grad=True)
    y = (x * x).sum()
    x.numpy()[0] = 100.0
    x.detach().numpy()[1] = 100.0
    y.backward()
    assert x.grad.tolist() == [4, 6]
    assert x.tolist() == [2, 100]


def test_float64_stays_float64():
    assert tl.asarray(np.array([1 + 1e-12])).dtype == tl.tensor([0.1]).dtype == np.float64


def test_a_gradient_has_its_parameters_dtype():
    assert tl.grad(lambda w: (w @ tl.asarray(np.ones((2, 2)))).sum())(np.ones(2, np.float32)).dtype == np.float32


@pytest.mark.parametrize("leave", [math.sin, np.asarray, float, complex, lambda x: np.array([x, x])])
def test_leaving_the_tape_unseen_is_an_error_that_names_the_fix(leave):
    with pytest.raises(RuntimeError, match=r"\.(item|numpy)\(\)"):
        tl.grad(lambda x: x[0] * leave(x[0]))(np.array([1.0]))


def test_an_index_out_of_range_is_an_index_error():
    with pytest.raises(IndexError, match=r"\(2,\).*index 5"):
        tl.tensor([1.0, 2.0])[np.array([5])]


def test_a_chain_of_100_000_operations_needs_no_recursion():
    def chain(x):
        for _ in range(100_000):
            x = x + 1.0
        return x.sum()

    assert tl.grad(chain)(np.array([0.0])) == [1]
    assert chain(tl.zeros(1, requires_grad=True)) == 100_000  # And is freed without a backward pass.


def test_a_second_backward_through_a_shared_trunk_is_loud_or_right():
    x = tl.tensor([1.0], requires_grad=True)
    h = tl.exp(x)
    a, b, c = (2 * h).sum(), (3 * h).sum(), h.sum()
    a.backward(retain_graph=True)
    b.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        c.backward()
    assert_allclose(x.grad, [5 * math.e])


def test_no_grad_in_one_thread_leaves_another_alone():
    entered, done = threading.Event(), threading.Event()
    x = tl.tensor([3.0], requires_grad=True)

    def other():
        with tl.no_grad():
            entered.set()
            done.wait(5)

    thread = threading.Thread(target=other)
    thread.start()
    entered.wait(5)
    y = x * x
    done.set()
    thread.join()
    (y + x).sum().backward()
    assert x.grad.tolist() == [7]


def test_a_cached_activation_can_be_deep_copied():
    w = tl.tensor([1.0, 2.0], requires_grad=True)
    assert copy.deepcopy({"w": w, "last": w * 2})["last"].tolist() == [2, 4]


def test_grad_of_a_cast_leaf_is_an_error_that_names_retain_grad():
    x = tl.astype(tl.tensor([1.0, 2.0], requires_grad=True), np.float32)
    with pytest.raises(RuntimeError, match="retain_grad"):
        _ = x.grad
    x.retain_grad()
    (x * x).sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_loss_formats_and_rounds():
    loss = (tl.tensor([0.123, 0.2], requires_grad=True) * 1).sum()
    assert [f"{loss:.2f}", f"{round(loss, 1):.1f}"] == ["0.32", "0.3"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_computes_and_compiles():
    x = np.full((300, 300), 1e-2)
    slope = tl.grad(lambda x: tl.tanh(x @ x).sum())
    old = tl.jit(slope, strict=True)
    expected = [old(x) for _ in range(3)][-1]

    def child():
        new = tl.jit(lambda x: slope(x) * 1, strict=True)
        for f in (slope, old, new, new):
            assert_allclose(f(x), expected)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def test_a_buffer_can_be_filled_again_after_backward():
    w, h = tl.tensor(2.0, requires_grad=True), tl.zeros(3)
    for start in (1, 10):
        h[0] = start
        for t in range(2):
            h[t + 1] = h[t] * w
        h.sum().backward()
    assert w.grad == 55
    h[0] = w
    with pytest.raises(RuntimeError, match="used up"):
        h.sum().backward()


def test_a_poly1d_has_a_slope_in_a_leading_coefficient_of_zero():
    assert tl.grad(lambda coefficients: np.poly1d(coefficients)(2.0))(np.zeros(3)).tolist() == [4, 2, 1]


def test_the_last_repeated_index_wins_whatever_the_layout():
    index, values = tl.tensor([[0, 1], [1, 0]]).T, tl.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)

    def scattered(index, values):
        y = tl.zeros(2)
        y[index] = values
        return y

    for y in (scattered(index, values.T), tl.vmap(scattered, -1)(index[..., None], values.T[..., None])[0]):
        assert (y.tolist(), tl.autograd.grad(y.sum(), values)[0].tolist()) == ([4, 2], [[0, 1], [0, 1]])
