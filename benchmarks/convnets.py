"""Time forward and backward through the four networks of convnet-benchmarks, in tensorlite and in PyTorch.

    python benchmarks/convnets.py [NETWORK...] [--batch N] [--repeats N]

Both libraries get the same weights and images, and their gradients are compared. The original batches are 128, and
64 for VGG-A; `--batch 0` uses those. GoogLeNet has no auxiliary heads, and no network has dropout or response norms.
"""

import argparse
import sys
import time

import numpy as np
import torch

import tensorlite as tl


def conv(nn, *sizes):
    return nn.Sequential(nn.Conv2d(*sizes), nn.ReLU())


def classifier(nn, inputs, first, second):
    hidden = [nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(second, 1000))


def alexnet(library):
    nn = library.nn
    return nn.Sequential(
        conv(nn, 3, 64, 11, 4, 2), nn.MaxPool2d(3, 2),
        conv(nn, 64, 192, 5, 1, 2), nn.MaxPool2d(3, 2),
        conv(nn, 192, 384, 3, 1, 1), conv(nn, 384, 256, 3, 1, 1), conv(nn, 256, 256, 3, 1, 1), nn.MaxPool2d(3, 2),
        classifier(nn, 256 * 6 * 6, 4096, 4096),
    )  # fmt: skip


def overfeat(library):
    nn = library.nn
    return nn.Sequential(
        conv(nn, 3, 96, 11, 4), nn.MaxPool2d(2),
        conv(nn, 96, 256, 5), nn.MaxPool2d(2),
        conv(nn, 256, 512, 3, 1, 1), conv(nn, 512, 1024, 3, 1, 1), conv(nn, 1024, 1024, 3, 1, 1), nn.MaxPool2d(2),
        classifier(nn, 1024 * 6 * 6, 3072, 4096),
    )  # fmt: skip


def vgg_a(library):
    nn, layers, inputs = library.nn, [], 3
    for outputs, count in [(64, 1), (128, 1), (256, 2), (512, 2), (512, 2)]:
        for _ in range(count):
            layers.append(conv(nn, inputs, outputs, 3, 1, 1))
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, classifier(nn, 512 * 7 * 7, 4096, 4096))


def googlenet(library):
    nn = library.nn

    class Inception(nn.Module):
        def __init__(self, inputs, one, before_three, three, before_five, five, pooled):
            super().__init__()
            self.one = conv(nn, inputs, one, 1)
            self.three = nn.Sequential(conv(nn, inputs, before_three, 1), conv(nn, before_three, three, 3, 1, 1))
            self.five = nn.Sequential(conv(nn, inputs, before_five, 1), conv(nn, before_five, five, 5, 1, 2))
            self.pooled = nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(nn, inputs, pooled, 1))

        def forward(self, x):
            return library.concatenate([self.one(x), self.three(x), self.five(x), self.pooled(x)], 1)

    return nn.Sequential(
        conv(nn, 3, 64, 7, 2, 3), nn.MaxPool2d(3, 2, 1),
        conv(nn, 64, 64, 1), conv(nn, 64, 192, 3, 1, 1), nn.MaxPool2d(3, 2, 1),
        Inception(192, 64, 96, 128, 16, 32, 32),
        Inception(256, 128, 128, 192, 32, 96, 64), nn.MaxPool2d(3, 2, 1),
        Inception(480, 192, 96, 208, 16, 48, 64),
        Inception(512, 160, 112, 224, 24, 64, 64),
        Inception(512, 128, 128, 256, 24, 64, 64),
        Inception(512, 112, 144, 288, 32, 64, 64),
        Inception(528, 256, 160, 320, 32, 128, 128), nn.MaxPool2d(3, 2, 1),
        Inception(832, 256, 160, 320, 32, 128, 128),
        Inception(832, 384, 192, 384, 48, 128, 128), nn.AvgPool2d(7),
        nn.Flatten(), nn.Linear(1024, 1000),
    )  # fmt: skip


# How to build each, its original batch, and the side of its images.
NETWORKS = {
    "alexnet": (alexnet, 128, 224),
    "overfeat": (overfeat, 128, 231),
    "vgg-a": (vgg_a, 64, 224),
    "googlenet": (googlenet, 128, 224),
}


def measure(library, model, images, labels, repeats, transform=lambda step: step):
    """Return the milliseconds of the quickest step after a warm-up, and the first layer's gradient."""

    @transform
    def step(images, labels):
        model.zero_grad()
        library.nn.functional.cross_entropy(model(images), labels).backward()

    batch, times = (library.tensor(images), library.tensor(labels)), []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        step(*batch)
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:]), next(iter(model.parameters())).grad.numpy().copy()


def compare(name, batch, repeats):
    """Print a network's times, and return whether the gradients agree."""
    build, original_batch, side = NETWORKS[name]
    rng = np.random.default_rng(0)
    batch = batch or original_batch
    data = rng.standard_normal((batch, 3, side, side), np.float32), rng.integers(1000, size=batch), repeats
    tl.manual_seed(0)
    ours, theirs = build(tl), build(torch)
    theirs.load_state_dict({key: torch.tensor(weight.numpy()) for key, weight in ours.state_dict().items()})

    reference, expected = measure(torch, theirs, *data)
    results = {"eager": measure(tl, ours, *data), "jit": measure(tl, ours, *data, tl.jit(strict=True))}
    gap = np.max([np.linalg.norm(grad - expected) for _, grad in results.values()]) / np.linalg.norm(expected)
    cells = [f"| tensorlite-{mode} {ms:.0f} ms ({reference / ms:.2f}x)" for mode, (ms, _) in results.items()]
    print(f"{name}, batch {batch}: torch {reference:.0f} ms", *cells, f"| gradients differ by {gap:.0e}", flush=True)
    return gap < 0.05  # Rounding flips a few ReLUs and pooling windows, each of which reroutes a part of the gradient.


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("networks", nargs="*", default=list(NETWORKS), help=", ".join(NETWORKS))
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.networks) - NETWORKS.keys():
        parser.error(f"there is no network {unknown.pop()}; choose from {', '.join(NETWORKS)}")
    agreements = [compare(name, options.batch, options.repeats) for name in options.networks]
    if not all(agreements):
        sys.exit("the gradients differ")


if __name__ == "__main__":
    main()
