"""Classes that a user gives to rows: known labels, or a partition to start from."""

from numbers import Real
from typing import Any

import numpy as np

from minorant.data.cells import factorize, sorted_levels
from minorant.data.frames import as_frame
from minorant.data.screening import twin_levels
from minorant.data.source import Column
from minorant.params.trees import Array


def read_labels(labels: Any, n_rows: int, n_components: int) -> tuple[Array, Array]:
    """Each row's component or −1, and the class (K,) that each component stands for.

    Whole numbers from 0 to K − 1 are components. Other classes take the first components, in
    sorted order, and the rest stand for None.
    """
    codes, seen, order = _factorize(labels, n_rows, "labels must have")
    seen = [None if value == -1 else value for value in seen]
    classes = sorted_levels([value for value in seen if value is not None], order)
    if order is None and (twins := twin_levels(Column("labels", classes))):
        raise ValueError(f"{twins}: spell them alike, or give the labels a categorical type")
    if len(classes) > n_components:
        raise ValueError(
            f"labels has {len(classes)} classes, such as {list(classes[:8])}, but n_components is "
            f"{n_components}; None, NaN or -1 marks an unknown class"
        )
    if all(_is_component(value, n_components) for value in classes):
        classes = tuple(range(n_components))
    is_plain = len(classes) == n_components and all(isinstance(c, Real) for c in classes)
    padded = [*classes, *[None] * (n_components - len(classes))]
    return _recode(codes, seen, classes), np.array(padded, dtype=None if is_plain else object)


def read_partition(start: Any, n_rows: int, n_components: int) -> Array:
    """Labels of any kind as the numbers 0 to K − 1, in their sorted order."""
    demand = "start must be a dict of parameters, a fitted estimator, or"
    codes, seen, order = _factorize(start, n_rows, demand)
    classes = sorted_levels([value for value in seen if value is not None], order)
    components = _recode(codes, seen, classes)
    if components.min() < 0:
        raise ValueError(f"start has no label for row {components.argmin()}")
    if len(classes) != n_components:
        raise ValueError(f"start has {len(classes)} classes, but n_components is {n_components}")
    return components


def _factorize(labels: Any, n_rows: int, demand: str) -> tuple[Array, list[Any], list[Any] | None]:
    if (frame := as_frame(labels)) is not None and frame.shape[1] == 1:
        cells = frame.get_column(frame.columns[0])
    else:
        cells = np.asarray(labels, dtype=None if isinstance(labels, np.ndarray) else object)
    if cells.shape != (n_rows,):
        raise ValueError(
            f"{demand} one label for each of the {n_rows} rows; this has shape {cells.shape}"
        )
    return factorize(cells, "a label")


def _is_component(value: Any, n_components: int) -> bool:
    return not isinstance(value, bool) and value in range(n_components)


def _recode(codes: Array, seen: list[Any], classes: tuple[Any, ...]) -> Array:
    places = {value: k for k, value in enumerate(classes)}
    return np.array([*(places.get(value, -1) for value in seen), -1])[codes]
