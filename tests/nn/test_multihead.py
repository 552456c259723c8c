"""The functional form of multi-head attention, against plain NumPy."""

import numpy as np
import pytest
from scipy.special import softmax

import tensorlite as tl
from tensorlite.nn import functional as F

Q, K, V, W, B, OUT = map(
    np.random.default_rng(0).standard_normal, [(3, 2, 4), (5, 2, 4), (5, 2, 4), (12, 4), 12, (4, 4)]
)


def attend(query=Q, heads=2, zero=False, **options):
    return F.multi_head_attention_forward(
        query, K, V, 4, heads, W, B, None, None, zero, 0.5, OUT, B[:4], False, **options
    )


@pytest.mark.parametrize("separate", [False, True])
def test_it_matches_numpy(separate):
    thirds = np.split(W[::-1] if separate else W, 3)
    q, k, v = ((x @ w.T + b).reshape(-1, 2, 2, 2) for x, w, b in zip((Q, K, V), thirds, np.split(B, 3), strict=True))
    hidden = np.arange(5) >= [[5], [3]]
    weights = softmax(np.where(hidden[:, None, None], -np.inf, np.einsum("lbhd,sbhd->bhls", q, k) / 2**0.5), -1)
    given = {f"{name}_proj_weight": w for name, w in zip("qkv", thirds, strict=True)}
    out, mean = attend(key_padding_mask=hidden, use_separate_proj_weight=separate, **given)
    np.testing.assert_allclose(out, np.einsum("bhls,sbhd->lbhd", weights, v).reshape(3, 2, 4) @ OUT.T + B[:4])
    np.testing.assert_allclose(mean, weights.mean(1))


def test_its_gradient_matches_finite_differences():
    def total(query):
        return attend(query, need_weights=False)[0].sum()

    step = 1e-6 * K[:3]
    assert float((tl.grad(total)(Q) * step).sum()) == pytest.approx(float(total(Q + step) - total(Q - step)) / 2)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="num_heads=3"):
        attend(heads=3)
    with pytest.raises(NotImplementedError, match="add_zero_attn"):
        attend(zero=True)
