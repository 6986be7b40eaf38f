"""A user's model that declares `additive = True`, on rows that are read in chunks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from minorant.data.large.opening import as_store
from minorant.data.large.store import Chunk, Pieces
from minorant.params.cached import cached_property
from minorant.params.trees import Params

_SAMPLE_ROWS = 10_000
_BY_ROW = ("row_loglik", "log_joint", "row_weights")
_ON_SAMPLE = ("start", "degeneracies", "divergences")
_LOST = ("bind", "resample", "statistics_for", "mean_weight")  # they need all the rows at once

Binder = Callable[[Any, Any, Any], tuple[Any, Any]]


class Chunks:
    """The data of an `Additive` model: each chunk as the user's model takes it."""

    def __init__(self, model: Any, X: Any, sample_weight: Any, bind: Binder) -> None:
        self._store = store = as_store(X, sample_weight, None)
        coded = store.coded_text

        def ready(cells: Any, weights: Any) -> Any:
            bound, data = bind(model, cells, weights)
            if bound is not model:
                raise TypeError("an additive model's bind sees single chunks, so must return self")
            return data

        def plain(chunk: Chunk) -> tuple[Any, Any]:
            cells, weights = chunk.cells, chunk.weights
            if hasattr(cells, "to_pandas"):
                cells = cells.to_pandas().astype(dict.fromkeys(coded, object))
            return cells, None if weights is None else np.asarray(weights, dtype=float)

        self.ready, self._plain = ready, plain
        self.blocks = store.blocks(lambda c: [(len(c.cells), ready(*plain(c)))], keep=True)

    @cached_property
    def sample(self) -> list[Any]:
        """The cells and the weights of rows drawn from all the chunks."""
        plain, share = self._plain, _SAMPLE_ROWS / self._store.n_rows

        def drawn(chunk: Chunk) -> Pieces[list[Any]]:
            marks = np.random.default_rng(chunk.first_row).random(len(chunk.cells))
            return [(0, [_rows(part, marks < share) for part in plain(chunk)])]

        found = self._store.blocks(drawn).reduce(lambda parts: [parts], lambda a, b: a + b)
        return [_joined(parts) for parts in zip(*found, strict=True)]


def _rows(part: Any, chosen: Any) -> Any:
    return None if part is None else getattr(part, "iloc", part)[chosen]


def _joined(parts: tuple[Any, ...]) -> Any:
    if not hasattr(parts[0], "iloc"):
        return None if parts[0] is None else np.concatenate(parts)
    import pandas as pd

    return pd.concat(parts, ignore_index=True)


class Additive:
    """The model whose E-step adds up those of `model` on the chunks."""

    def __init__(self, model: Any) -> None:
        self._model, self._is_checked = model, False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _LOST:
            raise AttributeError(name)
        method = getattr(self._model, name)
        if not callable(method) or name not in (*_BY_ROW, *_ON_SAMPLE):
            return method

        def call(*arguments: Any) -> Any:
            place = [isinstance(argument, Chunks) for argument in arguments].index(True)
            before, chunks, after = arguments[:place], arguments[place], arguments[place + 1 :]
            if name in _ON_SAMPLE:
                return method(*before, chunks.ready(*chunks.sample), *after)
            return np.asarray(chunks.blocks.collect(lambda data: method(*before, data, *after)))

        return call

    def e_step(self, params: Params, data: Chunks) -> tuple[Any, float]:
        if not self._is_checked:
            self._check(params, data)
        step = self._model.e_step
        return data.blocks.reduce(lambda chunk: step(params, chunk), _added)

    def m_step(self, params: Params, stats: Any) -> Params:
        return self._model.m_step(params, stats)

    def _check(self, params: Params, data: Chunks) -> None:
        """Means, or arrays by row, would otherwise give a wrong fit in silence."""
        cut = len(data.sample[0]) // 3
        whole, first, rest = (
            self._model.e_step(params, data.ready(*(_rows(part, span) for part in data.sample)))
            for span in (slice(None), slice(cut or None), slice(cut, None))
        )
        if cut and not _agree(whole, first, rest):
            raise ValueError(
                "the model declares additive = True, but the results of e_step on two parts of "
                "the rows do not add up to its result on both"
            )
        self._is_checked = True


def _added(a: Any, b: Any) -> Any:
    if isinstance(a, Mapping):
        return {key: _added(a[key], b[key]) for key in a}
    if isinstance(a, tuple | list):
        return getattr(a, "_make", type(a))(map(_added, a, b))
    return None if a is None else a + b


def _agree(whole: Any, a: Any, b: Any) -> bool:
    if isinstance(whole, Mapping):
        return all(_agree(whole[key], a[key], b[key]) for key in whole)
    if isinstance(whole, tuple | list):
        return len(whole) == len(a) == len(b) and all(map(_agree, whole, a, b))
    if whole is None or not np.shape(whole) == np.shape(a) == np.shape(b):
        return whole is None
    margin = 1e-4 * np.max(np.abs(a) + np.abs(b), initial=0)  # sums may be in single precision
    return not np.any(np.abs(whole - (a + b)) > margin)
