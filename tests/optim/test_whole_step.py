"""Layers, clipping, a schedule, a loader and a checkpoint, all in one run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite import nn

RNG = np.random.default_rng(0)
DATASET = tl.data.TensorDataset(RNG.normal(size=(21, 5)).astype(np.float32), RNG.integers(3, size=21))
MODES = {"eager": lambda step: step, "jit": tl.jit(strict=True)}


class Run:
    def __init__(self, mode, seed):
        tl.manual_seed(seed)
        layers = [nn.Linear(5, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3)]
        model = nn.Sequential(*layers)
        optimizer = tl.optim.AdamW(model.parameters())
        scheduler = tl.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, epochs=8, steps_per_epoch=3)
        self.parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}

        @MODES[mode]
        def step(x, y):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.8)
            optimizer.step()
            return loss

        self.step = step

    def train(self, epochs):
        """Return each step's loss, and then all that the model holds."""
        numbers = []
        for _ in range(epochs):
            for x, y in tl.data.DataLoader(DATASET, 8, shuffle=True):
                numbers.append(self.step(x, y).item())
                self.parts["scheduler"].step()
        return numbers + [x for held in self.parts["model"].state_dict().values() for x in held.ravel().tolist()]


def test_it_compiles_once_for_each_batch_size_and_matches_eager(traces):
    assert_allclose(Run("jit", 0).train(8), Run("eager", 0).train(8), rtol=1e-3, atol=1e-5)
    assert len(traces) == 2


@pytest.mark.parametrize("mode", MODES)
def test_a_resumed_run_repeats_the_uninterrupted_one_exactly(mode, tmp_path):
    whole = Run(mode, 0)
    whole.train(3)
    states = {name: part.state_dict() for name, part in whole.parts.items()}
    tl.save(states | {"random": tl.get_rng_state()}, tmp_path / "run")
    expected = whole.train(5)

    resumed, checkpoint = Run(mode, 1), tl.load(tmp_path / "run")
    for name, part in resumed.parts.items():
        part.load_state_dict(checkpoint[name])
    tl.set_rng_state(checkpoint["random"])
    assert resumed.train(5) == expected
