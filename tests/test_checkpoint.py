"""A fit that is killed goes on from its checkpoint, and from no other."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from large import assert_same_fit, stored, survey
from support import ROOT, load
from user_models import DEATHS, DEATHS_START, Poisson

import minorant as mn
from minorant.engine.checkpoint import Checkpoint

FAITHFUL = load("faithful")
KILLED = """
import os, signal, sys
import minorant as mn
from user_models import DEATHS, DEATHS_START, Poisson

def kill(step):
    if step.iteration == 9:
        os.kill(os.getpid(), signal.SIGKILL)

mn.em(Poisson(), DEATHS, DEATHS_START, checkpoint=sys.argv[1], callback=kill)
"""


class Crash(BaseException):
    pass


def crash_after(n_steps, monkeypatch, fit):
    save, left = Checkpoint.save, iter(range(n_steps - 1))

    def save_and_crash(self, saved):
        save(self, saved)
        if next(left, None) is None:
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", save_and_crash)
        with pytest.raises(Crash):
            fit()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_process_resumes_at_its_last_step(tmp_path):
    path, steps = tmp_path / "fit", []
    process = subprocess.run([sys.executable, "-c", KILLED, path], cwd=ROOT / "tests")
    assert process.returncode == -signal.SIGKILL
    resumed = mn.em(Poisson(), DEATHS, DEATHS_START, checkpoint=path, callback=steps.append)
    whole = mn.em(Poisson(), DEATHS, DEATHS_START)
    assert steps[0].iteration == 10
    assert resumed.converged
    assert resumed.loglik == pytest.approx(whole.loglik, abs=1e-9)
    assert (resumed.trace.loglik[:10] == whole.trace.loglik[:10]).all()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("n_steps", [1, 12])
def test_plain_em_resumes_to_the_same_bits(n_steps, tmp_path, monkeypatch):
    options = {"n_components": 3, "n_init": 2, "accelerate": False, "tol": 0.5}
    whole = mn.GaussianMixture(**options).fit(FAITHFUL)
    model = mn.GaussianMixture(**options, checkpoint=tmp_path / "fit")
    crash_after(n_steps, monkeypatch, lambda: model.fit(FAITHFUL))
    model.fit(FAITHFUL)
    assert (model.result_.trace.loglik == whole.result_.trace.loglik).all()
    assert (model.means_ == whole.means_).all()
    assert model.result_.n_passes < whole.result_.n_passes - n_steps + 3


def test_a_search_resumes_on_the_same_rows_in_files(tmp_path, monkeypatch):
    frame, family = survey(20_000)[["x", "visits"]], {"visits": "poisson"}
    model = mn.Mixture(2, family, checkpoint=tmp_path / "fit")
    crash_after(2, monkeypatch, lambda: model.fit(frame))
    model.set_params(n_jobs=1).fit(stored(frame, "parquet", tmp_path)[0])
    assert_same_fit(model, mn.Mixture(2, family).fit(frame))


def test_a_finished_fit_is_only_read_back_and_a_cut_one_may_get_more_steps(tmp_path):
    def fit(**options):
        return mn.em(Poisson(), DEATHS, DEATHS_START, checkpoint=tmp_path / "fit", **options)

    with pytest.warns(mn.ConvergenceWarning):
        fit(max_iter=4)
    first, again = fit(), fit()
    assert again.converged
    assert (again.loglik, again.n_iter, again.n_passes) == (first.loglik, first.n_iter, 1)
    with pytest.raises(ValueError, match="more steps than max_iter=4"):
        fit(max_iter=4)


def one_cell_changed(frame):
    frame = frame.copy()
    frame.iloc[100, 0] += 0.001
    return frame


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X": one_cell_changed(FAITHFUL)}, "from other data"),
        ({}, {"X": FAITHFUL.iloc[:, :1]}, "from other data"),
        ({}, {"sample_weight": np.arange(272) % 3}, "from other data"),
        ({}, {"start": {"means": [[2, 55], [4, 80]]}}, "from another start"),
        ({"n_components": 3}, {}, "with n_components=2, not 3"),
        ({"covariance_type": "tied"}, {}, "with covariance_type='full', not 'tied'"),
        ({"tol": 0.1}, {}, "with tol=1e-06, not 0.1"),
    ],
)
def test_other_data_or_settings_are_refused(options, arguments, message, tmp_path):
    model = mn.GaussianMixture(2, n_init=1, checkpoint=(path := tmp_path / "fit")).fit(FAITHFUL)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(**{"X": FAITHFUL} | arguments)
    assert path.read_bytes() == before


def test_a_file_that_is_no_checkpoint_is_left_alone_and_never_unpickled(tmp_path):
    (tmp_path / "notes").write_text("mine")
    np.savez(tmp_path / "objects.npz", format="minorant checkpoint 1", options=np.array([{}]))
    for name in "notes", "objects.npz":
        with pytest.raises(ValueError, match="is no checkpoint"):
            mn.GaussianMixture(checkpoint=tmp_path / name).fit(FAITHFUL)
    assert (tmp_path / "notes").read_text() == "mine"
    with pytest.raises(ValueError, match="does not exist"):
        mn.GaussianMixture(checkpoint=tmp_path / "absent" / "fit").fit(FAITHFUL)
    with pytest.raises(ValueError, match="must be the path of a file"):
        mn.GaussianMixture(checkpoint=True).fit(FAITHFUL)
    with pytest.raises(ValueError, match="holds one fit"):
        mn.select(mn.GaussianMixture(checkpoint=tmp_path / "fit"), FAITHFUL)
