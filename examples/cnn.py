"""Train a convolutional network on scikit-learn's handwritten digits, with a checkpoint after each epoch.

python examples/cnn.py [--epochs N] [--checkpoint FILE] [--logdir runs/cnn]

If the checkpoint exists, training goes on from there.
"""

import argparse
from pathlib import Path

from sklearn.datasets import load_digits
from tqdm import tqdm

import tensorlite as tl
from tensorlite import nn
from tensorlite.data import DataLoader, TensorDataset, random_split


def stage(inputs, outputs):
    """Return layers that halve the height and the width."""
    convolution = nn.Conv2d(inputs, outputs, 3, padding="same", bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


@tl.no_grad()
def accuracy(model, dataset):
    model.eval()
    right = sum((model(images).argmax(1) == labels).sum() for images, labels in DataLoader(dataset, 256))
    return right.item() / len(dataset)


def run(options, parser):
    tl.manual_seed(0)
    pixels, digits = load_digits(return_X_y=True)
    dataset = TensorDataset(tl.tensor(pixels / 16, tl.float32).reshape(-1, 1, 8, 8), digits)
    training_set, test_set = random_split(dataset, [0.8, 0.2])
    loader = DataLoader(training_set, batch_size=64, shuffle=True)

    model = nn.Sequential(stage(1, 16), stage(16, 32), nn.Flatten(), nn.Dropout(0.1), nn.Linear(32 * 2 * 2, 10))
    optimizer = tl.optim.AdamW(model.parameters())
    scheduler = tl.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, epochs=options.epochs, steps_per_epoch=len(loader))
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    done = 0
    if options.checkpoint and options.checkpoint.exists():
        checkpoint = tl.load(options.checkpoint)
        if checkpoint["epochs"] != options.epochs:
            parser.error(f"the checkpoint's schedule is for --epochs {checkpoint['epochs']}")
        for name, part in parts.items():
            part.load_state_dict(checkpoint[name])
        tl.set_rng_state(checkpoint["random"])
        done = checkpoint["done"]

    @tl.jit(strict=True)
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    writer = options.logdir and tl.summary.SummaryWriter(options.logdir, purge_step=done * len(loader))
    for epoch in (progress := tqdm(range(done, options.epochs), unit="epoch")):
        model.train()
        for images, labels in loader:
            loss = step(images, labels)
            if writer:
                writer.add_scalar("loss", loss, scheduler.last_epoch)
            scheduler.step()
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)
        if options.checkpoint:
            position = {"done": epoch + 1, "epochs": options.epochs, "random": tl.get_rng_state()}
            tl.save({name: part.state_dict() for name, part in parts.items()} | position, options.checkpoint)
    if writer:
        writer.close()
    print(f"test accuracy   {accuracy(model, test_set):.1%}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--checkpoint", type=Path, help="where to save the run, and resume it from")
    parser.add_argument("--logdir", help="where to write logs for TensorBoard")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    options = parser.parse_args(arguments)
    with tl.device(options.device):
        run(options, parser)


if __name__ == "__main__":
    main()
