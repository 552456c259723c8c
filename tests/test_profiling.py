"""`tl.profile` sees every kernel, changes no result, and leaves nothing behind."""

import csv
import json
import threading

import numpy as np
import pytest

import tensorlite as tl


def training_step(device):
    tl.manual_seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(40, 80), tl.nn.Tanh(), tl.nn.Linear(80, 2)).to(device)
    optimizer = tl.optim.SGD(model.parameters(), lr=0.001)

    def step(x):
        optimizer.zero_grad()
        loss = (model(x) ** 2).sum()
        loss.backward()
        with tl.name_scope("update"):
            optimizer.step()
        return loss

    return step, tl.full((30, 40), 0.1, tl.float32, device=device)


@pytest.mark.parametrize(("device", "run"), [("cpu", lambda f: f), ("tpu", lambda f: f), ("tpu", tl.jit)])
def test_forward_and_backward_operations_have_their_scopes(device, run):
    step, x = training_step(device)
    step = run(step)
    with tl.profile() as profile:
        losses = [step(x).item() for _ in range(2)]
    calls = {(row["scope"], row["operation"], row["phase"]): row["calls"] for row in profile.rows()}
    assert calls["Sequential/0", "matmul", "forward"] == calls["Sequential/0", "matmul", "backward"] == 2
    assert calls["Sequential/2", "matmul", "backward"] == 4
    assert ("Sequential/1", "multiply", "backward") in calls  # That rule uses operators alone.
    assert {phase for scope, _, phase in calls if scope == "update"} == {"forward"}
    plain, x = training_step(device)
    assert losses == [plain(x).item() for _ in range(2)]


def test_a_compiled_program_shows_its_own_kernels_and_not_its_tracing():
    step, x = training_step("cpu")
    step = tl.jit(step, strict=True)
    with tl.profile() as first:
        losses = [step(x).item()]
    with tl.profile() as second, tl.name_scope("train"):
        losses.append(step(x).item())
    names = [event.name for event in second.events]
    assert names == [event.name for event in first.events]
    assert any("tanh" in name for name in names) and any("matmul" in name for name in names)
    assert all(event.scope[0] == "train" and event.seconds > 0 for event in second.events)
    plain, x = training_step("cpu")
    np.testing.assert_allclose([*losses, step(x).item()], [plain(x).item() for _ in range(3)], rtol=1e-5)


def test_a_failed_check_and_a_loop_work_as_ever():
    branch = tl.jit(lambda x: x * 2 if x.sum() > 0 else x - 1, strict=True)
    with tl.profile() as profile:
        assert [branch(tl.full(2, sign)).tolist() for sign in (1.0, -1.0, 1.0)] == [[2, 2], [-2, -2], [2, 2]]
        assert tl.scan(lambda total, x: (total + x, total), tl.zeros(()), tl.arange(1000.0))[0] == 499500
    assert 0 < len(profile.events) < 100  # A compiled loop is one event, however long.


def test_memory_counts_new_arrays_while_they_live():
    x = tl.ones(1000)
    with tl.profile() as profile:
        y = tl.exp(tl.sin(tl.cos(x)))
        y[::2] = 0
        x[0] = y.reshape(10, 100).T[0, 0]
    assert (profile.total["bytes"], profile.peak_bytes) == (3 * 8000, 2 * 8000)


def test_backward_frees_the_tape_as_it_does_unprofiled():
    weights = [tl.ones((512, 256), requires_grad=True) for _ in range(20)]
    with tl.profile() as profile:
        x = tl.ones((512, 256))
        for weight in weights:
            x = tl.tanh(x + weight)
        x.sum().backward()
    assert profile.peak_bytes < 30 * x.nbytes  # What is saved and the gradients make 40 together.


def test_it_exports_names_as_text(tmp_path):
    with tl.profile() as profile, tl.name_scope('=1+1,"x"'):
        tl.ones(3) + 1
    (row,) = [row for row in csv.DictReader(profile.to_csv().splitlines()) if row["operation"] == "add"]
    assert (row["scope"], row["shapes"], row["calls"]) == ('\'=1+1,"x"', "float64[3]", "1")
    profile.to_chrome_trace(tmp_path / "trace.json")
    scope, *_, add = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][1:]
    assert (scope["name"], add["name"]) == ('=1+1,"x"', "add")
    assert scope["ts"] + scope["dur"] == pytest.approx(add["ts"] + add["dur"])
    assert profile.table("operation").split()[:4] == ["operation", "calls", "time", "memory"]
    with pytest.raises(ValueError, match="grouped by some of 'scope'"):
        profile.table("layer")


def test_it_sees_only_its_own_thread_and_block():
    kernels, x = tl.device("cpu").kernels, tl.ones(2, device="cpu")
    with pytest.raises(ValueError, match="add of"), tl.profile() as profile:
        thread = threading.Thread(target=tl.exp, args=(x,))
        thread.start()
        thread.join()
        with pytest.raises(RuntimeError, match="already running"), tl.profile():
            pass
        tl.sin(x) + np.ones(3)
    tl.cos(x)
    assert [event.name for event in profile.events] == ["sin"]
    assert tl.device("cpu").kernels is kernels
