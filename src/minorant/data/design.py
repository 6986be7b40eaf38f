"""Design matrices: from the columns of a block to the predictors of a linear model."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from minorant.data import screening
from minorant.data.checks import require_numbers
from minorant.data.formula import Expression, Formula, coded_terms, columns_in, evaluate
from minorant.data.source import Block, Column, Source
from minorant.kernels.memory import aligned
from minorant.params.trees import Array

_BLOCK_ROWS = 4096
_MAX_PREDICTORS = 1000
_ROUNDING = 1e-13  # a predictor is collinear if the earlier ones leave only so much of their sizes


def values_of(expression: Expression, block: Block, needed: Array, label: str) -> Array:
    """(B,): finite in the `needed` rows, or an error names the row; 0 in the others."""
    places = {column.name: j for j, column in enumerate(block.columns)}
    values = np.where(needed, evaluate(expression, lambda name: block.values[places[name]]), 0.0)
    if not (finite := np.isfinite(values)).all():
        i = finite.argmin()
        for name in columns_in(expression):
            if np.isnan(block.values[places[name], i]):
                raise ValueError(
                    f"row {block.rows[i]}, {Column(name)} is missing, and the model takes it as "
                    "given: fill it in, or drop the row"
                )
        raise ValueError(f"row {block.rows[i]}: {label} is {values[i]}")
    return values


def rows_having(names: Sequence[Hashable], block: Block) -> Array:
    """(B,): whether a row has a cell in each of those columns."""
    own = [j for j, column in enumerate(block.columns) if column.name in names]
    return ~np.isnan(block.values[own]).any(axis=0)


def positions_of(names: Sequence[Hashable], columns: Sequence[Column], subject: str) -> list[int]:
    places = {column.name: j for j, column in enumerate(columns)}
    if absent := [name for name in names if name not in places]:
        raise ValueError(f"{subject} names the columns {absent}, but X has {list(places)}")
    return [places[name] for name in names]


def settled(expression: Expression, source: Source) -> Expression:
    """A numeric expression, with the data's constants in place of `center` and `scale`."""
    kind, *arguments = expression
    if kind == "column":
        require_numbers(source.select(positions_of(arguments, source.columns, "the formula")))
    if kind in ("column", "number"):
        return expression
    inner, *others = (settled(argument, source) for argument in arguments)
    if kind not in ("center", "scale"):
        return kind, inner, *others

    def mean_of(term: Expression) -> float:
        def add_up(block: Block) -> Array:
            seen = rows_having(columns_in(term), block)
            values = values_of(term, block, seen, f"the argument of {kind}()")
            return np.array([values @ block.weights, seen @ block.weights])

        total, weight = source.blocks(_BLOCK_ROWS, add_up).reduce(lambda sums: sums)
        return float(total / (weight or 1.0))

    centred = "subtract", inner, ("number", mean_of(inner))
    if kind == "center":
        return centred
    return "divide", centred, ("number", math.sqrt(mean_of(("multiply", centred, centred))) or 1.0)


@dataclass(frozen=True, eq=False)
class Design:
    """p predictors x, each a product of `factors` or of indicators of their `levels`.

    Passes work on z, with x = `root`ᵀ·z and mean(z·zᵀ) = I on the data of the fit: z is centred,
    scaled and decorrelated, so units and offsets change nothing. Users see coefficients of x.
    """

    factors: dict[str, Expression]  # by label
    levels: dict[str, Array]  # the cells that each categorical factor may hold, rising
    products: Sequence[Sequence[tuple[str, int | None]]]  # of factors, each with a level's place
    names: Sequence[str]  # of the predictors
    root: Array  # (p, p), upper triangular
    reach: Array  # (p,): the largest |z|

    @classmethod
    def of_columns(cls, names: Sequence[Hashable], source: Source) -> "Design":
        """An intercept and those columns."""
        positions_of(names, source.columns, "covariates")
        return cls.learn(main_effects(names), source)

    @classmethod
    def learn(cls, formula: Formula, source: Source) -> "Design":
        """From the rows that have a response, or from all if the formula has none."""
        responses = columns_in(formula.response) if formula.response else []
        factors, levels = {}, {}
        for label, factor in formula.factors.items():
            inner = factor[1] if factor[0] == "C" else factor
            column = _column_of(inner, source.columns)
            factors[label] = inner if column.levels else settled(inner, source)
            if factor[0] == "C" or column.levels:
                levels[label] = _levels_held(factors[label], label, source, responses)
            if factor[0] != "C" and column.levels:
                _refuse_doubtful(source, source.columns.index(column))
        design = cls._laid_out(factors, levels, formula, source.columns)
        return design._standardized(source, responses)

    @classmethod
    def assume(cls, formula: Formula, columns: Sequence[Column]) -> "Design":
        """Without data. The `columns` with levels hold all of them, and the others are numbers."""
        found = {label: _column_of(factor, columns) for label, factor in formula.factors.items()}
        levels = {label: np.arange(len(c.levels)) for label, c in found.items() if c.levels}
        factors = {k: ("column", found[k].name) for k in levels}
        return cls._laid_out(formula.factors | factors, levels, formula, columns)

    @classmethod
    def _laid_out(
        cls,
        factors: dict[str, Expression],
        levels: dict[str, Array],
        formula: Formula,
        columns: Sequence[Column],
    ) -> "Design":
        labels, counts = list(factors), {label: len(cells) for label, cells in levels.items()}
        if sum(math.prod(counts.get(f, 1) for f in t) for t in formula.terms) > _MAX_PREDICTORS:
            raise ValueError(
                f"the terms give more than {_MAX_PREDICTORS:,} predictors; their factors have so "
                f"many levels: {counts}"
            )
        terms = tuple(tuple(map(labels.index, term)) for term in formula.terms)
        coded = coded_terms(terms, tuple(counts.get(label, 0) for label in labels))
        products = [[(labels[i], place) for i, place in product] for product in coded]

        def name(label: str, place: int | None) -> str:
            if place is None:
                return label
            return f"{label}[{_column_of(factors[label], columns).meaning(levels[label][place])}]"

        names = [":".join(name(*part) for part in product) or "Intercept" for product in products]
        return cls(factors, levels, products, names, np.eye(len(names)), np.ones(len(names)))

    def _standardized(self, source: Source, responses: Sequence[Hashable]) -> "Design":
        """By a QR factorisation: cross-products would square the effect of an offset."""
        p = len(self.names)

        def triangle(block: Block) -> tuple[Array, float]:
            needed = rows_having(responses, block)
            rows = (self._predictors(block, needed) * np.sqrt(block.weights * needed)).T
            return joined(
                (np.zeros((p, p)), 0.0), (np.linalg.qr(rows, "r"), needed @ block.weights)
            )

        def joined(a: tuple[Array, float], b: tuple[Array, float]) -> tuple[Array, float]:
            return np.linalg.qr(np.vstack([a[0], b[0]]), "r"), a[1] + b[1]

        root, weight = source.blocks(_BLOCK_ROWS, triangle).reduce(lambda part: part, joined)
        root = root * np.copysign(weight**-0.5, root.diagonal())[:, None]
        self._refuse_collinear(root)
        design = replace(self, root=root)
        blocks = source.blocks(_BLOCK_ROWS, lambda b: design.encode(b, rows_having(responses, b)))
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
        return columns_in(*self.factors.values())

    def _predictors(self, block: Block, needed: Array) -> Array:
        values = {label: values_of(f, block, needed, label) for label, f in self.factors.items()}
        for label, cells in self.levels.items():
            if (unseen := needed & ~np.isin(values[label], cells)).any():
                meaning, i = _column_of(self.factors[label], block.columns).meaning, unseen.argmax()
                raise ValueError(
                    f"row {block.rows[i]}: {label} is {meaning(values[label][i])!r}, and the fit "
                    f"saw only {[*map(meaning, cells[:20])]}"
                )
        x = np.tile(needed.astype(float), (len(self.names), 1))
        for line, product in zip(x, self.products, strict=True):
            for label, place in product:
                line *= (
                    values[label] if place is None else values[label] == self.levels[label][place]
                )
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


def main_effects(names: Sequence[Hashable]) -> Formula:
    factors: dict[str, Expression] = {Column(name).label: ("column", name) for name in names}
    return Formula(factors, ((), *((label,) for label in factors)))


def _column_of(factor: Expression, columns: Sequence[Column]) -> Column:
    """The column that a factor is, or else a numeric one."""
    bare = factor[1] if factor[0] == "C" else factor
    return next((c for c in columns if tuple(bare) == ("column", c.name)), Column(None))


def _levels_held(
    factor: Expression, label: str, source: Source, responses: Sequence[Hashable]
) -> Array:
    def held(block: Block) -> Array:
        needed = rows_having(responses, block)
        return np.unique(values_of(factor, block, needed, label)[needed & (block.weights > 0)])

    cells = source.blocks(_BLOCK_ROWS, held).reduce(lambda cells: cells, np.union1d)
    if len(cells) < 2:
        raise ValueError(f"the predictor {label!r} is constant, so its effect is not defined")
    return cells


def _refuse_doubtful(source: Source, j: int) -> None:
    column = source.columns[j]
    void = screening.void_level(column)
    fault = (
        screening.numbers_as_text(source, j)
        or (None if column.is_declared else screening.twin_levels(column))
        or (void and f"{column} holds {void!r}, which looks like a missing cell")
    )
    if fault:
        raise ValueError(f"{fault}. Mend it or, if these are levels, give it a categorical type")
