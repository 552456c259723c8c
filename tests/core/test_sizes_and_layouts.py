"""Named sizes against integers, and layouts against NumPy's strides."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tensorlite.core.errors import UndecidableSize
from tensorlite.core.layout import Layout, compose
from tensorlite.core.sizes import Size, same, substitute

N, M = Size.named("n"), Size.named("m")


def test_size_arithmetic_is_that_of_the_numbers():
    def formula(n, m):
        return ((n + 2) * (m - 1) * 6) // (3 * (m - 1)) - n * m

    assert substitute(formula(N, M), {"n": 7, "m": 5}.get) == formula(7, 5)
    assert type(N - N + 3) is int


@pytest.mark.parametrize(
    "formula",
    [
        lambda n, m: ((n - 3) // 2 + 1) // 2 * m + (n * m + 5) % 4 + (1 - n) // -3,
        lambda n, m: 1 / n + (n / (m + 1)) ** 0.5 - 0.5 * m**2 + m**-1,
        lambda n, m: n * 1.0 - n,
    ],
)
def test_quotients_and_roots_of_sizes_are_those_of_the_numbers(formula):
    for n, m in np.ndindex(9, 3):
        expected, size = formula(n + 1, m + 1), formula(N, M)
        assert substitute(size, {"n": n + 1, "m": m + 1}.get) == pytest.approx(expected, rel=1e-14)
        assert size.kind is type(expected)


def test_a_size_answers_only_what_holds_for_every_number():
    assert N >= 0
    assert N + 1 > N
    assert N * M == M * N
    assert (N - 1) // 2 + 1 == (N + 1) // 2
    assert not same(N, M)
    for question in (lambda: N == 1, lambda: N < M, lambda: bool(N), lambda: N // M, lambda: operator.index(N)):
        with pytest.raises(UndecidableSize):
            question()


@given(arrays.array_shapes(max_dims=4, max_side=4), st.data())
def test_layouts_address_the_elements_that_numpy_views_do(shape, data):
    memory = np.arange(np.prod(shape))
    axes = data.draw(st.permutations(range(len(shape))))
    view, layout = memory.reshape(shape).transpose(axes), Layout.dense(shape).permute(axes)
    index = np.index_exp[data.draw(arrays.basic_indices(view.shape, allow_newaxis=True))]
    view, layout = view[index], layout.subscript(index)
    rows = data.draw(st.sampled_from([n for n in range(1, 7) if view.size % n == 0]))
    target = (rows, 1, view.size // rows)
    reshaped = layout.reshape(target)
    if view.ndim and view.size:
        assert (reshaped is not None) == np.shares_memory(view.reshape(target), memory)
    if reshaped is not None:
        addresses = reshaped.offset + np.tensordot(reshaped.strides, np.indices(target), 1)
        np.testing.assert_array_equal(addresses, view.reshape(target))


@given(arrays.array_shapes(max_dims=3, max_side=5), st.data())
def test_two_basic_indices_compose_into_one(shape, data):
    x = np.arange(np.prod(shape)).reshape(shape)
    first = np.index_exp[data.draw(arrays.basic_indices(shape, allow_newaxis=True))]
    second = np.index_exp[data.draw(arrays.basic_indices(x[first].shape, allow_newaxis=True))]
    index = compose(shape, first, second)
    if index is None:
        assert x[first][second].size == 0
    else:
        np.testing.assert_array_equal(x[index], x[first][second], strict=True)
