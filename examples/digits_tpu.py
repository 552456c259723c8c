"""Train the digits classifier on an emulated TPU, then compare its accuracy and time across precisions and chips."""

import copy
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import tensorlite as tl

EPOCHS, BATCH = 10, 32
CHIPS = [tl.tpu.V1, tl.tpu.V2, tl.tpu.V3, tl.tpu.V4, tl.tpu.V5E, tl.tpu.V5P, tl.tpu.V6E, tl.tpu.Chip(16, 16, "os")]


def train(images, labels, device):
    """Return the model, and the profile of one step."""
    tl.manual_seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(64, 128), tl.nn.ReLU(), tl.nn.Linear(128, 10)).to(device)
    optimizer = tl.optim.Adam(model.parameters(), lr=5e-3)
    images, labels = tl.tensor(images, device=device), tl.tensor(labels, device=device)

    @tl.jit(strict=True)
    def step(images, labels):
        optimizer.zero_grad()
        tl.nn.functional.cross_entropy(model(images), labels).backward()
        with tl.name_scope("Adam"):
            optimizer.step()

    rng = np.random.default_rng(0)
    for _ in tqdm(range(EPOCHS), desc="training", unit="epoch"):
        for rows in rng.permutation(len(labels))[: len(labels) // BATCH * BATCH].reshape(-1, BATCH):
            step(images[rows], labels[rows])
    with tl.profile() as profile:
        step(images[rows], labels[rows])
    return model, profile


def evaluate(model, images, labels, chip, precision):
    """Print a row of figures for one pass over the images, and return the accuracy."""
    device = tl.tpu.device(chip, precision)
    model, images = copy.deepcopy(model).to(device), tl.tensor(images, device=device)
    with tl.no_grad(), tl.profile() as profile:
        scores = model(images)
    accuracy, total = (scores.argmax(1) == labels).mean().item(), profile.total
    time = f"{total['cycles']:>10,}{total['chip_seconds'] * 1e6:>9.2f} us"
    print(f"{chip!s:<26}{precision:<11}{accuracy:>8.1%}{total['error']:>10.1e}{time}{total['utilisation']:>13.1%}")
    return accuracy


def main():
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype(np.float32), labels, stratify=labels, random_state=0)
    train_images, test_images, train_labels, test_labels = parts

    model, profile = train(train_images, train_labels, tl.tpu.device(tl.tpu.V3, "bfloat16"))
    print(f"A training step in bfloat16 on {tl.tpu.V3}\n{profile.table(['scope', 'phase'])}")
    print(*profile.advice()[:3], sep="\n")

    print(f"\n{'chip':<26}{'precision':<11}{'accuracy':>8}{'error':>10}{'cycles':>10}{'time':>12}{'utilisation':>13}")
    trials = [(tl.tpu.V3, precision) for precision in ("float32", "bfloat16x3", "int8")]
    trials += [(chip, chip.native) for chip in CHIPS]
    if min(evaluate(model, test_images, test_labels, *trial) for trial in trials) < 0.95:
        sys.exit("an accuracy is below 95%")


if __name__ == "__main__":
    main()
