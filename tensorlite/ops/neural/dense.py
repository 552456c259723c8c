"""The affine map, embeddings and dropout."""

from __future__ import annotations

from functools import partial

from tensorlite.core.sizes import Shape, same
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.creation import arange
from tensorlite.ops.fusion import fuses
from tensorlite.ops.neural.arguments import beside, factors, finished, floating, in_range
from tensorlite.ops.random import draw_uniform
from tensorlite.ops.selection import where
from tensorlite.ops.shapes import ndim
from tensorlite.primitives.indexing import gather
from tensorlite.primitives.shapes import detach


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike = None) -> Tensor:
    """Return `input @ weight.T + bias`, in the dtype of `weight`."""
    input, weight = factors(input, weight, bias)
    if not same(input.shape[-1:], weight.shape[-1:]):
        raise ValueError(f"linear with a weight of shape {weight.shape} cannot take an input of shape {input.shape}")
    return _affine(input, weight, bias)


@partial(fuses, on_tape=False)  # On the tape its parts are native already, and backward can free what they save.
def _affine(input: Tensor, weight: Tensor, bias: ArrayLike) -> Tensor:
    product = input @ weight.T
    return product if bias is None else product + beside(bias, product, product.dtype)


def embedding(input: ArrayLike, weight: ArrayLike, padding_idx: int | None = None) -> Tensor:
    """Return the rows of `weight` at some indices. The row at `padding_idx` gets no gradient."""
    weight = beside(weight, input)
    if weight.ndim != 2:
        raise ValueError(f"embedding takes indices and then a matrix, not a weight of shape {weight.shape}")
    indices = in_range(beside(input, weight), weight.shape[0], "embedding's index")
    rows = gather(value_of(weight), value_of(indices))
    if padding_idx is None:
        return wrap(rows)
    is_padding = indices == padding_row(padding_idx, weight.shape[0])
    return where(is_padding[..., None], wrap(detach(rows)), wrap(rows))


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise IndexError(f"padding_idx {padding_idx} is outside an embedding of {rows} rows")
    return padding_idx % rows


def one_hot(tensor: ArrayLike, num_classes: int = -1) -> Tensor:
    """Return integers with a new last axis, which are 1 at each label. By default the largest label is the last."""
    labels = as_tensor(tensor)
    count = int(labels.max()) + 1 if same(num_classes, -1) else num_classes
    return (in_range(labels, count, "one_hot's label")[..., None] == arange(count, device=labels.device)).astype(int)


def checked_rate(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability is between 0 and 1, not {p}")
    return p


def _dropped(input: ArrayLike, p: float, training: bool, inplace: bool, together: int) -> Tensor:
    """Drop elements, with one draw for all those along the last `together` axes."""
    if not (checked_rate(p) and training):
        return as_tensor(input)
    x = floating(input)
    if together and x.ndim not in (together + 1, together + 2):
        raise ValueError(f"dropout{together}d takes channels and {together} spatial axes, not shape {x.shape}")
    shape: Shape = (*x.shape[: x.ndim - together], *(1,) * together)
    return finished(input, _thinned(x, draw_uniform(shape, device=x.device) >= p, p), inplace)


@fuses
def _thinned(x: Tensor, spared: Tensor, p: float) -> Tensor:
    return where(spared, x * (1 / (1 - p) if p < 1 else 1.0), 0)


def dropout(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p`, and divide the others by `1 - p`."""
    return _dropped(input, p, training, inplace, 0)


def dropout1d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Return `dropout` of whole channels of `(batch, channels, length)`."""
    return _dropped(input, p, training, inplace, 1)


def dropout2d(input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Return `dropout` of whole channels of `(batch, channels, height, width)`, or of `(batch, channels, length)`."""
    return _dropped(input, p, training, inplace, 1 if ndim(input) == 3 else 2)
