"""The conjugate prior on covariances."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minorant.params.trees import Array


class PseudoRows(NamedTuple):
    """What a prior adds to each component's count, and to the diagonal (d,) of its scatter."""

    n_rows: float
    squares: Array


@dataclass(frozen=True)
class ConjugatePrior:
    """An inverse Wishart prior on each covariance, which `prior=True` gives with its defaults.

    `df` is d + 2 by default, which makes the scale the prior's mean. `scale` is the diagonal of
    the scale matrix; by default each column's variance over K^(2/d), so that K components fill
    the volume of the data, whatever the units.
    """

    df: float | None = None
    scale: Any = None

    def pseudo_rows(self, variances: Array, n_components: int) -> PseudoRows:
        d = len(variances)
        df = d + 2 if self.df is None else self.df
        scale = variances / n_components ** (2 / d) if self.scale is None else self.scale
        if not df > 0 or np.shape(scale) not in ((), (d,)) or not np.all(np.greater(scale, 0)):
            raise ValueError(f"{self} needs a df above 0, and one or {d} scales above 0")
        return PseudoRows(df + d + 1, np.full(d, scale, dtype=float))


def as_prior(prior: Any) -> ConjugatePrior:
    if prior is True or prior == "conjugate":
        return ConjugatePrior()
    if not isinstance(prior, ConjugatePrior):
        raise ValueError(f"prior must be None, True or a ConjugatePrior, not {prior!r}")
    return prior
