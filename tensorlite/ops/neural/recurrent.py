"""One step of each recurrent network.

The `advance_` functions take the input already projected, which a layer does for all its steps in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.elementwise import tanh
from tensorlite.ops.fusion import fuses
from tensorlite.ops.joining import split
from tensorlite.ops.neural.activations import relu, sigmoid
from tensorlite.ops.neural.dense import linear

State = tuple[Tensor, ...]


def advance_tanh(projected: Tensor, recurrent: Tensor, state: Sequence[ArrayLike]) -> State:
    return (tanh(projected + recurrent),)


def advance_relu(projected: Tensor, recurrent: Tensor, state: Sequence[ArrayLike]) -> State:
    return (relu(projected + recurrent),)


def advance_lstm(projected: Tensor, recurrent: Tensor, state: Sequence[ArrayLike]) -> State:
    return _lstm_gates(projected, recurrent, state[1])


@fuses
def _lstm_gates(projected: Tensor, recurrent: Tensor, cell: Any) -> State:
    admit, keep, candidate, emit = split(projected + recurrent, 4, -1)
    cell = sigmoid(keep) * cell + sigmoid(admit) * tanh(candidate)
    return sigmoid(emit) * tanh(cell), cell


def advance_gru(projected: Tensor, recurrent: Tensor, state: Sequence[ArrayLike]) -> State:
    return (_gru_gates(projected, recurrent, state[0]),)


@fuses
def _gru_gates(projected: Tensor, recurrent: Tensor, hidden: Any) -> Tensor:
    edge = 2 * projected.shape[-1] // 3
    reset, keep = split(sigmoid(projected[..., :edge] + recurrent[..., :edge]), 2, -1)
    candidate = tanh(projected[..., edge:] + reset * recurrent[..., edge:])
    return candidate + keep * (hidden - candidate)


def _projections(input: ArrayLike, state: Sequence[ArrayLike], *weights: ArrayLike) -> tuple[Tensor, Tensor]:
    w_ih, w_hh, b_ih, b_hh = weights
    projected = linear(as_tensor(input, *state, *weights), w_ih, b_ih)
    return projected, linear(as_tensor(state[0], projected), w_hh, b_hh)


def rnn_tanh_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None, b_hh: ArrayLike = None
) -> Tensor:
    """Return the next hidden state, `tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`."""
    return advance_tanh(*_projections(input, [hx], w_ih, w_hh, b_ih, b_hh), [hx])[0]


def rnn_relu_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None, b_hh: ArrayLike = None
) -> Tensor:
    """Return the next hidden state, `relu(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))`."""
    return advance_relu(*_projections(input, [hx], w_ih, w_hh, b_ih, b_hh), [hx])[0]


def lstm_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None, b_hh: ArrayLike = None
) -> State:
    """Return the next hidden and cell states, given the pair `hx`. The gates are input, forget, cell and output."""
    return advance_lstm(*_projections(input, hx, w_ih, w_hh, b_ih, b_hh), hx)


def gru_cell(
    input: ArrayLike, hx: ArrayLike, w_ih: ArrayLike, w_hh: ArrayLike, b_ih: ArrayLike = None, b_hh: ArrayLike = None
) -> Tensor:
    """Return the next hidden state. The gates are reset, update and new."""
    return advance_gru(*_projections(input, [hx], w_ih, w_hh, b_ih, b_hh), [hx])[0]
