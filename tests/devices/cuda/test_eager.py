"""The registry, at the places where CuPy by itself would differ from NumPy."""

import importlib
import pkgutil

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tensorlite as tl
from tensorlite import primitives
from tensorlite.core.value import PRIMITIVES
from tensorlite.devices import cuda
from tests.devices.test_devices_agree import MAKERS, outcome, place
from tests.rig.oracles import assert_same
from tests.rig.records import CASES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_every_primitive_that_the_cpu_runs_has_a_kernel(gpu):
    for module in pkgutil.walk_packages(primitives.__path__, "tensorlite.primitives."):
        importlib.import_module(module.name)
    cpu = tl.device("cpu")
    ours = [each for each in vars(PRIMITIVES).values() if each.kernel or each.decompose or each.name in cpu._given]
    assert len(ours) > 200
    assert [each for each in ours if each not in gpu.kernels] == []


@pytest.mark.parametrize("case", CASES[::6], ids=str)
def test_a_sample_of_the_records_gives_the_cpus_values_and_gradients(case, gpu, monkeypatch):
    expected = outcome(case, "cpu")
    place(monkeypatch, gpu, MAKERS)
    assert_same(outcome(case, gpu), expected, 64)


@pytest.mark.parametrize("index", [[0, 3], [-4], np.array(7, np.uint8)])
def test_an_index_out_of_range_raises_and_writes_nothing(index, gpu):
    x, index = tl.arange(3.0, device=gpu), tl.tensor(index, device=gpu)
    for attempt in (lambda: x[index], lambda: x.__setitem__(index, 9), lambda: np.add.at(x, index, 9)):
        with pytest.raises(IndexError, match="out of bounds"):
            attempt()
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.float16, np.float32, np.complex64])
def test_the_last_repeated_index_wins_and_repeats_add_up(dtype, gpu):
    rows, columns = np.array([[0], [-3], [2]]), np.array([1, 1, 0])
    values = (np.arange(-9, 9).reshape(3, 3, 2) % 7 - 3).astype(dtype)
    outcomes = []
    for x in (np.zeros((3, 2, 2), dtype), tl.zeros((3, 2, 2), dtype, device=gpu)):
        x[rows, columns] = values
        np.add.at(x, (rows, columns), values)
        outcomes.append(x)
    assert_same(*outcomes)


def test_casts_and_divisions_are_numpys(gpu):
    assert tl.tensor([-1.5, 300.7], device=gpu).astype(np.uint8).tolist() == [255, 44]
    assert_same(tl.tensor([1.0], device=gpu) // 0.1, [np.array([9.0])])
    x, y = np.array([7, -7, 7, -(2**63)]), np.array([-2, 2, 0, -1])
    assert_same(divmod(tl.tensor(x, device=gpu), y), divmod(x, y))
    assert (tl.tensor([3], np.uint8, device=gpu) > -1).item()
    with pytest.raises(ValueError, match="negative"):
        tl.tensor(x, device=gpu) ** y
    with pytest.raises(OverflowError):
        tl.tensor([3], np.uint8, device=gpu) + 300


@pytest.mark.parametrize(
    "factor",
    [tl.linalg.cholesky, tl.linalg.inv, lambda a: tl.linalg.solve(a, a), lambda a: tl.linalg.svd(a * np.nan)],
)
def test_a_failed_factorization_raises(factor, gpu):
    with pytest.raises(np.linalg.LinAlgError):
        factor(tl.zeros((2, 2), device=gpu))


def test_neither_a_scalar_nor_a_broadcast_is_written_through(gpu):
    x = tl.arange(3.0, device=gpu)
    first = x[0]
    x[0] = 5
    leaf = tl.ones(3, device=gpu).requires_grad_()
    leaf.sum().backward()
    leaf.grad[0] = 7
    assert (first.item(), leaf.grad.tolist()) == (0, [7, 1, 1])


def test_half_precision_products_of_stacks_sum_in_float32(gpu):
    x = tl.ones((2, 8, 1000), bfloat16, device=gpu)
    assert_same(x @ x.mT, np.full((2, 8, 8), 1000, bfloat16))
    assert x.sum(-1)[0, 0].item() == 1000


def test_gradients_cross_between_the_host_and_each_gpu(gpus):
    x = tl.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
    parts = [x.T.to(gpu) for gpu in gpus]
    parts = [tl.tanh(part) for part in parts]
    parts = [part * part for part in parts]
    sum(part.to("cpu") for part in parts).sum().backward()
    value = np.tanh(x.detach().numpy())
    assert_same(x.grad, len(gpus) * 2 * value * (1 - value**2), 64)
    assert parts[0].device is gpus[0] and x.T.to(gpus[0]).strides == x.T.strides


def test_other_libraries_share_its_memory_which_then_never_moves(gpus, monkeypatch):
    import cupy

    monkeypatch.setattr("tensorlite.ops.io.find_device", lambda name: gpus[0])
    x = tl.zeros(4, device=gpus[0])
    address = x[1:].__cuda_array_interface__["data"][0]
    x[1] = 1
    kept = x * tl.ones(4, device=gpus[0]).requires_grad_()
    x += 1
    assert x[1:].__cuda_array_interface__["data"][0] == address and kept.tolist() == [0, 1, 0, 0]

    theirs = cupy.from_dlpack(x)
    theirs[0] = 5
    ours = tl.from_dlpack(theirs)
    ours[3] = 6
    assert x.tolist() == ours.tolist() == [5, 2, 1, 6] and x.__dlpack_device__() == (2, 0)
    assert not hasattr(tl.zeros(2), "__cuda_array_interface__")
    with pytest.raises(RuntimeError, match="detach"):
        cupy.from_dlpack(kept)


def test_a_profile_has_an_event_for_each_kernel(gpu):
    x, compiled = tl.ones(8, device=gpu), tl.jit(lambda x: tl.exp(x).sum())
    compiled(x)
    with tl.profile() as profile:
        tl.tanh(x)
        compiled(x)
    gpu.synchronize()
    assert [event.name for event in profile.events] == ["tanh", "fused(exp, sum)"]
    assert all(event.seconds > 0 and event.device is gpu for event in profile.events)


def test_the_memory_figures_follow_the_arrays():
    if not cuda.devices():
        pytest.skip("it needs a GPU")
    gpu = tl.device("cuda")
    before, x = gpu.bytes_in_use, tl.ones(1 << 20, device=gpu)
    assert gpu.bytes_reserved >= gpu.bytes_in_use >= before + x.nbytes


def test_windows_on_the_tape_survive_a_write_to_their_array(gpu):
    x, weights = tl.arange(4.0, device=gpu), tl.ones((1, 4), device=gpu).requires_grad_()
    total = (np.lib.stride_tricks.sliding_window_view(x, 4) * weights).sum()
    x[...] = 0
    total.backward()
    assert weights.grad.tolist() == [[0, 1, 2, 3]]


@pytest.mark.parametrize("n", [7, 8192])
def test_irfft_ignores_the_imaginary_parts_that_numpy_does(n, gpu):
    spectrum = np.random.default_rng(0).standard_normal((n // 2 + 1, 2, 2)).view(complex)[..., 0]
    x = tl.tensor(spectrum, device=gpu)
    np.testing.assert_allclose(tl.fft.irfft(x, n, axis=0).to("cpu"), np.fft.irfft(spectrum, n, axis=0), atol=1e-12)
    assert_same(x, spectrum)
