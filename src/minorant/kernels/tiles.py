"""The inner loop of a product A·Aᵀ, unrolled to as large a tile as the registers hold."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minorant.kernels.simd import NARROW, REGISTERS, address, call_llvm, shuffle

TILE = 4 if REGISTERS >= 32 else 3  # TILE² sums, and the operands of one line of them
_ZERO = ir.Constant(ir.VectorType(ir.DoubleType(), NARROW), None)


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """The sum of each of up to four vectors, as the lanes of one."""
    a, b, c, d = vectors + [_ZERO] * (4 - len(vectors))
    pair = list(range(2 * NARROW))
    joined = shuffle(
        builder, shuffle(builder, a, pair, b), list(range(4 * NARROW)), shuffle(builder, c, pair, d)
    )
    while (count := joined.type.count) > 4:
        even, odd = (shuffle(builder, joined, list(range(first, count, 2))) for first in (0, 1))
        joined = builder.fadd(even, odd)
    return shuffle(builder, joined, list(range(TILE)))


@intrinsic
def add_tile(_: Any, out: Any, k: Any, i: Any, j: Any, lines: Any, length: Any) -> Any:
    """Add `lines[i + a, :length] · lines[j + b, :length]` to `out[k, i + a, j + b]`.

    That is for all a and b below `TILE`; where i = j, only for b ≤ a.
    """

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> None:
        out, k, i, j, lines, length = args

        def plus(index: Any, offset: int) -> Any:
            return builder.add(index, index.type(offset))

        def operands(first: Any, place: Any) -> list[Any]:
            indices = [[plus(first, a), place] for a in range(TILE)]
            pointers = [address(context, builder, sig.args[4], lines, at, NARROW) for at in indices]
            return [builder.load(pointer, align=8) for pointer in pointers]

        def add(pairs: list[tuple[int, int]], j: Any) -> None:
            sums = {pair: cgutils.alloca_once_value(builder, _ZERO) for pair in pairs}
            with cgutils.for_range_slice(builder, i.type(0), length, i.type(NARROW)) as (place, _):
                left, right = operands(i, place), operands(j, place)
                for (a, b), cell in sums.items():
                    added = call_llvm(builder, "fmuladd", left[a], right[b], builder.load(cell))
                    builder.store(added, cell)
            for a in range(TILE):
                line = [builder.load(cell) for pair, cell in sums.items() if pair[0] == a]
                at = address(context, builder, sig.args[0], out, [k, plus(i, a), j], TILE)
                added = builder.fadd(builder.load(at, align=8), _totals(builder, line))
                builder.store(added, at, align=8)

        square = list(product(range(TILE), range(TILE)))
        with builder.if_else(builder.icmp_signed("==", i, j)) as (on_diagonal, below):
            with on_diagonal:
                add([(a, b) for a, b in square if b <= a], i)
            with below:
                add(square, j)

    return types.void(out, types.intp, types.intp, types.intp, lines, types.intp), emit
