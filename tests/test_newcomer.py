"""What someone meets first: completion, `repr`, and the errors for habits from other libraries."""

import inspect
import operator
import re

import numpy as np
import pytest

import tensorlite as tl
from tensorlite import nn
from tensorlite.handle import torch_hints

NAMESPACES = """nn nn.functional nn.init nn.utils optim optim.lr_scheduler data summary autograd tpu distributed linalg
fft random polynomial emath lib.stride_tricks""".split()


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def evaluate(source):
    x, model = tl.ones((2, 3), requires_grad=True), nn.Sequential(nn.Linear(3, 2))
    return eval(source, {"np": np, "tl": tl, "nn": nn, "x": x, "model": model})


@pytest.mark.parametrize("path", ["", *NAMESPACES])
def test_a_namespace_offers_only_its_own_names_and_each_has_help(path):
    namespace = operator.attrgetter(path)(tl) if path else tl
    assert public(namespace) == set(namespace.__all__)
    assert not public(namespace) & {"Any", "annotations", "np", "core", "ops", "handle", "profiling", "module"}
    for name in public(namespace):
        thing = getattr(namespace, name)
        if inspect.isroutine(thing) or inspect.isclass(thing):
            assert not thing.__module__.startswith("tensorlite") or thing.__doc__, name


def test_scipys_namespaces_offer_scipys_names():
    assert {"erf", "zeta"} <= public(tl.scipy.special) and "as_tensor" not in public(tl.scipy.special)
    assert "minimize" in public(tl.scipy.optimize) and {"stats", "linalg"} <= public(tl.scipy)
    assert {"logpdf", "rvs"} <= public(tl.scipy.stats.norm) and "in_scipy" not in public(tl.scipy.stats.norm)


def test_a_tensor_offers_numpys_attributes_and_those_for_gradients():
    extra = "backward detach grad numpy register_hook requires_grad requires_grad_ retain_grad to"
    assert public(tl.ones(2)) - public(np.ones(2)) == set(extra.split())
    assert all(inspect.getdoc(getattr(tl.Tensor, name)) for name in public(tl.ones(2)))
    assert not any(hasattr(tl.ones(2), name) or hasattr(tl.Tensor, name) for name in torch_hints.TENSOR_METHODS)


def test_a_module_may_use_a_name_that_is_otherwise_explained():
    class Net(nn.Module):
        def forward(self, x):
            return self.half(x)

    net = Net()
    net.half = nn.Linear(2, 1)
    assert "half" in dir(net) and "cuda" not in dir(net)
    assert tl.allclose(tl.jit(net, strict=True)(tl.ones(2)), net.half(tl.ones(2)))


@pytest.mark.parametrize(
    ("source", "kind", "remedy"),
    [
        ("x.detach().cpu()", AttributeError, "write x.to('cpu')"),
        ("x.unsqueeze(0)", AttributeError, "write tl.expand_dims(x, axis)"),
        ("model[0].weight.zero_()", AttributeError, "write x.fill(0)"),
        ("model.cuda()", AttributeError, "write model.to('cuda')"),
        ("model.weight", AttributeError, "'Sequential' object has no attribute 'weight'"),
        ("tl.randn(2, 3)", AttributeError, "write tl.random.randn"),
        ("tl.cat([x, x])", AttributeError, "write tl.concatenate"),
        ("tl.utils.data", AttributeError, "write tl.data"),
        ("tl.zeros(2, 3)", TypeError, "zeros((2, 3))"),
        ("x + x.to('tpu')", RuntimeError, "move one with .to('tpu:0')"),
        ("nn.MSELoss(x, x)", TypeError, "MSELoss()(x)"),
        ("nn.CrossEntropyLoss(x, [0, 1])", TypeError, "CrossEntropyLoss()(x)"),
        ("nn.ReLU(x)", TypeError, "ReLU()(x)"),
        ("nn.Sequential(nn.ReLU)", TypeError, "write ReLU()"),
        ("nn.LSTM(4, 2)(x)", ValueError, "input_size=4 cannot take shape (2, 3)"),
        ("tl.optim.Adam(model)", TypeError, "model.parameters()"),
        ("tl.optim.Adam(model.parameters)", TypeError, "model.parameters()"),
        ("tl.optim.SGD([x], lr='1e-3')", TypeError, "not the string '1e-3'"),
        ("tl.grad(x.sum(), x)", TypeError, "tl.autograd.grad takes Tensors"),
    ],
)
def test_a_common_mistake_is_told_its_remedy(source, kind, remedy):
    with pytest.raises(kind, match=re.escape(remedy)):
        evaluate(source)


def test_a_bad_label_is_explained_in_the_users_terms():
    with pytest.raises(IndexError, match=r"^cross_entropy's label 3 is outside"):
        nn.functional.cross_entropy(tl.ones((2, 3)), [1, 3])


def test_to_takes_a_device_a_dtype_or_both():
    x = tl.ones(2, requires_grad=True)
    assert x.to(device="cpu") is x.to(dtype=float) is x.to("cpu", non_blocking=True) is x
    moved = x.to("tpu", tl.float32)
    assert (moved.device, moved.dtype) == ("tpu:0", tl.float32) and x.to("float32").dtype == tl.float32
    moved.sum().backward()
    assert x.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("tl.data.TensorDataset(x, [0, 1])", "TensorDataset(float64(2, 3), int64(2,))"),
        ("tl.data.Subset(range(9), [1, 2])", "<2 examples of <range>>"),
        ("tl.data.DataLoader([1, 2], 2, shuffle=True)", "DataLoader(<list>, batch_size=2, shuffle=True)"),
        ("tl.optim.lr_scheduler.StepLR(tl.optim.SGD([x], 0.1), 3)", "<StepLR with lr 0.1>"),
        ("tl.optim.lr_scheduler.ReduceLROnPlateau(tl.optim.SGD([x], 0.1))", "<ReduceLROnPlateau with lr 0.1>"),
        ("tl.custom_vjp(np.sin)", "<custom_vjp of sin>"),
        ("tl.scipy.stats.norm(0, scale=2)", "tensorlite.scipy.stats.norm(0, scale=2)"),
        ("tl.tpu.SystolicArray([[1]], [[1]], tl.tpu.Chip(2, 2))", "<SystolicArray of 2 x 2 in int8, at cycle 0>"),
        ("tl.jit(tl.sin)", "<jit of sin; explain() shows its traces>"),
        ("tl.ones(1, tl.bfloat16)", "tensor([1], dtype=bfloat16)"),
    ],
)
def test_an_object_describes_itself(source, text):
    assert repr(evaluate(source)) == text
