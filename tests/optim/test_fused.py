"""An eager update is one native kernel, which must do just what the rule says."""

import pytest

import tensorlite as tl
from tests.rig.oracles import assert_same

RULES = [
    (tl.optim.Adam, {"amsgrad": True, "weight_decay": 0.1}),
    (tl.optim.AdamW, {"maximize": True}),
    (tl.optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (tl.optim.Adagrad, {"lr_decay": 0.1}),
    (tl.optim.SGD, {"momentum": 0.9, "dampening": 0.1}),
]


@pytest.mark.parametrize(("kind", "settings"), RULES)
def test_the_kernel_gives_what_the_rule_does_as_settings_change(kind, settings):
    class Plain(kind):
        def update(self, *arguments):
            super().update(*arguments)

    def train(kind):
        w = tl.sin(tl.arange(601 * 70, dtype=tl.float32)).reshape(601, 70).copy().requires_grad_()
        optimizer = kind([w], **settings)
        for step in range(4):
            optimizer.param_groups[0].update(lr=0.1 / (1 + step), weight_decay=0.01 * (step % 3))
            w.grad = tl.cos(w.detach().T.copy() * step).T
            optimizer.step()
        return w

    assert_same(train(kind), train(Plain), 2)


def test_an_update_leaves_alone_what_a_graph_has_saved():
    w = tl.ones(100, requires_grad=True)
    earlier, view = (w * w).sum(), w.detach()[:3]
    w.grad = tl.ones(100)
    tl.optim.SGD([w], lr=0.5).step()
    assert_same(tl.autograd.grad(earlier, [w]), [tl.full(100, 2.0)])
    assert view.tolist() == [0.5] * 3


def test_a_rule_of_the_users_own_runs_as_written():
    class Normalised(tl.optim.SGD):
        def update(self, param, grad, state, group):
            super().update(param, grad / abs(grad).max().item(), state, group)

    w = tl.zeros(400, requires_grad=True)
    w.grad = tl.linspace(0, 2, len(w))
    Normalised([w], lr=1.0).step()
    assert_same(w.detach(), -w.grad / 2)
