"""Design matrices: from the columns of a block to the predictors of a linear model."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minorant.data.factors import BLOCK_ROWS, Factor, positions_of, rows_having
from minorant.data.formula import Expression, Formula, coded_terms, columns_in
from minorant.data.source import Block, Column, Source
from minorant.kernels.memory import aligned
from minorant.params.cached import cached_property
from minorant.params.trees import Array

_MAX_PREDICTORS = 1000
_ROUNDING = 1e-13  # a predictor is collinear if the earlier ones leave only so much of their sizes


@dataclass(frozen=True, eq=False)
class Design:
    """p predictors x, each a product of `factors` or of indicators of their levels.

    Passes work on z, with x = `root`ᵀ·z and mean(z·zᵀ) = I on the data of the fit: z is centred,
    scaled and decorrelated, so units and offsets change nothing. Users see coefficients of x.
    """

    factors: Sequence[Factor]
    products: Sequence[Sequence[tuple[int, int | None]]]  # see `coded_terms`
    root: Array  # (p, p), upper triangular
    reach: Array  # (p,): the largest |z|

    @classmethod
    def of_columns(cls, names: Sequence[Hashable], source: Source) -> "Design":
        """An intercept and those columns."""
        positions_of(names, source.columns, "covariates")
        return cls.learn(main_effects(names), source)

    @classmethod
    def learn(
        cls, formula: Formula, source: Source, responses: Sequence[Hashable] = ()
    ) -> "Design":
        """From the rows that have a cell in each of the columns `responses`."""
        factors = [Factor.learn(*item, source, responses) for item in formula.factors.items()]
        return cls._laid_out(factors, formula)._standardized(source, responses)

    @classmethod
    def assume(cls, formula: Formula, levels: Mapping[Hashable, Sequence[Any]]) -> "Design":
        """Without data, from the `levels` of the categorical columns."""
        columns = [Column(name, tuple(own)) for name, own in levels.items()]
        return cls._laid_out([Factor.assume(*i, columns) for i in formula.factors.items()], formula)

    @classmethod
    def _laid_out(cls, factors: Sequence[Factor], formula: Formula) -> "Design":
        counts = {factor.label: len(factor.levels) for factor in factors}
        if sum(math.prod(counts[f] or 1 for f in term) for term in formula.terms) > _MAX_PREDICTORS:
            widest = max(counts, key=counts.__getitem__)
            cause = f": {widest!r} has {counts[widest]:,} levels" if counts[widest] else ""
            raise ValueError(f"the terms give more than {_MAX_PREDICTORS:,} predictors{cause}")
        terms = tuple(tuple(map(list(counts).index, term)) for term in formula.terms)
        products = coded_terms(terms, tuple(counts.values()))
        return cls(factors, products, np.eye(len(products)), np.ones(len(products)))

    @cached_property
    def names(self) -> list[str]:
        def name(factor: Factor, level: int | None) -> str:
            return factor.label + ("" if level is None else f"[{factor.level_names[level]}]")

        return [
            ":".join(name(self.factors[i], level) for i, level in product) or "Intercept"
            for product in self.products
        ]

    def _standardized(self, source: Source, responses: Sequence[Hashable]) -> "Design":
        """By a QR factorisation: cross-products would square the effect of an offset."""
        p = len(self.names)

        def triangle(block: Block) -> tuple[Array, float]:
            needed = rows_having(responses, block)
            rows = (self._predictors(block, needed) * np.sqrt(block.weights)).T
            return _triangle(rows, np.zeros((p, p))), float(needed @ block.weights)

        root, weight = source.blocks(BLOCK_ROWS, triangle).reduce(
            lambda part: part, lambda a, b: (_triangle(a[0], b[0]), a[1] + b[1])
        )
        root = root * np.copysign(weight**-0.5, root.diagonal())[:, None]
        self._refuse_collinear(root)
        design = replace(self, root=root)
        blocks = source.blocks(BLOCK_ROWS, lambda b: design.encode(b, rows_having(responses, b)))
        return replace(design, reach=blocks.reduce(lambda z: abs(z).max(axis=1), np.maximum))

    def _refuse_collinear(self, root: Array) -> None:
        from scipy.linalg import solve_triangular

        sizes = np.hypot.reduce(root, axis=0)
        for j, name in enumerate(self.names):
            parts = abs(solve_triangular(root[:j, :j], root[:j, j])) if j else np.zeros(0)
            noise = _ROUNDING * (parts @ sizes[:j] + sizes[j])
            if root[j, j] <= noise:
                others = [
                    self.names[i] for i in np.flatnonzero(parts * root.diagonal()[:j] > noise)
                ]
                fault = f"is collinear with {others}" if others else "is 0 in every row"
                fault = "is constant" if others == ["Intercept"] else fault
                raise ValueError(f"the predictor {name!r} {fault}, so its effect is not defined")

    @property
    def columns(self) -> list[Hashable]:
        return columns_in(*(factor.expression for factor in self.factors))

    def _predictors(self, block: Block, needed: Array) -> Array:
        values = [factor.values(block, needed) for factor in self.factors]
        x = np.tile(needed.astype(float), (len(self.products), 1))
        for line, product in zip(x, self.products, strict=True):
            for i, level in product:
                line *= values[i] if level is None else values[i] == self.factors[i].levels[level]
        return x

    def encode(self, block: Block, needed: Array | None = None) -> Array:
        """z (p, B), from any block that has the columns. It is 0 in rows that are not `needed`."""
        x = self._predictors(block, np.ones(len(block.weights), bool) if needed is None else needed)
        return np.matmul(self._inverse.T, x, out=aligned(*x.shape))

    @cached_property
    def _inverse(self) -> Array:
        return np.linalg.inv(self.root)

    def standard(self, coefficients: Array) -> Array:
        """Those of z, from those (..., p) of x."""
        return coefficients @ self.root.T

    def natural(self, standard: Array) -> Array:
        """The inverse of `standard`."""
        return standard @ self._inverse.T

    def natural_gradient(self, gradient: Array) -> Array:
        """A gradient in the coefficients of x, from one in those of z."""
        return gradient @ self.root


def _triangle(*rows: Array) -> Array:
    """The R of a QR factorisation of all those rows."""
    return np.asarray(np.linalg.qr(np.vstack(rows), "r"))


def main_effects(names: Sequence[Hashable]) -> Formula:
    factors: dict[str, Expression] = {Column(name).label: ("column", name) for name in names}
    return Formula(factors, ((), *((label,) for label in factors)))
