"""The TPU's cycles, against SCALE-Sim, the TPU v1 paper, the stepped array, and streams run in full."""

import random
from dataclasses import replace
from math import ceil

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.devices.tpu.timing import Machine
from tensorlite.tpu import V1, Chip, SystolicArray

F = tl.nn.functional

SCALE_SIM = """
    is,8,8,300,1,1,873  is,32,32,8,8,1,101  is,64,16,1,256,256,1591
    is,128,128,3,257,255,1277  is,256,256,100,10,84,775  os,8,8,300,1,1,569
    os,32,32,9,1,9,70  os,64,16,16,16,16,93  os,128,128,1,300,1,764
    os,256,256,8,8,1,510  ws,16,64,4,4,4,97  ws,32,32,1,120,400,4939
    ws,32,32,129,129,129,5574  ws,64,16,129,129,129,7316  ws,128,128,7,7,7,388
    ws,128,128,129,129,129,2043  ws,256,256,160,10,60,925
"""
"""Runs of SCALE-Sim 3.0.0: dataflow, rows, columns, M, N, K, and the index of the last stall-free cycle."""


@pytest.mark.parametrize("row", SCALE_SIM.split())
def test_without_overlap_the_count_is_scale_sims(row):
    dataflow, *numbers = row.split(",")
    rows, cols, m, n, k, last = map(int, numbers)
    assert Chip(rows, cols, dataflow, overlap=False).matmul_cycles(m=m, k=k, n=n) == last + 1


def test_the_schedule_gives_the_closed_forms_at_any_size():
    draw = random.Random(0).randint
    for _ in range(200):
        r, c, m, k, n = draw(1, 300), draw(1, 300), *(draw(1, 10 ** draw(1, 7)) for _ in range(3))
        for dataflow, count in [
            ("ws", ceil(k / r) * ceil(n / c) * (2 * r + c + m - 2)),
            ("is", ceil(k / r) * ceil(m / c) * (2 * r + c + n - 2)),
            ("os", ceil(m / r) * ceil(n / c) * (r + c + k - 2)),
        ]:
            assert Chip(r, c, dataflow, overlap=False).matmul_cycles(m=m, k=k, n=n) == count
        m, k, n = draw(1, 2048), draw(1, 2500), draw(1, 2500)
        tiles = ceil(k / 256) * ceil(n / 256)
        assert V1.matmul_cycles(m=m, k=k, n=n) == 1349 + 256 + (tiles - 1) * max(m, 1349) + m + 510


def test_skipping_the_steady_turns_of_a_loop_changes_nothing():
    draw = random.Random(0)
    for _ in range(300):
        chip = Chip(
            draw.randint(2, 9),
            draw.randint(2, 9),
            draw.choice(["ws", "os", "is"]),
            draw.random() < 0.8,
            clock=1,
            units=draw.randint(1, 4),
            fifo_tiles=draw.randint(1, 5),
            accumulator_rows=draw.choice([None, 16, 50]),
            buffer_bytes=draw.choice([None, 200, 2000]),
            memory_bandwidth=draw.choice([None, 1, 3, 10, 30]),
        )
        m, k, n = (draw.randint(1, 60) for _ in range(3))
        stream = chip.matmul_instructions(m=m, k=k, n=n, precision=draw.choice(["int8", "bfloat16x3"]))
        machine, listed = Machine(chip), list(stream)
        for instruction, _, _ in listed:
            machine.issue(instruction)
        machine.settle()
        assert stream.causes == machine.causes
        assert stream.cycles == max(end for _, _, end in listed) >= 2 * m * k * n / chip.peak


@pytest.mark.parametrize("dataflow", ["ws", "os", "is"])
def test_the_stepped_array_agrees_with_the_device(dataflow):
    rng = np.random.default_rng(0)
    for precision in ["int8"] * 20 + ["bfloat16"] * 14 + ["bfloat16x3"] * 4 + ["float32"] * 2:
        chip = Chip(*rng.integers(1, 6, 2), dataflow, bool(rng.integers(2)))
        device = tl.tpu.device(chip, precision)
        for case in range(25):
            m, k, n = rng.integers(1, 8, 3)
            if precision == "int8" and case % 2:
                x, y = rng.integers(-128, 128, (m, k), np.int32), rng.integers(-128, 128, (k, n), np.int32)
            else:
                x, y = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
            left, right = tl.tensor(x, device=device), tl.tensor(y, device=device)
            with tl.profile() as profile:
                fast = left @ right
            stepped = SystolicArray(x, y, chip, precision)
            # Floats are added in another order, which is good for a rounding of each partial sum.
            slack = 0 if precision == "int8" else k * 2.0**-23 * (abs(x) @ abs(y))
            assert (abs(stepped.run() - fast.numpy()) <= slack).all()
            assert stepped.cycles == profile.cycles == chip.matmul_cycles(m=m, k=k, n=n, precision=precision)


def test_v1_has_the_papers_peak_ridge_and_worked_example():
    assert (V1.peak, V1.ridge) == pytest.approx((92e12, 1350), rel=0.01)
    times = [chip.matmul_cycles(m=1, k=600, n=600) / chip.clock for chip in (V1, replace(V1, rows=512, cols=512))]
    assert times == pytest.approx([18e-6, 32e-6], rel=0.05)


@pytest.mark.parametrize(
    ("layers", "weight", "batch", "tops"),
    [
        pytest.param(5, (2000, 2000), (200, 2000), 12.3, id="MLP0"),
        pytest.param(4, (1118, 1118), (168, 1118), 9.7, id="MLP1"),
        pytest.param(24, (1472, 1472), (64, 1472), 3.7, id="LSTM0"),
        pytest.param(16, (256, 256, 3, 3), (8, 256, 19, 19), 86.0, id="CNN0"),
    ],
)
def test_v1_runs_stand_ins_for_the_papers_applications_at_their_speed(layers, weight, batch, tops):
    def model(x, w):
        for _ in range(layers):
            x = F.relu(x @ w if w.ndim == 2 else F.conv2d(x, w, padding=1))
        return x

    total = tl.tpu.estimate(tl.capture(model, *(tl.placeholder(s, "f4") for s in (batch, weight))), V1, "int8").total
    operations = 2 * layers * np.prod(weight) * np.prod(batch) / batch[1]
    assert operations / total["chip_seconds"] / 1e12 == pytest.approx(tops, rel=0.15)
    assert total["utilisation"] == pytest.approx(operations / total["chip_seconds"] / V1.peak)
    if len(weight) == 2:  # The paper's counters give 19.1 to 19.6% for the applications that wait for memory.
        assert total["weight_load"] / (total["cycles"] - total["vector"]) == pytest.approx(0.19, abs=0.01)


def test_the_later_chips_have_their_published_peaks():
    chips = [getattr(tl.tpu, name) for name in ("V2", "V3", "V4", "V5E", "V5P", "V6E")]
    assert [chip.peak / 1e12 for chip in chips] == pytest.approx([46, 123, 275, 197, 459, 918], rel=0.01)
    for chip in chips:
        assert 0.9 < 2 * 8192**3 * chip.clock / chip.matmul_cycles(m=8192, k=8192, n=8192) / chip.peak <= 1


@pytest.mark.parametrize(
    "less",
    [
        {"fifo_tiles": 1},
        {"overlap": False},
        {"accumulator_rows": 256},
        {"buffer_bytes": 2**18},
        {"memory_bandwidth": 1e10},
    ],
    ids=str,
)
def test_less_of_any_part_of_the_machine_costs_cycles(less):
    assert replace(V1, **less).matmul_cycles(m=1000, k=900, n=900) > 1.1 * V1.matmul_cycles(m=1000, k=900, n=900)


def test_a_stream_lists_tpu_v1s_instructions():
    stream = V1.matmul_instructions(m=200, k=600, n=300)
    assert [timed.instruction.name for timed in stream] == (["Read_Weights", "MatrixMultiply"] * 3 + ["Activate"]) * 2
    assert [timed[1:] for timed in stream][:3] == [(0, 1349), (1349, 1349 + 256 + 200 + 510), (1349, 2698)]
    assert str(stream).splitlines()[:2] == ["repeat 2:", "    repeat 3:"]
    assert V1.matmul_cycles(m=0, k=5, n=5) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("rows", 0), ("cols", -4), ("rows", 2.5), ("rows", None), ("cols", True), ("dataflow", "rs")],
        *[("clock", 0), ("clock", float("nan")), ("units", 0), ("memory_bandwidth", -1), ("overlap", "no")],
        *[("fifo_tiles", 0), ("fifo_tiles", 10**9), ("accumulator_rows", 1), ("buffer_bytes", 100), ("native", "fp8")],
    ],
)
def test_an_impossible_chip_is_refused_by_name(name, value):
    with pytest.raises((ValueError, TypeError), match=f"{name} must be"):
        Chip(**{name: value})


def test_the_stepped_array_prints_and_animates_its_wavefront(capsys):
    x, y, chip = [[1, 2], [3, 4]], [[5, 6], [7, 8]], Chip(2, 2)
    busy = [frame.tiles.tolist() for frame in SystolicArray(x, y, chip)]
    assert busy[2:] == [[[1, 0], [0, 0]], [[1, 1], [1, 0]], [[0, 1], [1, 1]], [[0, 0], [0, 1]]]
    SystolicArray(x, y, chip).show()
    last = capsys.readouterr().out.split("cycle 6:")[1]
    assert "4 x 8" in last and "sum 50" in last and "[43 50]" in last
    assert SystolicArray(x, y, chip).animate(3)._repr_html_().count("data:image/png") == 3
    with pytest.raises(ValueError, match=r"not \(2, 2\) by \(1, 2\)"):
        SystolicArray(x, y[:1], chip)
