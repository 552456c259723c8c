"""Every record, against NumPy, finite differences, a loop and eager execution.

`pytest tests/ops/test_records.py --device tpu` runs them on that device.
"""

import numpy as np
import pytest

import tensorlite as tl
from tests.rig.oracles import assert_gradient, assert_same, leaves, mix, plain
from tests.rig.records import CASES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RECORDABLE = [case for case in CASES if not case.eager_only]
DIFFERENTIABLE = [case for case in CASES if any(array.dtype.kind in "fc" for array in case.arrays())]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=str)


def tensors(arrays):
    return [tl.tensor(array) for array in arrays]


def inexact(arrays):
    return [position for position, array in enumerate(arrays) if array.dtype.kind in "fc"]


def replaced(arrays, position, array):
    return [*arrays[:position], array, *arrays[position + 1 :]]


def sums_in_another_order(case, arrays):
    """Say whether a call has a matrix product that is not NumPy's own, and so need not round as that does."""
    if tl.device() == "cpu":
        return False
    with tl.profile() as profile:
        case.call(tl, *tensors(arrays))
    return any(event.name == "matmul" for event in profile.events)


def with_gradients(case, arrays):
    """Return a function that gives a call's results, and the gradients of a mix of them."""

    def mixed(*inputs):
        result = case.call(tl, *inputs)
        return mix(tl, result), result

    return tl.grad(mixed, inexact(arrays), has_aux=True) if inexact(arrays) else lambda *inputs: case.call(tl, *inputs)


@each(CASES)
@pytest.mark.parametrize("single", [False, True])
@pytest.mark.usefixtures("either_way")
def test_values_and_dtypes_are_numpys(case, single):
    narrow = {"f": np.float32, "c": np.complex64, "i": np.int32, "b": bool}
    arrays = [array.astype(narrow[array.dtype.kind]) if single else array for array in case.arrays()]
    result, expected = case.call(tl, *tensors(arrays)), case.call(np, *arrays)
    assert_same(result, expected, case.ulps or 4 * (single and sums_in_another_order(case, arrays)))
    assert all(isinstance(part, tl.Tensor) for part in leaves(result))


@each([case for case in CASES if case.dispatches])
def test_numpys_own_functions_dispatch(case):
    arrays = case.arrays()
    assert_same(case.call(np, *tensors(arrays)), case.call(tl, *tensors(arrays)))


@each(CASES)
@pytest.mark.usefixtures("either_way")
def test_results_alias_their_inputs_where_numpys_do(case):
    outcomes = []
    for xp, inputs in ((np, case.arrays()), (tl, tensors(case.arrays()))):
        results = case.call(xp, *inputs)
        for array in inputs:
            array[...] = 1
        outcomes.append(results)
    assert_same(outcomes[1], outcomes[0], case.ulps)


@each([case for case in CASES if case.in_numpy])
@pytest.mark.parametrize("spoil", [lambda a: np.stack([a] * 5, -1), lambda a: a[..., :0] if a.ndim else a, np.sum])
@pytest.mark.usefixtures("either_way")
def test_misfitting_inputs_fail_as_in_numpy(case, spoil):
    arrays = case.arrays()
    arrays[0] = np.asarray(spoil(arrays[0]))
    try:
        expected = case.call(np, *arrays)
    except (ValueError, IndexError, TypeError) as error:
        kind = next(kind for kind in (ValueError, IndexError, TypeError) if isinstance(error, kind))
        with pytest.raises(kind):
            case.call(tl, *tensors(arrays))
    else:
        assert_same(case.call(tl, *tensors(arrays)), expected, max(case.ulps, 4))


@each(DIFFERENTIABLE)
def test_gradients_match_finite_differences(case):
    arrays = case.arrays()
    inputs = [tl.tensor(array, requires_grad=at in inexact(arrays)) for at, array in enumerate(arrays)]
    (mix(tl, case.call(tl, *inputs)) + sum(0 * inputs[at].real.sum() for at in inexact(arrays))).backward()
    for at in inexact(arrays):
        assert_gradient(inputs[at].grad, lambda x: mix(np, case.call(np, *replaced(arrays, at, x))), arrays[at])


@each(DIFFERENTIABLE)
def test_second_derivatives_match_finite_differences(case):
    arrays = case.arrays()
    first = tl.grad(lambda *inputs: mix(tl, case.call(tl, *inputs)), inexact(arrays))

    def of_gradients(*inputs):
        return mix(tl, first(*inputs))

    second = tl.grad(of_gradients, inexact(arrays))(*tensors(arrays))
    for at, gradient in zip(inexact(arrays), second, strict=True):
        assert_gradient(gradient, lambda x: of_gradients(*tensors(replaced(arrays, at, x))).item(), arrays[at])


@each(DIFFERENTIABLE)
def test_forward_mode_agrees_with_reverse_mode(case):
    arrays, directions = case.arrays(), case.arrays(1)
    positions = inexact(arrays)

    def f(*chosen):
        inputs = tensors(arrays)
        for at, value in zip(positions, chosen, strict=True):
            inputs[at] = value
        return tl.asarray(mix(tl, case.call(tl, *inputs)))

    primals, tangents = ([each[at] for at in positions] for each in (arrays, directions))
    terms = [(np.conj(g) * v).real for g, v in zip(tl.grad(f, range(len(primals)))(*primals), tangents, strict=True)]
    scale = 1 + sum(abs(term).sum() for term in terms)
    assert abs(tl.jvp(f, primals, tangents)[1] - sum(term.sum() for term in terms)) <= 1e-12 * scale


@each(RECORDABLE)
def test_vmap_matches_a_loop(case):
    examples = [case.arrays(seed) for seed in range(3)]
    f = with_gradients(case, examples[0])
    count = len(case.inputs)
    for mapped in {tuple(range(count)), *((position,) for position in range(count))}:
        calls = [[(each if at in mapped else examples[0])[at] for at in range(count)] for each in examples]
        inputs = [
            np.stack(column, -1) if at in mapped else column[0] for at, column in enumerate(zip(*calls, strict=True))
        ]
        result = tl.vmap(f, [-1 if at in mapped else None for at in range(count)])(*tensors(inputs))
        looped = [leaves(f(*tensors(call))) for call in calls]
        assert_same(result, [np.stack([plain(part) for part in parts]) for parts in zip(*looped, strict=True)], 64)


@each(RECORDABLE)
def test_jit_matches_eager_on_fresh_inputs(case):
    call, weights = case.call, case.arrays()
    positions = inexact(weights)

    def mixed(*inputs):
        result = call(tl, *inputs)
        return mix(tl, result), result

    f = tl.grad(mixed, positions, has_aux=True) if positions else lambda *inputs: call(tl, *inputs)
    compiled = tl.jit(f, strict=True)
    compiled(*tensors(case.arrays(0)))
    assert_same(compiled(*tensors(case.arrays(1))), f(*tensors(case.arrays(1))), 64)


@each([case for case in DIFFERENTIABLE if not case.eager_only])
def test_gradients_flow_through_a_compiled_call(case):
    arrays, call = case.arrays(), case.call
    compiled = tl.jit(lambda *inputs: call(tl, *inputs), strict=True)
    through = tl.grad(lambda *inputs: mix(tl, compiled(*inputs)), inexact(arrays))
    through(*tensors(case.arrays(1)))
    assert_same(through(*tensors(arrays)), with_gradients(case, arrays)(*tensors(arrays))[0], 64)


@each([case for case in CASES if not case.fixed_sizes])
def test_a_graph_with_a_named_size_matches_eager_at_another_size(case):
    arrays = case.arrays()
    shapes = [["n" if size == 3 else size for size in array.shape] for array in arrays]
    graph = tl.capture(
        lambda *inputs: case.call(tl, *inputs),
        *(tl.placeholder(shape, array.dtype) for shape, array in zip(shapes, arrays, strict=True)),
    )
    larger = [
        np.resize(a, [5 if size == "n" else size for size in shape]) for a, shape in zip(arrays, shapes, strict=True)
    ]
    assert_same(graph(*tensors(larger)), case.call(tl, *tensors(larger)), 64)
