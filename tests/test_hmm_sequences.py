"""The ways to give several sequences, which must all mean the same."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minorant as mn
from minorant.data.sequence_input import as_sequences

LENGTHS = [1, 7, 40]
X = np.random.default_rng(0).normal(size=48) + 5 * (np.arange(48) // 5 % 2)
PARTS = np.split(X, [1, 8])
FRAME = pd.DataFrame({"id": np.repeat(["c", "a", "b"], LENGTHS), "x": X})
BY_TIME = FRAME.iloc[FRAME.groupby("id").cumcount().argsort(kind="stable")]


@pytest.fixture(scope="module")
def model():
    return mn.HMM(2).fit(X, lengths=LENGTHS)


@pytest.mark.parametrize(
    ("data", "layout"),
    [
        (PARTS, {}),
        ([part.tolist() for part in PARTS], {}),
        ([part[:, None] for part in PARTS], {}),
        ([pd.DataFrame({"x": part}) for part in PARTS], {}),
        ([pl.Series("x", part) for part in PARTS], {}),
        (X, {"groups": FRAME.id}),
        (FRAME, {"groups": "id"}),
        (pl.DataFrame(FRAME.to_dict("list")), {"groups": "id"}),
        (BY_TIME, {"groups": "id"}),
    ],
)
def test_every_layout_gives_one_fit(model, data, layout):
    assert mn.HMM(2).fit(data, **layout).loglik_ == model.loglik_


def test_results_follow_the_rows_as_they_were_given():
    model = mn.HMM(2).fit(FRAME, groups="id")
    for method in model.predict, model.predict_proba, model.filter, model.score_samples:
        assert_array_equal(method(BY_TIME), method(FRAME)[BY_TIME.index])
    gaps = FRAME.assign(x=FRAME.x.mask(FRAME.index % 6 == 2))
    filled = model.impute(gaps)
    pd.testing.assert_frame_equal(model.impute(gaps.loc[BY_TIME.index]).sort_index(), filled)
    assert_allclose(np.concatenate(model.impute(np.split(gaps.x.values, [1, 8]))), filled.x)
    assert_allclose(model.impute([[0.0], gaps.x.tolist()[8:]])[1], filled.x[8:])
    labels = (BY_TIME.x > 2.5).astype(int)
    assert_array_equal(mn.HMM(2).fit_predict(BY_TIME, groups="id", labels=labels), labels)


def test_weights_count_as_repeated_sequences():
    repeated = mn.HMM(2).fit([PARTS[1]] * 3 + [PARTS[2]])
    for weights in [0, 3, 1], np.repeat([0, 3, 1], LENGTHS):
        weighted = mn.HMM(2).fit(PARTS, sample_weight=weights)
        assert weighted.loglik_ == pytest.approx(repeated.loglik_, abs=1e-5)
        assert_allclose(weighted.transmat_, repeated.transmat_, atol=1e-4)


def test_plain_lists_of_one_length_are_rows():
    assert as_sequences([[1.0, 2.0], [3.0, 4.0]]).values.shape == (2, 2)
    assert as_sequences([np.ones(2), np.ones(2)]).lengths.tolist() == [2, 2]
    assert as_sequences(np.ones((3, 4, 2))).lengths.tolist() == [4, 4, 4]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (
            X,
            {"lengths": [1, 7, 45]},
            "add up to 53.*48 rows: sequence 2 runs out of rows at step 40",
        ),
        (X, {"lengths": [1, 7]}, "rows from 8 on belong to no sequence"),
        (X, {"lengths": [8, 0, 40]}, "sequence 1 has the length 0"),
        (X, {"lengths": [7.5, 40.5]}, "sequence 0 has the length 7.5"),
        (X, {"y": LENGTHS}, "pass lengths= by name"),
        (X, {"y": [1] * len(X)}, "pass lengths= by name"),
        (PARTS, {"lengths": LENGTHS}, "one way only"),
        ([X, X[:0]], {}, "sequence 1 is empty"),
        ([X, np.ones((3, 2))], {}, "columns differ"),
        (FRAME, {"groups": "who"}, "'who' is no column"),
        (X, {"groups": [1, 2]}, "an id for each of the 48 rows"),
        (FRAME.assign(id=FRAME.id.mask(FRAME.index == 9)), {"groups": "id"}, "no id for row 9"),
        (FRAME, {"groups": "id", "sample_weight": 1 + (FRAME.index > 3)}, "sequence 'a', step 3"),
    ],
)
def test_faulty_layouts_are_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        mn.HMM(2).fit(data, **options)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 500))
def test_blocks_and_samples_respect_the_sequences(lengths, size):
    table = as_sequences(np.arange(sum(lengths)), lengths=lengths)
    cuts = table.cuts(size)
    assert table.is_first[cuts].all()
    assert (cuts[0], cuts[-1]) == (0, table.n_rows)
    sample = table.subsample(size, np.random.default_rng(0))
    rows = sample.values[:, 0]
    assert_array_equal(sample.is_first[:-1], table.is_first[rows])
    assert (np.diff(rows) > 0).all()
