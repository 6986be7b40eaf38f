"""From a fitted estimator and its data to the arrays that `report.plots` draws."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from narwhals.dependencies import is_pandas_index
from sklearn.utils.validation import check_is_fitted

from minorant.data.formula import evaluate
from minorant.data.source import Column
from minorant.data.table import Table
from minorant.estimators import margins
from minorant.estimators.margins import Group, Measure
from minorant.families.regression.family import Regression
from minorant.params.cached import cached_property
from minorant.params.trees import Array
from minorant.report import plots
from minorant.report.canvas import axes
from minorant.report.plots import MAX_POINTS, Points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("density", "ellipses", "regression", "profile", "states", "trace")
_MAX_PROFILED, _CURVE_POINTS = 30, 300


def plot(
    self: Any,
    X: Any = None,
    kind: str | None = None,
    ax: "Axes | None" = None,
    *,
    columns: Any = None,
    **rows: Any,
) -> "Axes":
    """Plot the fit, and return the matplotlib axes.

    Parameters
    ----------
    X : data to draw under the fit. A series runs along its pandas index, if that rises.
    kind : "density", "ellipses", "regression", "profile", "states" or "trace". By default, the one
        that suits the model. "regression" and "states" need `X`.
    ax : by default, the axes of a new figure.
    columns : the column or columns to show. By default, those in which the classes differ most.
    rows : `sample_weight`, and for sequences `lengths` or `groups`.
    """
    check_is_fitted(self, "params_")
    if kind is not None and kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, not {kind!r}")
    listed = columns if columns is None or np.ndim(columns) else [columns]
    labels = None if listed is None else [Column(name).label for name in listed]
    table = None if X is None else self._table(X, **rows)
    portrait = Portrait(self, table, None if table is None else time_of(X, table))
    return portrait.draw(kind or portrait.usual_kind(labels), labels, ax)


def time_of(X: Any, table: Table) -> tuple[str, Array] | None:
    """The name and values of a pandas index of dates or numbers that rises along the table."""
    if not is_pandas_index(index := getattr(X, "index", None)) or table.row_numbers is not None:
        return None
    if index.dtype.kind not in "iufM" or not index.is_monotonic_increasing:
        return None
    if index.dtype.kind == "M":
        return str(index.name or "time"), index.tz_localize(None).to_numpy()
    return str(index.name or "row"), index.to_numpy(float)


def class_word(estimator: Any) -> str:
    return "state" if "startprob" in estimator.params_ else "class"


class Portrait:
    """The plots of one fit. `along` is the name and values of a series' time, if it has one."""

    def __init__(
        self, estimator: Any, table: Table | None, along: tuple[str, Array] | None = None
    ) -> None:
        self._estimator, self._table, self._along = estimator, table, along
        self._description = description = estimator._describe()
        self._weights = description.weights
        self._classes = [f"{class_word(estimator)} {name}" for name in description.classes]

    def draw(self, kind: str, labels: Sequence[str] | None, ax: "Axes | None") -> "Axes":
        known = [column.label for column in self._estimator._columns]
        if labels and (absent := set(labels) - {*known, *(m.label for m in self._measures)}):
            raise ValueError(f"the fit has no column {min(absent)!r}. Its columns are {known}")
        draw, *contents = getattr(self, f"_{kind}")(labels)  # it may refuse: make no figure yet
        draw(ax := axes(ax), *contents)
        return ax

    def usual_kind(self, labels: Sequence[str] | None) -> str:
        if self._table is not None and self._table.is_ordered:
            return "states"
        if self._table is not None and self._regressions:
            return "regression"
        measures, shares = self._among(labels), self._shares(labels)
        if len(measures) == 1 and not shares:
            return "density"
        if sum(not m.is_discrete for m in measures) >= max(2, len({c for c, *_ in shares})):
            return "ellipses"
        return "profile" if measures or shares else "trace"

    def views(self) -> Iterator[tuple[str, list[str] | None]]:
        """The kinds and columns that together show the classes best."""
        if (usual := self.usual_kind(None)) in ("states", "regression"):
            yield usual, None
        smooth = [measure.label for measure in self._measures if not measure.is_discrete]
        for pair in islice(combinations(smooth[:3], 2), 2):
            yield "ellipses", sorted(pair, key=[m.label for m in self._in_order].index)
        for measure in self._measures[:4]:
            yield "density", [measure.label]
        if len(self._classes) > 1 and len(self._measures) > 2:
            yield "profile", [measure.label for measure in self._in_order]
        if len(shares := self._shares(None)) > 1:
            yield "profile", [column for column, *_ in shares]

    @cached_property
    def _groups(self) -> list[Group]:
        fit = self._estimator
        return margins.groups_of(fit._model.family, fit.params_, fit._columns)

    @cached_property
    def _in_order(self) -> list[Measure]:
        found = margins.measures_of(self._groups, len(self._classes))
        return sorted(found, key=lambda measure: measure.group.places[measure.cells[0]])

    @cached_property
    def _measures(self) -> list[Measure]:
        """Those in which the classes differ most come first."""
        weights = self._weights
        return sorted(self._in_order, key=lambda m: -round(weights @ m.standing(weights) ** 2, 2))

    @property
    def _regressions(self) -> list[Group]:
        return [group for group in self._groups if isinstance(group.family, Regression)]

    def _among(self, labels: Sequence[str] | None) -> list[Measure]:
        by_label = {measure.label: measure for measure in self._measures}
        return [by_label[label] for label in labels or by_label if label in by_label]

    def _shares(self, labels: Sequence[str] | None) -> list[tuple[str, str, Array]]:
        """The column, label and (K,) values of each probability. Of two levels, one says all."""
        found = []
        for column, group in groupby(self._description.lines, lambda line: line.column):
            own = [line for line in group if line.is_level or line.what == "probability"]
            for line in own[len(own) == 2 :] if labels is None or column in labels else ():
                label = f"{column} = {line.what}" if line.is_level else column
                found.append((column, label, line.values))
        return found

    def _data(self, kind: str) -> Table:
        if self._table is None:
            raise ValueError(f"a plot of {kind} needs the data: pass X")
        return self._table

    @cached_property
    def _sample(self) -> tuple[Table, Array]:
        """Few enough rows to draw one by one, and their classes."""
        table = self._data("points")
        if table.is_ordered:
            spaced = np.arange(0, table.n_rows, -(-table.n_rows // MAX_POINTS))
            return table.take(spaced), self._states_of_rows[spaced]
        rows = table.subsample(MAX_POINTS, np.random.default_rng(0))
        return rows, self._estimator.predict(rows)

    @cached_property
    def _states_of_rows(self) -> Array:
        """In the order of the table, which has each sequence's rows together."""
        table = self._data("states")
        states = self._estimator.predict(table)
        return states if table.row_numbers is None else states[table.row_numbers]

    def _points(self, i: int | None, j: int | None) -> Points | None:
        if self._table is None or i is None or j is None:
            return None
        rows, classes = self._sample
        return Points(rows.values[:, i], rows.values[:, j], classes)

    def _density(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        if not (found := self._among(labels)):
            raise ValueError("a density needs a numeric column with a distribution of its own")
        measure, histogram = found[0], None
        ends = np.quantile(measure.draws, [0.002, 0.998], axis=1, method="nearest")
        low, high = ends.min(), ends.max()
        if self._table is not None:
            are_bounds = measure.place is None  # they get no bars, but limit the view as values do
            cells = self._table.values[:, [measure.group.places[j] for j in measure.cells]].ravel()
            weights = None if are_bounds else self._table.weights
            if bars := plots.histogram_of(cells, weights, measure.is_discrete):
                first, last = bars.edges[[0, -1]]
                margin = 0.06 * (last - first)
                low, high = max(low, first - margin), min(high, last + margin)
                histogram = None if are_bounds else bars
        # Each class gets points of its own, however narrow it is.
        grids = [np.linspace(a, b, _CURVE_POINTS) for a, b in [(low, high), *ends.T]]
        x = np.concatenate(grids).clip(low, high)
        x = np.unique(np.rint(x) if measure.is_discrete else x)
        densities = self._weights[:, None] * np.exp(margins.log_densities([measure], x[None]))
        contents = measure.label, self._classes, x, densities, histogram, measure.is_discrete
        return plots.draw_density, *contents

    def _ellipses(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        pair = [measure for measure in self._among(labels) if not measure.is_discrete][:2]
        if len(pair) < 2 or len(labels or pair) != 2:
            raise ValueError("ellipses need two continuous columns")
        if labels is None:
            pair.sort(key=lambda measure: measure.group.places[measure.cells[0]])
        surfaces = [margins.surface(pair, k) for k in range(len(self._classes))]
        points = self._points(pair[0].place, pair[1].place)
        return plots.draw_ellipses, [m.label for m in pair], self._classes, surfaces, points

    def _regression(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        """The response against one predictor, with the others at their medians or modes."""
        if not self._regressions:
            raise ValueError("the model has no regression")
        self._data("a regression")
        group, (rows, classes) = self._regressions[0], self._sample
        own = rows.select(group.places)
        own = own.take(np.flatnonzero(seen := ~np.isnan(own.values).any(axis=1)))
        family: Any = group.family
        names = [column.name for column in own.columns]
        choices = [names.index(name) for name in family.named_columns]
        choices = [j for j in choices if labels is None or own.columns[j].label in labels]
        if not choices:
            raise ValueError("a plot of a regression needs one of its predictors")
        j = max(choices, key=lambda j: (not own.columns[j].levels, len(set(own.values[:, j]))))
        x = np.unique(own.values[:, j])
        usual = np.tile(np.quantile(own.values, 0.5, axis=0, method="nearest"), (len(x), 1))
        usual[:, j] = x
        curves = family.mean_responses(group.params, Table(usual, own.columns).block())[0]
        response = family.formula.partition("~")[0].replace("`", "").strip()
        y = evaluate(family.y, lambda name: own.values[:, names.index(name)])
        points = Points(own.values[:, j], y, classes[seen])
        titles = own.columns[j].label, response
        contents = x, curves[:, : len(x)], points, own.columns[j].levels
        return plots.draw_curves, titles, self._classes, *contents

    def _profile(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        measures = self._among(labels) if labels else self._in_order
        rows = {measure.label: measure.standing(self._weights) for measure in measures}
        for _, label, values in self._shares(labels):
            overall = self._weights @ values
            spread = np.sqrt(max(overall * (1 - overall), 1e-12))
            rows[label] = (values - overall) / spread if measures else values
        if not rows:
            raise ValueError("a profile needs columns with means or probabilities of their own")
        widest = set(sorted(rows, key=lambda label: -np.ptp(rows[label]))[:_MAX_PROFILED])
        shown = [label for label in rows if label in widest]
        values = np.transpose([rows[label] for label in shown])
        unit = "standard deviations from the overall mean" if measures else "probability"
        return plots.draw_profile, shown, self._classes, values, unit

    def _states(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        table, columns = self._data("states"), self._estimator._columns
        if not table.is_ordered:
            raise ValueError("only a model of sequences has states")
        known = [column.label for column in columns]
        j = known.index(next(c for c in [*(labels or self._by_interest), *known] if c in known))
        time, x = self._along or ("row", np.arange(table.n_rows))
        series = Points(x, table.values[:, j], self._states_of_rows)
        return plots.draw_states, (time, known[j]), self._classes, series, columns[j].levels

    @property
    def _by_interest(self) -> list[str]:
        return [*(m.label for m in self._measures), *(x.column for x in self._description.lines)]

    def _trace(self, labels: Sequence[str] | None) -> tuple[Any, ...]:
        if self._description.result is None:
            raise ValueError("a model that was built from parameters has no trace")
        return plots.draw_trace, self._description.result.trace
