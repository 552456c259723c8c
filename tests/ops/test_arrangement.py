"""What the records do not show of the functions that make, index and rearrange arrays."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tensorlite as tl
from tests.devices.test_another_device import ANNEX
from tests.rig.oracles import assert_same, leaves
from tests.rig.records.arrangement import CASES

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.mark.parametrize("case", CASES, ids=str)
def test_results_stay_on_the_device_of_the_inputs(case):
    result = case.call(tl, *(tl.tensor(array, device=ANNEX) for array in case.arrays()))
    assert_same(result, case.call(tl, *map(tl.tensor, case.arrays())), 4)
    assert not case.dispatches or all(part.device is ANNEX for part in leaves(result))


@st.composite
def contractions(draw):
    sizes = {label: draw(st.integers(0, 3)) for label in "abcD"}
    terms = draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=4))
    kept = draw(st.permutations(sorted(set("".join(terms)))))[: draw(st.integers(0, 4))]
    stacks = [draw(st.sampled_from([(), (1,), (2,), (3, 1)])) for _ in terms]
    shapes = [(*stack, *map(sizes.get, term)) for stack, term in zip(stacks, terms, strict=True)]
    subscripts = ",".join("..." + term for term in terms) + draw(st.sampled_from(["", f"->{''.join(kept)}..."]))
    return subscripts, [np.arange(math.prod(shape)).reshape(shape) % 5 - 2 for shape in shapes]


@given(contractions())
def test_einsum_agrees_with_numpy(contraction):
    subscripts, arrays = contraction
    assert_same(tl.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays))


def peak_bytes(run):
    run()
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_einsum_finds_an_order_with_small_intermediates():
    tall, wide, vector = tl.ones((2000, 2)), tl.ones((2, 2000)), tl.ones(2000)
    assert peak_bytes(lambda: tl.einsum("ij,jk,k", tall, wide, vector)) < 2000 * 2000


@pytest.mark.parametrize(
    "subscripts", ["i" * 10**6, "." * 10**6, "," * 10**6, "i->i->i", "i->j", "i->ii", "é"], ids=len
)
def test_einsum_refuses_bad_subscripts_in_a_short_message(subscripts):
    with pytest.raises(ValueError, match="einsum") as caught:
        tl.einsum(subscripts, tl.ones(2))
    assert len(str(caught.value)) < 200


def test_a_diagonal_from_einsum_can_be_written_with_gradients():
    v, m = tl.ones(2, requires_grad=True), tl.zeros((2, 2))
    tl.einsum("ii->i", m)[:] = 3 * v
    (m * tl.arange(4).reshape(2, 2)).sum().backward()
    assert (m.tolist(), v.grad.tolist()) == ([[3, 0], [0, 3]], [0, 9])


@pytest.mark.parametrize("size", [2, 2999])
def test_the_gradient_of_windows_takes_memory_in_proportion_to_them(size):
    x = tl.ones(3000, requires_grad=True)
    assert peak_bytes(lambda: tl.lib.stride_tricks.sliding_window_view(x, size).sum().backward()) < 20 * x.nbytes


def test_arange_has_gradients_in_its_start_and_step():
    start, step = tl.tensor(1.0, requires_grad=True), tl.tensor(0.5, requires_grad=True)
    tl.arange(start, 3, step).sum().backward()
    assert (start.grad, step.grad) == (4, 0 + 1 + 2 + 3)


def test_vectorize_takes_branches_strings_and_parameters_that_need_a_gradient():
    scale = tl.tensor(2.0, requires_grad=True)
    f = tl.vectorize(lambda x, name: scale * math.sqrt(x) if name == "root" else 0.0)
    f([4.0, 9.0, 1.0], ["none", "root", "root"]).sum().backward()
    assert scale.grad == 4


def test_jit_sees_a_change_in_what_a_vectorized_function_closes_over():
    factor = [2.0]
    f = tl.vectorize(lambda x: x * factor[0])
    compiled = tl.jit(lambda x: f(x), strict=True)
    assert [compiled(tl.ones(2)).tolist() for _ in range(2)] == [[2, 2]] * 2
    factor[0] = 3.0
    assert compiled(tl.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize(
    "call", [lambda i: tl.choose(i, [1.0, 2.0]), lambda i: tl.unravel_index(i, (2,)), lambda i: tl.geomspace(i - 2, -1)]
)
def test_compiled_code_refuses_the_values_that_eager_code_does(call):
    compiled = tl.jit(call, strict=True)
    compiled(tl.array([0, 1]))
    with pytest.raises(ValueError, match=r"outside|zero"):
        compiled(tl.array([0, 2]))


def test_questions_about_dtypes_take_tensors_that_need_a_gradient():
    x = tl.ones(2, tl.float32, requires_grad=True)
    assert tl.can_cast(x, float) and np.can_cast(x, float) and not tl.can_cast(x, tl.float16)
    assert tl.common_type(x) is np.float32
    assert (tl.isscalar(x[0]), tl.isscalar(tl.array(1.0))) == (True, False)
    assert tl.array2string(x, separator=",") == "[1.,1.]"


@pytest.mark.parametrize("order", "CFK")
def test_nditer_visits_and_writes_elements_as_numpys_does(order):
    def script(xp):
        x, seen = xp.arange(24.0).reshape(2, 3, 4).transpose(1, 2, 0), []
        with xp.nditer(x, ["multi_index", "c_index"], ["readwrite"], order=order) as elements:
            for element in elements:
                seen.append((elements.multi_index, elements.index, float(element)))
                element[...] = len(seen)
        return seen, x.tolist(), [float(a * b) for a, b in xp.nditer([x.copy(), xp.arange(2)])]

    assert script(tl) == script(np)


def test_broadcast_pairs_up_elements():
    pairs = tl.broadcast(tl.arange(2)[:, None], [5, 6])
    assert (pairs.shape, pairs.size, list(pairs)) == ((2, 2), 4, [(0, 5), (0, 6), (1, 5), (1, 6)])
