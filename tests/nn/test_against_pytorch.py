"""Each layer and loss beside PyTorch's, with the same weights: values, gradients, and the state after updates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tensorlite as tl
from tests.rig.case import Input, floats, ints
from tests.rig.oracles import leaves, plain

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def case(make, *inputs, **keywords):
    """`make(nn)` builds a layer, which is called on the inputs. Of its keywords, those that are recipes are drawn."""
    return pytest.param(make, inputs, keywords, id=type(make(tl.nn)).__name__)


def layer(name, *args, **kwargs):
    return lambda nn: getattr(nn, name)(*args, **kwargs)


def function(name, *args, **kwargs):
    def make(nn):
        forward = lambda self, *inputs: getattr(nn.functional, name)(*inputs, *args, **kwargs)
        return type(name, (nn.Module,), {"forward": forward})()

    return make


def weighted(name, keyword="weight", **kwargs):
    def make(nn):
        weight = (tl if nn is tl.nn else torch).asarray(np.array([0.5, 2.0, 1.0, 0.25]))
        return getattr(nn, name)(**{keyword: weight}, **kwargs)

    return make


def fixed(values):
    return Input((), lambda rng, shape: np.array(values))


IMAGES, SIGNALS, VOLUMES = floats(2, 4, 9, 8), floats(2, 4, 11), floats(2, 4, 5, 4, 6)
WIDE = floats(5, 4, low=-30, high=30)
CHANCES, LABELS = floats(5, 4, low=0.01, high=0.99), fixed([3, 0, -100, 1, 1])
PADDING = fixed([[False, False, False, True, True], [False] * 5])
AHEAD = fixed(np.triu(np.ones((5, 5), bool), 1))
HEADS = floats(2, 4, 5, 3), floats(2, 4, 7, 3), floats(2, 4, 7, 6)

ACTIVATIONS = "ReLU ReLU6 LeakyReLU ELU SELU GELU SiLU Mish Softplus Softsign Sigmoid LogSigmoid Tanh Hardtanh"
CASES = [
    case(layer("Linear", 8, 3), IMAGES),
    case(layer("Embedding", 5, 3, padding_idx=-2), ints(4, 6, low=0, high=5)),
    *(case(layer(name), x) for name in ACTIVATIONS.split() for x in (WIDE, fixed([0.0, 1.0, -1.0, 6.0, 0.3]))),
    *(case(layer(name), floats(40, low=-4, high=4)) for name in ("Hardswish", "Hardsigmoid", "Identity")),
    *(case(layer(name, 1), IMAGES) for name in ("Softmax", "LogSoftmax", "GLU", "PReLU", "Flatten")),
    case(layer("GELU", "tanh"), IMAGES),
    case(layer("Softplus", 2.0, 1.5), IMAGES),
    case(layer("PReLU", 4), IMAGES),
    case(layer("Flatten", 0, 2), IMAGES),
    case(layer("Unflatten", 1, (2, 2)), IMAGES),
    case(lambda nn: nn.Sequential(nn.Linear(4, 4), nn.ReLU(True), nn.Linear(4, 4), nn.SiLU(True)), CHANCES),
    # Convolution and pooling
    case(layer("Conv1d", 4, 6, 3, stride=2, padding=4, dilation=2, groups=2), SIGNALS),
    case(layer("Conv1d", 4, 3, 4, padding="same"), floats(4, 9)),
    case(layer("Conv2d", 4, 5, 1, bias=False), IMAGES),
    case(layer("Conv2d", 4, 8, (3, 2), (2, 3), (1, 0), (1, 2), 4), IMAGES),
    case(layer("Conv2d", 4, 2, (2, 3), padding="same", dilation=(3, 2)), IMAGES),
    *(case(layer("Conv2d", 4, 2, 3, 1, (1, 2), padding_mode=m), IMAGES) for m in ("reflect", "replicate", "circular")),
    case(layer("Conv3d", 4, 2, 3, 2, 1), VOLUMES),
    case(layer("ConvTranspose1d", 4, 2, 3, 1, 0, 2, dilation=3), SIGNALS),
    case(layer("ConvTranspose2d", 4, 6, (3, 4), (2, 3), (1, 2), (1, 0), 2, dilation=(2, 1)), IMAGES),
    case(layer("ConvTranspose3d", 4, 2, 2, 2), VOLUMES),
    case(layer("MaxPool1d", 3, 2, 1, 2), SIGNALS),
    case(layer("MaxPool2d", 2), floats(4, 9, 8)),
    case(layer("MaxPool2d", 3, 2, 1, return_indices=True), Input((2, 3, 9, 8), lambda r, s: r.normal(size=s).round())),
    case(layer("MaxPool2d", 3, 2, 1, return_indices=True), fixed(np.full((1, 1, 4, 4), -np.inf))),
    *(case(layer("MaxPool2d", k, s, p, ceil_mode=True), IMAGES) for k, s, p in [(3, 2, 0), (2, 2, 1), (2, 5, 0)]),
    case(layer("MaxPool3d", 2), VOLUMES),
    case(layer("AvgPool1d", 3, 2, 1), SIGNALS),
    *(case(layer("AvgPool2d", (3, 4), (2, 3), 1, c, pad), IMAGES) for c in (False, True) for pad in (False, True)),
    case(layer("AvgPool3d", 2, divisor_override=3), VOLUMES),
    *(
        case(layer(f"Adaptive{kind}Pool2d", size), IMAGES)
        for kind in ("Avg", "Max")
        for size in (1, (3, 4), (4, 5), (None, 11))
    ),
    *(case(layer(f"Adaptive{kind}Pool1d", 4), SIGNALS) for kind in ("Avg", "Max")),
    *(case(layer(f"Adaptive{kind}Pool3d", 3), VOLUMES) for kind in ("Avg", "Max")),
    *(case(layer("Upsample", **to, mode=mode), IMAGES) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
      for to in ({"scale_factor": 2}, {"scale_factor": (1.5, 0.7)}, {"size": (6, 13)})),
    *(case(layer("Upsample", (1, 13), None, mode, True), IMAGES) for mode in ("bilinear", "bicubic")),
    case(layer("Upsample", 5, mode="linear"), SIGNALS),
    case(layer("Upsample", scale_factor=2, mode="trilinear"), VOLUMES),
    case(function("pad", (1, -2, 0, 3), value=1.5), IMAGES),
    # Normalisation
    case(layer("BatchNorm1d", 4), WIDE),
    case(layer("BatchNorm1d", 4, momentum=None, affine=False), SIGNALS),
    case(layer("BatchNorm2d", 4, 1e-3, 0.3), IMAGES),
    case(layer("BatchNorm2d", 4, track_running_stats=False), IMAGES),
    case(layer("BatchNorm3d", 4), VOLUMES),
    case(layer("LayerNorm", 8), IMAGES),
    case(layer("LayerNorm", (9, 8), bias=False), IMAGES),
    case(layer("GroupNorm", 2, 4), IMAGES),
    case(layer("RMSNorm", (9, 8)), IMAGES),
    case(function("normalize"), fixed([[0.0, 0.0], [3.0, -4.0]])),
    case(function("cosine_similarity"), WIDE, CHANCES),
    # Sequences
    case(layer("RNN", 4, 3, 2, "relu", bidirectional=True), floats(5, 2, 4)),
    case(layer("RNN", 4, 3), floats(5, 4), floats(1, 3)),
    case(layer("GRU", 4, 3, 2, batch_first=True), floats(2, 5, 4), floats(2, 2, 3)),
    case(layer("LSTM", 4, 3, 2, bidirectional=True), floats(5, 2, 4), (floats(4, 2, 3), floats(4, 2, 3))),
    case(layer("LSTM", 4, 3, bias=False, batch_first=True), floats(5, 4)),
    *(case(layer(name, 4, 3), floats(2, 4), floats(2, 3)) for name in ("RNNCell", "GRUCell")),
    case(layer("LSTMCell", 4, 3), floats(4), (floats(3), floats(3))),
    case(function("scaled_dot_product_attention", is_causal=True, scale=0.3), *HEADS),
    case(function("scaled_dot_product_attention"), *HEADS, floats(4, 1, 7)),
    case(function("scaled_dot_product_attention"), *HEADS, fixed(np.tri(5, 7, -1, bool))),
    case(function("scaled_dot_product_attention", enable_gqa=True), HEADS[0], floats(2, 2, 7, 3), floats(2, 2, 7, 3)),
    case(layer("MultiheadAttention", 6, 2), floats(4, 2, 6), floats(5, 2, 6), floats(5, 2, 6), PADDING),
    case(layer("MultiheadAttention", 6, 2), *[floats(5, 6)] * 3, attn_mask=AHEAD, average_attn_weights=False),
    case(
        layer("MultiheadAttention", 6, 3, bias=False, kdim=2, vdim=4, batch_first=True),
        *(floats(2, 4, 6), floats(2, 5, 2), floats(2, 5, 4)),
        attn_mask=floats(6, 4, 5),
        need_weights=False,
    ),
    case(layer("TransformerEncoderLayer", 6, 2, 8, 0.0), floats(5, 2, 6), AHEAD, PADDING),
    case(
        lambda nn: nn.TransformerEncoder(
            nn.TransformerEncoderLayer(6, 2, 8, 0.0, "gelu", batch_first=True, norm_first=True), 2, nn.LayerNorm(6)
        ),
        *(floats(2, 5, 6), AHEAD),
        is_causal=True,
    ),
    # Losses
    *(
        each
        for reduction in ("mean", "sum", "none")
        for each in (
            *(case(layer(name, reduction=reduction), floats(5, 4), CHANCES) for name in ("MSELoss", "L1Loss")),
            case(layer("SmoothL1Loss", reduction=reduction, beta=0.5), floats(5, 4), CHANCES),
            case(layer("HuberLoss", reduction, 0.5), floats(5, 4), CHANCES),
            case(weighted("BCELoss", reduction=reduction), CHANCES, CHANCES),
            case(weighted("BCEWithLogitsLoss", reduction=reduction), WIDE, CHANCES),
            case(weighted("NLLLoss", reduction=reduction), WIDE, LABELS),
            case(weighted("CrossEntropyLoss", reduction=reduction, label_smoothing=0.2), WIDE, LABELS),
            case(weighted("CrossEntropyLoss", reduction=reduction, label_smoothing=0.2), WIDE, CHANCES),
            case(layer("KLDivLoss", reduction=reduction), WIDE, CHANCES),
        )
    ),
    case(weighted("BCEWithLogitsLoss", "pos_weight"), fixed([[0.0, 1, -1, 0]] * 5), CHANCES),
    case(layer("KLDivLoss", reduction="batchmean", log_target=True), WIDE, CHANCES),
    case(layer("CrossEntropyLoss", ignore_index=2), IMAGES, ints(2, 9, 8, low=0, high=4)),
    case(layer("CrossEntropyLoss"), floats(4), fixed(2)),
]  # fmt: skip


def drawn(recipe, library, rng):
    if isinstance(recipe, tuple):
        return tuple(drawn(part, library, rng) for part in recipe)
    if not isinstance(recipe, Input):
        return recipe
    array = recipe(rng)
    return library.tensor(array, requires_grad=array.dtype.kind == "f")


def as_numpy(x):
    return x.detach().numpy().copy() if isinstance(x, torch.Tensor) else plain(x)


def train(library, model, inputs, keywords):
    """Take steps of plain descent and then evaluate. Return every output and gradient, and the final state."""
    rng, seen = np.random.default_rng(0), []
    parameters = list(model.parameters())
    for training in [True] * (20 if model.state_dict() else 1) + [False]:
        model.train(training).zero_grad()
        args = drawn(inputs, library, rng)
        outputs = leaves(model(*args, **{name: drawn(each, library, rng) for name, each in keywords.items()}))
        outputs = [output for output in outputs if output is not None]
        weights = [library.tensor(rng.normal(size=tuple(output.shape))) for output in outputs]
        sum((output * weight).sum() for output, weight in zip(outputs, weights, strict=True)).backward()
        seen += map(as_numpy, [*outputs, *(x.grad for x in [*leaves(args), *parameters] if x.requires_grad)])
        for parameter in parameters:
            parameter.data -= 0.01 * parameter.grad
    return seen + [as_numpy(values) for values in model.state_dict().values()]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("make", "inputs", "keywords"), CASES)
def test_values_gradients_and_updates_are_pytorchs(make, inputs, keywords):
    torch.manual_seed(0)
    ours, theirs = make(tl.nn).double(), make(torch.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: as_numpy(values) for name, values in theirs.state_dict().items()})
    for mine, expected in zip(train(tl, ours, inputs, keywords), train(torch, theirs, inputs, keywords), strict=True):
        assert (mine.shape, mine.dtype) == (expected.shape, expected.dtype)
        assert_allclose(mine, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "make",
    [
        layer("Linear", 40, 600),
        layer("Embedding", 100, 60, 3),
        layer("Conv2d", 20, 600, 3, groups=2),
        layer("ConvTranspose2d", 20, 600, 3, groups=2),
        layer("LSTM", 10, 200),
        layer("BatchNorm2d", 5),
        layer("PReLU"),
        layer("MultiheadAttention", 64, 2, kdim=32),
        layer("TransformerEncoderLayer", 600, 2, 600),
    ],
)
def test_initial_weights_are_spread_as_pytorchs(make):
    tl.manual_seed(0)
    torch.manual_seed(0)
    for mine, expected in zip(make(tl.nn).state_dict().values(), make(torch.nn).state_dict().values(), strict=True):
        mine, expected = as_numpy(mine), as_numpy(expected)
        assert mine.dtype == expected.dtype
        assert_allclose([mine.std(), abs(mine).mean()], [expected.std(), abs(expected).mean()], rtol=0.1)
