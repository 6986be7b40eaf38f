"""Seconds from a new process to its answer, with and without compiled kernels on disk."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import print_table, seconds

FAITHFUL = str(Path(__file__).parent.parent / "tests" / "data" / "faithful.csv")
DEPENDENCIES = "import chardet, narwhals, numba, pyarrow.compute, pyarrow.csv, sklearn.base, typer"
COMMAND = "-m", "minorant", "fit", FAITHFUL, "-k", "2"
FIT = f"GaussianMixture(2).fit(numpy.loadtxt({FAITHFUL!r}, delimiter=',', skiprows=1))"
PROGRAMS = {
    "import minorant": "import minorant",
    "a script that fits it": f"import numpy; from minorant import GaussianMixture; {FIT}",
    "the same with scikit-learn": f"import numpy; from sklearn.mixture import *; {FIT}",
}


def python(*arguments, repeats=3):
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), repeats)[0]


def main():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an install has its byte code
    python("-m", "compileall", "-q", Path(__file__).parent.parent / "src", repeats=1)
    imports = python("-c", DEPENDENCIES)
    with tempfile.TemporaryDirectory() as os.environ["NUMBA_CACHE_DIR"]:
        first, second = python(*COMMAND, repeats=1), python(*COMMAND)
        rows = [
            ["the first minorant fit of Old Faithful", first],
            ["the second", second],
            ["importing its dependencies, and no more", imports],
            ["the second, beyond that", second - imports],
            *([task, python("-c", program)] for task, program in PROGRAMS.items()),
        ]
    print_table("Starting up, in seconds", ["task", "time"], rows)


if __name__ == "__main__":
    main()
