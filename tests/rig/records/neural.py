"""Layers and losses as functions, beside plain NumPy that follows each definition."""

import math

import numpy as np
import scipy.special

import tensorlite as tl
from tests.rig.case import Case, floats, ints, positive

F = tl.nn.functional


def record(name, ours, reference, *inputs, ulps=16, **options):
    call = lambda xp, *arrays: (ours if xp is tl else reference)(*arrays)
    return Case(name, *inputs, call=call, ulps=ulps, in_numpy=False, **options)


def windows(x, size, stride, padding, dilation=(1, 1), fill=0):
    """Return `(batch, channels, rows, columns, *size)`."""
    padded = np.pad(x, [(0, 0), (0, 0), *((each, each) for each in padding)], constant_values=fill)
    spans = [gap * (length - 1) + 1 for gap, length in zip(dilation, size, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, stride=(1, 1), padding=(0, 0), dilation=(1, 1), groups=1):
    parts = np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1)
    pairs = zip(parts, np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", part, filters) for part, filters in pairs], 1)


def conv_transpose1d(x, w):
    """With a stride of 2, a padding of 1 and an output padding of 1."""
    out = np.zeros((len(x), w.shape[1], 2 * x.shape[2] + w.shape[2] - 1), x.dtype)
    for at in range(x.shape[2]):
        out[:, :, 2 * at : 2 * at + w.shape[2]] += np.einsum("nc,cok->nok", x[:, :, at], w)
    return out[:, :, 1:-1]


def adaptive(reduce, x, count):
    length = x.shape[-1]
    parts = [x[..., at * length // count : math.ceil((at + 1) * length / count)] for at in range(count)]
    return np.stack([reduce(part, -1) for part in parts], -1)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def attention(q, k, v, bias=0.0, causal=False):
    scores = q @ k.mT / math.sqrt(q.shape[-1]) + bias
    return scipy.special.softmax(np.where(np.tri(*scores.shape[-2:]), scores, -np.inf) if causal else scores, -1) @ v


def lstm_cell(x, h, c, w, u):
    i, f, g, o = np.split(x @ w.T + h @ u.T, 4, -1)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return expit(o) * np.tanh(c), c


def gru_cell(x, h, w, u):
    (xr, xz, xn), (hr, hz, hn) = np.split(x @ w.T, 3, -1), np.split(h @ u.T, 3, -1)
    return (1 - expit(xz + hz)) * np.tanh(xn + expit(xr + hr) * hn) + expit(xz + hz) * h


def smooth_l1(gap):
    return np.where(abs(gap) < 1, gap * gap / 2, abs(gap) - 0.5)


def chances(*shape):
    return floats(*shape, low=0.1, high=0.9)


expit = scipy.special.expit

ACTIVATIONS = [
    record(name, getattr(F, name), reference, floats(3, 4, low=-7, high=7))
    for name, reference in {
        "relu6": lambda x: x.clip(0, 6),
        "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
        "selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
        "gelu": lambda x: x * scipy.special.ndtr(x),
        "silu": lambda x: x * expit(x),
        "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
        "softsign": lambda x: x / (1 + abs(x)),
        "hardswish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
        "glu": lambda x: x[:, :2] * expit(x[:, 2:]),
        "normalize": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    }.items()
]

WINDOWS = [
    record(
        "conv2d",
        lambda x, w, b: F.conv2d(x, w, b, (2, 1), (1, 0), (1, 2), 2),
        lambda x, w, b: conv2d(x, w, (2, 1), (1, 0), (1, 2), 2) + b[:, None, None],
        *(floats(3, 2, 2, 4), floats(4, 1, 2, 2), floats(4)),
    ),
    record(
        "conv1d with channels last",
        lambda x, w: F.conv1d(x, w, padding="same", channels_last=True),
        lambda x, w: conv2d(x.mT[:, :, None], w[:, :, None], padding=(0, 1))[:, :, 0, 1:].mT,
        *(floats(3, 4, 2), floats(2, 2, 2)),
    ),
    record(
        "conv_transpose1d",
        lambda x, w: F.conv_transpose1d(x, w, None, 2, 1, 1),
        conv_transpose1d,
        *(floats(3, 2, 2), floats(2, 2, 4)),
    ),
    record(
        "max_pool2d",
        lambda x: F.max_pool2d(x, (3, 2), (2, 1), (1, 0)),
        lambda x: windows(x, (3, 2), (2, 1), (1, 0), fill=-np.inf).max((-2, -1)),
        floats(3, 1, 4, 4),
    ),
    record(
        "avg_pool2d",
        lambda x: F.avg_pool2d(x, (3, 2), (2, 1), (1, 0), count_include_pad=False),
        lambda x: np.nanmean(windows(x, (3, 2), (2, 1), (1, 0), fill=np.nan), (-2, -1)),
        floats(3, 1, 4, 4),
    ),
    record(
        "adaptive pooling",
        lambda x: (F.adaptive_max_pool1d(x, 3), F.adaptive_avg_pool1d(x, 3)),
        lambda x: (adaptive(np.max, x, 3), adaptive(np.mean, x, 3)),
        floats(3, 1, 5),
    ),
    record(
        "interpolate",
        lambda x: (F.interpolate(x, scale_factor=2), F.interpolate(x, 7, None, "linear", True)[..., 1::2]),
        lambda x: (x.repeat(2, -1), (x[..., 1:] + x[..., :-1]) / 2),
        floats(3, 1, 4),
    ),
    record(
        "functional pad",
        lambda x: (F.pad(x, (2, -1), value=5.0), F.pad(x, (1, 2), "reflect")),
        lambda x: (np.pad(x[:, :-1], [(0, 0), (2, 0)], constant_values=5), np.pad(x, [(0, 0), (1, 2)], "reflect")),
        floats(3, 4),
    ),
]

NORMS = [
    record(
        "layer_norm",
        lambda x, w, b: F.layer_norm(x, 4, w, b),
        lambda x, w, b: standardized(x, -1) * w + b,
        *(floats(3, 4), floats(4), floats(4)),
    ),
    record(
        "batch_norm",
        lambda x, w, v: (F.batch_norm(x, None, None, w, training=True), F.batch_norm(x, w, v)),
        lambda x, w, v: (standardized(x, (0, 2)) * w[:, None], (x - w[:, None]) / np.sqrt(v[:, None] + 1e-5)),
        *(floats(3, 2, 2), floats(2), positive(2)),
    ),
    record(
        "group_norm",
        lambda x: F.group_norm(x, 2),
        lambda x: standardized(x.reshape(len(x), 2, -1), 2).reshape(x.shape),
        floats(3, 4, 2),
    ),
    record(
        "rms_norm",
        lambda x, w: F.rms_norm(x, 4, w, 0.1),
        lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1) * w,
        *(floats(3, 4), floats(4)),
    ),
]

SEQUENCES = [
    record("embedding", F.embedding, lambda i, w: w[i], ints(3, 2, low=0, high=4), floats(4, 2)),
    record(
        "causal attention",
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        lambda *qkv: attention(*qkv, causal=True),
        *(floats(2, 3, 2), floats(2, 3, 2), floats(3, 4)),
    ),
    record(
        "attention with a bias",
        F.scaled_dot_product_attention,
        attention,
        *(floats(3, 2, 2), floats(3, 4, 2), floats(3, 4, 1), floats(2, 4)),
    ),
    record(
        "lstm_cell",
        lambda x, h, c, w, u: F.lstm_cell(x, (h, c), w, u),
        lstm_cell,
        *(floats(3, 2), floats(3, 1), floats(3, 1), floats(4, 2), floats(4, 1)),
    ),
    record("gru_cell", F.gru_cell, gru_cell, floats(3, 1), floats(3, 2), floats(6, 1), floats(6, 2)),
]

LOSSES = [
    record(name, getattr(F, name), lambda x, t, each=each: each(x, t).mean(), *inputs)
    for name, each, *inputs in [
        ("mse_loss", lambda x, t: (x - t) ** 2, floats(3, 2), floats(3, 2)),
        ("l1_loss", lambda x, t: abs(x - t), floats(3, 2), floats(3, 2)),
        ("smooth_l1_loss", lambda x, t: smooth_l1(x - t), floats(3, 2), floats(3, 2)),
        ("kl_div", lambda x, t: t * (np.log(t) - x), floats(3, 2), chances(3, 2)),
        ("nll_loss", lambda x, t: -x[np.arange(len(x)), t], floats(3, 4), ints(3, low=0, high=4)),
        ("binary_cross_entropy", lambda p, t: -t * np.log(p) - (1 - t) * np.log(1 - p), chances(3, 2), chances(3, 2)),
        ("binary_cross_entropy_with_logits", lambda x, t: np.logaddexp(0, x) - t * x, floats(3, 2), chances(3, 2)),
    ]
]

CASES = ACTIVATIONS + WINDOWS + NORMS + SEQUENCES + LOSSES
