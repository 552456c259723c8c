"""Mixed precision: layers multiply in 16 bits, while their weights and their sums stay in float32."""

from __future__ import annotations

from contextlib import ContextDecorator
from typing import Any

from tensorlite.core.dtypes import checked
from tensorlite.core.modes import using


class autocast(using, ContextDecorator):
    """A `with` block or a decorator in which linear maps, convolutions and attention round their operands to `dtype`.

    Their results have that dtype too. Normalisation, softmax and losses work in float32, each gradient has its
    parameter's dtype, and float64 layers and plain array operations are left alone. `autocast(None)` turns it off.
    """

    def __init__(self, dtype: Any) -> None:
        if isinstance(dtype, str) and dtype not in ("bfloat16", "float16"):
            raise ValueError(f"autocast takes only a dtype, as in autocast(tl.bfloat16), not {dtype!r}")
        dtype = None if dtype is None else checked(dtype)
        if dtype is not None and dtype.name not in ("bfloat16", "float16"):
            raise ValueError(f"autocast takes bfloat16, float16 or None, not {dtype}")
        super().__init__(autocast=dtype)
