"""Timing and printing for the benchmarks. Machines are noisy, so only ratios from one run count."""

import math
import time
import warnings

import numpy as np


def seconds(function, repeats=4):
    """The least time of `function()`, and its result. Repeats leave out the warming up."""
    with warnings.catch_warnings(action="ignore"):
        least = math.inf
        for _ in range(repeats):
            started = time.perf_counter()
            result = function()
            least = min(least, time.perf_counter() - started)
    return least, result


def steady_seconds(function, patience=2.0, budget=0.25):
    """As `seconds`, with repeats that fill the `budget`, unless one call outlasts `patience`."""
    first, result = seconds(function, 1)
    if first > patience:
        return first, result
    second, _ = seconds(function, 1)
    if repeats := min(int(budget / second), 200):
        second = min(second, seconds(function, repeats)[0])
    return min(first, second), result


def seconds_per_iteration(fit, short=2, long=12, repeats=3):
    """The time of one iteration, and `fit(long)`; `fit(n)` runs n iterations from one start.

    Taking the difference of two fits leaves out what either does only once.
    """
    (first, _), (second, result) = (seconds(lambda n=n: fit(n), repeats) for n in (short, long))
    return (second - first) / (long - short), result


def check_agreement(ours, theirs, peer, tolerance=1e-8):
    """Times mean nothing unless both did the same work."""
    if not abs(ours - theirs) <= tolerance * abs(ours):
        raise SystemExit(f"log-likelihoods differ: minorant {ours!r}, {peer} {theirs!r}")


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def print_table(title, header, rows):
    def show(cell):
        if isinstance(cell, float):
            return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
        return "–" if cell is None else str(cell)

    cells = [header, *([*map(show, row)] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    print(f"\n{title}")
    for name, *rest in cells:
        print(name.ljust(first), *map(str.rjust, rest, widths), sep="  ", flush=True)
