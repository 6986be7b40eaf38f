"""Filling in the missing cells of rows from a fitted mixture."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from minorant.data.source import Block, Source
from minorant.data.table import Table
from minorant.models.mixture.model import MixtureModel
from minorant.models.mixture.predictions import probabilities, responsibilities_at
from minorant.params.trees import Array, Params


def expected_rows(model: MixtureModel, params: Params, source: Source) -> Array:
    """(n, d): each missing cell at its mean given its row, or at the mode of a category."""
    return _fill(
        model, params, source, lambda block, resp: model.family.impute(params, block, resp)
    )


def drawn_rows(
    model: MixtureModel, params: Params, source: Source, rng: np.random.Generator
) -> Array:
    """(n, d): each row's component is drawn from its posterior, and then its missing cells."""
    seed = int(rng.integers(2**63))

    def draw(block: Block, resp: Array) -> Array:
        own = np.random.default_rng([seed, block.rows[0]])  # whichever thread takes the block
        labels = model.draw_classes(params, block, resp, own)
        return model.family.draw_missing(params, block, labels, own)

    return _fill(model, params, source, draw)


def _fill(
    model: MixtureModel, params: Params, source: Source, fill: Callable[[Block, Array], Array]
) -> Array:
    responsibilities = responsibilities_at(model, params)

    def filled(block: Block) -> Array:
        encoded = model.encode(block)
        if block.complete:
            return block.values.T
        resp, n_rows = responsibilities(encoded), len(block.rows)
        resp[:, n_rows:] = resp[:, n_rows - 1 : n_rows]
        return fill(block, resp).T

    return source.blocks(model.block_size(source), lambda block: block).collect(filled)


def drawn_given(
    model: MixtureModel, params: Params, table: Table, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Rows that keep only the columns that the model takes as given, and the component of each."""
    blank = table.without_cells(model.family.modelled_among(table.columns))
    block, resp = blank.block(), probabilities(model, params, model.rows(blank, keep=False)).T
    labels = model.draw_classes(params, block, resp, rng)
    padded = np.pad(labels, (0, len(block.weights) - len(labels)), mode="edge")
    return model.family.draw_missing(params, block, padded, rng).T[: len(labels)], labels


def simulated(model: MixtureModel, params: Params, table: Table, rng: np.random.Generator) -> Table:
    """New rows in place of those of `table`, one for each unit of weight.

    They have the same gaps, and keep the columns that the model takes as given.
    """
    if table.weights is not None:
        table = table.take(np.repeat(np.arange(table.n_rows), table.weights.astype(int)))
    table = replace(table, weights=None, row_numbers=None)
    drawn, _ = drawn_given(model, params, table, rng)
    return replace(table, values=model.family.recorded(drawn, table))
