"""A small model with all the state that training has, for the tests that disturb it."""

import copy

import numpy as np

import tensorlite as tl
from tensorlite import nn

INPUTS = tl.tensor(np.random.default_rng(0).normal(size=(256, 6)).astype(np.float32))
LABELS = INPUTS[:, :3].argmax(1)


class Trainer:
    def __init__(self, dropout=0.1):
        self.model = nn.Sequential(
            nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(dropout), nn.Linear(16, 3)
        )
        self.optimizer = tl.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.9)

    def step(self, x, y):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(x), y)
        loss.backward()
        self.optimizer.step()
        return loss

    def assert_goes_on_like_a_copy(self, step):
        """Check `step`, which stands for this trainer's, against the eager step of a deep copy."""
        outcomes, random_state, twin = [], tl.get_rng_state(), copy.deepcopy(self)
        for trainer, run in ((twin, twin.step), (self, step)):
            tl.set_rng_state(random_state)
            loss = run(INPUTS[:16], LABELS[:16])
            outcomes.append(
                tl.concatenate([each.detach().ravel() for each in (loss, *trainer.model.state_dict().values())])
            )
        np.testing.assert_allclose(*outcomes, rtol=1e-4, atol=1e-5)
