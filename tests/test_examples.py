"""The larger examples, at sizes that take seconds and need no download."""

import re
import runpy
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import tensorlite as tl


def example(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))


def test_the_cnn_learns_the_digits_and_resumes_from_its_checkpoint(tmp_path, capsys):
    arguments = ["--epochs", "3", "--checkpoint", str(tmp_path / "run"), "--logdir", str(tmp_path / "logs")]
    for _ in range(2):
        example("cnn")["main"](arguments)
    trained, resumed = re.findall(r"accuracy +([\d.]+)%", capsys.readouterr().out)
    assert float(trained) >= 95 and resumed == trained


def test_the_character_gpt_learns_to_recite_a_text(tmp_path, capsys):
    line = "the cat sat on the mat. "
    (tmp_path / "text").write_text(line * 20)
    sizes = ["--steps", "150", "--context", "12", "--width", "32", "--depth", "1", "--length", "40"]
    example("char_gpt")["main"]([str(tmp_path / "text"), *sizes])
    assert line * 2 in capsys.readouterr().out


def test_gpt2_gives_the_same_features_with_its_cache_as_without():
    model = example("gpt2")["GPT2"](50, 12, 16, 2, 2).eval()
    for parameter in model.parameters():
        tl.nn.init.normal_(parameter, std=0.5)
    tokens = tl.random.randint(50, size=(2, 7))
    caches, positions = [tl.zeros((2, 2, 2, 9, 8), tl.float32) for _ in model.h], tl.arange(7)
    with tl.no_grad():
        model.features(tokens[:, :-1], positions[:-1], caches)
        cached, whole = model.features(tokens[:, -1:], positions[-1:], caches), model.features(tokens, positions)
    assert_allclose(cached[:, 0].numpy(), whole[:, -1].numpy(), atol=1e-5)
    with pytest.raises(ValueError, match="12 positions"):
        model.generate([3, 1, 4], 10)


def test_fine_tuning_teaches_gpt2_a_sequence():
    gpt2 = example("gpt2")
    model = gpt2["GPT2"](8, 12, 16, 1, 2)
    gpt2["fine_tune"](model, list(range(8)) * 5, 100, batch=4, context=11, lr=0.03)
    assert model.generate([2], 9, top_k=1) == [2, 3, 4, 5, 6, 7, 0, 1, 2, 3]


def test_the_digits_classifier_keeps_its_accuracy_on_every_tpu(capsys):
    example("digits_tpu")["main"]()
    accuracies = re.findall(r"(?:float32|bfloat16|x3|int8) +([\d.]+)%", capsys.readouterr().out)
    assert len(accuracies) == 11 and min(map(float, accuracies)) >= 95
