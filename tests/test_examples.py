"""The scripts in examples/ run, and match independent fits."""

import runpy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import gammaln
from scipy.stats import multivariate_normal
from support import CASES, ROOT, load

import minorant as mn

SCRIPTS = sorted((ROOT / "examples").glob("*.py"))


def example(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_the_script_prints_its_estimates(script, capsys):
    with warnings.catch_warnings(action="ignore", category=mn.IdentifiabilityWarning):
        names = runpy.run_path(str(script), run_name="__main__")
    assert next(iter(names["start"])) in capsys.readouterr().out
    mn.check_model(names["model"], names["data"], names["start"])


def assert_matches(case, model, data, start, entries, constant=0.0):
    """`entries` turns a tree like the parameters into the values of the reference case."""
    fit = mn.em(model, data, start)
    errors = mn.infer(model, data, fit.params)
    first = mn.maximize_bound(model, data, start)
    assert fit.loglik + constant == pytest.approx(case["loglik"], abs=1e-8)
    assert errors.rate == pytest.approx(case["rate"], rel=0.01)
    for found, key, rtol in (
        (fit.params, "params", 1e-5),
        (first, "first_iterate", 1e-7),
        (errors.se, "se", 0.01),
    ):
        assert_allclose(entries(found), [case[key][name] for name in case["params"]], rtol=rtol)


def multinomial_constant(counts):
    return gammaln(np.sum(counts) + 1) - gammaln(np.add(counts, 1)).sum()


def test_linkage():
    e = example("linkage")
    assert_matches(CASES["custom_linkage"], e.model, e.data, e.start, lambda p: [p["theta"]])


def test_blood_groups():
    e, case = example("abo"), CASES["custom_abo"]
    constant = multinomial_constant(e.counts)
    assert_matches(case, e.model, e.data, e.start, lambda p: p["alleles"][:2], constant)


def test_peppered_moths():
    def log_joint(params, phenotypes):
        """The class is an ordered pair of alleles, of which the lower dominates."""
        shown = np.minimum.outer(range(3), range(3)).ravel()
        return np.log((phenotypes[:, None] == shown) * np.outer(params["p"], params["p"]).ravel())

    counts = load("moths")["count"]
    model = mn.JointModel(log_joint, {"p": mn.Simplex()}, sample_weight=counts)
    start, constant = {"p": np.full(3, 1 / 3)}, multinomial_constant(counts)
    assert_matches(
        CASES["custom_moths"], model, np.arange(3), start, lambda p: p["p"][:2], constant
    )


def test_rater_agreement():
    e, case = example("dawid_skene"), CASES["dawid_skene_anesthesia"]
    fit = mn.em(e.model, e.data, e.start)
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-4)
    for name, expected in case["params"].items():
        assert_allclose(fit.params[name], expected, atol=1e-4)
    assert (fit.stats.resp.argmax(axis=1) + 1).tolist() == case["labels"]


def test_the_random_intercept_maximises_the_joint_normal_density():
    e = example("random_intercept")
    answers = [row[np.isfinite(row)] for row in e.data]
    by_size = [np.array([a for a in answers if len(a) == n]) for n in {len(a) for a in answers}]

    def loss(v):
        return -sum(
            multivariate_normal.logpdf(y - v[0], cov=v[1] + v[2] * np.eye(y.shape[1])).sum()
            for y in by_size
        )

    fit = mn.em(e.model, e.data, e.start)
    direct = minimize(loss, [3, 1, 1], method="Nelder-Mead", tol=1e-7)
    assert fit.loglik == pytest.approx(-direct.fun, abs=1e-6)
    assert_allclose(list(fit.params.values()), direct.x, rtol=1e-5)
