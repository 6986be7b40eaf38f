"""The commands, as a user runs them."""

import csv
import io
import json
import subprocess
import sys
from datetime import date

import numpy as np
import pandas as pd
import pytest
from python_calamine import load_workbook
from support import CASES, DATA, load
from typer.testing import CliRunner

import minorant as mn
from minorant import families as fam
from minorant.cli import fitting, report, workbook
from minorant.cli.families import family_of
from minorant.cli.main import app


def command(*arguments, **more):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **more)


def table_from(*arguments, **more):
    done = command(*arguments, **more)
    assert done.exit_code == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))


def run(file, *options, **more):
    return command("fit", DATA / file if file != "-" else file, *options, **more)


def rows_of(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, **dialect))


@pytest.fixture(scope="module")
def penguins(tmp_path_factory):
    """A saved model, and its path."""
    path = tmp_path_factory.mktemp("model") / "penguins.json"
    assert run("penguins.csv", "-k3", "--save", path).exit_code == 0
    return mn.load(path), path


def run_json(file, *options, **more):
    done = run(file, *options, "--json", **more)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_a_summary_on_standard_output():
    done = run("faithful.csv", "-k", "2")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "log-likelihood -1130.264" in done.stdout
    assert "Gaussian with full covariance: eruptions, waiting" in done.stdout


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


@pytest.mark.parametrize("times", [["9:30", "14:05"], ["09:30:00", "14:05:10"], ["2:05 PM", ""]])
def test_times_of_day_are_set_aside(times):
    text = load("faithful").assign(start=np.resize(times, 272)).to_csv(index=False)
    assert run_json("-", "-k1", input=text)["set_aside"] == {"start": "holds dates or times"}


def test_a_long_file_is_judged_by_a_sample_and_fitted_whole():
    frame = pd.DataFrame({"x": np.sin(rows := np.arange(120_000)), "key": [f"k{i}" for i in rows]})
    found = run_json("-", "-k1", input=frame.to_csv(index=False))
    assert (found["n_rows"], list(found["set_aside"])) == (120_000, ["key"])
    assert found["params"]["means"][0][0] == pytest.approx(frame.x.mean())
    frame.loc[48_000, "x"] = np.inf
    assert "line 48002, column 'x'" in run("-", "-k1", input=frame.to_csv(index=False)).stderr


def test_a_degenerate_fit_is_shown_and_fails(tmp_path):
    (tmp_path / "data.csv").write_text("x\n" + "".join(f"{i / 7}\n" for i in range(50)) + "1e9\n")
    done = run(tmp_path / "data.csv", "-k", "2")
    assert done.exit_code == 1
    assert "DEGENERATE" in done.stdout
    assert "line 52" in done.stderr
    assert "line 52" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "No such file"),
        (["faithful.csv", "-k", "two"], "-k takes a number"),
        (["faithful.csv", "-k", "300"], "too few for 300 components"),
        (["faithful.csv", "--columns", "height"], "no column 'height'"),
        (["faithful.csv", "--covariance", "round"], "'round' is unknown"),
        (["faithful.csv", "--family", "poisson"], "line 2, column 'eruptions' holds 3.6"),
        (["faithful.csv", "--family", "round"], "'round' is no family"),
        (["faithful.csv", "--family", "truncated"], "truncated:BASE:LOWER:UPPER"),
        (["faithful.csv", "--family", "binomial:n"], "no column 'n'"),
        (["faithful.csv", "--formula", "waiting ~ height"], "no column 'height'"),
        (["faithful.csv", "--formula", "waiting"], "response ~ predictors"),
        (["faithful.csv", "--groups", "waiting"], "add --hmm"),
        (["faithful.csv", "--save", "absent/model.json"], "there is no folder absent"),
        (["faithful.csv", "--report", "."], "is a folder"),
        (["faithful.csv", "--assignments", "out.xls"], ".csv, .tsv, .xlsx or .parquet"),
        (["faithful.csv", "--save", "same", "--report", "./same"], "for two outputs"),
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


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("negative_binomial", fam.NegativeBinomial()),
        ("student-t:4", fam.StudentT(df=4)),
        ("gaussian:VEV", fam.Gaussian("VEV")),
        ("zero_inflated:binomial:12", fam.ZeroInflated(fam.Binomial(12))),
        ("interval:weibull:from:to", fam.Interval(fam.Weibull(), "from", "to")),
        ("truncated:poisson:1", fam.Truncated(fam.Poisson(), lower=1)),
        ("truncated:gaussian::-2.5", fam.Truncated(fam.Gaussian(), upper=-2.5)),
    ],
)
def test_a_family_takes_its_arguments_after_colons(text, family):
    assert repr(family_of([text], None, str)) == repr(family)


def test_every_family_in_the_help_can_be_named():
    listed = command("fit", "--help").stdout.split("Families:")[1].split("The exit")[0].split()
    texts = [word.replace("BASE", "poisson").replace("[:DF]", "") for word in listed]
    named = {type(family_of([text], None, str)).__name__ for text in texts}
    assert named == set(fam.__all__) - {"Family", "Custom", "Regression"}


def test_a_formula_with_covariates_is_the_librarys_fit():
    options = ["--formula", "art ~ ment", "--family", "poisson", "--covariates", "Female"]
    model = mn.Mixture(2, fam.Regression("art ~ ment", "poisson"), ["female"])
    found = run_json("biochemists.csv", "-k2", *options)
    assert found["loglik"] == pytest.approx(model.fit(load("biochemists")).loglik_, abs=1e-4)
    assert found["predictors"]["membership"] == ["Intercept", "female"]


def test_bounds_stand_alone_and_other_columns_are_named_as_unused():
    bins = load("faithful").eval("low = waiting // 5 * 5").eval("high = low + 5")
    bins["high"] = np.where(bins.low < 90, bins.high, np.inf)
    done = run("-", "-k2", "--family=interval:gaussian:low:high", input=bins.to_csv(index=False))
    model = mn.Mixture(2, fam.Interval("gaussian", "low", "high")).fit(bins[["low", "high"]])
    assert f"log-likelihood {model.loglik_:.3f}" in done.stdout
    assert "not used: eruptions, waiting" in done.stdout


def test_an_hmm_sets_the_years_aside():
    found = run_json("earthquakes.csv", "--hmm", "-k2", "--family=poisson")
    assert found["loglik"] == pytest.approx(-341.8787, abs=1e-3)
    assert list(found["set_aside"]) == ["year"]


def test_interleaved_sequences_keep_their_order_and_their_ids(tmp_path):
    frame = load("earthquakes")[["count"]].assign(site=np.resize(["b", "a"], 107))
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    outputs = ["--assignments", tmp_path / "out.csv", "--save", tmp_path / "model.json"]
    assert run(data, "--hmm", "-k2", "--family=poisson", "--groups=site", *outputs).exit_code == 0
    model = mn.HMM(2, "poisson").fit(frame, groups="site")
    for found in pd.read_csv(outputs[1]), table_from("predict", outputs[3], data):
        assert list(found.state) == list(model.predict(frame))
        np.testing.assert_allclose(found.probability_1, model.predict_proba(frame)[:, 1], atol=1e-6)


def test_a_series_that_runs_backwards_is_pointed_out():
    frame = load("earthquakes").assign(year=pd.date_range("2020", periods=107)[::-1])
    done = run("-", "--hmm", "-k1", "--family=poisson", input=frame.to_csv(index=False))
    assert "'year' is not in rising order" in done.stderr


def test_rows_are_numbered_as_in_the_file():
    text = "Title\n\nrow 1,y\n1,2\n\n3,4\n-5,6\n"
    assert "line 7, column 'row 1' holds -5" in run("-", "--family=poisson", input=text).stderr


@pytest.mark.parametrize("remark", ["plain", "two\nlines"])
def test_assignments_keep_the_rows_as_they_were(tmp_path, remark):
    rows = [
        [f"{i:04}", f"{x:.3f}".replace(".", ","), "n/a" if i == 3 else str(y), "1e3", remark]
        for i, (x, y) in enumerate(load("faithful").itertuples(index=False))
    ]
    header = ["", "eruptions", "waiting", "class", "é"]
    with (data := tmp_path / "data.csv").open("w", encoding="cp1252", newline="") as file:
        lines = [["Geyser"], [], header, *rows[:9], [], *rows[9:], ["Total", "", "", "", ""]]
        csv.writer(file, delimiter=";").writerows(lines)
    out = tmp_path / "out.csv"
    assert run(data, "-k2", "--columns=eruptions,waiting", "--assignments", out).exit_code == 0
    top, *written = rows_of(out, delimiter=";")
    assert top == [*header, "new_class", "new_probability_0", "new_probability_1"]
    assert [row[:5] for row in written] == rows
    assert [row[5] for row in written[:3]] == ["0", "1", "0"]
    assert written[0][6].startswith("0,99")


def test_a_workbook_goes_from_fit_to_assignments(tmp_path):
    frame = load("faithful").assign(day=pd.Timestamp("2024-01-31").date(), code="007")
    frame.to_excel(data := tmp_path / "data.xlsx", index=False, startrow=2, engine="xlsxwriter")
    options = ["-k2", "--columns=eruptions,waiting", "--assignments", tmp_path / "out.csv"]
    assert run_json(data, *options)["loglik"] == pytest.approx(-1130.264, abs=1e-3)
    assert rows_of(tmp_path / "out.csv")[1][:5] == ["3.6", "79", "2024-01-31", "007", "0"]
    assert "row 4, column 'eruptions'" in run(data, "--family=poisson", *options[:2]).stderr


def test_a_written_workbook_has_typed_cells_and_no_formulas(tmp_path):
    extra = {"day": "2024-01-31", "code": "007", "id": 2**60 + 1, "=text": "{=1+1}", "ok": True}
    extra["born"] = "1871-01-01"
    frame = load("faithful").assign(**extra)
    frame.loc[1, "waiting"] = np.nan
    options = ["-k2", "--columns=eruptions,waiting", "--assignments", tmp_path / "out.xlsx"]
    assert run("-", *options, input=frame.to_csv(index=False)).exit_code == 0
    sheet = load_workbook(options[-1]).get_sheet_by_index(0, load_merged_cells=False)
    top, first, second, *rest = sheet.to_python()
    assert top == [*frame, "class", "probability_0", "probability_1"]
    assert first[:7] == [3.6, 79, date(2024, 1, 31), "007", str(2**60 + 1), "{=1+1}", True]
    assert first[7:9] == ["1871-01-01", 0]
    assert (second[1], len(rest)) == ("", 270)


def test_predicting_its_own_output_repeats_no_name(tmp_path):
    rows, model = load("faithful").rename(columns={"waiting": "Wait"}), tmp_path / "model.json"
    mn.Mixture(1, fam.Regression("Wait ~ eruptions")).fit(rows).save(model)
    text = rows.assign(predicted_Wait=0).to_csv(index=False)
    names = command("predict", model, "-", input=text).stdout.splitlines()[0].split(",")
    assert names[-1] == "new_predicted_Wait"
    assert len(set(names)) == len(names)


def test_a_workbook_never_loses_rows_or_text(penguins, tmp_path, monkeypatch):
    out, text = tmp_path / "out.xlsx", load("penguins")[:2].assign(note="x" * 40_000).to_csv()
    assert (
        "'note' does not fit" in command("predict", penguins[1], "-", "-o", out, input=text).stderr
    )
    monkeypatch.setattr(workbook, "_MAX_ROWS", 99)
    assert "99 rows at most" in command("sample", penguins[1], "-o", out).stderr
    monkeypatch.delattr(fitting, "fit")
    assert "99 rows at most" in run("faithful.csv", "--assignments", out).stderr
    assert list(tmp_path.iterdir()) == []


def test_weights_do_not_scale_the_probabilities(tmp_path):
    options = ["-k2", "--family=poisson", "--weights=Freq", "--assignments", tmp_path / "out.tsv"]
    assert run("deaths.csv", *options).exit_code == 0
    found = pd.read_csv(tmp_path / "out.tsv", sep="\t")
    np.testing.assert_allclose(found.probability_0 + found.probability_1, 1)


def test_cells_that_a_spreadsheet_would_run_stay_text(tmp_path):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =x"]
    harmless = ["-1.5", "-3 mm", "-$5", "-", "a=b"]
    frame = load("faithful").assign(**{"=name": np.resize(formulas + harmless, 272)})
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    run(data, "-k1", "--columns=waiting", "--assignments", tmp_path / "out.csv")
    written = [row[2] for row in rows_of(tmp_path / "out.csv")[:11]]
    assert written == [*(f"'{cell}" for cell in ["=name", *formulas]), *harmless]


def test_escaped_names_and_labels_are_read_back(tmp_path):
    frame = load("faithful").assign(**{"=test": np.resize(["+ve", "-ve"], 272)})
    out, model = tmp_path / "out.csv", tmp_path / "model.json"
    run("-", "-k2", "--assignments", out, "--save", model, input=frame.to_csv(index=False))
    found = table_from("predict", model, out)
    assert found["'=test"][0] == "'+ve"
    np.testing.assert_allclose(found.new_probability_0, found.probability_0)


def test_an_unknown_criterion_is_refused_for_one_model_too():
    done = run("faithful.csv", "-k2", "--criterion=best")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "--criterion" in done.stderr


def test_predict_matches_columns_and_labels_however_they_are_spelled(penguins):
    model, path = penguins
    frame = load("penguins")
    changed = frame.assign(sex=frame.sex.str.upper(), note="x").rename(columns=str.title)
    found = table_from("predict", path, "-", input=changed.iloc[:, ::-1].to_csv(index=False))
    assert list(found["class"]) == list(model.predict(frame))
    np.testing.assert_allclose(found.iloc[:, -3:], model.predict_proba(frame), rtol=1e-12)


def test_predict_names_the_line_of_an_unknown_level(penguins):
    text = (DATA / "penguins.csv").read_text().replace("Torgersen", "Anvers", 1)
    done = command("predict", penguins[1], "-", input=text)
    assert (done.exit_code, done.stdout) == (2, "")
    assert "line 2, column 'island' holds 'Anvers'" in done.stderr


@pytest.mark.parametrize("suffixes", ["csv csv", "csv parquet", "parquet csv", "parquet parquet"])
def test_impute_fills_only_the_gaps(penguins, tmp_path, suffixes):
    frame = load("penguins").astype({"body_mass_g": "Int64", "sex": "category"})
    source, target = (tmp_path / f"{i}.{suffix}" for i, suffix in enumerate(suffixes.split()))
    getattr(frame, f"to_{source.suffix[1:]}")(source, index=False)
    assert command("impute", penguins[1], source, "-o", target).exit_code == 0
    found = getattr(pd, f"read_{target.suffix[1:]}")(target)
    pd.testing.assert_frame_equal(found, penguins[0].impute(load("penguins")), check_dtype=False)


def test_imputed_cells_are_written_like_their_neighbours(tmp_path):
    mn.GaussianMixture().fit(pd.DataFrame({"price": [1.0, 2.0]})).save(tmp_path / "model.json")
    text = "id;price\n007;1,00€\n008;NA\n"
    done = command("impute", tmp_path / "model.json", "-", input=text)
    assert done.stdout == text.replace("NA", "1,5€")


@pytest.mark.parametrize("spelling", ["TRUE", "True", "true"])
def test_imputed_booleans_keep_the_files_spelling(tmp_path, spelling):
    mn.Mixture().fit(pd.DataFrame({"ok": [True, True, False]})).save(tmp_path / "model.json")
    text = f"id,ok\na,{spelling}\nb,NA\n"
    done = command("impute", tmp_path / "model.json", "-", input=text)
    assert done.stdout == text.replace("NA", spelling)


def test_draws_differ_only_in_the_gaps(penguins):
    found = table_from("impute", penguins[1], DATA / "penguins.csv", "--draws=2", "--seed=1")
    first, second = (own.body_mass_g.to_numpy() for _, own in found.groupby("draw"))
    assert list(first != second) == list(load("penguins").body_mass_g.isna())


def test_sample_is_the_librarys_draw(penguins):
    rows, classes = penguins[0].sample(20, random_state=3)
    found = table_from("sample", penguins[1], "-n", 20, "--seed", 3)
    expected = rows.to_pandas().assign(**{"class": classes})
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_a_regression_needs_only_its_predictors(tmp_path):
    model = mn.Mixture(1, fam.Regression("waiting ~ eruptions")).fit(load("faithful"))
    model.save(path := tmp_path / "model.json")
    text, line = "eruptions\n2.5\n4.5\n", np.polyfit(*load("faithful").to_numpy().T, 1)
    found = table_from("predict", path, "-", input=text)
    np.testing.assert_allclose(found.predicted_waiting, np.polyval(line, [2.5, 4.5]))
    drawn = table_from("sample", path, "--given=-", "-n2", input=text)
    assert list(drawn.eruptions) == [2.5, 2.5, 4.5, 4.5]
    assert "--given" in command("sample", path).stderr


def test_a_model_of_an_array_takes_the_columns_in_order(tmp_path):
    model = mn.GaussianMixture(2, n_init=1).fit(X := load("faithful").to_numpy())
    model.save(path := tmp_path / "model.json")
    assert list(table_from("predict", path, DATA / "faithful.csv")["class"]) == [*model.predict(X)]
    assert list(table_from("sample", path)) == ["column1", "column2", "class"]


@pytest.mark.parametrize(
    ("model", "message"), [("absent.json", "No such file"), ("faithful.csv", "no saved model")]
)
def test_a_bad_model_file_gets_one_line(model, message):
    done = command("sample", DATA / model)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_an_input_is_never_overwritten(penguins, tmp_path):
    (data := tmp_path / "data.csv").write_text(text := (DATA / "penguins.csv").read_text())
    (link := tmp_path / "link.csv").symlink_to(data)
    for arguments in (
        ["fit", data, "--assignments", link],
        ["impute", penguins[1], data, "-o", data],
        ["sample", penguins[1], "-o", penguins[1]],
    ):
        assert "never overwritten" in command(*arguments).stderr
    assert data.read_text() == text


@pytest.mark.parametrize(("fault", "code"), [(KeyboardInterrupt, 130), (OSError("disk full"), 2)])
def test_a_failed_run_leaves_the_files_as_they_were(tmp_path, monkeypatch, fault, code):
    def fail(*arguments):
        raise fault

    monkeypatch.setattr(report, "report", fail)
    (old := tmp_path / "out.csv").write_text("old")
    outputs = ["--assignments", old, "--save", tmp_path / "m.json", "--report", tmp_path / "r.html"]
    assert run("faithful.csv", "-k1", *outputs).exit_code == code
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")


def test_outputs_are_checked_before_the_fit(monkeypatch):
    monkeypatch.delattr(fitting, "fit")
    assert run("faithful.csv", "--report", "absent/out.html").exit_code == 2


def test_a_closed_pipe_ends_the_command_quietly(penguins):
    start = [sys.executable, "-m", "minorant"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*start, "sample", penguins[1], "-n", "20000"], **pipes) as process:
        assert process.stdout.readline().startswith(b"species,")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_factors_are_chosen_scored_and_saved(tmp_path):
    outputs = ["--scores", tmp_path / "scores.csv", "--save", tmp_path / "model.json"]
    done = command("factors", DATA / "holzinger.csv", "-k", "2:3", "--json", *outputs)
    assert "The best K, 3, is the largest" in done.stderr
    expected = CASES["factor_analysis_holzinger_k3"]["loglik"]
    assert json.loads(done.stdout)["loglik"] == pytest.approx(expected, abs=1e-3)
    factors = mn.load(tmp_path / "model.json").transform(load("holzinger"))
    np.testing.assert_allclose(pd.read_csv(tmp_path / "scores.csv").iloc[:, -3:], factors)
    predicted = table_from("predict", tmp_path / "model.json", DATA / "holzinger.csv")
    pd.testing.assert_frame_equal(predicted, pd.read_csv(tmp_path / "scores.csv"))
    assert table_from("sample", tmp_path / "model.json", "-n", 5).shape == (5, 9)


def test_states_fill_the_gaps_of_a_series(tmp_path):
    outputs = ["--scores", tmp_path / "states.csv", "--save", tmp_path / "model.json"]
    done = command("states", DATA / "nile.csv", "-k", 1, "--columns", "flow_gaps", *outputs)
    assert "state-space model with 1 state" in done.stdout
    level = pd.read_csv(tmp_path / "states.csv").state_0 * mn.load(outputs[3]).observation_.item()
    filled, gaps = (
        table_from("impute", outputs[3], DATA / "nile.csv"),
        load("nile").flow_gaps.isna(),
    )
    np.testing.assert_allclose(filled.flow_gaps[gaps], level[gaps])
    predicted = table_from("predict", outputs[3], DATA / "nile.csv")
    pd.testing.assert_frame_equal(predicted, pd.read_csv(tmp_path / "states.csv"))
