"""Comparisons with NumPy and with finite differences."""

import numpy as np

import tensorlite as tl


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def plain(x):
    """Return a Tensor's values as an ndarray that shares nothing with it."""
    return x.detach().copy().numpy() if isinstance(x, tl.Tensor) else np.asarray(x)


def assert_same(actual, expected, ulps=0):
    """Require equal shapes and dtypes, and values that are equal or within a few roundings of the largest."""
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        ours, theirs = plain(ours), plain(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if ulps and theirs.dtype.kind in "fc":
            rounding = ulps * np.finfo(theirs.dtype).eps
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            np.testing.assert_allclose(ours, theirs, rtol=rounding, atol=rounding * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


def finite_difference(f, x, step=1e-6):
    """Return the gradient of a real function of one ndarray, as d/dre + i d/dim for a complex one."""
    gradient = np.zeros_like(x)
    for index in np.ndindex(x.shape):
        for direction in (1, 1j) if x.dtype.kind == "c" else (1,):
            ahead, behind = x.copy(), x.copy()
            ahead[index] += step * direction
            behind[index] -= step * direction
            gradient[index] += direction * (f(ahead) - f(behind)) / (2 * step)
    return gradient


def assert_gradient(actual, f, x):
    assert actual.dtype == x.dtype
    np.testing.assert_allclose(plain(actual), finite_difference(f, x), rtol=1e-5, atol=1e-6)


def mix(xp, result):
    """Reduce any result to one real number, with a different weight on each element and a curve in each."""
    total = 0.0
    for part in leaves(result):
        if np.dtype(part.dtype).kind in "fc":
            weights = np.cos(np.arange(1.0, part.size + 1)).reshape(part.shape)
            total = total + xp.sum(xp.sin(xp.real(part) * weights + 0.5 * xp.imag(part)))
    return total


def compiled_call(f, *args):
    return tl.jit(f, strict=True)(*args)
