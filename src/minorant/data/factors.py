"""The factors of a formula on real data: their values, constants and levels."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from minorant.data import screening
from minorant.data.checks import require_numbers
from minorant.data.formula import Expression, columns_in, evaluate
from minorant.data.source import Block, Column, Source
from minorant.params.trees import Array

BLOCK_ROWS = 8192
_MAX_LISTED = 20  # levels in a message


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
    return np.isnan(block.values[own]).sum(axis=0) == 0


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

        total, weight = source.blocks(BLOCK_ROWS, add_up).reduce(lambda sums: sums)
        return float(total / (weight or 1.0))

    centred = "subtract", inner, ("number", mean_of(inner))
    if kind == "center":
        return centred
    return "divide", centred, ("number", math.sqrt(mean_of(("multiply", centred, centred))) or 1.0)


@dataclass(frozen=True, eq=False)
class Factor:
    """A number for each row. A categorical factor may hold only its `levels`, which rise."""

    label: str
    expression: Expression
    levels: tuple[float, ...] = ()
    level_names: tuple[str, ...] = ()

    @classmethod
    def learn(
        cls, label: str, expression: Expression, source: Source, responses: Sequence[Hashable]
    ) -> "Factor":
        """Its levels are those of the rows that have the `responses`."""
        inner, column = _unwrapped(expression, source.columns)
        if not column.levels:
            inner = settled(inner, source)
        if expression[0] != "C":
            if not column.levels:
                return cls(label, inner)
            _refuse_doubtful(source, source.columns.index(column))

        def held(block: Block) -> Array:
            needed = rows_having(responses, block)
            return np.unique(values_of(inner, block, needed, label)[needed & (block.weights > 0)])

        cells = source.blocks(BLOCK_ROWS, held).reduce(lambda cells: cells, np.union1d).tolist()
        if len(cells) < 2:
            raise ValueError(f"the predictor {label!r} is constant, so its effect is not defined")
        return cls(label, inner, tuple(cells), tuple(str(column.meaning(cell)) for cell in cells))

    @classmethod
    def assume(cls, label: str, expression: Expression, columns: Sequence[Column]) -> "Factor":
        """Without data: one of the `columns` holds all its levels, and any other is numeric."""
        inner, column = _unwrapped(expression, columns)
        names = tuple(map(str, column.levels or ()))
        return cls(label, inner if names else expression, tuple(range(len(names))), names)

    def values(self, block: Block, needed: Array) -> Array:
        values = values_of(self.expression, block, needed, self.label)
        if self.levels and (unseen := needed & ~np.isin(values, self.levels)).any():
            i, column = unseen.argmax(), _unwrapped(self.expression, block.columns)[1]
            raise ValueError(
                f"row {block.rows[i]}: {self.label} is {column.meaning(values[i])!r}, and the fit "
                f"saw only {', '.join(self.level_names[:_MAX_LISTED])}"
            )
        return values


def _unwrapped(expression: Expression, columns: Sequence[Column]) -> tuple[Expression, Column]:
    """The expression less any C(), and the column that it is, or else a numeric one."""
    inner = expression[1] if expression[0] == "C" else expression
    return inner, next((c for c in columns if tuple(inner) == ("column", c.name)), Column(None))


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
