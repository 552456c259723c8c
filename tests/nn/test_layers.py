"""Layers and losses against plain NumPy."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tensorlite as tl
from tensorlite import nn
from tensorlite.nn import functional as F


def test_linear_has_pytorchs_layout_and_range_and_casts_its_input():
    layer = nn.Linear(100, 50)
    weight = layer.weight.numpy()
    assert (weight.shape, weight.dtype) == ((50, 100), np.float32)
    assert 0.099 < abs(weight).max() <= 0.1
    x = np.ones((2, 3, 100))
    assert layer(x).dtype == np.float32
    assert_allclose(layer.to(float)(x).numpy(), x @ weight.T + layer.bias.numpy())


def test_manual_seed_repeats_the_initial_weights():
    weights = []
    for seed in (1, 1, 2):
        tl.manual_seed(seed)
        weights.append(nn.Linear(2, 2).weight.tolist())
    assert weights[0] == weights[1] != weights[2]


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("weight", [None, np.array([1.0, 2.0, 0.5])])
def test_cross_entropy_options(smoothing, weight):
    logits, labels = np.random.default_rng(0).normal(size=(4, 3)) * 400, np.array([2, -100, 0, 1])
    scale, counted = np.ones(3) if weight is None else weight, labels >= 0
    targets = (1 - smoothing) * np.eye(3)[labels * counted] + smoothing / 3
    each = -(scipy.special.log_softmax(logits, 1) * targets * scale).sum(1)

    def loss(target, reduction):
        return F.cross_entropy(logits, target, weight, reduction=reduction, label_smoothing=smoothing)

    assert_allclose(loss(labels, "none"), each * counted)
    assert_allclose(loss(labels, "sum"), each[counted].sum())
    assert_allclose(loss(labels, "mean"), each[counted].sum() / scale[labels[counted]].sum())
    assert_allclose(loss(np.eye(3)[labels * counted], "mean"), each.mean())


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask():
    tl.manual_seed(0)
    layer, x = nn.Dropout(0.25), tl.ones(20_000, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4 / 3} and abs(y.mean() - 1) < 0.02
    assert x.grad.tolist() == y.tolist() != layer(x).tolist()
    assert layer.eval()(x) is x and not F.dropout(x * np.inf, 1.0).any()
    planes = F.dropout2d(np.ones((4, 8, 2, 2))).numpy()
    assert_array_equal(planes.min((2, 3)), planes.max((2, 3)))


def test_an_inplace_activation_writes_into_its_input():
    x = tl.tensor([-1.0, 2.0], requires_grad=True)
    y = 3 * x
    assert F.relu(y, inplace=True) is y
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 6], [0, 3])


def test_the_padding_row_of_an_embedding_starts_at_zero_and_gets_no_gradient():
    layer = nn.Embedding(3, 2, padding_idx=-1)
    layer([[0, 2], [0, 1]]).sum().backward()
    assert not layer.weight[2].any()
    assert layer.weight.grad[:, 0].tolist() == [2, 1, 0]
    assert nn.Embedding.from_pretrained(np.eye(3))([2]).tolist() == F.one_hot([2]).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize("momentum", [0.25, None])
def test_batch_norm_tracks_unbiased_statistics_in_training_alone(momentum):
    layer, mean, variance = nn.BatchNorm1d(2, momentum=momentum, dtype=float), 0, 1
    compiled = tl.jit(lambda x: layer(x), strict=True)
    for count in (1, 2, 3):
        x, share = normal(5, 2, seed=count), momentum or 1 / count
        compiled(tl.tensor(x))
        mean, variance = mean + share * (x.mean(0) - mean), variance + share * (x.var(0, ddof=1) - variance)
    layer.eval()
    assert_allclose(compiled(tl.tensor(x)).numpy(), (x - mean) / np.sqrt(variance + 1e-5))
    assert layer.num_batches_tracked == 3 and not layer.running_mean.requires_grad


@pytest.mark.parametrize(
    "make",
    [
        lambda **layout: nn.Conv2d(2, 4, (3, 2), padding=1, padding_mode="reflect", **layout),
        lambda **layout: nn.ConvTranspose2d(2, 4, 3, 2, **layout),
        lambda **layout: nn.MaxPool2d(2, **layout),
        lambda **layout: nn.AdaptiveAvgPool2d(3, **layout),
        lambda **layout: nn.BatchNorm2d(2, **layout),
    ],
)
def test_channels_last_moves_the_channels_and_nothing_else(make):
    first, last, x = make(), make(channels_last=True), normal(3, 2, 5, 7)
    last.load_state_dict(first.state_dict())
    assert_allclose(last(np.moveaxis(x, 1, -1)).numpy(), np.moveaxis(first(x).numpy(), 1, -1), atol=1e-6)


def test_a_bidirectional_rnn_follows_its_recurrence_also_when_compiled():
    layer, x = nn.RNN(2, 3, bidirectional=True, batch_first=True, dtype=float), normal(4, 5, 2)
    compiled = tl.jit(lambda x: layer(x), strict=True)
    compiled(x)
    nn.init.normal_(layer.weight_hh_l0_reverse)
    layer.bias_ih_l0 = nn.Parameter(normal(3))
    output, last = compiled(tl.tensor(x))
    for side, (suffix, steps) in enumerate([("l0", range(5)), ("l0_reverse", range(4, -1, -1))]):
        w, u, b, c = (values.numpy() for name, values in layer.state_dict().items() if name.endswith(suffix))
        h = np.zeros((4, 3))
        for step in steps:
            h = np.tanh(x[:, step] @ w.T + b + h @ u.T + c)
            assert_allclose(output.numpy()[:, step, 3 * side : 3 * side + 3], h)
        assert_allclose(last[side].numpy(), h)


def test_multihead_attention_is_attention_per_head_and_hides_padding():
    layer, x = nn.MultiheadAttention(4, 2, bias=False, dtype=float), normal(5, 4)
    q, k, v = (part.reshape(5, 2, 2).swapaxes(0, 1) for part in np.split(x @ layer.in_proj_weight.numpy().T, 3, 1))
    weights = scipy.special.softmax(q @ k[:, :3].mT / np.sqrt(2), -1)
    expected = np.hstack(weights @ v[:, :3]) @ layer.out_proj.weight.numpy().T
    for need_weights in (False, True):
        output, returned = layer(x, x, x, np.arange(5) > 2, need_weights)
        assert_allclose(output.numpy(), expected)
    assert_allclose(returned.numpy(), np.pad(weights.mean(0), [(0, 0), (0, 2)]))


def small_model():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.Flatten(2), nn.TransformerEncoderLayer(4, 2, 8, activation="gelu", batch_first=True), nn.Flatten()),
        *(nn.Dropout(0.2), nn.Linear(16, 3)),
    )


def test_a_step_with_statistics_dropout_and_clipping_compiles_to_the_same_updates():
    def train(compile):
        tl.manual_seed(0)
        model, criterion = small_model().double(), nn.CrossEntropyLoss([1.0, 2.0, 3.0])
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1)

        @compile
        def step(x, labels):
            optimizer.zero_grad()
            criterion(model(x), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()

        for seed in range(3):
            step(tl.tensor(normal(3, 1, 4, 4, seed=seed)), tl.arange(3))
        return model.state_dict().values()

    for compiled, eager in zip(train(tl.jit(strict=True)), train(lambda f: f), strict=True):
        assert_allclose(compiled, eager, atol=1e-10)


def test_a_model_takes_an_empty_batch_and_a_named_batch_size():
    model, x = small_model().eval(), tl.tensor(normal(5, 1, 4, 4), tl.float32)
    model(x[:0]).sum().backward()
    assert not model[0].weight.grad.any()
    graph = tl.capture(model, tl.placeholder(("batch", 1, 4, 4), tl.float32))
    assert_allclose(graph(x).numpy(), model(x).numpy(), atol=1e-6)


def test_autocast_multiplies_in_bfloat16_and_keeps_sums_and_gradients_in_float32():
    tl.manual_seed(0)
    model, x = small_model().eval(), tl.tensor(normal(3, 1, 4, 4), tl.float32)
    compiled = tl.jit(lambda x: model(x), strict=True)
    exact = compiled(x).numpy()
    with tl.autocast(tl.bfloat16):
        logits = model(x)
        loss = F.cross_entropy(logits, [0, 1, 2])
        assert compiled(x).dtype == logits.dtype == tl.bfloat16 and loss.dtype == np.float32
        assert F.linear(np.ones(1024), tl.ones((1, 1024), tl.float32)).item() == 1024
        assert F.conv1d(np.ones((1, 1024)), tl.ones((1, 1, 1024), tl.float32)).item() == 1024
        assert F.linear(np.ones(2), np.ones((1, 2))).dtype == np.float64
        assert tl.autocast(None)(model)(x).dtype == np.float32
    loss.backward()
    assert all(parameter.grad.dtype == parameter.dtype == np.float32 for parameter in model.parameters())
    assert 0 < abs(logits.astype(np.float32).numpy() - exact).max() < 0.05


@pytest.mark.parametrize("compile", [lambda f: f, tl.jit])
@pytest.mark.parametrize("bad", [-1, 3])
@pytest.mark.parametrize(
    "use", [nn.Embedding(3, 2), lambda i: F.nll_loss(tl.ones((2, 3)), i), lambda i: F.one_hot(i, 3)]
)
def test_an_index_out_of_range_is_an_error(use, bad, compile):
    use = compile(use)
    use(tl.tensor([0, 2]))
    with pytest.raises(IndexError, match=f"{bad} is outside the range 0 to 2"):
        use(tl.tensor([0, bad]))


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((1, 8, 8, 3))), ValueError, "takes 3 channels, not 8.*channels_last"),
        (lambda: nn.Conv2d(1, 1, 5)(np.ones((1, 4, 4))), ValueError, "does not fit"),
        (lambda: nn.Conv2d(1, 1, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.Conv1d(3, 4, 1, groups=2), ValueError, "must divide"),
        (lambda: F.conv1d(np.ones((1, 4)), np.ones((2, 1, 1)), np.ones(1)), ValueError, "bias must have shape"),
        (lambda: nn.ConvTranspose1d(1, 1, 2, output_padding=1)(np.ones((1, 4))), ValueError, "output_padding"),
        (lambda: F.max_pool2d(np.ones((1, 4, 4)), 2, padding=2), ValueError, "half"),
        (lambda: nn.BatchNorm1d(2)(np.ones((1, 2))), ValueError, "more than one value"),
        (lambda: nn.BatchNorm2d(2)(np.ones((2, 1, 2, 2))), ValueError, "1 channels"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), ValueError, "ends in"),
        (lambda: nn.Embedding(3, 2)([0.0]), TypeError, "integer"),
        (lambda: nn.Dropout(1.5), ValueError, "between 0 and 1"),
        (lambda: nn.LSTM(2, 3)(np.ones((4, 2)), np.ones((1, 3))), TypeError, "pair"),
        (lambda: nn.GRU(2, 3)(np.ones((4, 5, 2)), np.ones((1, 1, 3))), ValueError, r"\(1, 5, 3\)"),
        (lambda: F.scaled_dot_product_attention(*np.ones((3, 2, 2)), np.eye(2, dtype=int)), TypeError, "booleans"),
        (lambda: F.scaled_dot_product_attention(*np.ones((3, 2, 2)), np.eye(3)), ValueError, "broadcast"),
        (lambda: F.binary_cross_entropy([1.5], [1]), IndexError, "takes probabilities"),
        (lambda: F.mse_loss([1.0], [1.0], reduction="average"), ValueError, "reduction"),
        (lambda: nn.Softmax(dim=1), TypeError, "axis= for dim="),
        (lambda: nn.Flatten(start_dim=1), TypeError, "start_axis= for start_dim="),
        (lambda: tl.autocast("cpu"), ValueError, "only a dtype"),
    ],
)
def test_a_mistake_is_named(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake()


def test_a_loss_warns_of_a_target_that_broadcasts():
    with pytest.warns(UserWarning, match=r"\(3, 1\) against a target of shape \(3,\)"):
        F.mse_loss(np.ones((3, 1)), np.ones(3))


def test_binary_losses_stay_finite_at_the_extremes():
    p, logits = tl.tensor([0.0, 1.0], requires_grad=True), tl.tensor([-800.0, 800.0], requires_grad=True)
    losses = F.binary_cross_entropy(p, [1, 1]), F.binary_cross_entropy_with_logits(logits, [1, 1])
    sum(losses).backward()
    assert losses == (50, 400)
    assert np.isfinite(p.grad).all() and logits.grad.tolist() == [-0.5, 0]


def test_repr_shows_the_settings_that_are_not_defaults():
    assert repr(nn.Conv2d(1, 2, 3, padding=1, bias=False)) == (
        "Conv2d(in_channels=1, out_channels=2, kernel_size=(3, 3), padding=(1, 1), bias=False)  # 18 parameters"
    )
    assert repr(nn.MaxPool2d(2, ceil_mode=True)) == "MaxPool2d(kernel_size=2, ceil_mode=True)"
