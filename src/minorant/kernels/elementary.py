"""`exp` and `log` of a vector, which Numba would otherwise compute one lane at a time."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from minorant.kernels.simd import call_llvm, elementwise, like

_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# Products of a smaller exponential would be subnormal, on which processors are very slow.
_UNDERFLOW = -600.0


def _bits(builder: Any, vector: Any) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(64), vector.type.count))


def _multiply_add(builder: Any, a: Any, b: float, c: Any) -> Any:
    return call_llvm(builder, "fmuladd", a, like(a, b), c)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    value = like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        value = call_llvm(builder, "fmuladd", value, x, like(x, coefficient))
    return value


def _exp_series() -> list[float]:
    """Taylor's series, economised to degree 10 on ±½ log 2, where it errs by under 2 ulp."""
    from numpy.polynomial import Chebyshev, Polynomial

    taylor, reach = Polynomial([1 / math.factorial(power) for power in range(18)]), math.log(2) / 2
    short = taylor.convert(domain=[-reach, reach], kind=Chebyshev).cutdeg(10)
    return [1.0, *short.convert(kind=Polynomial).coef[1:].tolist()]


@elementwise
def exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2ⁿ·exp(r) with |r| ≤ ½ log 2, for x < 709; exactly 0 below `_UNDERFLOW`."""
    rounded = _multiply_add(builder, x, 1 / math.log(2), like(x, _ROUNDER))
    n = builder.fsub(rounded, like(x, _ROUNDER))
    r = _multiply_add(builder, n, -math.log(2), x)  # it errs by less than the last bit of x
    series = _polynomial(builder, r, _exp_series())
    n_bits = _bits(builder, rounded)
    exponent = builder.shl(n_bits, like(n_bits, _MANTISSA_BITS))
    value = builder.bitcast(builder.add(_bits(builder, series), exponent), x.type)
    return builder.select(builder.fcmp_ordered("<", x, like(x, _UNDERFLOW)), like(x, 0.0), value)


@elementwise
def log(builder: Any, x: Any) -> Any:
    """log(x) = n·log 2 + 2 atanh((m − 1)/(m + 1)) with x = 2ⁿ·m, for normal positive x."""
    bits = _bits(builder, x)
    shift = like(bits, _MANTISSA_BITS)
    bias = _EXPONENT_BIAS << _MANTISSA_BITS
    biased_n = builder.lshr(builder.add(bits, like(bits, bias - _SQRT_HALF_BITS)), shift)
    m_bits = builder.add(builder.sub(bits, builder.shl(biased_n, shift)), like(bits, bias))
    m = builder.bitcast(m_bits, x.type)
    rounded = builder.bitcast(builder.add(biased_n, _bits(builder, like(x, _ROUNDER))), x.type)
    n = builder.fsub(rounded, like(x, _ROUNDER + _EXPONENT_BIAS))
    z = builder.fdiv(builder.fsub(m, like(x, 1.0)), builder.fadd(m, like(x, 1.0)))
    series = _polynomial(builder, builder.fmul(z, z), [2 / odd for odd in range(1, 21, 2)])
    return _multiply_add(builder, n, math.log(2), builder.fmul(z, series))
