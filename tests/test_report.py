"""The HTML report, and the summary in notebooks."""

import base64
import json
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from support import load
from typer.testing import CliRunner

import minorant as mn
from minorant.cli import report
from minorant.cli.main import app
from minorant.report.profiles import numbers

MARKUP = '<script>document.title="ran"</script> $x^$ {{ 1 }} &amp;'


def page_of(folder, frame, *options, code=0):
    frame.to_csv(data := folder / "data.csv", index=False)
    arguments = ["fit", str(data), *options, "--report", str(path := folder / "report.html")]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    return path.read_text("utf-8")


def text_of(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


def pictures_in(html):
    """The text of each, which must be sound XML."""
    sources = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', html)
    return [" ".join(ElementTree.fromstring(base64.b64decode(s)).itertext()) for s in sources]


def with_markup():
    frame = load("penguins")[["island", "body_mass_g"]].replace({"Dream": MARKUP})
    return frame.set_axis([f"a {MARKUP}", f"b\x07 {MARKUP}"], axis=1)


def test_the_page_has_every_part_and_needs_no_other_file(tmp_path):
    html = page_of(tmp_path, load("faithful").assign(id=range(272)), "-k1:2", "--covariance=full")
    text = text_of(html)
    for part in (
        "2 classes in data.csv",
        "35.6% of rows",
        "low waiting mean 54.5",
        "2 models by BIC",
        "Converged",
    ):
        assert part in text
    assert "Column 'id' rises by 1 in each row" in text
    assert "mean 79.97 ± 0.46 54.48 ± 0.59" in text
    assert len(pictures_in(html)) == len(re.findall(r"\b(?:src|href)=|url\(|@import", html)) == 4


def test_errors_of_the_lines_are_the_textbook_ones():
    frame = load("penguins")[["bill_length_mm", "body_mass_g", "sex"]].dropna()
    model, n = mn.Mixture(1).fit(frame), len(frame)
    sds, r = frame.iloc[:, :2].std(ddof=0), frame.iloc[:, :2].corr().iloc[0, 1]
    p = (frame.sex == "male").mean()
    expected = [0, *np.outer(sds, [1, 0.5**0.5]).flat, *[(p * (1 - p)) ** 0.5] * 2, 1 - r**2]
    errors = report.line_errors(model, model.infer(frame))[:, 0]
    np.testing.assert_allclose(errors * n**0.5, expected, rtol=1e-4, atol=1e-6)


def test_an_hmm_runs_along_its_years_and_a_boundary_has_no_error(tmp_path):
    html = page_of(tmp_path, load("earthquakes"), "--hmm", "-k2", "--family=poisson")
    assert "start probability 1.000 0.000 moves to 0 0.928 ± 0.038" in text_of(html)
    assert {"year", "1940"} <= set(pictures_in(html)[0].split())


def test_dates_come_before_row_numbers_as_the_time_of_a_series(tmp_path):
    frame = load("earthquakes").assign(year=pd.date_range("1900", periods=107, freq="YS"))
    html = page_of(tmp_path, frame.reset_index(), "--hmm", "-k1", "--columns=count")
    assert {"year", "1940"} <= set(pictures_in(html)[0].split())


def test_the_trace_is_shown_only_if_it_climbs(tmp_path, monkeypatch):
    assert "The last run" not in page_of(tmp_path, load("galaxies"), "-k1")
    monkeypatch.setattr(report, "LEAST_CLIMB", 0)
    assert "The last run" in page_of(tmp_path, load("galaxies"), "-k1")


@pytest.mark.parametrize("family", ["gaussian", mn.families.StudentT(df=5)])
def test_classes_are_told_apart_by_where_they_lie_and_else_by_their_spread(family):
    covariances = [np.diag([1, 1]), np.diag([9, 1e-6])]
    params = {"weights": [0.5, 0.5], "means": [[0, 0], [0, 5]], "covariances": covariances}
    summary = mn.Mixture.from_params(params, family=family, columns=["a", "b"]).summary()
    assert "0: low b, steady a\n  1: high b, variable a" in summary


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        ([-0.784684, 0.008318], ["-0.7847", "0.0083"]),
        ([1500.26, 0.0421], ["1,500.260", "0.042"]),
        ([0.83755, 3.1e-12, 0], ["0.8376", "3.1e-12", "0.0000"]),
        ([1e6 + 0.1, 1e6 + 0.3], ["1,000,000.10", "1,000,000.30"]),
    ],
)
def test_a_line_has_as_many_decimals_as_its_values_need(values, texts):
    assert numbers(np.array(values)) == texts


def test_a_selection_says_why_a_model_failed():
    chosen = mn.select(mn.FactorAnalysis(), load("holzinger").iloc[:, :5], n_components=[1, 4])
    assert chosen.summary().endswith(f"K = 4 failed: {chosen.table.reason[1]}")


def test_errors_that_would_take_long_are_skipped_with_a_note(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_MAX_WORK", 100)
    text = text_of(page_of(tmp_path, load("galaxies"), "-k1"))
    assert "no standard errors: they would take long" in text
    assert "±" not in text


def test_a_plot_that_cannot_be_drawn_is_skipped_with_a_note(tmp_path):
    text = text_of(page_of(tmp_path, load("faithful"), "-k1", "--formula=waiting ~ 1"))
    assert "leaves out a plot" in text
    assert "Intercept 70.90 ± 0.82" in text


def test_a_degenerate_fit_says_so_first(tmp_path):
    frame = load("galaxies")
    frame.loc[82] = 1e9
    text = text_of(page_of(tmp_path, frame, "-k2", code=1))
    assert text.index("Do not rely on this fit") < text.index("line 84") < text.index("The classes")


def test_users_text_stays_text(tmp_path):
    html = page_of(tmp_path, with_markup(), "-k2")
    assert "<script" not in html
    assert rf"b\x07 {MARKUP}" in text_of(html)
    assert r"b\x07 <script>" in pictures_in(html)[0]


def test_a_summary_is_a_table_in_notebooks():
    summary = mn.Mixture(1).fit(with_markup()).summary()
    assert "<script" not in summary._repr_html_()
    assert f"{MARKUP} 0.360 Biscoe 0.488" in text_of(summary._repr_html_())
    assert "uniqueness" in mn.FactorAnalysis().fit(load("bfi").iloc[:, :5]).summary()._repr_html_()


PROBE = """<!DOCTYPE html><body><script>
const frame = Object.assign(document.createElement("iframe"), {src: "report.html", width: %d});
frame.onload = () => {
  const page = frame.contentDocument, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    title: page.title,
    scripts: page.scripts.length,
    drawn: [...page.images].map(image => image.naturalWidth > 0),
    overflow: root.scrollWidth - root.clientWidth,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
  });
};
document.body.append(frame);
</script>"""


@pytest.mark.browser
@pytest.mark.parametrize("width", [380, 1200])
@pytest.mark.parametrize("name", ["faithful", "penguins", "earthquakes", "markup"])
def test_a_browser_shows_the_page(tmp_path, name, width):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    assert browser, "install Chromium"
    frame = with_markup() if name == "markup" else load(name)
    options = ["--hmm", "--family=poisson"] if name == "earthquakes" else []
    html = page_of(tmp_path, frame, "-k2:3", "--covariance=full", *options)
    (probe := tmp_path / "probe.html").write_text(PROBE % width)
    # Chromium's sandbox does not start as root, which containers often are.
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([browser, *flags, probe.as_uri()], capture_output=True, timeout=120)
    found = json.loads(text_of(shown.stdout.decode()))
    assert found.pop("title").endswith("in data.csv")
    assert found.pop("drawn") == [True] * len(pictures_in(html))
    assert found == {"scripts": 0, "overflow": 0, "fetched": []}
