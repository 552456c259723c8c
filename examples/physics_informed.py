"""A network learns the damped oscillator u'' + 2u' + 26u = 0, with u(0) = 1 and u'(0) = -1, from the equation alone."""

import sys

import numpy as np

import tensorlite as tl

tl.manual_seed(0)
layers = [tl.nn.Linear(*sizes, dtype=tl.float64) for sizes in ((1, 32), (32, 32), (32, 1))]
optimizer = tl.optim.Adam([p for layer in layers for p in layer.parameters()], lr=3e-3)


def u(t):
    """The trial solution at one time. Its form meets the initial conditions, whatever the network does."""
    hidden = np.tanh(layers[1](np.tanh(layers[0](4 * t[None] - 2))))
    return 1 - t + 5 * t**2 * layers[2](hidden)[0]


def residual(t):
    return tl.grad(tl.grad(u))(t) + 2 * tl.grad(u)(t) + 26 * u(t)


@tl.jit(strict=True)
def step(times):
    optimizer.zero_grad()
    loss = (tl.vmap(residual)(times) ** 2).mean()
    loss.backward()
    optimizer.step()
    return loss


times = tl.linspace(0, 1, 64)
for count in range(3001):
    loss = step(times)
    if count % 1000 == 0:
        print(f"step {count:4}: mean squared residual {loss:.1e}")

error = abs(tl.vmap(u)(times) - np.exp(-times) * np.cos(5 * times)).max()
print(f"largest error against exp(-t) cos(5t): {error:.1e}")
if error > 0.02:
    sys.exit("the network has not found the solution")
