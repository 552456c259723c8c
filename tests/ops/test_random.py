"""The counter-based draw, and the seeding, saving and restoring of every source."""

import numpy as np
import pytest
import scipy.stats

import tensorlite as tl
from tensorlite.core.value import PRIMITIVES
from tensorlite.handle.operands import as_value
from tensorlite.ops.random import draw_uniform, generator, get_rng_state, legacy_generator, set_rng_state
from tensorlite.primitives.random import STEP, uniform


def from_every_source():
    return draw_uniform(3).tolist(), generator().random(3).tolist(), legacy_generator().randn(3).tolist()


def test_the_draw_is_splitmix64():
    """The key 0 scrambles to 0, and SplitMix64's first outputs from 0 are well known."""
    draws = uniform(as_value(np.uint64(0)), shape=(3,), dtype=np.dtype(np.float64)).data
    assert draws[1:].tolist() == [(bits >> 11) / 2**53 for bits in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, tl.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 2), (5,), (3, 1, 7000)])
def test_the_kernel_and_the_decomposition_agree(dtype, shape):
    keys, params = as_value(np.array([1, STEP], np.uint64)), {"shape": shape, "dtype": np.dtype(dtype)}
    draws = uniform(keys, **params).data
    np.testing.assert_array_equal(draws, uniform.decompose(PRIMITIVES, keys, **params).data, strict=True)
    assert ((draws >= 0) & (draws < 1)).all()


def test_draws_are_uniform_and_independent_within_and_between_calls():
    draws = np.stack([draw_uniform(20_000).numpy() for _ in range(8)])
    assert scipy.stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    correlations = np.corrcoef([*draws[:, 1:], *draws[:, :-1]]) - np.eye(16)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(20_000)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_draws_are_fresh_and_equal_to_eager_ones(dtype):
    def masked(x):
        return tl.where(draw_uniform(x.shape, x.dtype) < 0.5, x, draw_uniform(x.shape, x.dtype))

    x, runs = tl.ones((5, 37), dtype), []
    for f in (masked, tl.jit(masked, strict=True)):
        tl.manual_seed(3)
        runs.append([f(x).tolist() for _ in range(4)] + [draw_uniform(2).tolist()])
    assert runs[0] == runs[1]
    assert runs[1][2] != runs[1][3]


def test_a_graph_with_a_named_size_draws_as_eager_code_does():
    graph = tl.capture(lambda x: x * draw_uniform(x.shape), tl.placeholder((2, "n"), tl.float32))
    tl.manual_seed(1)
    drawn = [graph(tl.ones((2, n), tl.float32)).tolist() for n in (3, 3, 5)]
    tl.manual_seed(1)
    assert drawn == [draw_uniform((2, n)).tolist() for n in (3, 3, 5)]


def test_under_vmap_each_example_gets_its_own_draws():
    nested = tl.vmap(tl.vmap(lambda x: x * draw_uniform(2, np.float64)))
    x, runs = tl.ones((3, 4, 2)), []
    for f in (nested, tl.jit(nested, strict=True)):
        tl.manual_seed(3)
        runs.append(np.stack([f(x).numpy() for _ in range(3)]))
    np.testing.assert_array_equal(*runs)
    assert np.unique(runs[0]).size == runs[0].size


def test_vmap_refuses_to_give_every_example_one_draw_from_a_numpy_generator():
    with pytest.raises(tl.TraceError, match="same random numbers"):
        tl.vmap(lambda x: x * generator().random(2))(tl.ones((3, 2)))


@pytest.mark.parametrize("seed", [0, -1, 2**40, np.int64(7)])
def test_a_seed_fixes_every_source(seed):
    runs = []
    for each in (seed, seed, 99):
        tl.manual_seed(each)
        runs.append(from_every_source())
    assert runs[0] == runs[1]
    assert all(ours != other for ours, other in zip(runs[0], runs[2], strict=True))


def test_a_restored_state_repeats_the_draws():
    from_every_source()  # An odd number of normal draws leaves one in the legacy generator's cache.
    state = get_rng_state()
    expected = from_every_source()
    for _ in range(2):
        set_rng_state(state)
        assert from_every_source() == expected


def test_a_bad_state_changes_nothing():
    state = get_rng_state()
    expected = from_every_source()
    set_rng_state(state)
    with pytest.raises(ValueError, match="get_rng_state"):
        set_rng_state({**state, "key": tl.ones(1, tl.uint64), "legacy": {}})
    assert from_every_source() == expected
