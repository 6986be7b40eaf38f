"""Random classes and rows of a mixture."""

import numpy as np

from minorant.data.threads import in_order
from minorant.families.base import Family
from minorant.params.trees import Array, Params

_BATCH = 16_384  # rows that are drawn from one stream of random numbers


def drawn_classes(odds: Array, n_rows: int, rng: np.random.Generator) -> Array:
    """(n,), with chances in proportion to `odds`: (K, n), or (K, 1) if all rows share them."""
    cumulated = np.cumsum(odds, axis=0)
    is_beyond = cumulated[:-1] < (1 - rng.random(n_rows)) * cumulated[-1]
    return is_beyond.sum(axis=0, dtype=np.min_scalar_type(len(odds))).astype(np.intp)


def sample(
    family: Family, params: Params, n_rows: int, rng: np.random.Generator, n_threads: int
) -> tuple[Array, Array]:
    """Rows, and the component of each, which are the same on any number of threads."""

    def batch(size: int, own: np.random.Generator) -> tuple[Array, Array]:
        labels = drawn_classes(params["weights"][:, None], size, own)
        return family.sample(params, labels, own), labels

    if n_rows <= _BATCH:
        return batch(n_rows, rng)
    rows = np.empty((n_rows, batch(1, rng)[0].shape[1]))
    labels, seed = np.empty(n_rows, dtype=np.intp), int(rng.integers(2**63))

    def fill(i: int) -> None:
        span = slice(i * _BATCH, (i + 1) * _BATCH)
        rows[span], labels[span] = batch(len(labels[span]), np.random.default_rng([seed, i]))

    in_order(fill, -(-n_rows // _BATCH), n_threads)
    return rows, labels
