"""The operations that have native code of their own, against NumPy, SciPy and the plain kernels."""

import numpy as np
import pytest
import scipy.linalg

import tensorlite as tl
from tensorlite.devices.cpu import cores
from tests.rig.oracles import assert_same, compiled_call


def positive_definite(shape, dtype=np.float64):
    root = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    return (root @ root.mT / shape[-1] + np.eye(shape[-1])).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1,), (7, 3), (32,), (2, 77)])
def test_cholesky_matches_lapack_and_reads_one_triangle(shape, dtype):
    a = positive_definite(shape, dtype)
    lower = np.where(np.tri(shape[-1], dtype=bool), a, np.nan)
    factors = compiled_call(lambda a: (tl.linalg.cholesky(a), tl.linalg.cholesky(a.mT, upper=True)), lower)
    assert_same(factors, (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)), 16)


@pytest.mark.parametrize(("shape", "columns"), [((5,), 1), ((70,), 1), ((2, 45), 37), ((130,), 300)])
@pytest.mark.parametrize(("lower", "unit_diagonal"), [(True, False), (False, True)])
def test_triangular_solves_match_lapack(shape, columns, lower, unit_diagonal):
    a, b = positive_definite(shape), np.random.default_rng(1).normal(size=(columns, shape[-1])).T
    options = {"lower": lower, "unit_diagonal": unit_diagonal}
    solution = compiled_call(lambda a, b: tl.scipy.linalg.solve_triangular(a, b, **options), a, b)
    assert_same(solution, scipy.linalg.solve_triangular(a, b, **options), 64)


def test_a_compiled_factorization_that_fails_raises_as_numpy_does():
    good = positive_definite((40,))
    bad = good.copy()
    bad[37, 37] = 0
    for function in (tl.linalg.cholesky, lambda a: tl.scipy.linalg.solve_triangular(a, a)):
        compiled = tl.jit(function, strict=True)
        compiled(good)
        with pytest.raises(np.linalg.LinAlgError):
            compiled(bad)


def test_the_gradient_of_a_large_log_determinant_is_the_inverse():
    a = positive_definite((261,))
    gradient = tl.grad(lambda a: 2 * tl.log(tl.diagonal(tl.linalg.cholesky(a))).sum())
    assert_same([gradient(a), compiled_call(gradient, a)], [np.linalg.inv(a)] * 2, 256)


@pytest.mark.parametrize(("causal", "dropout"), [(True, 0.0), (False, 0.25)])
def test_attention_in_blocks_gives_what_its_kernel_gives(causal, dropout):
    rng = np.random.default_rng(0)
    query, key, value = (rng.normal(size=(2, length, 2)) for length in (37, 41, 41))
    bias = None if causal else rng.normal(size=(37, 41))

    def loss(*operands):
        return (tl.nn.functional.scaled_dot_product_attention(*operands, bias, dropout, causal) ** 2).sum()

    both = tl.value_and_grad(loss, (0, 1, 2))
    expected = both(query, key, value)
    tl.manual_seed(0)
    assert_same(compiled_call(both, query, key, value), expected, 64)


@pytest.mark.parametrize("shape", [(3, 1031, 40), (1, 700, 900), (5, 1100, 500), (900, 700, 1)])
def test_deep_and_skinny_products_match_numpy(shape):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, size).astype(np.float32) for size in (shape[:2], shape[1:]))
    assert_same(compiled_call(lambda a, b, c: (a @ b + 1, a @ c.T), a, b, b.T.copy()), (a @ b + 1, a @ b))


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "150000 100000\n"}, 1.5),
        ({"cpu.max": "max 100000\n"}, np.inf),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, np.inf),
    ],
)
def test_the_pool_keeps_to_a_containers_quota(files, quota, tmp_path, monkeypatch):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores._quota(tmp_path) == quota
    monkeypatch.setattr(cores, "_quota", lambda: quota)
    assert 1 <= cores.thread_count() <= quota


@pytest.mark.parametrize("dtype", [np.float32, np.int64, bool])
def test_argmax_finds_the_first_extreme_or_nan(dtype):
    x = np.random.default_rng(0).integers(0, 4, (37, 3, 50)).astype(dtype)
    if dtype is np.float32:
        x[::5, 1, 7::9] = np.nan
    places = lambda x: [x.argmax(), *(f(axis) for f in (x.argmax, x.argmin) for axis in range(3))]
    assert_same(compiled_call(places, x), places(x))


@pytest.mark.parametrize("window", [(2, 2, 0), (3, 3, 0), (3, 2, 1)])
def test_average_pooling_compiles_to_what_its_kernels_give(window):
    x = np.random.default_rng(0).normal(size=(2, 5, 12, 18))
    both = tl.value_and_grad(lambda x: (tl.nn.functional.avg_pool2d(x, *window) ** 2).sum())
    assert_same(compiled_call(both, x), both(x), 8)


def test_cpu_tensors_compile_within_another_devices_block():
    x = tl.tensor(positive_definite((261,)))
    attend = tl.nn.functional.scaled_dot_product_attention
    gradient = tl.grad(lambda x: attend(*[x[None, :40, :2]] * 3).sum() + tl.linalg.cholesky(x).sum())
    expected = gradient(x)
    with tl.device("tpu"):
        assert_same([gradient(x), compiled_call(gradient, x)], [expected] * 2, 256)
