"""The schedulers against their formulas, across a checkpoint, and under jit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tensorlite.optim import lr_scheduler
from tests.optim.recipes import SCHEDULES

T = np.arange(20)


def cosine(done):
    return (1 + np.cos(np.pi * done)) / 2


FORMULAS = {
    "lambda": 0.1 * np.minimum(1, T / 5),
    "multiplicative": 0.1 * np.cumprod(1 - 0.01 * T),
    "step": 0.1 * 0.5 ** (T // 3),
    "multistep": 0.1 * 0.5 ** np.searchsorted([0, 4, 4, 11], T, "right"),
    "exponential": 0.1 * 0.9**T,
    "constant": np.where(T < 5, 0.1 / 3, 0.1),
    "linear": np.interp(T, [0, 12], [0.1, 0]),
    "polynomial": 0.1 * np.maximum(0, 1 - T / 12) ** 2,
    "cosine": 0.01 + 0.09 * cosine(T / 8),
    "restarts": 0.01 + 0.09 * cosine(np.concatenate([np.arange(n) / n for n in (3, 6, 12)])[:20]),
    "even restarts": 0.1 * cosine(T % 6 / 6),
    "cyclic": 0.01 + 0.09 * np.interp(T % 7, [0, 3, 7], [0, 1, 0]) / 2 ** (T // 7),
    "fading cyclic": 0.01 + 0.09 * np.interp(T % 6, [0, 3, 6], [0, 1, 0]) * 0.9**T,
    "scaled cyclic": 0.01 + 0.09 * np.interp(T % 4, [0, 2, 4], [0, 1, 0]) / (T // 4 + 1),
    "one cycle": np.where(T <= 5, 0.1 - 0.096 * cosine(T / 5), 4e-7 + (0.1 - 4e-7) * cosine((T - 5) / 14)),
    "three phases": np.interp(T, [0, 5.3, 10.6, 20], [0.004, 0.1, 0.004, 4e-7]),
    "warm-up": 0.1 * np.where(T < 5, 0.1 + 0.9 * T / 5, cosine((T - 5) / 15)),
    "sequence": 0.1 * np.select([T < 3, T < 9], [1 / 3, 0.9 ** (T - 3)], np.interp(T, [9, 14], [1 / 3, 1])),
    "chain": 0.1 * np.interp(T, [0, 5], [0.1, 1]) * cosine(T / 30) * 0.1 ** (T // 7),
}


def two_groups(kind=tl.optim.SGD):
    return kind([{"params": tl.ones(2, requires_grad=True), "lr": rate} for rate in (0.1, 0.5)])


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.step()
    return seen


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_follows_its_formula_across_a_checkpoint(name):
    first, second = (SCHEDULES[name](lr_scheduler, two_groups()) for _ in range(2))
    before = rates(first, 7)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    after = rates(second, 13)
    assert after == rates(first, 13)
    assert_allclose(before + after, FORMULAS[name], atol=1e-15)


@pytest.mark.parametrize(("kind", "setting"), [("StepLR", 2), ("ExponentialLR", 0.9), ("CosineAnnealingLR", 9)])
def test_last_epoch_resumes_a_schedule(kind, setting):
    whole, part = (getattr(lr_scheduler, kind)(two_groups(), setting) for _ in range(2))
    rates(part, 4)
    resumed = getattr(lr_scheduler, kind)(part.optimizer, setting, last_epoch=3)
    assert_allclose(rates(resumed, 5), rates(whole, 9)[4:])


@pytest.mark.parametrize("kind", [tl.optim.SGD, tl.optim.AdamW, tl.optim.RMSprop])
def test_cycling_rate_and_momentum_needs_one_trace(kind, traces):
    def train(transform):
        optimizer = two_groups(kind)
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.1, 20)
        a, b = (group["params"][0] for group in optimizer.param_groups)

        @transform
        def step():
            optimizer.zero_grad()
            tl.sin(a * b).sum().backward()
            optimizer.step()

        for _ in range(20):
            step()
            scheduler.step()
        return a.numpy()

    assert_allclose(train(tl.jit(strict=True)), train(lambda step: step))
    assert len(traces) == 1


def test_a_scheduler_inside_a_compiled_function_is_not_skipped():
    scheduler = lr_scheduler.ExponentialLR(two_groups(), 0.5)
    step = tl.jit(lambda: scheduler.step())
    with pytest.warns(tl.EagerFallbackWarning, match="last_epoch"):
        for _ in range(3):
            step()
    assert scheduler.get_last_lr() == [0.1 / 8, 0.5 / 8]


def test_the_rate_falls_on_a_plateau_down_to_its_floor():
    scheduler = lr_scheduler.ReduceLROnPlateau(two_groups(), factor=0.5, patience=1, min_lr=0.04)
    seen = []
    for loss in [3, 2, 2, 2, 1, 1, 1, 1, 1]:
        scheduler.step(tl.tensor(float(loss), requires_grad=True) * 1)
        seen.append(scheduler.get_last_lr()[0])
    assert seen == [0.1] * 3 + [0.05] * 3 + [0.04] * 3


def test_misuse_is_refused():
    optimizer = two_groups(tl.optim.Adagrad)
    step = lr_scheduler.StepLR(optimizer, 2)
    for call, text in [
        (lambda: lr_scheduler.StepLR(optimizer, 0), "step_size"),
        (lambda: lr_scheduler.LambdaLR(optimizer, [abs] * 3), "3 entries for 2"),
        (lambda: lr_scheduler.OneCycleLR(optimizer, 0.1, 10), "no momentum"),
        (lambda: rates(lr_scheduler.OneCycleLR(two_groups(), 0.1, 3), 4), "total_steps is 3"),
        (lambda: lr_scheduler.SequentialLR(optimizer, [step, step], []), "milestones"),
        (lambda: step.load_state_dict(lr_scheduler.LinearLR(optimizer).state_dict()), "does not fit"),
    ]:
        with pytest.raises(ValueError, match=text):
            call()
