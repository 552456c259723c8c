"""What the optimiser does to programs large enough for it: that results stay, and that passes over memory go."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorlite as tl
from tensorlite.compiler.schedule import schedule
from tensorlite.compiler.steps import Kernel, MatmulStep
from tensorlite.devices.cpu.scalars import supports
from tests.rig.oracles import assert_same, compiled_call


def steps_of(function, *shapes):
    graph = tl.capture(function, *(tl.ones(shape, tl.float32) for shape in shapes))
    return schedule(graph._recording.program, {}, supports)


def large_arrays_written(steps, size):
    return sum(buffer.size >= size for step in steps for buffer in {access.buffer for access in step.writes})


def stencil(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def test_rolls_are_index_arithmetic():
    (kernel,) = steps_of(lambda u: tl.roll(u, 1, 0) + tl.roll(u, -1, 0) + tl.roll(u, 3, 1) - 3 * u, (64, 64))
    assert len(kernel.stores) == 1


def test_the_gradient_of_a_stencil_takes_one_pass_more_than_the_stencil():
    assert len(steps_of(tl.grad(lambda u: (stencil(u) ** 2).sum()), (64, 64))) == 2


def test_differences_of_all_pairs_are_never_stored():
    def energy(points):
        return tl.exp(-((points[:, None] - points) ** 2).sum(-1)).mean()

    steps = steps_of(tl.value_and_grad(energy), (200, 3))
    assert large_arrays_written(steps, 200 * 200) == 1
    assert large_arrays_written(steps, 200 * 200 * 3) == 0


def test_a_bias_and_an_activation_follow_their_product():
    (product,) = steps_of(lambda x, w, b: tl.tanh(x @ w + b), (4, 8, 32), (32, 48), (48,))
    assert isinstance(product, MatmulStep)
    assert large_arrays_written([product], 1) == 1


def test_a_running_total_does_not_keep_its_terms():
    def run(x):
        total = x
        for _ in range(10):
            x = tl.roll(x, 1) * 0.5 + x
            total = total + x * x
        return total

    assert max(len(step.reads) for step in steps_of(run, (1000,)) if isinstance(step, Kernel)) <= 5


def with_interior(a, b):
    out = a.copy()
    out[1:-1, 1:-1] = stencil(b)
    return out


def with_added_band(a, b):
    out = a * 2
    out[:, 2:] += b[:, :-2]
    out[3] -= out[4]
    return out


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * 2 - b[::-1],
    lambda a, b: a * (b > 0),
    lambda a, b: tl.roll(a, 1, 0) - b,
    lambda a, b: tl.roll(a, -5, 1)[:, ::-1],
    lambda a, b: tl.roll(a, 7).reshape(a.shape),
    lambda a, b: tl.pad(stencil(a), 1),
    lambda a, b: tl.pad(a[::2, 3:], ((0, len(a) // 2), (1, 2)), constant_values=1),
    lambda a, b: tl.concatenate([a[:, 5:], b[:, :5] * 2], 1),
    lambda a, b: (a + 1).T.reshape(a.shape),
    lambda a, b: (a - 1).reshape(2, -1, 3).transpose(2, 0, 1).reshape(a.shape) + b,
    lambda a, b: a - b.sum(0),
    lambda a, b: a + b.sum(1, keepdims=True) + b.sum(0),
    lambda a, b: a - b.max(1, keepdims=True),
    lambda a, b: a[0] + b[:, :1],
    lambda a, b: (a[:, :3, None] * b[:3]).sum(1),
    lambda a, b: a @ tl.sign(b[:1].T - b[:1]) + b,
    lambda a, b: tl.sign(a) @ b.T @ tl.sign(a),
    lambda a, b: a[tl.arange(len(a)) // 2] + b,
    with_interior,
    with_added_band,
]


@settings(max_examples=40)
@given(
    st.sampled_from([(18, 21), (6, 70), (38, 9), (250, 303)]),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=6),
)
def test_views_joins_and_writes_in_any_order_compile_to_the_eager_values_and_gradients(shape, program):
    def loss(*pool):
        pool = list(pool)
        for step, i, j in program:
            pool.append(step(pool[-1 - i % len(pool)], pool[j % len(pool)]))
        return (pool[-1] * pool[0]).sum() + pool[-2].sum(), pool[-1]

    rng = np.random.default_rng(0)
    x, y = rng.integers(-3, 4, shape).astype(float), rng.integers(-3, 4, shape[::-1]).astype(float).T
    both = tl.value_and_grad(loss, (0, 1), has_aux=True)
    assert_same(compiled_call(both, x, y), both(x, y), 64)


@pytest.mark.parametrize("shape", [(200_000, 24), (70, 40_000), (3_000, 5, 7)])
def test_float32_sums_along_any_axis_are_as_accurate_as_numpys(shape):
    x = np.full(shape, 0.1, np.float32)
    sums = compiled_call(lambda x: [x.sum(axis) for axis in range(x.ndim)], x)
    for axis, ours in enumerate(sums):
        exact = x.sum(axis, np.float64)
        assert abs(ours - exact).max() <= max(abs(x.sum(axis) - exact).max(), 8 * np.spacing(ours.max()))


def test_the_weight_gradients_of_unrolled_steps_are_one_product():
    def loss(w, h):
        for _ in range(6):
            h = tl.tanh(h @ w.T)
        return h.sum()

    products = [step for step in steps_of(tl.grad(loss), (40, 40), (8, 40)) if isinstance(step, MatmulStep)]
    assert [step.operands[0].layout.shape for step in products].count((40, 48)) == 1
    rng = np.random.default_rng(0)
    w, h = rng.normal(size=(43, 43)) / 6, rng.normal(size=(9, 43))
    assert_same(compiled_call(tl.grad(loss), w, h), tl.grad(loss)(w, h), 64)


def test_what_depends_on_constants_alone_is_worked_out_once():
    matrix = np.random.default_rng(0).normal(size=(30, 30))

    def solve(x):
        return tl.linalg.inv(tl.exp(tl.asarray(matrix).T)) * x

    assert {each.name for step in steps_of(solve, (30,)) for each in step.body} <= {"load", "cast", "multiply"}
    assert_same(compiled_call(solve, matrix[0]), solve(matrix[0]))
