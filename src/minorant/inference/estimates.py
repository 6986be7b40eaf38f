"""What `infer` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from minorant.inference.information import listing
from minorant.params.constraints import PositiveDefinite, Simplex
from minorant.params.trees import Array, Params, flatten, leaves, name_of, unflatten

if TYPE_CHECKING:
    import pandas as pd

_SOURCES = {
    "observed": "the observed information",
    "sandwich": "the sandwich estimator",
    "bootstrap": "the bootstrap",
}


def entry_names(params: Params) -> list[str]:
    """The name of each entry, such as `means[1, 0]`, in the order of `flatten`."""
    return [name_of(p, i) for p, leaf in leaves(params).items() for i in np.ndindex(np.shape(leaf))]


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """The uncertainty of `params`.

    `cov` is over all their entries, in the order of `names`. It is 0 for a fixed entry, and NaN for
    one with no valid error: `boundary` and `unidentified` name those. `rate` is EM's rate of
    convergence, the largest fraction of missing information. A bootstrap keeps its sound refits
    as `replicates` (refits, entries), and counts the others by cause in `failures`.
    """

    params: Params
    constraints: Params
    kind: str
    cov: Array
    rate: float
    on_boundary: Array
    is_unidentified: Array
    replicates: Array | None
    failures: dict[str, int]
    subjects: Params | None = None  # text for some leaves, which broadcasts to their shapes

    @property
    def names(self) -> list[str]:
        """The name of each entry, such as `means[1, 0]`, in the order of `cov`."""
        return entry_names(self.params)

    @property
    def boundary(self) -> list[str]:
        """The names of the entries whose maximum lies on a bound."""
        return self._named(self.on_boundary)

    @property
    def unidentified(self) -> list[str]:
        """The names of the entries that the data does not determine."""
        return self._named(self.is_unidentified)

    @property
    def se(self) -> Params:
        """Standard errors, shaped like `params`."""
        return unflatten(self._errors, self.params)

    def confint(self, level: float = 0.95) -> tuple[Params, Params]:
        """Lower and upper limits, each shaped like `params`, which respect the constraints.

        They are symmetric on the log scale for positive entries and variances, and on the logit
        scale for probabilities. Those of a bootstrap are percentiles.
        """
        lower, upper = self._limits(level)
        return unflatten(lower, self.params), unflatten(upper, self.params)

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each distinct entry, with its 95% interval.

        From an estimator's own `infer`, the column `of` names each entry's column or predictor.
        """
        import pandas as pd

        errors, (lower, upper) = self._errors, self._limits(0.95)
        notes = np.select(
            [self.on_boundary, self.is_unidentified, errors == 0, np.isnan(errors)],
            ["boundary", "unidentified", "fixed", "no maximum"],
            "",
        )
        columns = {"estimate": flatten(self.params), "se": errors, "lower": lower, "upper": upper}
        if subjects := leaves(self.subjects or {}):
            entries = leaves(self.params).items()
            each = [np.broadcast_to(subjects.get(p, ""), np.shape(v)) for p, v in entries]
            columns = {"of": np.concatenate(each, axis=None)} | columns
        index = pd.Index(self.names, name="parameter")
        return pd.DataFrame(columns | {"note": notes}, index)[self._ranges()[2]]

    def __repr__(self) -> str:
        lines = [f"Standard errors from {_SOURCES[self.kind]}, with 95% intervals"]
        lines.append(self.table.to_string(max_rows=60, float_format="{:.6g}".format))
        lines.append(f"EM's rate of convergence: {self.rate:.4g}")
        if self.replicates is not None:
            causes = [f"{cause}: {count}" for cause, count in self.failures.items()]
            lines.append(f"Refits used: {len(self.replicates)}; failed: {listing(causes) or 0}")
        return "\n".join(lines)

    @property
    def _errors(self) -> Array:
        return np.sqrt(np.maximum(self.cov.diagonal(), 0.0))

    def _named(self, mask: Array) -> list[str]:
        names = self.names
        return [names[i] for i in np.flatnonzero(mask & self._ranges()[2])]

    def _ranges(self) -> list[Array]:
        """For each entry, its least and greatest value, and whether it is worth listing."""
        parts, constraints = [], leaves(self.constraints)
        for path, leaf in leaves(self.params).items():
            constraint, shape = constraints[path].unstructured, np.shape(leaf)
            exists = constraint.support if isinstance(constraint, Simplex) else True
            ranges: tuple[Any, ...] = constraint.lower, constraint.upper, exists
            if isinstance(constraint, PositiveDefinite):
                d = shape[-1]
                ranges = np.where(np.eye(d), 0.0, -np.inf), np.inf, np.tri(d, dtype=bool)
            parts.append([np.broadcast_to(part, shape) for part in ranges])
        return [np.concatenate(column, axis=None) for column in zip(*parts, strict=True)]

    def _limits(self, level: float) -> Array:
        """(2, entries)."""
        from scipy.special import expit, logit, ndtri

        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
        values, errors = flatten(self.params), self._errors
        tails = np.array([1 - level, 1 + level]) / 2
        if self.replicates is not None:
            limits = np.quantile(self.replicates, tails, axis=0)
        else:
            least, most, _ = self._ranges()
            reach, above, below = ndtri(tails)[:, None] * errors, values - least, most - values
            with np.errstate(all="ignore"):
                span = most - least
                odds = logit(above / span) + reach * span / (above * below)
                limits = np.select(
                    [np.isfinite(span), np.isfinite(least), np.isfinite(most)],
                    [
                        least + span * expit(odds),
                        least + above * np.exp(reach / above),
                        most - below * np.exp(-reach / below),
                    ],
                    values + reach,
                )
        return np.where(errors > 0, limits, values + errors)
