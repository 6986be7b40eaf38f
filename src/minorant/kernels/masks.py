"""Vector selections, for missing cells and impossible ones."""

import math
from typing import Any

from minorant.kernels.simd import elementwise, like

LOG_ZERO = -1e280  # stands for −∞ where it may be multiplied by a count of 0


@elementwise
def or_impossible(builder: Any, x: Any) -> Any:
    """−∞ where x holds a multiple of `LOG_ZERO`, and else x."""
    is_impossible = builder.fcmp_ordered("<", x, like(x, LOG_ZERO / 2))
    return builder.select(is_impossible, like(x, -math.inf), x)


@elementwise
def or_zero(builder: Any, x: Any) -> Any:
    """0 where x is NaN, and else x."""
    return builder.select(builder.fcmp_ordered("ord", x, x), x, like(x, 0.0))


@elementwise
def is_seen(builder: Any, x: Any) -> Any:
    """0 where x is NaN, and else 1."""
    return builder.select(builder.fcmp_ordered("ord", x, x), like(x, 1.0), like(x, 0.0))
