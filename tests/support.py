"""Data and reference fits that several test files share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"
CASES = {case["id"]: case for case in json.loads((DATA / "reference.json").read_text())}


def load(name):
    return pd.read_csv(DATA / f"{name}.csv")


def data_of(case):
    """The columns that a reference case fits."""
    return pd.read_csv(DATA / case["data"])[case["columns"]]


def cases(kind, where=lambda case: True):
    """The reference cases of a kind, for `pytest.mark.parametrize`."""
    found = [case for case in CASES.values() if case["kind"] == kind and where(case)]
    return [pytest.param(case, id=case["id"]) for case in found]


def two_clusters():
    """600 rows of two clear clusters, their classes, and the generator that drew them."""
    rng, classes = np.random.default_rng(0), np.arange(600) % 2
    return rng.normal(size=(600, 2)) + 6 * classes[:, None], classes, rng
