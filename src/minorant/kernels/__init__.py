"""Numba kernels, and nothing else.

A kernel works on one block of B rows stored column-wise, so that vectors run along the rows:
data is (d, B), and log-densities and responsibilities are (C, B) for C components. B is a
multiple of `simd.WIDE`. Arrays are C-contiguous and writable, so that nearly every kernel is
compiled for one signature. Kernels write into arrays that the caller owns, and release the GIL.
"""
