"""The command's overheads: answering --help, and reading a large CSV against pyarrow alone."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv
from timing import print_table, seconds

from minorant.cli import inputs
from minorant.cli.outcome import Voice

N_ROWS = 5_000_000


def tables(rng):
    numbers = {f"x{j}": rng.normal(size=N_ROWS).round(4) for j in range(4)}
    labels = pa.array(["north", "south", "east", "west"]).take(rng.integers(4, size=N_ROWS))
    gapped = pa.array(numbers["x0"], mask=rng.random(N_ROWS) < 0.05)
    yield "4 numbers", pa.table(numbers)
    mixed = {"x0": gapped, "count": rng.poisson(20, N_ROWS), "region": labels}
    yield "mixed, with gaps", pa.table(numbers | mixed)


def reading(name, table, folder):
    """All the work from a path to the table that a fit takes."""
    csv.write_csv(table, path := str(Path(folder, "data.csv")))
    roles = inputs.Roles(None, [], None, None, None, None, is_series=False)
    ours, shape = seconds(lambda: inputs.load(path, roles, {}, Voice()).table.values.shape)
    theirs, expected = seconds(lambda: csv.read_csv(path).shape)
    if shape != expected:
        raise SystemExit(f"the shapes differ: minorant {shape}, pyarrow {expected}")
    return [f"read {N_ROWS:,} rows: {name}", ours, "pyarrow", theirs, ours / theirs]


def main():
    def run(*arguments):
        return seconds(lambda: subprocess.check_output(arguments), repeats=5)[0]

    ours, bare = (
        run(Path(sys.executable).with_name("minorant"), "--help"),
        run(sys.executable, "-c", ""),
    )
    rows = [["minorant --help", ours, "bare Python", bare, ours / bare]]
    with tempfile.TemporaryDirectory() as folder:
        rows += [reading(*each, folder) for each in tables(np.random.default_rng(0))]
    print_table("The command, in seconds", ["task", "minorant", "peer", "its time", "ratio"], rows)


if __name__ == "__main__":
    main()
