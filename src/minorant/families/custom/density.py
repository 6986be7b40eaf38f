"""What `Custom` needs to know of a distribution, and how to learn that from one of SciPy's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minorant.params.constraints import Elementwise, Positive, Real, UnitInterval
from minorant.params.trees import Array


class Density(NamedTuple):
    """Its functions take the parameters by name, and broadcast."""

    log_prob: Callable[..., Array]
    start: Mapping[str, float]
    domains: Mapping[str, Elementwise]
    support: tuple[float, float]
    discrete: bool
    draw: Callable[..., Array] | None
    mean: Callable[..., Array] | None


def is_scipys(given: Any) -> bool:
    return hasattr(getattr(given, "dist", given), "numargs")


def from_scipy(given: Any) -> Density:
    """A frozen distribution keeps its arguments. `loc` and `scale` never move the support."""
    kind = getattr(given, "dist", given)
    discrete, shapes = hasattr(kind, "logpmf"), (kind.shapes or "").replace(",", " ").split()
    names = [*shapes, "loc", "scale"]
    held = dict(zip(names, getattr(given, "args", ()), strict=False)) | getattr(given, "kwds", {})

    def support(**values: float) -> tuple[float, float]:
        return tuple(map(float, kind.support(**held, **values)))  # type: ignore[return-value]

    start = {name: 0.75 for name in shapes if name not in held}
    domains: dict[str, Elementwise] = {}
    for name in start:
        below, above = (support(**start | {name: value}) for value in (-0.75, 1.75))
        if any(not np.isnan(ends[0]) and ends != support(**start) for ends in (below, above)):
            raise ValueError(f"the support of {kind.name} depends on {name!r}: give it a value")
        is_bounded = np.isnan([below[0], above[0]])
        domains[name] = (
            UnitInterval() if all(is_bounded) else Positive() if is_bounded[0] else Real()
        )
    low, high = support(**start)
    if np.isnan(low):
        raise ValueError(f"{kind.name} needs values for some of {list(start)}: freeze it with them")
    ends = [end - held.get("loc", 0) for end in (low, high) if np.isfinite(end)]
    if not (discrete or ends or "loc" in held):
        start["loc"], domains["loc"] = 0.0, Real()
    if not (discrete or any(ends) or "scale" in held):
        start["scale"], domains["scale"] = 1.0, Positive()
    log_prob = partial(kind.logpmf if discrete else kind.logpdf, **held)
    draw, mean = partial(_draw, kind, **held), partial(kind.mean, **held)
    return Density(log_prob, start, domains, (low, high), discrete, draw, mean)


def _draw(kind: Any, rng: np.random.Generator, **values: Array) -> Array:
    return kind.rvs(**values, random_state=rng)
