"""Any subscripts give what NumPy's give, or a short refusal."""

import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorlite as tl


def test_random_subscripts_are_read_as_numpy_reads_them():
    rng, accepted = random.Random(0), 0

    def term(rank):
        letters = rng.choices("abcA", k=rank)
        if rng.random() < 0.3:
            start = rng.randint(0, rank)
            letters[start : rng.randint(start, rank)] = ["..."]
        return "".join(letters)

    for _ in range(600):
        shapes = [rng.choices([0, 1, 2, 2, 2, 2], k=rng.randrange(4)) for _ in range(rng.randint(1, 4))]
        operands = [np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1 for shape in shapes]
        text = ",".join(term(len(shape)) for shape in shapes) + rng.choice(["", "->" + term(rng.randrange(3))])
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice([*".->,é\n1", "->", *[""] * 20]) + text[at:]
        try:
            expected = np.einsum(text, *operands)
        except ValueError:
            with pytest.raises(ValueError, match="einsum"):
                tl.einsum(text, *operands)
        else:
            assert_array_equal(tl.einsum(text, *operands).numpy(), expected, text)
            accepted += 1
    assert accepted > 150


@pytest.mark.parametrize(
    "arguments",
    [
        ("a" * 100_000, [1]),
        ([1], range(10**12)),
        ([1], [99] * 60),
        ([1], ["a"] * 1000),
        ([1], [0]) * 1000,
        ("...,abcde", np.ones((1,) * 60), np.ones((1,) * 5)),
    ],
    ids=["long text", "endless list", "large numbers", "no numbers", "many operands", "many axes"],
)
def test_input_past_a_limit_gets_a_short_refusal(arguments):
    with pytest.raises((ValueError, TypeError), match=r"^einsum.{0,150}$"):
        tl.einsum(*arguments)
