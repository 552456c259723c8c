"""Train a classifier on scikit-learn's handwritten digits, once eagerly and once compiled, and compare the two."""

import argparse
import statistics
import sys
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import tensorlite as tl

EPOCHS, BATCH = 20, 32


def train(images, labels, compiled):
    """Return the model, the loss of each step, and the median time of a step."""
    tl.manual_seed(0)
    model = tl.nn.Sequential(tl.nn.Linear(64, 128), tl.nn.ReLU(), tl.nn.Linear(128, 10))
    optimizer = tl.optim.Adam(model.parameters(), lr=3e-3)

    def step(images, labels):
        optimizer.zero_grad()
        loss = tl.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    if compiled:
        step = tl.jit(step, strict=True)  # Forward, backward and update become one native call.

    rng = np.random.default_rng(0)
    losses, times = [], []
    for _ in (progress := tqdm(range(EPOCHS), desc="compiled" if compiled else "eager   ", unit="epoch")):
        for rows in np.split(rng.permutation(len(labels)), range(BATCH, len(labels), BATCH)):
            batch = images[rows], labels[rows]
            start = time.perf_counter()
            losses.append(step(*batch).item())
            times.append(time.perf_counter() - start)
        progress.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)
    return model, losses, statistics.median(times)


def compare():
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype(np.float32), labels, stratify=labels, random_state=0)
    train_images, test_images, train_labels, test_labels = map(tl.tensor, parts)

    _, eager_losses, eager_time = train(train_images, train_labels, compiled=False)
    model, losses, compiled_time = train(train_images, train_labels, compiled=True)
    with tl.no_grad():
        accuracy = (model(test_images).argmax(1) == test_labels).mean()
    gap = np.abs(np.subtract(losses, eager_losses)).max()

    print(f"test accuracy   {accuracy:.1%}")
    print(f"eager step      {eager_time * 1e6:.0f} us")
    print(f"compiled step   {compiled_time * 1e6:.0f} us")
    print(f"the losses of all {len(losses)} steps agree to {gap:.1e}")
    if accuracy < 0.95:
        sys.exit("the accuracy is below 95%")
    if not gap < 1e-2:
        sys.exit("the compiled and eager losses differ")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    with tl.device(parser.parse_args(arguments).device):
        compare()


if __name__ == "__main__":
    main()
