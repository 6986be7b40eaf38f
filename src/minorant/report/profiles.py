"""The classes of a fit in the user's column names: a table, and what sets each class apart."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from minorant.params.trees import Array

_DIGITS = 4
_MAX_TRAITS = 4
_LEAST_TRAIT = 0.3  # standard deviations of the whole mixture


class Line(NamedTuple):
    column: str
    what: str  # a statistic such as "mean", or a level
    values: Array  # (K,)
    is_level: bool

    @property
    def is_share(self) -> bool:
        """That of a level, or a model's own probability, such as that of a transition."""
        return self.is_level or (not self.what and bool((abs(self.values - 0.5) <= 0.5).all()))


def as_lines(labelled: Sequence[tuple[str, Array]], columns: Sequence[str]) -> list[Line]:
    """Take apart the labels of `Family.describe`. Lines of one column stay together."""
    places, lines = {name: j for j, name in enumerate(columns)}, []
    for label, values in labelled:
        cuts = [
            (label[:i], label[i + len(mark) :], mark == " = ")
            for i in reversed(range(len(label)))
            for mark in (" = ", ": ")
            if label.startswith(mark, i)
        ]
        column, what, is_level = max(cuts, key=lambda c: c[0] in places, default=(label, "", False))
        lines.append(Line(column, what, np.asarray(values), is_level))
    return sorted(lines, key=lambda line: places.get(line.column, len(places)))


def profile_rows(lines: Sequence[Line]) -> list[list[str]]:
    """A row of text for each line. A column is named once, and pairs of columns come last."""
    pairs = [line for line in lines if line.what == "correlation" and not line.is_level]
    singles = [line for line in lines if line.what != "correlation" or line.is_level]
    width, rows = max((len(line.column) for line in singles), default=0), []
    for column, group in groupby(singles, lambda line: line.column):
        for i, line in enumerate(group):
            label = f"{'' if i else column:{width}}  {line.what}"
            rows.append([label, *texts_of(line)])
    if pairs:
        rows.append(["correlation", *[""] * len(pairs[0].values)])
    return rows + [[f"  {line.column}", *texts_of(line)] for line in pairs]


def texts_of(line: Line) -> list[str]:
    if line.is_share or line.what == "correlation":
        return fractions(line.values)
    return numbers(line.values, 3 if line.what == "sd" else _DIGITS)


def fractions(values: Array) -> list[str]:
    return [f"{value:z.3f}" for value in values]


def numbers(values: Array, digits: int = _DIGITS) -> list[str]:
    """With one number of decimals: `digits`, or as many as it takes to tell the values apart."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes) or not 1e-4 < sizes.max() < 1e15:
        return [f"{value:.{digits}g}" for value in values]
    step = max(sizes.min(), 1e-4 * sizes.max()) * 10.0 ** (1 - digits)
    if (spread := np.ptp(sizes)) > 1e-13 * sizes.max():
        step = min(step, max(spread / 10, 1e-14 * sizes.max()))
    decimals = max(-math.floor(math.log10(step)), 0)
    return [f"{value:z,.{decimals}f}" for value in values]


def traits(lines: Sequence[Line], weights: Array) -> list[list[str]]:
    """For each class, the few columns in which it differs most from the whole, in words."""
    found: list[list[tuple[float, str]]] = [[] for _ in weights]
    for _, group in groupby(lines, lambda line: line.column):
        own = list(group)
        spreads = [line.values**2 for line in own if line.what == "sd" and not line.is_level]
        for k, best in enumerate(zip(*(_contrasts(x, spreads, weights) for x in own), strict=True)):
            found[k].append(max(best))
    ranked = [sorted(each, key=lambda trait: -trait[0])[:_MAX_TRAITS] for each in found]
    return [[words for size, words in each if size >= _LEAST_TRAIT] for each in ranked]


def _contrasts(line: Line, spreads: list[Array], weights: Array) -> list[tuple[float, str]]:
    """How far each class lies from the whole, in the whole's standard deviations."""
    values = line.values
    if line.is_level or line.what == "probability":
        within = values * (1 - values)
    elif line.what == "rate":
        within = values
    elif line.what == "mean" and spreads:
        within = spreads[0]
    else:
        return [(0.0, "")] * len(weights)
    offsets = values - weights @ values
    sizes = offsets / (math.sqrt(max(weights @ (within + offsets**2), 0.0)) or np.inf)
    if line.is_level:
        words = [f"{line.column} = {line.what} ({value:.0%})" for value in values]
        return list(zip(sizes, words, strict=True))
    return [(abs(size), f"{'high' if size > 0 else 'low'} {line.column}") for size in sizes]
