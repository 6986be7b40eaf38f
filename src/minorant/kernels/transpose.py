"""A user's rows into the columns of a block, as fast as memory delivers them.

Both kernels widen cells of any native type to doubles, and tell whether all are finite.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from minorant.kernels.jit import kernel
from minorant.kernels.simd import NARROW, Vector, prefetch, splat, store, total

_AHEAD = 512  # cells; the processor's own prefetcher stops at each page


@kernel
def transpose(rows: np.ndarray, out: np.ndarray) -> bool:
    """Write `rows` (n, d), whose cells are adjacent within a row, to the start of `out` (d, B)."""
    n_rows, n_columns = rows.shape
    n_tiled = max(n_rows // NARROW - 1, 0) * NARROW  # a tile reaches into the rows below it
    ahead = max(_AHEAD // n_columns, 2 * NARROW)
    zeros = splat(0.0, NARROW)
    for i in range(0, n_tiled, NARROW):
        for j in range(0, n_columns, NARROW):
            columns, own = _columns_of_tile(rows, (i, j)), splat(0.0, NARROW)
            for lane in range(NARROW):
                if j + lane < n_columns:
                    prefetch(rows, (i + ahead, (j + lane) * NARROW))
                    store(out, (j + lane, i), columns[lane])
                    own += columns[lane] * 0.0
            zeros += own
    zero = total(zeros)
    for i in range(n_tiled, n_rows):
        for j in range(n_columns):
            out[j, i] = rows[i, j]
            zero += out[j, i] * 0.0
    return zero == 0


@kernel
def copy_columns(columns: np.ndarray, out: np.ndarray) -> bool:
    """Write `columns` (d, n), whose cells are adjacent within a column, to the start of `out`."""
    n_columns, n_rows = columns.shape
    n_whole = n_rows - n_rows % NARROW
    zeros, zero = splat(0.0, NARROW), 0.0
    for j in range(n_columns):
        for i in range(0, n_whole, NARROW):
            prefetch(columns, (j, i + _AHEAD) if i + _AHEAD < n_rows else (j + 1, i % _AHEAD))
            cells = _widened(columns, (j, i))
            store(out, (j, i), cells)
            zeros += cells * 0.0
        for i in range(n_whole, n_rows):
            out[j, i] = columns[j, i]
            zero += out[j, i] * 0.0
    return zero + total(zeros) == 0


def _address(context: Any, builder: Any, sig: Any, args: Any, rows_below: int = 0) -> Any:
    array = context.make_array(sig.args[0])(context, builder, args[0])
    i, j = cgutils.unpack_tuple(builder, args[1])
    index = [builder.add(i, i.type(rows_below)), j]
    return cgutils.get_item_pointer(context, builder, sig.args[0], array, index)


def _doubles_at(builder: Any, address: Any, dtype: Any) -> Any:
    kind = ir.VectorType(address.type.pointee, NARROW)
    cells = builder.load(builder.bitcast(address, kind.as_pointer()), align=1)
    doubles = ir.VectorType(ir.DoubleType(), NARROW)
    if isinstance(dtype, types.Float):
        return builder.fpext(cells, doubles)
    return (builder.sitofp if dtype in types.signed_domain else builder.uitofp)(cells, doubles)


@intrinsic
def _widened(_: Any, array: Any, index: Any) -> Any:
    """A vector of the cells from `index` on."""

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _doubles_at(builder, _address(context, builder, sig, args), array.dtype)

    return Vector(NARROW)(array, types.UniTuple(types.intp, 2)), emit


@intrinsic
def _columns_of_tile(_: Any, array: Any, index: Any) -> Any:
    """The columns of the square of cells that has a vector's width and starts at `index`."""
    half = NARROW // 2
    zips = [[first + i // 2 + i % 2 * NARROW for i in range(NARROW)] for first in (0, half)]
    masks = [ir.Constant(ir.VectorType(ir.IntType(32), NARROW), lanes) for lanes in zips]

    def emit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        addresses = (_address(context, builder, sig, args, i) for i in range(NARROW))
        lines = [_doubles_at(builder, address, array.dtype) for address in addresses]
        for _ in range(half.bit_length()):  # so many perfect shuffles transpose a square
            pairs = zip(lines[:half], lines[half:], strict=True)
            lines = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        return context.make_tuple(builder, sig.return_type, lines)

    return types.UniTuple(Vector(NARROW), NARROW)(array, types.UniTuple(types.intp, 2)), emit
