"""The classes of a fit in the user's column names: a table, and what sets each class apart."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from minorant.params.trees import Array

_DIGITS = 4
_MAX_TRAITS = 4
_LEAST_TRAIT = 0.3  # standard deviations of the whole mixture
_UNUSUAL_SPREAD = 1.3  # times that within an average class
_SPREADS = {"mean": "sd", "location": "scale"}


class Line(NamedTuple):
    column: str
    what: str  # a statistic such as "mean", or a level
    values: Array  # (K,)
    is_level: bool

    @property
    def is_share(self) -> bool:
        """That of a level, or a model's own probability, such as that of a transition."""
        return self.is_level or (not self.what and bool((abs(self.values - 0.5) <= 0.5).all()))


class Trait(NamedTuple):
    size: float  # in standard deviations of the whole
    words: str  # such as "high age"
    figure: str = ""  # such as "mean 64.2"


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
    """With one number of decimals, which gives the largest value `digits`.

    There are more if the smallest would have under two, or if the values would look alike. One
    that is tiny beside the largest gets an exponent.
    """
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    if not len(sizes) or not 1e-4 < (largest := sizes.max()) < 1e15:
        return [f"{value:.{digits}g}" for value in values]
    tiny = min(1e-4 * largest, 1e-3)
    step = min(largest * 10.0 ** (1 - digits), sizes[sizes >= tiny].min() / 10)
    if (spread := np.ptp(sizes)) > 1e-13 * largest:
        step = min(step, max(spread / 10, 1e-14 * largest))
    decimals = max(-math.floor(math.log10(step)), 0)
    return [
        format(value, ".1e" if 0 < abs(value) < tiny else f"z,.{decimals}f") for value in values
    ]


def traits(lines: Sequence[Line], weights: Array) -> list[list[Trait]]:
    """For each class, the few columns in which it differs most from the whole."""
    found: list[list[Trait]] = [[] for _ in weights]
    for _, group in groupby(lines, lambda line: line.column):
        own = list(group)
        statistics = {line.what: line.values for line in own if not line.is_level}
        contrasts = [each for line in own if (each := _contrasts(line, statistics, weights))]
        for k, candidates in enumerate(zip(*contrasts, strict=True)):
            found[k].append(max(candidates))
    ranked = [sorted(each, key=lambda trait: -trait.size)[:_MAX_TRAITS] for each in found]
    return [[trait for trait in each if trait.size >= _LEAST_TRAIT] for each in ranked]


def _contrasts(line: Line, statistics: Mapping[str, Array], weights: Array) -> list[Trait]:
    """How far each class lies from the whole in one of a column's `statistics`, or in a level."""
    values = line.values
    figures = [f"{line.what} {text}" for text in numbers(values, 3)]
    if line.is_level or line.what == "probability":
        within = values * (1 - values)
    elif line.what == "rate":
        within = values
    elif line.what in _SPREADS and _SPREADS[line.what] in statistics:
        within = statistics[_SPREADS[line.what]] ** 2
    elif any(line.what == spread and centre in statistics for centre, spread in _SPREADS.items()):
        return _unusual_spreads(line, weights, figures)
    else:
        return []
    offsets = values - weights @ values
    sizes = offsets / (math.sqrt(max(weights @ (within + offsets**2), 0.0)) or np.inf)
    if line.is_level:
        words = [f"{line.column} = {line.what} ({value:.0%})" for value in values]
        return list(map(Trait, sizes, words))
    words = [f"{'high' if size > 0 else 'low'} {line.column}" for size in sizes]
    return list(map(Trait, abs(sizes), words, figures))


def _unusual_spreads(line: Line, weights: Array, figures: Sequence[str]) -> list[Trait]:
    """These get the least size that counts, so that a class is first described by where it lies."""
    ratios = line.values / (math.sqrt(weights @ line.values**2) or np.nan)
    sizes = _LEAST_TRAIT * ((ratios > _UNUSUAL_SPREAD) | (ratios < 1 / _UNUSUAL_SPREAD))
    words = [f"{'variable' if ratio > 1 else 'steady'} {line.column}" for ratio in ratios]
    return list(map(Trait, sizes, words, figures))
