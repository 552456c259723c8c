"""Recurrent layers and their single steps. Every weight starts uniform within `1 / sqrt(hidden_size)` of 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorlite.core.modes import current
from tensorlite.core.sizes import Shape, same
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.nn import functional as F
from tensorlite.nn.layer import Layer, fill_uniform, new_parameter
from tensorlite.ops.creation import zeros
from tensorlite.ops.joining import concatenate, stack
from tensorlite.ops.neural.arguments import beside, shaped
from tensorlite.ops.neural.dense import checked_rate
from tensorlite.ops.neural.recurrent import State, advance_gru, advance_lstm, advance_relu, advance_tanh

_NONLINEARITIES = {"tanh": advance_tanh, "relu": advance_relu}


class _Recurrent(Layer):
    """The weights and the state of a recurrence. A suffix such as "_l0" tells its sets of weights apart."""

    _gates = 1
    _states = 1
    _advance: Callable[..., State]

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias

    def _choose(self, nonlinearity: str) -> None:
        if nonlinearity not in _NONLINEARITIES:
            raise ValueError(f"nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity
        self._advance = _NONLINEARITIES[nonlinearity]

    def _make_weights(self, suffix: str, inputs: int, device: Any, dtype: Any) -> None:
        rows = self._gates * self.hidden_size
        setattr(self, f"weight_ih{suffix}", new_parameter((rows, inputs), device, dtype))
        setattr(self, f"weight_hh{suffix}", new_parameter((rows, self.hidden_size), device, dtype))
        for name in ("bias_ih", "bias_hh"):
            setattr(self, name + suffix, new_parameter((rows,), device, dtype) if self.bias else None)

    def _weights(self, kind: str, suffix: str) -> tuple[Tensor, Tensor | None]:
        # Through `vars`, which tells `jit` to watch attributes that no code names.
        return vars(self)[f"weight_{kind}{suffix}"], vars(self)[f"bias_{kind}{suffix}"]

    def reset_parameters(self) -> None:
        fill_uniform(self.hidden_size, *self.parameters())

    def _start(self, hx: Any, shape: Shape, weight: Tensor) -> State:
        """Return the given state, once it is known to fit, or zeros."""
        if hx is None:
            return (zeros(shape, weight.dtype, device=weight.device),) * self._states
        if self._states > 1 and not (isinstance(hx, tuple | list) and len(hx) == self._states):
            raise TypeError(f"{type(self).__name__} takes its state as a pair, of the hidden and the cell state")
        parts = hx if self._states > 1 else [hx]
        return tuple([shaped(part, weight, shape, f"{type(self).__name__}'s state") for part in parts])

    def _step(self, projected: Tensor, state: State, suffix: str) -> State:
        return self._advance(projected, F.linear(state[0], *self._weights("hh", suffix)), state)


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._make_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: ArrayLike, hx: Any = None) -> Any:
        """Return the next state, for an input of shape `(batch, input_size)` or `(input_size,)`."""
        weight, bias = self._weights("ih", "")
        projected = F.linear(input, weight, bias)
        state = self._step(projected, self._start(hx, (*projected.shape[:-1], self.hidden_size), weight), "")
        return state if self._states > 1 else state[0]


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        if num_layers < 1:
            raise ValueError(f"num_layers is at least 1, not {num_layers}")
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = checked_rate(dropout)
        self.bidirectional = bidirectional
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._make_weights(suffix, hidden_size * (1 + bidirectional) if layer else input_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(self, input: ArrayLike, hx: Any = None) -> tuple[Tensor, Any]:
        """Return the last layer's output at every step, and every layer's state after the last step.

        The input is `(steps, batch, input_size)`, or with `batch_first` `(batch, steps, input_size)`, or has no
        batch. A state is `(layers * directions, batch, hidden_size)` either way, and starts as zeros by default.
        """
        weight = self._weights("ih", "_l0")[0]
        x = beside(input, weight)
        swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or same(x.shape[swapped], 0):
            raise ValueError(f"{type(self).__name__} takes one or more steps of features, not shape {x.shape}")
        if not same(x.shape[-1], self.input_size):
            raise ValueError(f"{type(self).__name__} with input_size={self.input_size} cannot take shape {x.shape}")
        x = x.swapaxes(0, 1) if swapped else x
        starts = self._start(hx, (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size), weight)
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training) if layer else x
            outputs = []
            for suffix in self._suffixes(layer):
                output, end = self._sweep(x, tuple([part[len(ends)] for part in starts]), suffix)
                outputs.append(output)
                ends.append(end)
            x = concatenate(outputs, -1) if self.bidirectional else outputs[0]
        state = tuple([stack(parts) for parts in zip(*ends, strict=True)])
        return x.swapaxes(0, 1) if swapped else x, state if self._states > 1 else state[0]

    def _sweep(self, x: Tensor, state: State, suffix: str) -> tuple[Tensor, State]:
        reverse, recorder = suffix.endswith("reverse"), current().recorder
        inward, around = self._weights("ih", suffix), self._weights("hh", suffix)
        projections = F.linear(x, *inward)
        if recorder is not None and recorder.placer is not None:  # A graph keeps the loop, whose length may be a name.
            from tensorlite.transforms.scan.api import scan

            def turn(state: State, projected: Tensor) -> tuple[State, Tensor]:
                return (state := self._step(projected, state, suffix)), state[0]

            end, output = scan(turn, state, projections, reverse=reverse)
            kind = self._advance.__name__.removeprefix("advance_")
            recorder.note_recurrence(
                kind, reverse, [x, inward[0], around[0], inward[1], around[1], *state], [output, *end]
            )
            return output, end
        order = slice(None, None, -1 if reverse else 1)
        outputs = []
        for projected in list(projections)[order]:
            state = self._step(projected, state, suffix)
            outputs.append(state[0])
        return stack(outputs[order]), state


class RNN(_Stack):
    """Layers of plain recurrence, with tanh or ReLU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self._choose(nonlinearity)
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, device=device, dtype=dtype
        )


class LSTM(_Stack):
    """Layers of long short-term memory. The state is a pair, of the hidden and the cell state."""

    _gates, _states, _advance = 4, 2, staticmethod(advance_lstm)


class GRU(_Stack):
    """Layers of gated recurrent units."""

    _gates, _advance = 3, staticmethod(advance_gru)


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self._choose(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(_Cell):
    """One step of `LSTM`."""

    _gates, _states, _advance = 4, 2, staticmethod(advance_lstm)


class GRUCell(_Cell):
    """One step of `GRU`."""

    _gates, _advance = 3, staticmethod(advance_gru)
