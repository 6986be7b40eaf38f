"""The command gives the same results from a file that it takes to be too large for memory."""

import json

import numpy as np
import pandas as pd
import pytest
from large import survey
from typer.testing import CliRunner

from minorant.cli import streaming
from minorant.cli.main import app
from minorant.data.large import frames

FRAME = survey(1200).drop(columns=["visits", "time"])
FRAME.insert(0, "name", [f"n{i}" for i in range(len(FRAME))])


@pytest.fixture
def command(monkeypatch):
    for module, name in (streaming, "_HEAD_BYTES"), (frames, "_TEXT_BYTES"):
        monkeypatch.setattr(module, name, 10_000)
    monkeypatch.setattr(streaming, "_BATCH_ROWS", 200)

    def run(memory, *arguments):
        monkeypatch.setattr(streaming, "memory_size", lambda: memory)
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert ("read in chunks" in done.stderr) == (memory == 0)
        return done

    return run


def saved(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, sep=";", decimal=",", na_rep="?", index=False)
    else:
        frame.to_parquet(path)
    return path


@pytest.mark.parametrize(
    ("source", "target"), [("csv", "csv"), ("csv", "parquet"), ("parquet", "parquet")]
)
def test_fit_and_predict_stream_by_themselves(source, target, command, tmp_path):
    data, model = saved(FRAME, tmp_path / f"data.{source}"), tmp_path / "model.json"
    first, second = (tmp_path / f"{name}.{target}" for name in "ab")
    fits, tables = [], []
    for memory in np.inf, 0:
        options = ["-k", 2, "--weights", "w", "--json", "--assignments", first, "--save", model]
        fits.append(json.loads(command(memory, "fit", data, *options).stdout))
        assert command(memory, "predict", model, data, "-o", second).exit_code == 0
        for path in first, second:
            is_text = target == "csv"
            tables.append(
                pd.read_csv(path, sep=";", decimal=",") if is_text else pd.read_parquet(path)
            )
    assert fits[1]["loglik"] == pytest.approx(fits[0]["loglik"], rel=1e-10)
    assert (fits[1]["n_rows"], list(fits[1]["set_aside"])) == (1200, ["name"])
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_dtype=False, atol=1e-6)


def test_codes_in_other_columns_stay_text_in_a_typed_copy(command, tmp_path):
    ids = [str(1234567890123456789 + i) for i in range(len(FRAME))]
    data = saved(FRAME[["x"]].assign(id=ids, zip="00501"), tmp_path / "data.csv")
    copy = tmp_path / "copy.parquet"
    assert not command(0, "fit", data, "-k2", "--columns=x", "--assignments", copy).exit_code
    written = pd.read_parquet(copy)
    assert (written.id.tolist(), set(written.zip)) == (ids, {"00501"})
    np.testing.assert_array_equal(written.x, FRAME.x)


def test_sequences_stream_into_a_report(command, tmp_path):
    data = saved(FRAME[["x"]].assign(person=FRAME.index // 70), tmp_path / "data.csv")
    options = ["fit", data, "-k", 2, "--hmm", "--groups", "person", "--json"]
    whole = json.loads(command(np.inf, *options).stdout)
    streamed = json.loads(command(0, *options, "--report", tmp_path / "page.html").stdout)
    assert streamed["loglik"] == pytest.approx(whole["loglik"], abs=1e-5)
    assert "Hidden Markov" in (tmp_path / "page.html").read_text("utf-8")


def test_cells_that_need_tidying_are_refused_and_not_misread(command, tmp_path):
    frame = FRAME[["x"]].assign(price=[f"${i % 97}" for i in range(len(FRAME))])
    done = command(0, "fit", saved(frame, tmp_path / "data.csv"), "-k", 1)
    assert done.exit_code == 2
    assert "column 'price'" in done.stderr
    assert "must be plain" in done.stderr
