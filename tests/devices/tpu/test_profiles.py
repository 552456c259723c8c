"""What a profile says of a TPU, and estimates that need no data."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.tpu import V1, Chip

F = tl.nn.functional
CHIP = Chip(overlap=False)
DEVICE = tl.tpu.device(CHIP, "bfloat16")
CAUSES = "compute", "weight_load", "memory_stall", "vector", "host"


def profiled(function, *shapes, device=DEVICE, dtype=np.float32):
    inputs = [tl.tensor(np.random.default_rng(0).standard_normal(shape), dtype, device=device) for shape in shapes]
    with tl.profile() as profile:
        function(*inputs)
    return profile


@pytest.mark.parametrize(
    ("function", "shapes", "repeats", "flat"),
    [
        (tl.matmul, [(3, 4, 256), (256, 5)], 1, (12, 256, 5)),
        (tl.matmul, [(4, 256), (3, 256, 50)], 1, (4, 256, 150)),
        (tl.matmul, [(3, 2, 4, 130), (3, 1, 130, 5)], 3, (8, 130, 5)),
        (lambda x, y: tl.einsum("abc,cbd->ad", x, y), [(7, 20, 10), (10, 20, 9)], 1, (7, 200, 9)),
        (lambda x, w: F.conv2d(x, w, stride=2), [(2, 130, 7, 7), (4, 130, 3, 3)], 9, (18, 130, 4)),
        (lambda x, w: F.conv2d(x, w, groups=6), [(2, 6, 4, 4), (6, 1, 2, 2)], 24, (18, 1, 1)),
        (F.scaled_dot_product_attention, [(2, 3, 16, 16)] * 3, 12, (16, 16, 16)),
    ],
)
def test_products_flatten_onto_the_array(function, shapes, repeats, flat):
    total = profiled(function, *shapes).total
    assert total["cycles"] - total["vector"] == repeats * CHIP.matmul_cycles(**dict(zip("mkn", flat, strict=True)))
    assert total["cycles"] == sum(total[cause] for cause in CAUSES)


def test_a_product_has_its_utilisation_padding_error_and_advice():
    profile = profiled(tl.matmul, (1000, 128), (128, 130))
    (row,) = profile.rows()
    assert (row["unit"], row["weight_load"], row["compute"]) == ("matrix", 2 * 128, 2 * (1000 + 254))
    assert (row["padding"], row["utilisation"]) == pytest.approx((126 / 256, 1000 * 130 / 128 / profile.cycles))
    assert row["error"] == pytest.approx(2.3e-3, rel=0.1)
    assert "N = 130 fills 51% of two tiles" in profile.advice()[0] in str(profile)
    assert profiled(tl.matmul, (1000, 128), (128, 256)).advice() == []


def test_pointwise_work_goes_to_the_vector_unit_in_padded_tiles():
    total = profiled(tl.add, (64, 3), (64, 3)).total
    assert (total["cycles"], total["vector"], total["bytes"], total["padding"]) == (8, 8, 64 * 128 * 4, 125 / 128)
    small = tl.tpu.device(replace(V1, buffer_bytes=1 << 16))
    spilled = profiled(tl.add, (512, 128), (512, 128), device=small)
    assert spilled.cycles == pytest.approx(3 * 512 * 128 * 4 / V1.memory_bandwidth * V1.clock, rel=0.01)


@pytest.mark.parametrize(
    ("function", "dtype", "reason"), [(lambda x: x @ x, np.float64, "float64"), (tl.linalg.inv, np.float32, "inv")]
)
def test_it_says_what_ran_on_the_host(function, dtype, reason):
    profile = profiled(function, (64, 64), device="tpu", dtype=dtype)
    assert profile.rows()[0]["unit"] == "host" and profile.rows()[0]["host"] == profile.rows()[0]["cycles"] > 0
    assert f"no {reason}, so this runs on the host" in profile.advice()[0]
    assert "Write_Host_Memory" in profile.instructions() and "Read_Host_Memory" in profile.instructions()


def test_transfers_take_the_host_links_time():
    chip = tl.device("tpu").chip
    profile = profiled(lambda x: x.to("tpu").numpy(), (1000, 100), device="cpu")
    assert [event.name for event in profile.events] == ["from_host", "to_host"]
    assert profile.total["host"] == 2 * round(400_000 / chip.host_bandwidth * chip.clock)


def test_it_counts_what_int8_clips_and_rounds_away():
    x, y = np.array([[0.001, 1, 2, 9]], np.float32), np.ones((4, 1), np.float32)
    for limit, clipped, result in (None, 0, 12), (4, 1 / 8, 7):
        with tl.profile() as profile:
            found = tl.tensor(x, device=tl.tpu.device(V1, "int8", activation_range=limit)) @ y
        assert found.item() == pytest.approx(result, rel=0.01)
        assert (profile.total["clipped"], profile.total["zeroed"]) == (clipped, 1 / 8)
        assert any("clips 12.50%" in line for line in profile.advice()) == bool(clipped)


def test_it_exports_and_plots(tmp_path):
    with tl.name_scope("$layer^$"):
        profile = profiled(lambda x, w: tl.tanh(x @ w), (200, 600), (600, 600), device=tl.tpu.device(V1, "int8"))
    profile.to_csv(tmp_path / "p.csv")
    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert sum(int(row["cycles"]) for row in rows) == profile.cycles
    last = json.loads(profile.to_chrome_trace())["traceEvents"][-1]
    assert last["ts"] + last["dur"] == pytest.approx(profile.cycles / 700)
    (axes,) = profile.roofline(tmp_path / "p.png").axes
    ((intensity, rate),) = axes.collections[0].get_offsets()
    assert intensity == pytest.approx(200 * 600**2 / (9 * 256**2))
    assert 0.9 < rate / np.interp(intensity, *axes.lines[0].get_data()) < 1
    with pytest.raises(ValueError, match="a roofline needs a product"):
        profiled(tl.tanh, (3,)).roofline()


def test_an_estimate_is_the_profile_of_the_graph_that_it_does_not_run():
    device = tl.tpu.device(V1, "bfloat16")
    model = tl.nn.Sequential(tl.nn.Conv2d(2, 4, 3), tl.nn.BatchNorm2d(4), tl.nn.Flatten(), tl.nn.Linear(16, 3))
    optimizer = tl.optim.SGD(model.to(device).parameters(), lr=0.1)

    def step(x, y):
        optimizer.zero_grad()
        F.cross_entropy(tl.scan(lambda h, row: (tl.tanh(h + row), h), model(x), tl.ones((4, 3), "f4"))[0], y).backward()
        optimizer.step()

    with device:
        graph = tl.capture(step, tl.placeholder(("batch", 2, 4, 4), "f4"), tl.placeholder("batch", int))
        x, y = tl.ones((5, 2, 4, 4), "f4"), tl.zeros(5, int)
    graph(x, y)
    with tl.profile() as profile:
        graph(x, y)
    estimate = tl.tpu.estimate(graph, V1, "bfloat16", {"batch": 5})

    def products(profile):
        return {(row["scope"], row["phase"], row["cycles"]) for row in profile.rows() if row["unit"] == "matrix"}

    assert products(estimate) == products(profile)
    assert {each[:2] for each in products(estimate)} == {
        (f"Sequential/{layer}", phase) for layer in "03" for phase in ("forward", "backward")
    }
    assert estimate.cycles == pytest.approx(profile.cycles, rel=0.01)
    with pytest.raises(ValueError, match=r"named sizes, \['batch'\]"):
        tl.tpu.estimate(graph)


def test_an_estimate_knows_its_memory():
    graph = tl.capture(lambda x: tl.tanh(tl.exp(x).T).sum(), tl.placeholder(("n", "n"), "f4"))
    assert tl.tpu.estimate(graph, V1, sizes={"n": 2**14}).peak_bytes == 3 * 2**30
    with pytest.raises(MemoryError, match=r"needs 12.0 GiB in padded tiles, and TPU v1 .* has 8.0 GiB"):
        tl.tpu.estimate(graph, V1, sizes={"n": 2**15})
