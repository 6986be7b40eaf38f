"""x = mean + loadings·z + noise, with z standard normal and the noise independent by column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minorant.data.checks import require_numbers, require_observed
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.engine.fixed import holding
from minorant.engine.result import Result
from minorant.engine.stopping import holds_up
from minorant.models.continuous import ContinuousModel
from minorant.models.factor.posterior import Conditioner, sums_of
from minorant.models.factor.rows import Cells, Rows, block_size, cells_of, equivalent_cells
from minorant.params.cached import cached_property
from minorant.params.constraints import Positive, Real
from minorant.params.shared import OnePositive
from minorant.params.trees import Array, Params

_FLOOR = 1e-11  # of a column's variance: a noise this small is rounding
_ON_BOUNDARY = 1e-4  # of its variance given the other columns: such a noise is reported as 0
# A noise is left alone at this share of that variance. Lowering it could gain as much for each row.
_NEGLIGIBLE = 1e-7
_FEW_STEPS = 20  # where factors compete for a place, EM takes longer to settle it


class Regression(NamedTuple):
    """Each column's expected sums, for its errors under `coefficients` (d, q + 1) on (1, z)."""

    counts: Array
    gram: Array
    cross: Array
    squares: Array
    coefficients: Array

    def moved_to(self, coefficients: Array) -> "Regression":
        shift = coefficients - self.coefficients
        cross = self.cross - _times(self.gram, shift)
        squares = self.squares - (shift * (self.cross + cross)).sum(axis=1)
        return Regression(self.counts, self.gram, cross, squares, coefficients)


def _times(matrices: Array, vectors: Array) -> Array:
    """Each of `vectors` (d, m) times its own of `matrices`, or the only one."""
    if len(matrices) == 1:
        return vectors @ matrices[0].T
    return (matrices @ vectors[..., None])[..., 0]


def _coefficients(params: Params) -> Array:
    return np.concatenate([params["mean"][:, None], params["loadings"]], axis=1)


@dataclass(frozen=True, eq=False)
class FactorModel(ContinuousModel):
    """`centre` and `variances` (d,) give the place and the scale of the data.

    Plain EM crawls where a noise variance is small. With `expanded`, the M-step takes a short cut
    that need not raise Q, and the plain step only if that lowers the likelihood.
    """

    n_components: int
    isotropic: bool
    centre: Array
    variances: Array
    expanded: bool = False

    @classmethod
    def on(cls, source: Table, n_factors: int, isotropic: bool) -> tuple["FactorModel", Rows]:
        require_numbers(source)
        _require_room(len(source.columns), n_factors, isotropic)
        if equivalent := equivalent_cells(source):
            centre = equivalent.origin + equivalent.values.mean(axis=1)
            variances = equivalent.values.var(axis=1)
        else:
            require_observed(source)
            centre, variances = source.profile.mean, source.profile.variance
        if not (variances.any() if isotropic else variances.all()):
            cause = f"{source.columns[variances.argmin()]} is constant"
            cause = "X has 1 sample" if source.n_rows == 1 else cause
            raise ValueError(f"a factor model needs columns that vary, but {cause}")
        variances = np.full_like(variances, variances.mean()) if isotropic else variances
        model = cls(n_factors, isotropic, centre, variances)
        return model, model.rows(source, keep=equivalent is None)._replace(equivalent=equivalent)

    def rows(self, source: Table, keep: bool = False) -> Rows:
        size = block_size(len(self.centre), self.n_components)
        return Rows(source, source.blocks(size, cells_of, keep), None)

    def for_passes(self, source: Table) -> Rows:
        return self.rows(source, True)._replace(equivalent=equivalent_cells(source))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:  # type: ignore[override]
        d = len(self.centre)
        return {"mean": (d,), "loadings": (d, self.n_components), "noise_variance": (d,)}

    @cached_property
    def constraints(self) -> Params:  # type: ignore[override]
        spread = np.sqrt(self.variances)
        noise = OnePositive() if self.isotropic else Positive()
        return {"mean": Real(spread), "loadings": Real(spread[:, None]), "noise_variance": noise}

    def read(self, given: Any) -> Params:
        if np.ndim(noise := given.get("noise_variance", ())) == 0:
            given = {**given, "noise_variance": np.full(len(self.centre), noise)}
        return super().read(given)

    def e_step(self, params: Params, data: Rows) -> tuple[Params, float]:
        conditioner = Conditioner(params)

        def add_up(cells: Cells) -> Params:
            return sums_of(conditioner.posterior(cells), cells)

        sums = add_up(data.equivalent) if data.equivalent else data.blocks.reduce(add_up)
        coefficients = _coefficients(params)
        counts = sums["products"][:, 0, 0] + np.zeros(len(coefficients))
        doubt = _times(sums["spread"][:, :, 1:], params["loadings"])
        unsure = (doubt[:, 1:] * params["loadings"]).sum(axis=1)
        gram = sums["products"] + sums["spread"]
        stats = {
            "regression": Regression(
                counts, gram, sums["cross"] - doubt, sums["squares"] + unsure, coefficients
            ),
            "residual_squares": sums["squares"],
            # A column's noise, as a share of its variance given the other columns.
            "noise_share": 1 - unsure / (counts * params["noise_variance"]),
        }
        return stats | {"latent": sums["latent"], "loglik": sums["loglik"]}, sums["loglik"]

    def _per_row(self, squares: Array, counts: Array) -> Array:
        if self.isotropic:
            return np.full(len(squares), squares.sum() / counts.sum())
        return squares / counts

    def stepper(self, masks: Params, accelerate: bool, data: Rows) -> Any:
        return holding(replace(self, expanded=accelerate and not masks), masks)

    def m_step(self, params: Params, stats: Params) -> Params:
        return (self._short_cut if self.expanded else self._plain_step)(params, stats)

    def halve_step(
        self, params: Params, stats: Params, moved: Params, moved_stats: Params
    ) -> Params | None:
        if not self.expanded or holds_up(stats["loglik"], moved_stats["loglik"] - stats["loglik"]):
            return None
        plain = self._plain_step(params, stats)
        return None if all(np.array_equal(plain[name], moved[name]) for name in plain) else plain

    def _plain_step(self, params: Params, stats: Params) -> Params:
        before = stats["regression"]
        shift = _times(np.linalg.inv(before.gram), before.cross)
        after = before.moved_to(before.coefficients + shift)
        noise = self._per_row(after.squares, after.counts)
        mean, loadings = after.coefficients[:, 0], after.coefficients[:, 1:]
        return self.project({"mean": mean, "loadings": loadings, "noise_variance": noise})

    def _short_cut(self, params: Params, stats: Params) -> Params:
        """Parameter expansion (Liu, Rubin and Wu 1998), and noise by its degrees of freedom.

        The factors get their own mean and covariance, which are then folded into the rest.
        """
        plain, latent = self._plain_step(params, stats), stats["latent"] / stats["latent"][0, 0]
        root = np.linalg.cholesky(latent)
        coefficients = _coefficients(plain) @ root

        sums, shares = stats["regression"], np.maximum(stats["noise_share"], _NEGLIGIBLE / 10)
        by_freedom = self._per_row(stats["residual_squares"], sums.counts * shares)
        noise = plain["noise_variance"] * by_freedom / self._per_row(sums.squares, sums.counts)
        if not self.isotropic:
            noise = np.maximum(
                noise, params["noise_variance"] * np.minimum(_NEGLIGIBLE / shares, 1)
            )
        # Without gaps the mean is right from the start, and its rounding would mislead leaps.
        is_still = (coefficients[:, 0] - params["mean"]) ** 2 < 1e-24 * self.variances
        mean = np.where(is_still, params["mean"], coefficients[:, 0])
        return self.project(
            {"mean": mean, "loadings": coefficients[:, 1:], "noise_variance": noise}
        )

    def project(self, params: Params) -> Params:
        noise = np.maximum(params["noise_variance"], _FLOOR * self.variances)
        return params | {"noise_variance": noise}

    def is_noiseless(self, params: Params, stats: Params) -> Array:
        """(d,): the noise is nothing beside the column's variance, or that given the others."""
        return self._is_at_floor(params) | (stats["noise_share"] < _ON_BOUNDARY)

    def _is_at_floor(self, params: Params) -> Array:
        return params["noise_variance"] < 10 * _FLOOR * self.variances

    def degeneracies(self, params: Params, stats: Params, data: Rows) -> list[str]:
        """Noise of 0 is harmless while the other columns leave a column uncertain."""
        is_certain = stats["noise_share"] > 10 * _ON_BOUNDARY
        exact = np.flatnonzero(self._is_at_floor(params) & is_certain)
        if not len(exact):
            return []
        return [
            f"the factors give {named(data.source.columns, exact)} exactly, so the likelihood has "
            "no maximum (drop columns that others determine, or use fewer factors)"
        ]

    def expected_loglik(self, params: Params, stats: Params) -> float:
        sums, noise = stats["regression"].moved_to(_coefficients(params)), params["noise_variance"]
        return float(-0.5 * (sums.counts @ np.log(noise) + sums.squares @ (1 / noise)))

    def expected_gradient(self, params: Params, stats: Params) -> Params:
        sums, noise = stats["regression"].moved_to(_coefficients(params)), params["noise_variance"]
        slopes = sums.cross / noise[:, None]
        in_noise = 0.5 * (sums.squares / noise - sums.counts) / noise
        return {"mean": slopes[:, 0], "loadings": slopes[:, 1:], "noise_variance": in_noise}

    def row_loglik(self, params: Params, data: Rows) -> Array:
        conditioner = Conditioner(params)
        return data.blocks.collect(lambda cells: conditioner.posterior(cells).loglik)

    def factors(self, params: Params, data: Rows) -> Array:
        """(n, q): the mean of each row's factors."""
        conditioner = Conditioner(params)
        return data.blocks.collect(lambda cells: conditioner.factors(cells).T)

    def row_weights(self, data: Rows) -> Array:
        return data.blocks.collect(lambda cells: cells.weights)

    def align(self, params: Params, reference: Params) -> Params:
        """The rotation that is closest to `reference`."""
        weighted = reference["loadings"] / self.variances[:, None]
        left, _, right = np.linalg.svd(params["loadings"].T @ weighted)
        return params | {"loadings": params["loadings"] @ left @ right}

    def symmetries(self, params: Params) -> Sequence[Params]:
        still, directions = np.zeros(len(self.centre)), []
        for i, j in combinations(range(self.n_components), 2):
            turn = np.zeros(params["loadings"].shape)
            turn[:, i], turn[:, j] = params["loadings"][:, j], -params["loadings"][:, i]
            directions.append({"mean": still, "loadings": turn, "noise_variance": still})
        return directions

    def start_with(self, given: Params, data: Rows, rng: np.random.Generator | None) -> Params:
        """The loadings that are best for some noise variances, with gaps at their means."""
        if given.keys() == self.shapes.keys():
            return given
        values, seen, weights, origin = data.equivalent or cells_of(data.source.preview.block())
        (d, n_rows), q = values.shape, self.n_components
        noise = self.variances * (0.5 if rng is None or self.isotropic else rng.uniform(0.02, 1, d))
        noise = given.get("noise_variance", noise)
        scaled = values - (self.centre - origin)[:, None]
        scaled *= np.sqrt(weights / weights.sum()) * (1.0 if seen is None else seen)
        scaled /= np.sqrt(noise)[:, None]
        powers, axes = np.linalg.eigh(scaled @ scaled.T if d <= n_rows else scaled.T @ scaled)
        whole, powers, axes = powers.sum(), powers[::-1][:q], axes[:, ::-1][:, :q]
        axes = axes if d <= n_rows else scaled @ axes / np.sqrt(np.maximum(powers, 1e-300))
        level = max((whole - powers.sum()) / (d - q), _FLOOR)
        loadings = np.zeros((d, q))
        loadings[:, : len(powers)] = axes * np.sqrt(np.maximum(powers - level, level / 100))
        guess = {"mean": self.centre, "loadings": loadings * np.sqrt(noise)[:, None]}
        return guess | {"noise_variance": noise * level} | given

    def is_plain(self, runs: Sequence[Result]) -> bool:
        """With isotropic noise, all starts are the same."""
        are_quick = all(run.converged and run.n_iter <= _FEW_STEPS for run in runs)
        return self.isotropic or (len(runs) > 1 and are_quick)

    def sample(self, params: Params, factors: Array, rng: np.random.Generator) -> Array:
        """(n, d), given `factors` (n, q)."""
        rows = rng.standard_normal((len(factors), len(self.centre)))
        rows *= np.sqrt(params["noise_variance"])
        rows += factors @ params["loadings"].T
        rows += params["mean"]
        return rows


def named(columns: Sequence[Column], places: Array, most: int = 8) -> str:
    more = f" and {len(places) - most} more" if len(places) > most else ""
    return ", ".join(str(columns[j]) for j in places[:most]) + more


def _require_room(d: int, n_factors: int, isotropic: bool) -> None:
    """A model may not have more parameters than a covariance matrix (Ledermann's bound)."""
    most = d - 1
    if not isotropic and d > 2:
        most = int(d + 0.5 - np.sqrt(2 * d + 0.25))  # the largest q with (d − q)² ≥ d + q
    if n_factors > most:
        raise ValueError(
            f"n_components={n_factors} is too many factors for the columns: with {d} feature(s), "
            f"the data can determine at most {most}"
        )
