"""The emulator's own speed: a 512-cubed product with values and cycles, and an estimate of a ResNet-18 step.

SCALE-Sim 3.0.0 took 4.8 CPU seconds for the cycles of that product alone, on a 128 x 128 array.
"""

import statistics
import time

import numpy as np

import tensorlite as tl
from tensorlite import nn

SCALE_SIM_SECONDS = 4.8


def stage(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(stage(inputs, outputs, 3, stride), nn.ReLU(), stage(outputs, outputs, 3, 1))
        self.shortcut = stage(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return nn.functional.relu(self.body(x) + self.shortcut(x))


def resnet18():
    layers = [stage(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in (64, 64), (64, 128), (128, 256), (256, 512):
        layers += [Block(inputs, outputs, outputs // inputs), Block(outputs, outputs, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    return result, time.perf_counter() - start


def product(x, y):
    with tl.profile() as profile:
        x @ y
    return profile.cycles


def main():
    pair = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    for precision in "float32", "bfloat16x3", "bfloat16", "int8":
        runs = []
        for run in range(7):  # Each on a chip of its own, so that no schedule is remembered.
            device = tl.tpu.device(tl.tpu.Chip(128, 128, overlap=False, clock=7e8 + run), precision)
            runs.append(timed(product, *(tl.tensor(each, device=device) for each in pair)))
        seconds = statistics.median(seconds for _, seconds in runs)
        speed = f"{seconds * 1e3:5.1f} ms, 1/{SCALE_SIM_SECONDS / seconds:.0f} of SCALE-Sim's time"
        print(f"512^3 in {precision:<10} {runs[0][0]:>7,} cycles  {speed}")

    model = resnet18()
    optimizer = tl.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(images, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    graph, capturing = timed(tl.capture, step, tl.placeholder((32, 3, 224, 224), "f4"), tl.placeholder(32, int))
    print(f"ResNet-18 training step, batch 32: captured in {capturing * 1e3:.0f} ms")
    for chip, precision in (tl.tpu.V3, "bfloat16"), (tl.tpu.V1, "int8"), (tl.tpu.Chip(8, 8, "os"), "float32"):
        total, seconds = timed(lambda: tl.tpu.estimate(graph, chip, precision).total)
        print(
            f"  {chip!s:<24}{precision:<9}{total['chip_seconds'] * 1e3:>9.1f} ms, estimated in {seconds * 1e3:.0f} ms"
        )


if __name__ == "__main__":
    main()
