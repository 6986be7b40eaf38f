"""Fits give the same bits on several threads, after a fork, under joblib, and read-only."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from joblib import Parallel, delayed
from numba.core.compiler_lock import global_compiler_lock
from support import ROOT
from user_models import DEATHS, DEATHS_START, BarePoisson

import minorant as mn

# Enough rows for several blocks, so that each fit has threads of its own.
_REGIMES = np.arange(40_000) // 50 % 2
X = np.random.default_rng(0).normal(size=(len(_REGIMES), 4)) + 4 * _REGIMES[:, None]
FITS = {
    "mixture": lambda: mn.GaussianMixture(2, n_jobs=2).fit(X).result_,
    "hmm": lambda: mn.HMM(2, n_init=1, n_jobs=2).fit(X, lengths=[10_000] * 4).result_,
    "factors": lambda: mn.FactorAnalysis(1).fit(X).result_,
    "states": lambda: mn.StateSpace(n_init=1, tol=1.0).fit(X[:300]).result_,
    "select": lambda: mn.select(mn.Mixture(), X[:200], n_components=[1, 2]).best.result_,
    "own model": lambda: mn.em(BarePoisson(), DEATHS, DEATHS_START),
}
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def answer(name):
    result = FITS[name]()
    return name, result.params, result.trace.loglik, result.n_passes


def in_forked_child(function, *arguments):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.starmap_async(function, [arguments]).get(timeout=200)[0]


def all_answers():
    return list(map(answer, FITS))


@pytest.fixture(scope="module")
def alone():
    return all_answers()


def test_several_threads_at_once(alone):
    with ThreadPoolExecutor(2 * len(FITS)) as pool:
        np.testing.assert_equal(list(pool.map(answer, [*FITS, *FITS])), alone + alone)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_under_joblib(alone, backend):
    answers = Parallel(2, backend=backend)(delayed(answer)(name) for name in FITS)
    np.testing.assert_equal(answers, alone)


@forks
def test_after_a_fork_while_another_thread_fits(alone):
    is_over = threading.Event()

    def keep_fitting():
        while not is_over.is_set():
            np.testing.assert_equal(all_answers(), alone)

    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(keep_fitting)
        try:
            np.testing.assert_equal(in_forked_child(all_answers), alone)
        finally:
            is_over.set()
        beside.result()


def compiled_sum(a, b):
    return numba.njit(lambda a, b: a + b)(a, b)


@forks
def test_after_a_fork_while_another_thread_compiles(alone):
    has_begun = threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            has_begun.set()
            time.sleep(0.2)

    threading.Thread(target=compile_slowly).start()
    has_begun.wait()
    assert in_forked_child(compiled_sum, 1, 2) == 3


def test_warnings_of_other_threads_neither_vanish_nor_change_a_fit(alone):
    class Disturbed(BarePoisson):
        def e_step(self, params, data):
            pool.submit(warnings.warn, "from another thread").result()
            return super().e_step(params, data)

    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="another") as heard:
        result = mn.em(Disturbed(), DEATHS, DEATHS_START)
    assert len(heard) == result.n_passes == alone[-1][-1]


ONE_KERNEL = """
import numpy as np
from minorant.kernels.matrices import factorize
log_dets = np.empty(1)
factorize(np.full((1, 1, 1), np.e), np.zeros(1), np.empty((1, 1, 1)), log_dets)
print(round(log_dets[0], 12), len(factorize.stats.cache_hits))
"""


@pytest.mark.skipif(not hasattr(os, "getuid"), reason="there are no user ids")
def test_a_read_only_install_with_no_home_keeps_its_kernels_in_a_private_folder(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "src" / "minorant", tmp_path / "minorant", ignore=skipped)
    # Not even root can write inside a file.
    (nowhere := package / "kernels" / "__pycache__").touch()
    variables = {"PYTHONPATH": str(tmp_path), "HOME": str(nowhere), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", ONE_KERNEL]
    runs = [subprocess.check_output(command, env=variables, text=True) for _ in range(2)]
    assert runs == ["1.0 0\n", "1.0 1\n"]
    assert (tmp_path / f"minorant-{os.getuid()}").stat().st_mode & 0o077 == 0
