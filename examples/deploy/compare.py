"""Train and export the digits model, run it in programs that have no Python, and compare them with Python.

    python examples/deploy/compare.py MODEL COMMAND...

Each command gets the model's path as its last argument, and the images as text. `make deploy` builds two such programs.
"""

import argparse
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tensorlite as tl

TOLERANCE = 1e-5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="where to write the ONNX file")
    parser.add_argument("commands", nargs="+")
    options = parser.parse_args()

    pixels, digits = load_digits(return_X_y=True)
    parts = train_test_split((pixels / 16).astype(np.float32), digits, stratify=digits, random_state=0)
    train_images, images, train_labels, labels = parts
    train = runpy.run_path(str(Path(__file__).parents[1] / "digits.py"))["train"]
    model = train(tl.tensor(train_images), tl.tensor(train_labels), compiled=True)[0]

    with tl.Graph() as graph:
        logits = model(tl.placeholder(("batch", 64), tl.float32, name="images"))
        graph.output(probabilities=tl.nn.functional.softmax(logits))
    graph.export(options.model)

    expected, gaps = tl.nn.functional.softmax(model(images)).numpy(), []
    text = "\n".join(" ".join(map(str, image)) for image in images)
    for command in map(shlex.split, options.commands):
        printed = subprocess.run([*command, options.model], input=text, stdout=subprocess.PIPE, text=True, check=True)
        probabilities = np.loadtxt(printed.stdout.splitlines())
        gaps.append(np.abs(probabilities - expected).max())
        accuracy = (probabilities.argmax(1) == labels).mean()
        print(f"{shlex.join(command)}: {accuracy:.1%} of {len(labels)} digits right, within {gaps[-1]:.0e} of Python")
    if not all(gap < TOLERANCE for gap in gaps):
        sys.exit(f"the probabilities should agree to {TOLERANCE}")


if __name__ == "__main__":
    main()
