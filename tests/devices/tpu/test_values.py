"""The TPU's arithmetic and memory, and training on it."""

import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import tensorlite as tl

F = tl.nn.functional
ON = {name: tl.tpu.device(precision=name) for name in ("float32", "bfloat16x3", "bfloat16", "int8")}


def product(precision, x, y, dtype=np.float32):
    return (tl.tensor(x, dtype, device=ON[precision]) @ np.asarray(y, dtype)).numpy()


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("precision", "x", "square"),
    [("bfloat16", 1.00390625, 1.0), ("float32", 1.00390625, 1.0078277587890625), ("float32", 1.2, 1.4400001764297485)],
)
def test_squares_are_those_recorded_on_a_real_tpu(precision, x, square):
    """The values come from PyTorch/XLA's tutorial on precision."""
    assert product(precision, [[x]], [[x]]).item() == square


@pytest.mark.parametrize(("precision", "error"), [("bfloat16", 2.3e-3), ("bfloat16x3", 4.5e-6), ("int8", 1e-2)])
def test_each_precision_has_its_error(precision, error):
    x, y = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    assert relative_error(product(precision, x, y), x.astype(float) @ y) == pytest.approx(error, rel=0.1)
    assert relative_error(product("float32", x, y), x.astype(float) @ y) < 5e-7


def test_one_pass_rounds_operands_but_not_sums():
    assert product("bfloat16", [[1e-39]], [[1e30]]).item() == 0
    assert product("bfloat16", np.ones((1, 1001)), np.ones((1001, 1))).item() == 1001
    assert product("float32", np.ones((1, 1024)), np.ones((1024, 1)), ml_dtypes.bfloat16).item() == 1024


@pytest.mark.parametrize("precision", ON)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_infinities_and_nans_reach_what_they_do_in_float32(precision):
    x = np.array([[np.inf, 1], [np.nan, 1], [2, 3], [-np.inf, 0], [0, 0]], np.float32)
    y = np.array([[1, 0, -2], [1, 1, 1]], np.float32)
    np.testing.assert_array_equal(product(precision, x, y), x @ y)
    assert product(precision, [[3.4e38]], [[0.5]]).item() == pytest.approx(1.7e38, rel=1e-2)


@pytest.mark.parametrize("k", [1, 300, 131_071, 400_000])
def test_int8_sums_are_exact(k):
    rng = np.random.default_rng(k)
    x, y = rng.integers(-128, 128, (3, k)), rng.integers(-128, 128, (k, 2))
    x[0], y[:, 0] = (-128, -128) if k < 2**17 else (127, 20)
    np.testing.assert_array_equal(product("int8", x, y, np.int32), x @ y)
    np.testing.assert_array_equal(product("int8", x, y, np.int8), (x @ y).astype(np.int8))
    if k < 2**17:
        np.testing.assert_array_equal(product("int8", x, y), (x @ y).astype(np.float32))


@pytest.mark.parametrize("run", [lambda f: f, tl.jit])
def test_an_overflow_of_the_accumulators_is_an_error(run):
    x = tl.full((1, 140_000), 0.3, tl.float32, device=ON["int8"])
    with pytest.raises(OverflowError, match=r"reaches 2,258,060,000, which overflows the int32 accumulators"):
        run(lambda x: x @ x.T)(x)


def channels_last(x, w):
    return F.conv2d(x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), w)


USES = {
    "stacks": (lambda x, w: x @ w, (3, 1, 20, 30), (2, 30, 10)),
    "einsum": (lambda x, w: tl.einsum("bij,kjb->ik", x, w), (4, 20, 10), (15, 10, 4)),
    "convolution": (lambda x, w: F.conv2d(x, w, None, 2, 1, groups=2), (3, 8, 9, 9), (6, 4, 3, 3)),
    "channels last": (channels_last, (3, 8, 9, 9), (6, 8, 3, 3)),
    "transposed": (lambda x, w: F.conv_transpose1d(x, w, stride=2), (3, 8, 9), (8, 5, 3)),
    "attention": (lambda x, w: F.scaled_dot_product_attention(x, w, w, is_causal=True), (2, 12, 8), (2, 12, 8)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("precision", "error"), [("bfloat16x3", 5e-6), ("bfloat16", 3e-3), ("int8", 8e-3)])
def test_products_and_their_gradients_use_the_arrays_arithmetic(use, precision, error):
    function, *shapes = USES[use]
    arrays = [np.random.default_rng(at).standard_normal(shape, np.float32) for at, shape in enumerate(shapes)]
    outcomes = []
    for device in "cpu", ON[precision]:
        x, w = (tl.tensor(array, device=device, requires_grad=True) for array in arrays)
        out = function(x, w)
        out.backward(np.cos(np.arange(out.size, dtype=np.float32)).reshape(out.shape))
        outcomes.append([each.numpy() for each in (out, x.grad, w.grad)])
    for theirs, ours in zip(*outcomes, strict=True):
        assert error / 4 < relative_error(ours, theirs) < error * 4


def test_what_the_chip_cannot_do_is_exact_whatever_the_precision():
    x = np.random.default_rng(0).standard_normal((5, 5))
    np.testing.assert_array_equal(product("int8", x, x, np.float64), x @ x)
    np.testing.assert_array_equal(product("int8", [[1000]], [[3]], np.int64), [[3000]])
    np.testing.assert_array_equal(tl.linalg.inv(tl.tensor(x, device=ON["int8"])).numpy(), np.linalg.inv(x))


def test_arrays_take_the_padded_sizes_of_xlas_logs():
    sizes = [((128, 3), "f4", 64 << 10), ((256, 512, 128, 2), "f4", 8 << 30), ((29360128, 10), "i4", 14 << 30)]
    device = tl.tpu.device()
    for shape, dtype, size in sizes:
        x = tl.zeros(shape, dtype, device=device)
        assert device.bytes_in_use == tl.tpu.padded_bytes(shape, dtype) == size
        del x
    assert device.bytes_in_use == 0
    assert [tl.tpu.padded_bytes((rows, 1), "i1") for rows in (1, 2, 3, 4, 5, 9)] == [256, 256, 512, 512, 1024, 2048]
    assert tl.tpu.padded_bytes((512, 512, 3, 3), "i1") == 512 * 512 * 9


def test_a_model_that_does_not_fit_is_an_error_that_changes_nothing():
    device = tl.tpu.device(replace(tl.tpu.V1, memory_bytes=1 << 20))
    model = tl.nn.Sequential(tl.nn.Linear(100, 100), tl.nn.Linear(3, 4096))
    with pytest.raises(MemoryError, match=r"float32\(4096, 3\) takes 2.0 MiB in padded tiles \(48.0 KiB without\)"):
        model.to(device)
    assert {parameter.device for parameter in model.parameters()} == {tl.device("cpu")}
    with pytest.raises(MemoryError, match="out of memory"):
        tl.ones((10**6, 10**6), device=device)
    column = tl.ones((600, 1), tl.float32, device=device)
    with pytest.raises(MemoryError, match="out of memory"):
        column * column.T
    assert column.sum() == 600


def test_devices_are_apart_and_found_by_name():
    x = tl.tensor([1.0, 2.0], requires_grad=True)
    y = x.to("tpu").to(ON["int8"])
    (y * y).sum().backward()
    assert (x.grad.tolist(), x.grad.device) == ([2, 4], "cpu")
    assert tl.device(str(y.device)) is y.device is pickle.loads(pickle.dumps(y.detach())).device
    assert y.device in tl.list_devices() and (tl.device("tpu").precision, y.device.precision) == ("float32", "int8")
    with pytest.raises(RuntimeError, match="got Tensors on tpu:0 and on tpu:"):
        x.to("tpu") + y
    with pytest.raises(ValueError, match="precision must be one of"):
        tl.tpu.device(precision="float16")


def test_the_host_never_shares_the_chips_memory():
    array = np.ones(3)
    x = tl.asarray(array, device="tpu")
    array[0] = x.numpy()[1] = 5
    assert x.tolist() == [1, 1, 1]


def test_a_compiled_swap_stores_after_it_has_read():
    @tl.jit(strict=True)
    def swap(x, y):
        x[...], y[...] = y.copy(), x.copy()

    x, y = tl.zeros(2, device="tpu"), tl.ones(2, device="tpu")
    for _ in range(3):
        swap(x, y)
    assert (x.tolist(), y.tolist()) == ([1, 1], [0, 0])
