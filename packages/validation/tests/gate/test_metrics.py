import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from spanwise import validation


def sample_rows(tables):
    sampler = validation.RowSampler()
    states = [sampler.add(sampler.create(), table.to_batches()[0]) for table in tables]
    return sampler.result(sampler.deserialize(sampler.serialize(sampler.merge(states))))


@pytest.mark.parametrize("seed", range(5))
def test_row_sample_is_independent_of_order_and_batches(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(2000, size=3000)
    whole = sample_rows([pa.table({"x": values})])
    chunks = np.array_split(rng.permutation(values), seed + 2)
    parts = sample_rows(pa.table({"x": chunk}) for chunk in chunks)
    assert [np.asarray(field).tolist() for field in parts] == [
        np.asarray(f).tolist() for f in whole
    ]
    expected = np.mean([count > 1 for count in Counter(values.tolist()).values()])
    assert np.mean(whole.counts > 1) == pytest.approx(expected, abs=0.08)


def make_unusual_columns(seed):
    rng = np.random.default_rng(seed)
    return {
        "huge": rng.choice([-1e308, 1e308, np.inf, np.nan, 0.0], 60),
        "tiny": rng.random(60) * 1e-320,
        "unsigned": pa.array(rng.integers(2**63, 2**64, 60, np.uint64)),
        "empty": pa.nulls(60),
        "blob": [rng.bytes(8) for _ in range(60)],
        "long": ["x" * 2000 + str(n) for n in rng.integers(99, size=60)],
        "time": pa.array(rng.integers(86_400, size=60) + seed * 86_400, pa.timestamp("s")),
        "list": [[1.5] * n for n in rng.integers(4, size=60)],
        "struct": [{"a.b": int(n)} for n in rng.integers(9, size=60)],
        "flag": rng.random(60) < 0.5,
    }


def test_unusual_types_and_values_pass(make_gate):
    assert not make_gate(map(make_unusual_columns, range(5)))(make_unusual_columns(5)).fails()


def test_history_round_trips_through_strict_json(measure_span):
    history = [measure_span(make_unusual_columns(seed), str(seed))[1] for seed in range(2)]
    history.append(measure_span({"city": ["Oslo", "Lima"]})[1])
    text = json.dumps(validation.serialize_history(history), allow_nan=False)
    assert "Oslo" not in text
    for actual, expected in zip(validation.parse_history(json.loads(text)), history, strict=True):
        np.testing.assert_equal(vars(actual) | {"labels": {}}, vars(expected) | {"labels": {}})


@pytest.mark.parametrize("values", ["AAAA", "!"])
def test_damaged_history_is_rejected(measure_span, values):
    stored = validation.serialize_history([measure_span({"x": [1]})[1]])
    stored["spans"][0]["values"] = values
    with pytest.raises(ValueError, match="damaged"):
        validation.parse_history(stored)
