"""What a SummaryWriter logs, read back by TensorBoard's own reader."""

import io
import sys

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorlite as tl


def read(folder):
    return EventAccumulator(str(folder)).Reload()


def scalars(folder, tag):
    return [(event.step, event.value) for event in read(folder).Scalars(tag)]


def test_every_kind_of_event_can_be_read_before_the_writer_closes(tmp_path):
    w = tl.tensor([1.0, 2.0, 6.0], requires_grad=True)
    with tl.summary.SummaryWriter(tmp_path) as writer:
        writer.add_scalar("train/loss", w.sum(), 1)
        writer.add_scalar("train/loss", tl.tensor([0.5], tl.bfloat16), tl.tensor(2))
        writer.add_scalars("accuracy", {"test": 0.25}, 3)
        writer.add_histogram("w", w, 4)
        writer.add_image("picture", tl.tensor([[[0.0, 0.2], [1.5, -1.0]]]), 5)
        writer.add_images("grid", np.zeros((4, 3, 2, 2), np.uint8))
        writer.add_text("note", "naïve text", 6)
        events = read(tmp_path)
    assert scalars(tmp_path, "train/loss") == [(1, 9), (2, 0.5)]
    assert scalars(tmp_path / "accuracy_test", "accuracy") == [(3, 0.25)]
    histogram = events.Histograms("w")[0].histogram_value
    assert (histogram.min, histogram.max, histogram.sum, sum(histogram.bucket)) == (1, 6, 9, 3)
    picture = Image.open(io.BytesIO(events.Images("picture")[0].encoded_image_string))
    assert np.array(picture.convert("L")).tolist() == [[0, 51], [255, 0]]
    assert events.Images("grid")[0].width == 8
    assert events.Tensors("note/text_summary")[0].tensor_proto.string_val[0].decode() == "naïve text"


def test_a_resumed_run_adds_to_the_log_and_hides_the_steps_that_it_repeats(tmp_path):
    for start, value in [(None, 1), (2, 5)]:
        with tl.summary.SummaryWriter(tmp_path, purge_step=start) as writer:
            for step in range(start or 0, 4):
                writer.add_scalar("loss", value, step)
    assert scalars(tmp_path, "loss") == [(0, 1), (1, 1), (2, 5), (3, 5)]


def test_the_default_folder_is_under_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tl.summary.SummaryWriter(comment="-trial").close()
    assert len(list(tmp_path.glob("runs/*-trial/events.out.tfevents.*"))) == 1


def test_misuse_is_refused(tmp_path):
    with tl.summary.SummaryWriter(tmp_path) as writer:
        with pytest.raises(ValueError, match=r"one number.*\(2,\)"):
            writer.add_scalar("loss", tl.ones(2))
        with pytest.raises(ValueError, match="dataformats"):
            writer.add_image("picture", tl.ones((8, 8, 3)))
        with pytest.raises(ValueError, match="NaN"):
            writer.add_histogram("w", [np.nan])
        with pytest.raises(tl.TraceError, match="summary"):
            tl.jit(lambda: writer.add_scalar("loss", 1.0), strict=True)()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[viz\]"'):
        tl.summary.SummaryWriter()
