"""Files as people save them, and files that are faulty."""

import gzip
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from large import stored, survey

import minorant as mn
from minorant.data.convert import as_table
from minorant.data.large import census, frames
from minorant.data.large.opening import as_source

FRAME = survey(400)
NUMBERS = FRAME[["x", "time"]]
KINDS = ["parquet", "csv", "npy"]


def assert_holds(scan, frame):
    rows, expected = as_source(scan).weighty_rows(), as_table(frame)
    assert rows.columns == expected.columns
    np.testing.assert_array_equal(rows.values, expected.values)


@pytest.mark.parametrize(
    ("name", "saved", "options"),
    [
        ("a.csv", {"encoding": "utf-8-sig", "lineterminator": "\r\n", "na_rep": "NA"}, {}),
        ("a.TSV", {"sep": "\t", "quoting": 1}, {}),
        ("a.csv", {"sep": ";", "decimal": ","}, {"decimal": ","}),
        ("a.csv", {"encoding": "utf-16"}, {"encoding": "utf-16"}),
        ("a.csv.gz", {}, {}),
    ],
)
def test_text_in_any_usual_form_gives_the_same_rows(name, saved, options, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_TEXT_BYTES", 2000)
    frame = FRAME.assign(
        late=np.where(FRAME.index > 300, "é, à", None), count=[1] * 399 + [0.5], note="a\nb"
    )
    frame.to_csv(tmp_path / name, index=False, **saved)
    assert_holds(mn.scan(tmp_path / name, **options), frame)


def test_text_is_parsed_once_and_leaves_no_file(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    scan, _ = stored(NUMBERS, "csv", tmp_path)
    monkeypatch.delattr(frames, "open_csv")
    assert mn.GaussianMixture(2).fit(scan).converged_
    assert list(folder.iterdir()) == []


def test_columns_are_matched_by_name_and_records_of_the_writer_are_skipped(tmp_path):
    FRAME[:100].set_axis(np.arange(100) ** 2).to_parquet(tmp_path / "part.2.parquet")
    FRAME[100:][FRAME.columns[::-1]].to_parquet(tmp_path / "part.10.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_holds(mn.scan(tmp_path), FRAME)
    assert_holds(mn.scan(tmp_path / "*"), FRAME)
    assert_holds(pickle.loads(pickle.dumps(mn.scan(tmp_path, ["w", "x"]))), FRAME[["w", "x"]])


@pytest.mark.parametrize("dtype", [">f8", "float32", "uint8", "bool"])
def test_arrays_of_any_type_are_read(dtype, tmp_path):
    np.save(tmp_path / "a.npy", values := FRAME["visits"].to_numpy().astype(dtype))
    assert_holds(mn.scan(tmp_path / "a.npy"), values)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("fault", ["removed", "truncated", "rewritten"])
def test_a_file_that_changes_between_passes_is_named(kind, fault, tmp_path):
    scan, _ = stored(NUMBERS, kind, tmp_path)
    path, start = tmp_path / f"part-5.{kind}", mn.GaussianMixture(2, max_iter=0).fit(scan)

    def spoil(step):
        if fault == "removed":
            path.unlink()
        elif fault == "truncated":
            os.truncate(path, 200)
        else:
            path.write_bytes(path.read_bytes())

    with pytest.raises(ValueError, match=f"part-5.{kind}: (No such file|the file has changed)"):
        mn.em(start, scan, tol=0, callback=spoil)


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_file_is_named(kind, tmp_path):
    stored(NUMBERS, kind, tmp_path)
    path = tmp_path / f"part-5.{kind}"
    os.truncate(path, path.stat().st_size - 30)
    with pytest.raises(ValueError, match=f"part-5.{kind}: "):
        mn.scan(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_with_other_columns_is_named(kind, tmp_path):
    (other := tmp_path / "other").mkdir()
    stored(NUMBERS, kind, tmp_path)
    stored(FRAME[["x", "y", "w"]], kind, other)
    with pytest.raises(ValueError, match=rf"other.part-2.{kind} has the columns"):
        mn.scan([tmp_path / f"part-2.{kind}", other / f"part-2.{kind}"])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a\n1\n", "a\nx\n"], r"1.csv: column 'a' holds text, but numbers in .*0.csv"),
        (["a\n" + "1\n" * 2000 + "n.d.\n"], "0.csv: row 2000, column 'a' holds 'n.d.' among"),
        (["1.5,2\n3,4\n"], "0.csv: the first line must name the columns"),
        ([""], "0.csv: the first line must name the columns"),
        (["a,a\n1,2\n"], "0.csv: several columns are named 'a'"),
        (["a,b\n"], "X has no rows"),
        (["a\n" + "".join(f"u{i}\n" for i in range(900))], "column 'a' has over 500 different"),
        ([], r"\*.csv: there is no such file"),
    ],
)
def test_faulty_text_is_refused(texts, message, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "_TEXT_BYTES", 2000)
    monkeypatch.setattr(census, "_MAX_LEVELS", 500)
    for i, text in enumerate(texts):
        (tmp_path / f"{i}.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        mn.Mixture().fit(mn.scan(tmp_path / "*.csv"))


def test_other_faults_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(NUMBERS.to_csv().encode())[:-99])
    FRAME.assign(day=pd.Timestamp(0)).to_parquet(path := tmp_path / "a.parquet")
    for call, message in [
        (lambda: mn.scan(tmp_path / "objects.npy"), "must be a table of numbers"),
        (lambda: mn.scan(tmp_path / "cut.csv.gz"), "cut.csv.gz: "),
        (lambda: mn.scan(path, ["z"]), "a.parquet: there is no column 'z'"),
        (lambda: mn.scan(path, []), "no column is left"),
        (lambda: mn.Mixture().fit(mn.scan(path)), "column 'day' holds dates"),
        (lambda: as_source(mn.scan(path, weights="w"), FRAME["w"]), "give the weights once"),
        (lambda: mn.Mixture().fit(mn.scan(path, "x"), sample_weight=[1]), "there are 400 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="open files cannot be listed")
def test_chunks_of_many_small_files_hold_no_descriptors(tmp_path):
    for i in range(40):
        (tmp_path / f"{i}.csv").write_text(f"x\n{i}\n{i + 0.5}\n")
    n_open = len(list(Path("/dev/fd").iterdir()))
    chunks = list(mn.scan(tmp_path))
    assert sum(map(len, chunks)) == 80
    assert len(list(Path("/dev/fd").iterdir())) < n_open + 10
