"""The record that stands for one use of a function, and the inputs that it is tried on."""

import numpy as np


class Input:
    """A recipe for random arrays."""

    def __init__(self, shape, draw):
        self.shape = shape
        self.draw = draw

    def __call__(self, rng):
        return np.asarray(self.draw(rng, self.shape))


def floats(*shape, low=-2.0, high=2.0):
    return Input(shape, lambda rng, shape: rng.uniform(low, high, shape))


def positive(*shape):
    return floats(*shape, low=0.3, high=2.5)


def complexes(*shape):
    return Input(shape, lambda rng, shape: rng.uniform(0.2, 1, shape) + 1j * rng.uniform(0.2, 1, shape))


def ints(*shape, low=-9, high=10):
    return Input(shape, lambda rng, shape: rng.integers(low, high, shape))


def bools(*shape):
    return Input(shape, lambda rng, shape: rng.random(shape) < 0.5)


class Case:
    """One call, written once for `np` and `tl`: `call(xp, *arrays)`, by default the function of that name.

    `eager_only` and `fixed_sizes` give the reason why a call cannot be recorded, or cannot take named sizes.
    `ulps` allows for a formula that rounds differently from NumPy's. Without `in_numpy` the reference is a
    formula of our own, and without `dispatches` NumPy's function never sees that it was given a Tensor.
    """

    def __init__(
        self, name, *inputs, call=None, ulps=0, eager_only=None, fixed_sizes=None, in_numpy=True, dispatches=True
    ):
        self.name = name
        self.inputs = inputs
        self.call = call or (lambda xp, *arrays: getattr(xp, name)(*arrays))
        self.in_numpy = in_numpy
        self.dispatches = dispatches and in_numpy
        self.ulps = ulps
        self.eager_only = eager_only
        self.fixed_sizes = fixed_sizes or eager_only

    def arrays(self, seed=0):
        rng = np.random.default_rng(seed)
        return [make(rng) for make in self.inputs]

    def __repr__(self):
        return self.name


def written(write):
    """Return a call that runs `write(xp, y, ...)` on a copy `y` of its first array, and returns that."""

    def call(xp, x, *others):
        y = xp.copy(x)
        write(xp, y, *others)
        return y

    return call


def assigned(index):
    """Return a call that carries out `y[index] = values` on a copy."""

    def write(xp, y, values):
        y[index] = values

    return written(write)


def calls(name, *inputs, **options):
    """Return a function that turns calls on the same inputs into records."""
    return lambda *each: [Case(name, *inputs, call=call, **options) for call in each]
