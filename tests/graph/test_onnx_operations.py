"""Every operation, in onnxruntime against eager execution."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.graph.onnx import export
from tensorlite.nn import functional as F
from tests.ops.test_records import RECORDABLE, each, tensors, with_gradients
from tests.rig.oracles import assert_same, leaves, plain

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LACKING = {
    "matrix factorizations and solvers": """
        cholesky cofactors det eig eigh eigvalsh expm inv least_squares lu_factor pinv qr slogdet solve solve_triangular
        sqrtm svd svdvals sylvester""",
    "gamma and beta functions": """
        beta betainc betaln binom gamma gammainc gammaincc gammaln gammasgn loggamma poch polygamma psi rgamma stdtr""",
    "Bessel functions": "i0 i0e i1 i1e iv ive j0 j1 jv k0 k0e k1 k1e kn kv kve modified_bessel y0 y1 yn yv",
    "inverse and imaginary error functions": "erfcinv erfi erfinv ndtri",
    "what depends on NumPy's insides": "argpartition partition nextafter spacing",
}
LACKING_IF_COMPLEX = "arccos arccosh arcsin arcsinh arctan arctanh cumprod erf interp log1p prod sinc".split()


def as_pairs(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


@pytest.fixture(autouse=True)
def no_check_of_its_own(monkeypatch):
    """These tests compare more strictly, so the export's own comparison would only double their time."""
    monkeypatch.setattr(export, "check", lambda *arguments: None)


@each(RECORDABLE)
def test_a_record_and_its_gradient_match_eager_or_need_what_onnx_lacks(case, exported):
    arrays = case.arrays()
    f = with_gradients(case, arrays)
    try:
        model = exported(tl.capture(f, *arrays))
    except tl.TraceError as error:
        refused = re.search(r"cannot export ([\w.]+)", str(error))[1]
        assert refused in " ".join(LACKING.values()).split() + LACKING_IF_COMPLEX * ("complex" in str(error))
    else:
        expected = [as_pairs(plain(x)) for x in leaves(f(*tensors(case.arrays(1))))]
        assert_same(model(*map(as_pairs, case.arrays(1))), expected, 256)


def same_in_onnxruntime(exported, f, *arrays, examples=None, ulps=0):
    results = exported(tl.capture(f, *(examples or arrays)))(*arrays)
    for position, (ours, eager) in enumerate(zip(results, leaves(f(*tensors(arrays))), strict=True)):
        rounding = ulps * np.finfo(ours.dtype).eps if ours.dtype.kind == "f" else 0
        if rounding:
            tiny = 4 * np.finfo(ours.dtype).tiny
            assert_allclose(ours, plain(eager), rounding, tiny, err_msg=f"result {position}", strict=True)
        else:
            np.testing.assert_array_equal(ours, plain(eager), err_msg=f"result {position}", strict=True)


@pytest.mark.parametrize("dtype", "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split())
def test_integers_divide_shift_and_wrap_as_in_numpy(dtype, exported):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    numbers = np.array([low, low + 1, *range(max(low, -7), 9), 63, 64, high // 3, high - 1, high], dtype)
    names = """add subtract multiply floor_divide remainder fmod left_shift right_shift bitwise_xor maximum minimum
        less equal gcd lcm""".split()

    def f(x):
        grid = x[:, None] * x
        results = [getattr(tl, name)(x[:, None], x) for name in names]
        results += [-x, abs(x), ~x, tl.sign(x), x**3, x ** (x & 63), tl.bitwise_count(x), tl.where(x > 2, x, 0)]
        results += [grid.sum(0), (x | 1).prod(), x.cumsum(), x.cumprod(), grid @ grid, x.clip(1, 100), x < 300]
        return [*results, grid.max(0), grid.min(1), grid.argmax(0), tl.sort(grid), F.relu(x)]

    same_in_onnxruntime(exported, f, numbers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_of_floats_are_right_at_zeros_infinities_and_extremes(dtype, exported):
    sizes = [0, 1e-30, 1e-9, 0.3, 0.5, 1, 1.5, 2.5, 8, 30, 1000, 1e30, np.inf]
    x = np.array([*sizes, *(-size for size in sizes[1:]), np.nan], dtype)
    unary = """expm1 log1p log2 log10 exp2 cbrt sqrt sign rint trunc arctan arcsin arccos sinh cosh arcsinh arccosh
        arctanh isfinite isinf signbit frexp modf""".split()
    binary = "floor_divide remainder fmod arctan2 hypot logaddexp maximum fmin copysign heaviside".split()

    def f(x):
        special = [getattr(tl.scipy.special, name)(x) for name in ("erf", "erfc", "entr")]
        results = [getattr(tl, name)(x) for name in unary] + [getattr(tl, name)(x[:, None], x) for name in binary]
        return [*results, *special, x.max(), x.argmin(), x[:-1].argmax(), tl.sort(x), F.relu(x), x.clip(0, 1)]

    same_in_onnxruntime(exported, f, x, ulps=64)


def test_booleans_and_half_floats_keep_their_dtypes(exported):
    def f(flags, x):
        results = [flags + flags[::-1], flags < flags[0], flags.any(), flags.sum(), flags @ flags, flags.argmax()]
        half = x.astype(tl.bfloat16)
        return [*results, tl.where(flags, x, 1), tl.exp(x) @ x, x.max(), (half[[0, 0]] * 3).astype(tl.float32)]

    same_in_onnxruntime(exported, f, np.array([False, True, True]), np.array([0.1, 2, -3], np.float16), ulps=1)


def test_writes_through_views_and_repeated_indices(exported):
    def f(x, index):
        y = x * 1
        row = y.T[1:, ::-1]
        row *= 2
        y.reshape(-1)[index] = x[0, :3]
        y[index[:2], 1] += 5
        tl.add.at(y, index, x[-1])
        return (y * y).sum(), (y, row)

    x, index = np.arange(20.0).reshape(5, 4), np.array([-1, 2, 2])
    examples = tl.placeholder(("n", 4), float), index
    same_in_onnxruntime(exported, tl.grad(f, has_aux=True), x, index, examples=examples, ulps=4)


@pytest.mark.parametrize("rows", [0, "n"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_empty_inputs(rows, dtype, exported):
    layers = tl.nn.Sequential(tl.nn.Conv1d(1, 2, 2), tl.nn.MaxPool1d(2), tl.nn.Flatten(), tl.nn.Linear(2, 3)).to(dtype)

    def f(x):
        y = x.copy()
        y[:, 1] = x[::-1, 0]
        results = [y, x.sum(0), x.prod(0), x.mean(0), x.max(1), x.T @ x, x.reshape(-1, 2), x.cumsum(0), tl.sort(x, 0)]
        results += [tl.concatenate([x, x]), F.softmax(x), F.layer_norm(x, 4), layers(x[:, None]), x[:, [0, 2]]]
        return x.sum(), [*results, tl.scan(lambda total, row: (total + row, total), tl.ones(4, dtype), x)]

    examples = [tl.placeholder((rows, 4), dtype)]
    same_in_onnxruntime(exported, tl.grad(f, has_aux=True), np.zeros((0, 4), dtype), examples=examples)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_windows_over_images_of_named_extents(dtype, exported):
    weight = tl.tensor(np.random.default_rng(0).normal(size=(4, 1, 3, 2)), dtype)

    def f(x, weight):
        y = F.conv2d(x, weight, weight[:, 0, 0, 0], (2, 1), 1, (1, 2), groups=2)
        back = F.conv_transpose2d(y, weight, None, 2, 1, 1, groups=2)
        results = [y, back, *F.max_pool2d(y, 3, 2, 1, return_indices=True), F.avg_pool2d(y, 2, 1, 1)]
        return sum((part * part).sum() for part in results), results

    f = tl.grad(f, (0, 1), has_aux=True)
    model = exported(tl.capture(f, tl.placeholder(("n", 2, "height", "width"), dtype), weight))
    for shape in [(1, 2, 7, 6), (2, 2, 8, 9)]:
        x = np.random.default_rng(1).normal(size=shape).astype(dtype)
        assert_same(model(x, weight.numpy()), f(tl.tensor(x), weight), 64)
