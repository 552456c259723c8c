"""Twenty steps of every optimizer and scheduler beside PyTorch's, where that is installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tests.optim.recipes import OPTIMIZERS, SCHEDULES, rosenbrock

torch = pytest.importorskip("torch")


def descend(library, name, settings, start):
    a, b = (library.tensor(part, requires_grad=True) for part in (start[:3], start[3:]))
    optimizer = getattr(library.optim, name)([a, b], lr=0.05, **settings)
    for step in range(20):
        optimizer.zero_grad()
        used = (a, b) if step % 3 else (a,)
        sum(library.log1p(abs(part - 0.7) ** 2).sum() for part in used).backward()
        optimizer.step()
    return [part.detach().numpy() for part in (a, b)]


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=str)
def test_an_optimizer_matches_also_when_a_parameter_skips_steps(name, settings, dtype):
    start = np.array([1.0, -2.0, 0.5, 0.3, 2.5]) * (1 + 0.2j if dtype is np.complex128 else 1)
    for ours, theirs in zip(descend(tl, name, settings, start), descend(torch, name, settings, start), strict=True):
        assert_allclose(ours, theirs, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.2, "max_iter": 2},
        {"max_iter": 1, "max_eval": 20, "line_search_fn": "strong_wolfe"},
        {"lr": 0.01, "max_iter": 2, "max_eval": 20, "line_search_fn": "strong_wolfe", "history_size": 3},
        {"lr": 5, "max_iter": 3, "max_eval": 40, "line_search_fn": "strong_wolfe"},
        {"line_search_fn": "strong_wolfe"},
    ],
    ids=str,
)
def test_lbfgs_matches(settings):
    def path(library):
        x = library.tensor(np.array([-1.2, 1.0, 0.3, -0.5]), requires_grad=True)
        optimizer = library.optim.LBFGS([x], **settings)

        def closure():
            optimizer.zero_grad()
            (loss := rosenbrock(x)).backward()
            return loss

        return [[optimizer.step(closure).item(), *x.tolist()] for _ in range(20)]

    assert_allclose(path(tl), path(torch), rtol=1e-6, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_matches(name, kind):
    def settings(library):
        a, b = (library.ones(1, requires_grad=True) for _ in range(2))
        optimizer = getattr(library.optim, kind)([{"params": [a]}, {"params": [b], "lr": 0.5}], lr=0.1)
        scheduler = SCHEDULES[name](library.optim.lr_scheduler, optimizer)
        for _ in range(20):
            momenta = [group.get("betas", [group.get("momentum")])[0] for group in optimizer.param_groups]
            yield [*scheduler.get_last_lr(), *momenta]
            scheduler.step()

    assert_allclose(list(settings(tl)), list(settings(torch)), rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize(
    "settings", [{"cooldown": 2, "min_lr": 0.02}, {"mode": "max", "threshold": 0.3, "threshold_mode": "abs"}]
)
def test_reducing_on_a_plateau_matches(settings):
    def rates(library):
        optimizer = library.optim.SGD([library.ones(1, requires_grad=True)], lr=0.1)
        scheduler = library.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, **settings)
        for metric in np.random.default_rng(0).normal(size=20):
            scheduler.step(metric)
            yield optimizer.param_groups[0]["lr"]

    assert list(rates(tl)) == list(rates(torch))
