"""`minorant fit`, as a user runs it."""

import json
import subprocess
import sys

import pytest
from support import CASES, DATA, load
from typer.testing import CliRunner

from minorant.cli.main import app


def run(file, *options, **more):
    return CliRunner().invoke(
        app, ["fit", str(DATA / file) if file != "-" else file, *options], **more
    )


def run_json(file, *options, **more):
    done = run(file, *options, "--json", **more)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_a_summary_on_standard_output():
    done = run("faithful.csv", "-k", "2")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "log-likelihood -1130.264" in done.stdout


def test_json_from_standard_input():
    found = run_json(
        "-", "-k", "2", input=load("faithful").to_csv(sep=";", decimal=",", index=False)
    )
    assert (found["n_rows"], found["n_components"], found["n_parameters"]) == (272, 2, 11)
    assert (found["loglik"], found["bic"]) == pytest.approx((-1130.264, 2322.192), abs=1e-3)
    assert found["converged"] is True
    assert found["params"]["weights"] == pytest.approx([0.644, 0.356], abs=1e-3)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("gmm_galaxies_bic", []),
        ("gmm_faithful_bic", ["-k", "2:3"]),
        ("gmm_faithful_k2_EEE", ["-k", "2", "--covariance", "tied"]),
        ("poisson_mixture_deaths_k2", ["-k", "1:3", "--family", "poisson", "--weights", "Freq"]),
        ("poisson_mixture_earthquakes_k3", ["-k3", "--columns=count", "--family=count=poisson"]),
        ("binomial_mixture_saxony_k2", ["-k2", "--family=binomial:children", "--weights=freq"]),
        ("lca_values_k2", ["-k", "2"]),
    ],
)
def test_options_reach_the_reference(case, options):
    found = run_json(CASES[case]["data"], *options)
    assert found["loglik"] == pytest.approx(CASES[case]["loglik"], abs=1e-3)
    assert found["n_parameters"] == CASES[case]["n_params"]


def test_columns_that_describe_nothing_are_named_and_set_aside(tmp_path):
    extra = {"id": range(272), "day": "2020-01-31", "remark": [f"r{i}" for i in range(272)]}
    load("faithful").assign(**extra).to_csv(tmp_path / "data.csv", index=False)
    found = run_json(tmp_path / "data.csv", "-k", "2")
    assert found["loglik"] == pytest.approx(-1130.264, abs=1e-3)
    assert found["set_aside"].keys() == extra.keys()


def test_a_degenerate_fit_is_shown_and_fails(tmp_path):
    (tmp_path / "data.csv").write_text("x\n" + "".join(f"{i / 7}\n" for i in range(50)) + "1e9\n")
    done = run(tmp_path / "data.csv", "-k", "2")
    assert done.exit_code == 1
    assert "DEGENERATE" in done.stdout
    assert "row 50" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "No such file"),
        (["faithful.csv", "-k", "two"], "-k takes a number"),
        (["faithful.csv", "-k", "300"], "too few for 300 components"),
        (["faithful.csv", "--columns", "height"], "no column 'height'"),
        (["faithful.csv", "--covariance", "round"], "'round' is unknown"),
        (["faithful.csv", "--family", "poisson"], "column 'eruptions' holds 3.6"),
        (["iris.csv", "--weights", "species"], "must hold numbers"),
    ],
)
def test_a_mistake_gets_one_line(arguments, message):
    done = run(*arguments)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_help_imports_no_heavy_library():
    code = "import sys, minorant.cli.main; print(*{'numba', 'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
