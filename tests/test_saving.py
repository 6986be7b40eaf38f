"""Saved models: exact, safe to load, and readable by every later release."""

import inspect
import json
import warnings

import numpy as np
import pandas as pd
import pytest
from support import DATA, load
from test_families import FAMILIES

import minorant as mn
from minorant import families as fam
from minorant.estimators import saving
from minorant.estimators.saved_types import RECORDS

FIXTURES = DATA / "saved"
pytestmark = pytest.mark.filterwarnings("ignore::minorant.MinorantWarning")


def with_collinear_column():
    return load("faithful").assign(total=lambda frame: frame.sum(axis=1), unit=1)


def survey():
    return load("cheating").assign(GPA=lambda frame: frame.GPA.map("level {}".format))


MODELS = {
    "gaussian": (mn.GaussianMixture(2, "VEV", prior=True), with_collinear_column),
    "mixed": (mn.Mixture(3, {("body_mass_g",): "log_normal"}), lambda: load("penguins")),
    "covariates": (mn.Mixture(2, covariates=["GPA"]), survey),
    "regression": (
        mn.Mixture(2, fam.Regression("patents ~ scale(log_rd)", "poisson")),
        lambda: load("patent"),
    ),
    "interval": (mn.Mixture(1, fam.Interval("gaussian")), lambda: load("pearson_crabs")),
    "hmm": (mn.HMM(2, "poisson"), lambda: load("earthquakes")[["count"]]),
    "switching": (
        mn.HMM(2, fam.Regression("waiting ~ duration"), covariates=["long"]),
        lambda: load("geyser"),
    ),
    "factor": (mn.FactorAnalysis(3, rotation="varimax"), lambda: load("holzinger")),
    "state_space": (mn.StateSpace(), lambda: load("nile")[["flow_gaps"]]),
}


def fitted(name):
    estimator, data = MODELS[name]
    return estimator.set_params(n_init=1).fit(data()), data()


def assert_same(loaded, model, X):
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys() - {"_chance_gain"}  # only `fit` reads it
    assert loaded.summary() == model.summary()
    np.testing.assert_equal(loaded.params_, model.params_)
    for method in {"score_samples", "predict", "predict_proba", "transform"} & set(dir(model)):
        np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(model, method)(X))


@pytest.mark.parametrize("name", MODELS)
def test_every_estimator_comes_back_the_same(name, tmp_path):
    model, X = fitted(name)
    model.save(tmp_path / "model.json")
    loaded = mn.load(tmp_path / "model.json")
    assert_same(loaded, model, X)
    np.testing.assert_array_equal(loaded.result_.trace.loglik, model.result_.trace.loglik)
    pd.testing.assert_frame_equal(loaded.impute(X), model.impute(X), check_exact=True)
    assert loaded.fit(X).loglik_ == model.loglik_


def fitted_family(name):
    case = FAMILIES[name]
    X = pd.DataFrame(case.rows(100, missing=0.1), columns=case.columns)
    return mn.Mixture(2, case.family, max_iter=2).fit(X, start=case.params), X


def functions_of(name):
    own = [getattr(FAMILIES[name].family, field, None) for field in ("log_prob", "draw", "mean")]
    return list(filter(None, own))


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_comes_back_the_same(name, tmp_path):
    model, X = fitted_family(name)
    model.save(tmp_path / "model.json")
    assert_same(mn.load(tmp_path / "model.json", functions_of(name)), model, X)


def test_the_format_lists_every_family_and_every_field_that_outlives_a_fit():
    """A new one needs its entry in `saved_types.RECORDS`."""
    assert set(fam.__all__) - RECORDS.keys() == {"Family"}
    unlisted = {
        f"{name}.{field}"
        for name, (kind, fields) in RECORDS.items()
        for field in inspect.signature(kind).parameters.keys() ^ fields.values()
    }
    continuous = "FactorModel.expanded", "StateSpaceModel.expanded", "StateSpaceModel.held_entries"
    assert unlisted <= {"Result.stats", *continuous}


def test_families_of_format_1_still_give_their_scores(tmp_path):
    for line in (FIXTURES / "1" / "families.jsonl").read_text().splitlines():
        name, rows, scores, saved = json.loads(line)
        (tmp_path / "model.json").write_text(json.dumps(saved))
        model = mn.load(tmp_path / "model.json", functions_of(name))
        X = pd.DataFrame(rows, columns=FAMILIES[name].columns)
        np.testing.assert_allclose(model.score_samples(X), scores, 1e-10, 1e-12, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_files_of_format_1_still_open(name):
    model, X = mn.load(FIXTURES / "1" / f"{name}.json"), MODELS[name][1]()
    assert model.score(X) * len(X) == pytest.approx(model.loglik_, rel=1e-10)
    assert f"{model.loglik_:.3f}" in model.summary()
    assert len(model.impute(X)) == len(X)


def test_names_levels_and_fixed_entries_are_kept(tmp_path):
    X = pd.DataFrame({"$array": ["é", "=1+1", None] * 9, (1, 2): np.arange(27) / 7, 5: True})
    model = mn.Mixture(2, fixed=["weights"], n_init=1, random_state=np.random.default_rng(0))
    model.fit(X, start={"weights": [0.25, 0.75]}).save(tmp_path / "model.json")
    loaded = mn.load(tmp_path / "model.json")
    assert (loaded.columns_, loaded.levels_) == (model.columns_, model.levels_)
    assert loaded.bind(X)[0].held_entries["weights"].all()


def test_a_function_is_passed_in_again(tmp_path):
    def laplace(x, centre):
        return -np.logaddexp(x - centre, centre - x) - np.log(np.pi / 2)

    X = load("galaxies")
    model = mn.Mixture(1, fam.Custom(laplace, {"centre": 20.0})).fit(X)
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="function 'laplace' is not saved"):
        mn.load(tmp_path / "model.json")
    assert_same(mn.load(tmp_path / "model.json", laplace), model, X)


def resigned(change):
    """An edit of the content that also mends the checksum."""

    def edit(text):
        content = json.loads(text)
        header = {key: content.pop(key) for key in ("format", "version", "written_by", "sha256")}
        change(content)
        return json.dumps(header | {"sha256": saving._digest(content)} | content)

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged, or is no saved model"),
        (lambda text: "[" * 100_000, "damaged, or is no saved model"),
        (lambda text: "{}", "no model that minorant saved"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "format 2, from a newer"),
        (lambda text: text.replace('"cells": [0.', '"cells": [1.', 1), "checksum"),
        (resigned(lambda c: c["params"]["means"].update(shape=[8, 1])), "must have shape"),
        (resigned(lambda c: c["params"].pop("means")), "lack means"),
        (resigned(lambda c: c["state"].update(x={"$record": "Popen"})), "no part of a model"),
        (resigned(lambda c: c["state"].update(predict=1)), "no part of a model"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(edit, message, tmp_path):
    (tmp_path / "bad.json").write_text(edit((FIXTURES / "1" / "gaussian.json").read_text()))
    with pytest.raises(ValueError, match=message):
        mn.load(tmp_path / "bad.json")


def test_a_formula_in_a_file_is_never_run(tmp_path):
    attack = f"patents ~ open({str(tmp_path / 'touched')!r}, 'w')"
    text = (FIXTURES / "1" / "regression.json").read_text()
    text = text.replace("patents ~ scale(log_rd)", json.dumps(attack)[1:-1])
    (tmp_path / "model.json").write_text(resigned(lambda content: None)(text))
    with pytest.raises(ValueError, match="formula"):
        mn.load(tmp_path / "model.json").fit(load("patent"))
    assert not (tmp_path / "touched").exists()


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2 << 30)
    with pytest.raises(ValueError, match="too large"):
        mn.load(tmp_path / "huge.json")


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "model.json").write_text("old")
    model = mn.GaussianMixture().fit(load("faithful")).set_params(means_init=object())
    with pytest.raises(ValueError, match="cannot be saved"):
        model.save(tmp_path / "model.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


if __name__ == "__main__":  # writes the fixtures of a new format; never replace a released one
    warnings.simplefilter("ignore")
    (folder := FIXTURES / str(saving.VERSION)).mkdir(parents=True)
    for name in MODELS:
        fitted(name)[0].save(folder / f"{name}.json")
    with (folder / "families.jsonl").open("w") as lines:
        for name in FAMILIES:
            model, X = fitted_family(name)
            model.save(draft := folder / "draft.json")
            probes = X[:5].to_numpy().tolist(), model.score_samples(X[:5]).tolist()
            print(json.dumps([name, *probes, json.loads(draft.read_text())]), file=lines)
    draft.unlink()
