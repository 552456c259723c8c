"""Find wrong labels by the size of each example's own gradient, all computed in one batched pass."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import tensorlite as tl

images, labels = load_digits(return_X_y=True)
spoiled = np.random.default_rng(0).choice(len(labels), 20, replace=False)
labels[spoiled] = (labels[spoiled] + 5) % 10
images, labels = tl.tensor(images / 16, tl.float32), tl.tensor(labels)

tl.manual_seed(0)
model = tl.nn.Linear(64, 10)
optimizer = tl.optim.Adam(model.parameters(), lr=0.02)


def loss(model, images, labels):
    return tl.nn.functional.cross_entropy(model(images), labels)


for _ in range(100):
    optimizer.zero_grad()
    loss(model, images, labels).backward()
    optimizer.step()

with tl.no_grad():
    # A Module whose parameters are the gradients, with a leading axis for the examples.
    gradients = tl.vmap(tl.grad(loss), in_axes=(None, 0, 0))(model, images, labels)
    sizes = sum((g**2).reshape(len(labels), -1).sum(1) for g in gradients.parameters())

found = np.isin(spoiled, np.argsort(-sizes.numpy())[:25]).sum()
print(f"{found} of the {len(spoiled)} wrong labels are among the 25 largest gradients")
if found < 15:
    sys.exit("too few were found")
