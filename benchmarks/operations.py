"""Every model through every interface, beside its fastest peer, with the worst gaps listed last."""

import argparse
import secrets
import tracemalloc
import warnings
from typing import NamedTuple

import numpy as np
from cases import continuous, gaussian, sequences, tables
from timing import print_table, steady_seconds

MODELS = gaussian.MODELS | tables.MODELS | sequences.MODELS | continuous.MODELS
ROWS = {"small": (150, 1500), "large": (100_000, 200_000)}
TARGETS = {"small": 1.0, "large": 2.0}  # of the fastest peer's time over ours
MOST_GROWTH = 12.0  # of the time, with ten times the rows
HEADER = ["", "shape", "ms", "peak MB", "fastest peer", "ratio", "10× the rows"]


class Timing(NamedTuple):
    name: str
    shape: str
    milliseconds: float
    megabytes: float
    peer: str | None
    ratio: float | None
    growth: float | None = None


def peak_megabytes(function):
    """What Python, NumPy and Numba hold at once during the call, beyond its input."""
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def measure(operation):
    ours, result = steady_seconds(operation.ours, patience=20)  # it may have to compile
    ratios = {}
    for peer, function in (operation.peers or {}).items():
        theirs, their_result = steady_seconds(function)
        if operation.agree and not operation.agree(result, their_result):
            raise SystemExit(f"{operation.name}, {operation.shape}: {peer} gives another result")
        ratios[peer] = theirs / ours
    peer = min(ratios, key=ratios.get, default=None)
    megabytes = peak_megabytes(operation.ours)
    return Timing(operation.name, operation.shape, 1e3 * ours, megabytes, peer, ratios.get(peer))


def compare(model, size, options):
    """Print the timings of one model at one size, and return (margin, row) for each target."""

    def operations(scale):
        rng = np.random.default_rng([options.seed, *model.encode(), *size.encode()])
        found = MODELS[model](scale * int(rng.integers(*ROWS[size])), rng)
        return (operation for operation in found if options.operation in operation.name)

    timings, margins = {}, []
    for operation in operations(1):
        timing = timings[operation.name] = measure(operation)
        if timing.peer and not (size == "small" and operation.is_search):
            row = [model, timing.name, timing.shape, timing.peer, timing.ratio, TARGETS[size]]
            margins.append((timing.ratio / TARGETS[size], row))
    for operation in operations(10) if size == "large" and options.growth else ():
        timing = timings[operation.name]
        growth = 1e3 * steady_seconds(operation.ours)[0] / timing.milliseconds
        timings[operation.name] = timing._replace(growth=growth)
        row = [model, timing.name, timing.shape, HEADER[-1], growth, MOST_GROWTH]
        margins.append((MOST_GROWTH / growth, row))
    print_table(f"{model}, {size}", HEADER, timings.values())
    return margins


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10_000), help="of the shapes")
    parser.add_argument("--model", default="", help="only models whose name has this")
    parser.add_argument("--operation", default="", help="only operations whose name has this")
    parser.add_argument("--size", choices=ROWS)
    parser.add_argument("--growth", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    print(f"Seed {options.seed}. A ratio is the peer's time over ours.")
    warnings.simplefilter("ignore")
    margins = [
        margin
        for model in MODELS
        for size in ROWS
        if options.model in model and options.size in (None, size)
        for margin in compare(model, size, options)
    ]
    margins.sort(key=lambda margin: margin[0])
    n_missed = sum(margin < 1 for margin, _ in margins)
    print_table(
        f"{n_missed} of {len(margins)} targets are missed. The worst gaps:",
        ["", "", "shape", "against", "ratio", "target"],
        [row for _, row in margins[: n_missed + 10]],
    )


if __name__ == "__main__":
    main()
