"""Export models to ONNX from tensorlite and from PyTorch, and time the exports and the files in onnxruntime.

    python benchmarks/export.py [cnn] [lstm] [resnet18] [distilgpt2] [--torchscript] [--seconds S]

Both get the same weights and the same named sizes. PyTorch uses its default exporter, or with `--torchscript` its
older one, which cannot export distilgpt2.
tensorlite's time includes the capture and its check in onnxruntime; neither time includes imports.
It downloads timm/resnet18.a1_in1k and distilbert/distilgpt2 from Hugging Face.
"""

import argparse
import contextlib
import io
import os
import runpy
import statistics
import sys
import tempfile
import time
import warnings
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import pretrained
import torch

import tensorlite as tl

rng = np.random.default_rng(0)


class Calling(torch.nn.Module):
    """A function of one input as a Module that holds its weights."""

    def __init__(self, function, weights=None):
        super().__init__()
        self.function, self.weights = function, weights

    def forward(self, x):
        return self.function(x)


def twins(build):
    ours, theirs = build(tl.nn).eval(), build(torch.nn).eval()
    for name, tensor in ours.state_dict().items():
        if "running" in name:
            tensor[...] = tensor + rng.uniform(-0.1, 0.1, tensor.shape)
    theirs.load_state_dict({name: torch.tensor(tensor.copy().numpy()) for name, tensor in ours.state_dict().items()})
    return ours, theirs


def images(*shape):
    return rng.standard_normal(shape, np.float32)


# Each returns the two models, the shape of their input, and a small and a large one.


def cnn():
    """The network of examples/cnn.py."""

    def build(nn):
        stages = [
            layer
            for inputs, outputs in [(1, 16), (16, 32)]
            for layer in (
                nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(),
                nn.MaxPool2d(2),
            )
        ]
        return nn.Sequential(*stages, nn.Flatten(), nn.Dropout(0.1), nn.Linear(128, 10))

    return *twins(build), ("batch", 1, 8, 8), [images(1, 1, 8, 8), images(256, 1, 8, 8)]


def lstm():
    def build(nn):
        class Classifier(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm, self.head = nn.LSTM(64, 128, 2, batch_first=True), nn.Linear(128, 10)

            def forward(self, x):
                return self.head(self.lstm(x)[0][:, -1])

        return Classifier()

    return *twins(build), ("batch", "length", 64), [images(1, 32, 64), images(32, 32, 64)]


def resnet18():
    path = pretrained.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    ours, weights = pretrained.resnet18_in_tensorlite().eval(), pretrained.load_file(path)
    ours.load_state_dict(tl.load(path))
    theirs = Calling(lambda x: pretrained.resnet18_in_pytorch(weights, x))
    return ours, theirs, ("batch", 3, 224, 224), [images(1, 3, 224, 224), images(8, 3, 224, 224)]


def distilgpt2():
    from transformers import AutoModelForCausalLM

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))
    reference = AutoModelForCausalLM.from_pretrained(example["MODEL"])
    theirs = Calling(lambda tokens: reference(tokens, use_cache=False).logits, reference)
    inputs = [rng.integers(50257, size=shape) for shape in [(1, 16), (2, 128)]]
    return example["pretrained"]()[0], theirs, ("batch", "length"), inputs


def export_from_pytorch(model, example, shape, path, torchscript):
    named = {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
    sizes = {"dynamic_axes": {"x": named}} if torchscript else {"dynamic_shapes": (named,), "external_data": False}
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(), (torch.tensor(example),), path, input_names=["x"], dynamo=not torchscript, **sizes
        )


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def compare(name, folder, options):
    """Print a model's figures, and return whether the file agrees with eager tensorlite and with PyTorch's."""
    ours, theirs, shape, inputs = MODELS[name]()
    paths = [str(Path(folder, f"{name}-{library}.onnx")) for library in ("tensorlite", "pytorch")]
    mine = seconds(lambda: tl.capture(ours, tl.placeholder(shape, inputs[0].dtype, "x")).export(paths[0]))
    other = seconds(export_from_pytorch, theirs, inputs[1], shape, paths[1], options.torchscript)
    print(f"{name}: export {mine:.2f} s, PyTorch's {other:.2f} s", flush=True)
    onnx.checker.check_model(paths[0], full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # Or each would take cores from the other.
    sessions, gaps = [onnxruntime.InferenceSession(path, settings) for path in paths], []
    for x in inputs:
        result, rival = (session.run(None, {"x": x})[0] for session in sessions)
        with tl.no_grad():
            gaps += [np.abs(result - each).max() / np.abs(each).max() for each in (ours(tl.tensor(x)).numpy(), rival)]
        times, end = [], time.perf_counter() + options.seconds
        while len(times) < 5 or time.perf_counter() < end:
            times.append([seconds(session.run, None, {"x": x}) for session in sessions])
        mine, other = (1000 * statistics.median(each) for each in zip(*times))
        print(
            f"  {x.shape}: {mine:.3f} ms, PyTorch's file {other:.3f} ms ({mine / other:.2f} times); "
            f"differs from eager by {gaps[-2]:.0e}, and from PyTorch's by {gaps[-1]:.0e}",
            flush=True,
        )
    return all(gap < 1e-4 for gap in gaps)


MODELS = {model.__name__: model for model in (cnn, lstm, resnet18, distilgpt2)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--torchscript", action="store_true")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each input for")
    options = parser.parse_args()
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {unknown.pop()}; choose from {', '.join(MODELS)}")
    with tempfile.TemporaryDirectory() as folder:
        x, path = images(2, 2), Path(folder, "warm.onnx")  # A first export imports what each needs.
        tl.capture(tl.nn.Linear(2, 2), x).export(path)
        export_from_pytorch(Calling(torch.relu), x, ("batch", 2), path, options.torchscript)
        agreements = [compare(name, folder, options) for name in options.models]
    if not all(agreements):
        sys.exit("the results should agree to 1e-4 of the largest")


if __name__ == "__main__":
    main()
