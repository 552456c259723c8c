"""The code for each scalar operation, by the kind of its operands. What has none here runs in NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.dtypes import DType
from tensorlite.devices.cpu import identities, vectormath
from tensorlite.devices.cpu.ir import FLOATS, I64, Lanes, align, assemble

Emit = Callable[..., Lanes]


def cast(x: Lanes, dtype: DType) -> Lanes:
    old = x.dtype
    if old == dtype:
        return x
    if dtype.kind == "b":
        return x.differs(0)
    if dtype in FLOATS:
        floating = "fpext" if dtype.itemsize > old.itemsize else "fptrunc"
        return x.convert(floating if old in FLOATS else "sitofp" if old.kind == "i" else "uitofp", dtype)
    if old in FLOATS:
        # As C compilers do it, so that a value out of range gives what NumPy gives.
        through = np.int32 if dtype.itemsize < 4 or dtype == np.int32 else I64
        whole = x.convert("fptosi", through)
        if dtype == np.uint64:
            whole = (x >= 2.0**63).select((x - 2.0**63).convert("fptosi", I64) ^ -(2**63), whole)
        return cast(whole.like(f"freeze {whole.typed}"), dtype)
    if old.kind != "b" and old.itemsize >= dtype.itemsize:
        return x.convert("trunc" if old.itemsize > dtype.itemsize else "bitcast", dtype)
    return x.convert("sext" if old.kind == "i" else "zext", dtype)


def libm(name: str) -> Emit:
    def emit(*operands: Lanes) -> Lanes:
        aligned = align(*operands)
        first = aligned[0]
        symbol = name + "f" * (first.dtype.itemsize == 4)
        return assemble([first.function.call(symbol, *(x.lane(at) for x in aligned)) for at in range(first.lanes)])

    return emit


def _intrinsic(name: str) -> Emit:
    return lambda x: x.intrinsic(name)


def _same(x: Lanes) -> Lanes:
    return x


def _isnan(x: Lanes) -> Lanes:
    return x.differs(x)


def _sign(x: Lanes) -> Lanes:
    one = x.function.constant(1, x.dtype)
    return (x > 0).select(one, (x < 0).select(-one, x.equals(0).select(0, x)))


def _divmod(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """Divide integers, rounding down. The divisors that would trap, 0 and -1, never reach the hardware."""
    x, y = align(x, y)
    zero = y.equals(0)
    if x.dtype.kind == "u":
        y = zero.select(1, y)
        return zero.select(0, x // y), x % y
    minus_one = y.equals(-1)
    y = (zero | minus_one).select(1, y)
    quotient = x.like(f"sdiv {x.typed}, {y.text}")
    rest = x - quotient * y
    behind = rest.differs(0) & ((rest ^ y) < 0)
    quotient = zero.select(0, minus_one.select(-x, behind.select(quotient - 1, quotient)))
    return quotient, behind.select(rest + y, rest)


def _shift(x: Lanes, y: Lanes, move: Any, beyond: Any) -> Lanes:
    return ((y >= 0) & (y < 8 * x.dtype.itemsize)).select(move(x, y), beyond)


def _logical(operation: Any) -> Emit:
    return lambda *operands: operation(*(x.differs(0) for x in operands))


_ANY: dict[str, Emit] = {
    "equal": lambda x, y: x.equals(y),
    "not_equal": lambda x, y: x.differs(y),
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(operator.invert),
    "isnan": _isnan,
}
_BITS: dict[str, Emit] = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "maximum": lambda x, y: (x > y).select(x, y),
    "minimum": lambda x, y: (x < y).select(x, y),
    "absolute": lambda x: (x < 0).select(-x, x),
}
_NUMBER: dict[str, Emit] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "square": lambda x: x * x,
    "sign": _sign,
}
_INTEGER: dict[str, Emit] = {
    "floor_divide": lambda x, y: _divmod(x, y)[0],
    "remainder": lambda x, y: _divmod(x, y)[1],
    "left_shift": lambda x, y: _shift(x, y, operator.lshift, 0),
    "right_shift": lambda x, y: _shift(x, y, operator.rshift, (x < 0).select(x | -1, 0)),
}
_FLOAT: dict[str, Emit] = {
    "divide": operator.truediv,
    "reciprocal": lambda x: 1 / x,
    "maximum": lambda x, y: _isnan(x).select(x, (x > y).select(x, y)),
    "minimum": lambda x, y: _isnan(x).select(x, (x < y).select(x, y)),
    **dict.fromkeys(("absolute", "fabs"), _intrinsic("fabs")),
    "isinf": lambda x: x.intrinsic("fabs").equals(math.inf),
    "isfinite": lambda x: x.intrinsic("fabs") < math.inf,
    "signbit": lambda x: x.convert("bitcast", f"i{x.dtype.itemsize}") < 0,
    "power": lambda x, y: (identities.power if x.dtype.itemsize == 4 else libm("pow"))(x, y),
    "copysign": lambda x, y: x.intrinsic("copysign", y),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
    **{name: getattr(vectormath, name) for name in "exp exp2 expm1 log log2 tanh erf sin cos tan arctan2".split()},
    **{name: getattr(identities, name) for name in "log1p logaddexp hypot sinh cosh arcsin arccos arctan".split()},
    **{name: getattr(identities, name) for name in "arcsinh arccosh arctanh fmod remainder floor_divide".split()},
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    **{name: libm(name) for name in ("cbrt", "erfc", "log10")},
}
_INTEGERS = {**_ANY, **_BITS, **_NUMBER, **_INTEGER}
_BY_KIND = {
    "b": {**_ANY, **_BITS, "add": operator.or_, "multiply": operator.and_},
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": {**_ANY, **_NUMBER, **_FLOAT},
}


def emit(name: str, operands: Sequence[Lanes], dtype: DType, detail: Any = None) -> Lanes:
    x = operands[0]
    if name == "cast":
        return cast(x, dtype)
    if name == "where":
        return x.select(*operands[1:])
    if name == "wrap":
        return (x < 0).select(x + detail, x)
    return _BY_KIND[x.dtype.kind][name](*operands)


def supports(name: str, dtypes: Sequence[DType]) -> bool:
    """Say whether there is code for an operation, given its operands' dtypes and then its result's."""
    if name == "where":
        return True
    if not all(dtype.kind in "biu" or dtype in FLOATS for dtype in dtypes):
        return False
    if name == "matmul":
        return dtypes[0] in FLOATS
    return name in ("cast", "wrap", "bounded") or (len(set(dtypes[:-1])) == 1 and name in _BY_KIND[dtypes[0].kind])
