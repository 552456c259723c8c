"""The array API standard, and libraries that are handed Tensors."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize

import tensorlite as tl
from tests.rig.oracles import assert_same

THROUGH_SCIPY = """
import numpy as np, scipy.signal, scipy.special, scipy.stats
import tensorlite as tl
from tests.rig.oracles import assert_gradient, assert_same, mix

array = np.random.default_rng(0).normal(size=(3, 5))
for f in (
    scipy.special.logsumexp,
    lambda x: scipy.special.logsumexp(x, axis=1, b=x**2),
    lambda x: scipy.special.softmax(x, axis=0),
    scipy.stats.zscore,
    lambda x: scipy.stats.zscore(x, axis=1, ddof=1),
    lambda x: scipy.signal.fftconvolve(x[0], x[1, :3]),
    lambda x: scipy.signal.fftconvolve(x, x[:2, :2], "same"),
):
    x = tl.tensor(array, requires_grad=True)
    result = f(x)
    assert_same(result, f(array), ulps=16)
    mix(tl, result).backward()
    assert_gradient(x.grad, lambda x: mix(np, f(x)), array)
"""


def test_scipys_own_functions_differentiate_through_the_array_api():
    """In another process, because SciPy reads the variable when it is imported."""
    environment = {**os.environ, "SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", THROUGH_SCIPY], env=environment, cwd=Path(__file__).parents[1], check=True)


def test_a_tensor_names_the_package_as_its_namespace():
    assert tl.ones(1).__array_namespace__(api_version=tl.__array_api_version__) is tl


def test_the_inspection_api_describes_devices_and_dtypes():
    info = tl.__array_namespace_info__()
    assert info.default_device() == tl.ones(1).device
    assert info.devices() == tuple(tl.list_devices())
    assert info.default_dtypes(device=info.default_device())["real floating"] == tl.ones(1).dtype
    assert info.dtypes(kind="complex floating") == {"complex64": tl.complex64, "complex128": tl.complex128}
    assert info.capabilities()["boolean indexing"]
    with pytest.raises(ValueError, match="no device"):
        info.dtypes(device="abacus")


def test_dlpack_shares_memory_both_ways():
    x = tl.zeros((2, 3))
    exported = np.from_dlpack(x.T)
    x[0, 1] = 1
    tl.from_dlpack(exported)[2, 1] = 2
    assert exported.T.tolist() == x.tolist() == [[0, 1, 0], [0, 0, 2]]


def test_einops_keeps_gradients():
    einops = pytest.importorskip("einops.array_api")
    array = np.arange(24.0).reshape(2, 3, 4)

    def f(x):
        pooled = einops.reduce(einops.rearrange(x, "b h w -> h (b w)"), "h (w 2) -> h w", "max")
        return einops.pack([einops.repeat(pooled, "h w -> h (w 2)"), pooled], "h *")[0]

    x = tl.tensor(array, requires_grad=True)
    result = f(x)
    result.sum().backward()
    assert_same([result, x.grad], [f(array), 3 * (array % 2)])


def test_matplotlib_draws_tensors():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    axes, x = figure.subplots(), tl.linspace(0, 1, 5)
    (line,) = axes.plot(x, x**2)
    image = axes.imshow(x[:, None] * x)
    counts, _, _ = axes.hist(x, bins=2)
    axes.scatter(x, -x, c=x)
    axes.axhline(x.mean())
    figure.savefig(io.BytesIO(), format="png")
    assert_same([line.get_xydata()[:, 1], image.get_array().data], [x**2, x[:, None] * x])
    assert counts.tolist() == [2, 3]


def test_pandas_holds_a_tensors_numbers():
    pandas = pytest.importorskip("pandas")
    x = tl.arange(6.0).reshape(3, 2)
    assert_same(pandas.Series(x[:, 0]).to_numpy(), x[:, 0])
    assert_same(pandas.DataFrame({"a": x[:, 0], "b": x[:, 1]}).to_numpy(), x)
    assert_same(pandas.DataFrame(x, columns=["a", "b"]).to_numpy(), x)
    assert_same(tl.asarray(pandas.DataFrame(x.numpy())), x)


def test_numpys_polynomials_take_tensors_and_drop_no_gradient():
    x = tl.tensor([0.0, 1.0, 2.0], requires_grad=True)
    np.testing.assert_allclose(tl.polynomial.polynomial.polyfit(x.detach(), 1 + 2 * x.detach(), 1), [1, 2])
    with pytest.raises(RuntimeError, match="gradient"):
        tl.polynomial.polynomial.polyfit(x, 1 + 2 * x, 1)


def rosenbrock(x):
    return tl.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    "options",
    [
        {"fun": rosenbrock},
        {"fun": rosenbrock, "method": "Nelder-Mead"},
        {"fun": rosenbrock, "jac": tl.grad(rosenbrock), "method": "SLSQP"},
        {"fun": tl.value_and_grad(rosenbrock), "jac": True, "method": "L-BFGS-B"},
    ],
)
def test_scipy_minimizes_a_function_of_tensors(options):
    np.testing.assert_allclose(scipy.optimize.minimize(x0=tl.zeros(2), **options).x, 1, atol=1e-3)


def test_a_numpy_function_differentiates_as_it_stands():
    gradient = tl.grad(lambda x: np.sum(np.sin(np.concatenate([x, x]))))(np.array([0.0, 1.0]))
    np.testing.assert_allclose(gradient, [2, 1.0806046117362795], rtol=1e-14)


def test_a_bessel_function_differentiates():
    gradient = tl.grad(lambda x: (x * tl.scipy.special.j0(x)).sum())(np.array([1.0]))
    np.testing.assert_allclose(gradient, [0.32514710081303305], rtol=1e-14)
