"""Train a classifier of handwritten digits on any number of ranks, and resume it after a failure.

    mpiexec -n 2 python data_parallel.py

The two lines that differ from a script for one process are marked.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import tensorlite as tl


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=32, help="the examples that each rank takes in a step")
    parser.add_argument("--checkpoint", type=Path, default=Path("digits.safetensors"))
    options = parser.parse_args(arguments)

    tl.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    train, test = tl.data.random_split(tl.data.TensorDataset((images / 16).astype(np.float32), labels), [1500, 297])
    loader = tl.data.DataLoader(train, options.batch, shuffle=True, shard=True)  # One.
    model = tl.nn.Sequential(tl.nn.Linear(64, 128), tl.nn.ReLU(), tl.nn.Linear(128, 10))
    optimizer = tl.optim.Adam(model.parameters(), lr=1e-2)
    optimizer = tl.distributed.DistributedOptimizer(optimizer)  # Two.

    done = 0
    if options.checkpoint.exists():
        saved = tl.load(options.checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        tl.set_rng_state(saved["random"])
        done = saved["epochs"]

    @tl.jit(strict=True)
    def step(images, labels):
        optimizer.zero_grad()
        tl.nn.functional.cross_entropy(model(images), labels).backward()
        tl.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    for epoch in range(done, options.epochs):
        for batch in loader:
            step(*batch)
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "random": tl.get_rng_state()}
        tl.save(state | {"epochs": epoch + 1}, options.checkpoint)

    if tl.distributed.rank() == 0:
        images, labels = test[np.arange(len(test))]
        with tl.no_grad():
            print(f"test accuracy {(model(images).argmax(1) == labels).mean():.1%} on {tl.distributed.size()} ranks")


if __name__ == "__main__":
    main()
