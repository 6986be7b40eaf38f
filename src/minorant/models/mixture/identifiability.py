"""Whether any amount of discrete data could determine a mixture's parameters."""

import math
from functools import cache

import numpy as np

from minorant.data.distinct import group_rows
from minorant.data.source import Source
from minorant.models.mixture.goodness import free_cells
from minorant.models.mixture.model import MixtureModel

_MAX_RANKED = 600  # parameters; the rank of more is not worth its time


def why_unidentified(model: MixtureModel, n_free: int, source: Source) -> str | None:
    """The reason, if many values of the `n_free` parameters give one distribution."""
    if model.n_components == 1 or source.is_labelled or model.membership.named_columns:
        return None
    items = model.family.items(model.blank())
    sizes = tuple(len(item.values) for item in items.values())
    are_all_items = len(items) == len(source.columns)
    df = math.prod(sizes) - 1 if are_all_items else _degrees_of_freedom(model, source)
    if n_free > df:
        return f"its {n_free} parameters exceed the {df} degrees of freedom of the data"
    if are_all_items and n_free == model.n_parameters <= _MAX_RANKED:
        rank = latent_class_rank(sizes, model.n_components)
        if rank < model.n_components * (sum(sizes) - len(sizes) + 1) - 1:
            return f"the data can determine only {rank} combinations of its {n_free} parameters"
    return None


def _degrees_of_freedom(model: MixtureModel, source: Source) -> float:
    """At most; each number of trials gives a distribution of its own."""
    if (outcomes := model.family.outcomes(source.preview)) is None:
        return np.inf
    firsts, strata = group_rows(np.column_stack([np.zeros(len(outcomes.given)), outcomes.given]))
    fullest = np.zeros(len(firsts))
    np.maximum.at(fullest, strata, outcomes.log_count)
    return free_cells(fullest)


@cache
def latent_class_rank(sizes: tuple[int, ...], n_classes: int) -> int:
    """The dimension of the distributions that classes of items with so many levels can give.

    It is the rank of the Jacobian of the patterns' probabilities, at parameters drawn at random.
    """
    n_parameters = n_classes * (sum(sizes) - len(sizes) + 1) - 1
    if _meets_kruskal(sizes, n_classes):
        return n_parameters
    # The Jacobian's rows are multilinear in the items' indicators, so random vectors in their
    # place span what all the patterns do. Unnormalised probabilities add one dimension.
    rng, n_probes = np.random.default_rng(0), 2 * n_parameters + 8
    probes = [rng.standard_normal((n_probes, size)) for size in sizes]
    factors = [probe @ rng.standard_normal((probe.shape[1], n_classes)) for probe in probes]
    joint = np.prod(factors, axis=0)
    slopes = [
        ((joint / factor)[:, :, None] * probe[:, None]).reshape(n_probes, -1)
        for probe, factor in zip(probes, factors, strict=True)
    ]
    jacobian = np.hstack(slopes)
    jacobian /= np.linalg.norm(jacobian, axis=1, keepdims=True)
    return int(np.linalg.matrix_rank(jacobian, rtol=1e-11)) - 1


def _meets_kruskal(sizes: tuple[int, ...], n_classes: int) -> bool:
    """Enough for identifiability: three groups of items with Σ min(patterns, K) ≥ 2K + 2."""
    patterns = [1, 1, 1]
    for size in sorted(sizes, reverse=True):
        patterns[patterns.index(min(patterns))] *= size
    return sum(min(count, n_classes) for count in patterns) >= 2 * n_classes + 2
