"""Check that published weights give the same results in tensorlite as in PyTorch.

    pip install transformers
    python benchmarks/pretrained.py [distilgpt2] [resnet18]

It downloads distilbert/distilgpt2 and timm/resnet18.a1_in1k from Hugging Face.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import tensorlite as tl
from tensorlite import nn

TOLERANCE = 1e-3


def distilgpt2():
    """Return a model, an input, and the logits that transformers gives."""
    from transformers import AutoModelForCausalLM

    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))
    model, tokenizer = example["pretrained"]()
    tokens = np.array([tokenizer.encode("A gradient tells each weight which way is down, one step at a time.").ids])
    reference = AutoModelForCausalLM.from_pretrained(example["MODEL"]).eval()
    return model, tokens, reference(torch.tensor(tokens)).logits


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        inner = nn.functional.relu(self.bn1(self.conv1(x)))
        return nn.functional.relu(self.bn2(self.conv2(inner)) + self.downsample(x))


def resnet18_in_tensorlite():
    layers = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "relu": nn.ReLU()}
    layers["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for number, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        first = Residual(inputs, outputs, outputs // inputs)
        layers[f"layer{number}"] = nn.Sequential(first, Residual(outputs, outputs, 1))
    return nn.Sequential(layers | {"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "fc": nn.Linear(512, 1000)})


def resnet18_in_pytorch(weights, x):
    F = torch.nn.functional

    def convolve(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        statistics = [weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(F.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = F.max_pool2d(convolve(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{position}" for layer in (1, 2, 3, 4) for position in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        inner = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = (convolve(inner, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def resnet18():
    """Return a model, an input, and the logits that PyTorch gives."""
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    model = resnet18_in_tensorlite().eval()
    model.load_state_dict(tl.load(path))
    images = np.random.default_rng(0).standard_normal((2, 3, 224, 224), np.float32)
    return model, images, resnet18_in_pytorch(load_file(path), torch.tensor(images))


@tl.no_grad()
@torch.no_grad()
def main(names):
    checks, gaps = {"distilgpt2": distilgpt2, "resnet18": resnet18}, []
    for name in names or checks:
        model, inputs, expected = checks[name]()
        for mode, run in {"eager": model, "compiled": tl.jit(model, strict=True)}.items():
            gaps.append(np.abs(run(tl.tensor(inputs)).numpy() - expected.numpy()).max())
            print(f"{name}, {mode}: logits up to {expected.abs().max():.1f} differ by at most {gaps[-1]:.1e}")
    if not all(gap < TOLERANCE for gap in gaps):
        sys.exit(f"the logits should agree to {TOLERANCE}")


if __name__ == "__main__":
    main(sys.argv[1:])
