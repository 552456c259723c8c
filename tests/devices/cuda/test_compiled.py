"""The values of the generated CUDA C, and the Python that plans, launches and replays it."""

import copy

import numpy as np
import pytest
from ml_dtypes import bfloat16

import tensorlite as tl
from tensorlite.core.layout import Layout
from tensorlite.core.program import Var
from tensorlite.core.value import Spec
from tensorlite.graph.rewrites import record
from tests.devices.cuda import programs
from tests.rig.oracles import assert_same, leaves, plain

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
F = tl.nn.functional


@pytest.mark.parametrize("name", programs.PROGRAMS)
def test_a_program_gives_the_cpus_eager_values(name, gpu):
    f, make, rounding = programs.PROGRAMS[name]
    compiled = tl.jit(f, strict=True)
    compiled(*(tl.tensor(x, device=gpu) for x in make(np.random.default_rng(0))))
    for seed in (1, 2):  # The second of these is replayed.
        arrays = make(np.random.default_rng(seed))
        results, expected = compiled(*(tl.tensor(x, device=gpu) for x in arrays)), f(*map(tl.tensor, arrays))
        for at, (ours, theirs) in enumerate(zip(leaves(results), leaves(expected), strict=True)):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            ours, theirs = (plain(x.astype(np.float32) if x.dtype == bfloat16 else x) for x in (ours, theirs))
            if rounding and theirs.dtype.kind == "f":
                scale = np.median(np.abs(theirs[np.isfinite(theirs)]).astype(float))
                np.testing.assert_allclose(ours, theirs, rounding, rounding * scale, err_msg=f"result {at}")
            else:
                np.testing.assert_array_equal(ours, theirs, err_msg=f"result {at}")
    assert "library call" not in compiled.explain() or name in programs.WITH_LIBRARIES


def trainer(model, compiles=True):
    optimizer = tl.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = tl.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    step = tl.jit(step, strict=True) if compiles else step

    def scheduled(*batch):
        loss = step(*(tl.tensor(x, device=next(model.parameters()).device) for x in batch))
        scheduler.step()
        return loss

    return scheduled


def network():
    return tl.nn.Sequential(tl.nn.Linear(16, 32), tl.nn.ReLU(), tl.nn.Dropout(0.2), tl.nn.Linear(32, 4))


def batches(count):
    rng = np.random.default_rng(0)
    return [(rng.standard_normal((24, 16), np.float32), rng.integers(0, 4, 24)) for _ in range(count)]


def test_training_follows_the_cpu_with_fresh_dropout_and_a_falling_rate(gpu):
    model, outcomes = network(), []
    for each, compiles in ((copy.deepcopy(model).to(gpu), True), (model, False)):
        tl.manual_seed(1)
        step = trainer(each, compiles)
        outcomes.append([*(step(*batch) for batch in batches(12)), *each.parameters()])
    assert_same(*outcomes, 256)


def test_a_step_settles_into_one_graph_launch_that_copies_no_parameter(gpu, counts):
    step = trainer(network().to(gpu))
    kept = [step(*batch) for batch in batches(6)]
    counts.clear()
    kept += [step(*batch) for batch in batches(16)]
    # The batch, its labels, the rate and the loss may move, and each may cost two captures before it has a place.
    assert counts["graph launches"] == 16 and counts["captures"] <= 2 * 4 and counts["copies"] <= 16 * 4
    assert counts["products"] <= 5 * counts["captures"]


def test_a_bad_label_leaves_parameters_and_gradients_as_they_were(gpu):
    model = network().to(gpu)
    step = trainer(model)
    for batch in batches(6):
        step(*batch)
    before = [plain(x) for each in model.parameters() for x in (each, each.grad)]
    with pytest.raises(IndexError):
        step(batch[0], batch[1] + 1)
    assert_same(list(model.parameters()), before[::2])
    assert step(*batch).item() < 2


def test_a_failed_check_stops_the_stores_of_kernels_and_of_products(gpu):
    def write(total, product, x, index):
        picked = x[index]
        total += picked
        product[...] = picked @ x.T

    x, compiled = tl.ones((16, 16), device=gpu), tl.jit(write, strict=True)
    total, product, index = x * 0, x * 0, tl.arange(16, device=gpu)
    for _ in range(4):
        compiled(total, product, x, index)
    index += 1
    x *= 2
    with pytest.raises(IndexError):
        compiled(total, product, x, index)
    assert (total == 4).all() and (product == 16).all()


def test_arrays_may_move_and_be_views_that_run_backwards(gpu):
    compiled = tl.jit(lambda x: x * 2 + x[0], strict=True)
    arrays = [np.arange(24.0).reshape(4, 6) + turn for turn in range(7)]
    tensors = [tl.tensor(x, device=gpu)[::-1, 1::2] for x in arrays]
    assert_same([compiled(x) for x in tensors], [x[::-1, 1::2] * 2 + x[-1, 1::2] for x in arrays])


def test_a_scan_replays_its_body(gpu):
    def total(xs):
        return tl.scan(lambda h, x: (tl.tanh(h + x), h), xs[0], xs)[1].sum()

    xs = np.linspace(-1, 1, 36).reshape(9, 4)
    assert_same(tl.value_and_grad(total)(tl.tensor(xs, device=gpu)), tl.value_and_grad(total)(tl.tensor(xs)), 64)


def test_libraries_take_the_bias_and_float32_stays_off_the_tensor_cores(gpu, counts):
    model = tl.nn.Sequential(tl.nn.Conv2d(2, 4, 3), tl.nn.Flatten(), tl.nn.Linear(16, 8)).to(gpu)
    with tl.no_grad():
        compiled, x = tl.jit(model, strict=True), tl.ones((8, 2, 4, 4), np.float32, device=gpu)
        compiled(x)
        counts.clear()
        compiled(x)
    assert counts["products with a bias"] == counts["layers without tensor cores"] == counts["COMPUTE_32F"] == 1


def test_a_transformer_trains_in_bfloat16_as_on_the_cpu(gpu):
    model = tl.nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True)
    x, outcomes = np.random.default_rng(0).standard_normal((2, 8, 16), np.float32), []
    for each, wrap in ((copy.deepcopy(model).to(gpu), tl.jit(strict=True)), (model, lambda f: f)):
        optimizer = tl.optim.SGD(each.parameters(), lr=0.5)

        @wrap
        def step(x):
            optimizer.zero_grad()
            with tl.autocast(bfloat16):
                loss = F.mse_loss(each(x), x[:, ::-1])
            loss.backward()
            optimizer.step()
            return loss

        outcomes.append([step(tl.tensor(x, device=next(each.parameters()).device)).item() for _ in range(6)])
    np.testing.assert_allclose(*outcomes, rtol=0.02)
    assert outcomes[0][-1] < 0.8 * outcomes[0][0]


def test_what_cudnn_and_the_compiler_leave_runs_on_cupy(gpu, monkeypatch):
    monkeypatch.setattr("tensorlite.devices.cuda.schedule._in_cudnn", lambda *args: None)
    monkeypatch.setattr("tensorlite.compiler.attention._MOST_BLOCKS", 0)

    def both(x, weight):
        tl.manual_seed(3)
        y = F.conv2d(x, weight, stride=2, padding=1)
        return tl.sin(F.scaled_dot_product_attention(y, y, y, dropout_p=0.3, is_causal=True)).sum()

    arrays = programs.normal((2, 3, 11, 7), (5, 3, 3, 3))(np.random.default_rng(0))
    ours, theirs = (tl.grad(both, (0, 1))(*(tl.tensor(x, device=at) for x in arrays)) for at in (gpu, "cpu"))
    assert_same(ours, theirs, 256)


def test_an_error_within_cudnn_is_a_warning_and_the_layer_still_runs(gpu, monkeypatch):
    def fail(graph):
        raise RuntimeError("CUDNN_STATUS_BAD_PARAM")

    monkeypatch.setattr("tensorlite.devices.cuda.cudnn._Graph.build", fail)
    arrays = programs.normal((1, 2, 13, 5), (3, 2, 2, 2))(np.random.default_rng(0))
    with pytest.warns(UserWarning, match="without cuDNN.*BAD_PARAM"):
        result = F.conv2d(*(tl.tensor(x, device=gpu) for x in arrays))
    assert_same(result, F.conv2d(*map(tl.tensor, arrays)), 256)


def test_an_output_with_gaps_leaves_them_alone_however_often_it_moves(gpu):
    program = record(lambda x: [x + 1], [Var(Spec((3,), np.dtype(float), Layout((3,), (2,))), gpu, is_input=True)])
    executable, rows = gpu.compile(program, {0: 0}), gpu.from_host(np.zeros((5, 6)))
    for at in range(5):
        assert executable((rows[at, ::2],) * 2)
    assert gpu.to_host(rows).tolist() == [[1, 0] * 3] * 5
