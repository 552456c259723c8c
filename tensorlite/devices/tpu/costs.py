"""What an operation costs on a chip, worked out from its operands' shapes and dtypes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.errors import describe
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Var
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.devices.tpu.arithmetic import PASSES, Arithmetic
from tensorlite.devices.tpu.chip import Chip
from tensorlite.devices.tpu.kernels import PRODUCTS, parts_of
from tensorlite.devices.tpu.layout import padded_size
from tensorlite.devices.tpu.tiling import MatmulShape, Work, mapped_axes, on_array, on_host, on_vector_unit
from tensorlite.graph.rewrites import record
from tensorlite.primitives.indexing import region

_ONE_STEP = frozenset(
    """add subtract multiply negative positive square absolute sign floor ceil trunc rint maximum minimum where relu
    clip cast equal not_equal less less_equal greater greater_equal isnan isinf isfinite signbit logical_and
    logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bounded
    copy full iota concatenate gather assign accumulate report_faults sum prod max min argmax argmin cumsum cumprod
    roll fold extreme running running_extreme select_at count_true max_pool max_unpool sum_pool sum_unpool""".split()
)
"""What the vector unit does in a step for each element. Any other pointwise function is taken to need `_CURVE`."""
_CURVE = 4
_MOST_KNOWN = 4096


class Piece(NamedTuple):
    """The part of an operation that one unit does."""

    unit: str
    """One of "matrix", "vector", "host" and "link"."""
    work: Work
    subject: str = ""
    """The array that decides a vector unit's padding, or what it is that the chip cannot do."""
    fill: float = 1.0
    """The share of the unit's cells or lanes that hold no padding."""
    product: MatmulShape | None = None
    passes: int = 0


class CostModel:
    """Turns operations into pieces for one chip and one arithmetic."""

    def __init__(self, chip: Chip, arithmetic: Arithmetic) -> None:
        self.chip = chip
        self.arithmetic = arithmetic
        self._known: dict[Any, list[Piece]] = {}

    def pieces(self, primitive: Primitive, operands: Sequence[Any], params: Any, results: Sequence[Any]) -> list[Piece]:
        if primitive.view:
            return []
        precision = self.arithmetic.used_for(*operands) if primitive.name in PRODUCTS else None
        shapes = [None if type(x) in NUMBERS else (x.shape, x.dtype) for x in operands]
        key = primitive, precision, repr(params), *shapes
        if (pieces := self._known.get(key)) is None:
            if len(self._known) > _MOST_KNOWN:
                self._known.clear()
            pieces = self._known[key] = self._pieces(primitive, operands, params, results, precision)
        return pieces

    def crossing(self, array: Any, inward: bool) -> list[Piece]:
        """Return the pieces that carry an array over the host link."""
        size = array.size * array.dtype.itemsize
        return [Piece("link", on_host(self.chip, 0 if inward else size, 0, size if inward else 0))]

    def _pieces(self, primitive: Primitive, operands: Any, params: Any, results: Any, precision: Any) -> list[Piece]:
        name, arrays = primitive.name, [x for x in operands if type(x) not in NUMBERS]
        if precision:
            product = _flatten(name, operands, results[0], params)
            work = on_array(self.chip, product, precision)
            fill = math.prod(axis.fill for axis in mapped_axes(self.chip, product))
            return [Piece("matrix", work, "", fill, product, len(PASSES[precision]))]
        if name in ("assign", "accumulate"):  # In place, so that only the elements concerned count.
            results = [region(operands[0], operands[2:], params["path"])]
            arrays = arrays[1:]
        elif name == "gather":
            arrays = [*results, *arrays[1:]]
        beyond = [x.dtype for x in (*arrays, *results) if x.dtype.kind == "c" or x.dtype.char in "dg"]
        if beyond or name in PRODUCTS:
            return [self._host(primitive, operands, params, results, str((beyond or [results[0].dtype])[0]))]
        if name not in _ONE_STEP and (parts := parts_of(primitive, operands)):
            return self._in_parts(parts, operands, params)
        if name in _ONE_STEP or primitive.pointwise:
            return [self._vector(name, arrays, params, results)]
        return [self._host(primitive, operands, params, results, name)]

    def _vector(self, name: str, arrays: Any, params: Any, results: Any) -> Piece:
        largest = max([*arrays, *results], key=lambda x: padded_size(x.shape))
        lanes = padded_size(largest.shape)
        if "window" in params:  # A step for each element of the window at each of its positions.
            steps = min(padded_size(x.shape) for x in (*arrays, *results)) * math.prod(params["window"].size)
        else:
            steps = lanes * (1 if name in _ONE_STEP else _CURVE) * (2 if largest.dtype.itemsize == 8 else 1)
        read, written = (sum(padded_size(x.shape) * x.dtype.itemsize for x in each) for each in (arrays, results))
        work = on_vector_unit(self.chip, steps, read, written)
        return Piece("vector", work, describe(largest), largest.size / lanes if lanes else 1.0)

    def _host(self, primitive: Primitive, operands: Any, params: Any, results: Any, reason: str) -> Piece:
        arrays = [x for x in operands if type(x) not in NUMBERS]
        largest = max([*arrays, *results], key=lambda x: x.size)
        if primitive.name in PRODUCTS:
            operations = 2 * _flatten(primitive.name, operands, results[0], params).macs
        elif primitive.pointwise or primitive.name in _ONE_STEP:
            operations = largest.size
        elif primitive.fallible:  # Factorizations and solves.
            operations = largest.size * min(largest.shape[-2:], default=1)
        else:  # Sorting, searching, Fourier transforms and the like.
            operations = largest.size * largest.size.bit_length()
        sent, received = (sum(x.size * x.dtype.itemsize for x in each) for each in (arrays, results))
        return Piece("host", on_host(self.chip, sent, operations, received), reason)

    def _in_parts(self, parts: Any, operands: Any, params: Any) -> list[Piece]:
        def run(*values: Value) -> Sequence[Value]:
            given = iter(values)
            results = parts(PRIMITIVES, *(x if type(x) in NUMBERS else next(given) for x in operands), **params)
            return [results] if type(results) is Value else results

        with find_device("cpu") as anywhere:
            program = record(run, [Var(x, anywhere) for x in operands if type(x) not in NUMBERS])
        return [piece for each in program.instructions for piece in self.pieces(*each[:4])]


def _flatten(name: str, operands: Any, out: Any, params: Any) -> MatmulShape:
    """Return a product in two dimensions. Free axes join M and N, contracted ones K, and shared ones repeat it."""
    x, y = operands
    if name == "matmul":
        m, k, n, batch = x.shape[-2], x.shape[-1], y.shape[-1], 1
        for left, right in zip(*((1,) * (out.ndim - z.ndim) + z.shape[:-2] for z in (x, y)), strict=True):
            m, n, batch = (
                (m * left, n, batch) if right == 1 else (m, n * right, batch) if left == 1 else (m, n, batch * left)
            )
        return MatmulShape(m, k, n, batch)
    groups, taps = params["groups"], math.prod(params["window"].size)
    images = out if name == "convolve_images" else x if name == "convolve_transposed" else y
    positions = images.shape[0] * math.prod(images.shape[2:])
    if name == "correlate_images":
        return MatmulShape(x.shape[1] // groups * taps, positions, y.shape[1] // groups, groups, 1, x.size)
    return MatmulShape(positions, x.shape[1] // groups, out.shape[1] // groups, groups, taps, x.size)
