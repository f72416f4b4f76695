import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from spanwise import transform as tft
from spanwise.core import ConfigError, DataError
from spanwise.table_io import ParquetSource

NAN, INF = float("nan"), float("inf")
approx = pytest.approx


def fit_values(function, columns, schema=None):
    """Return the results of the analyzers in `function` as one dict."""
    fitted = tft.analyze(lambda f: (function(f), {"x": f["x"]})[1], columns, schema)
    return {key: value for entry in fitted.values() for key, value in entry["values"].items()}


@pytest.mark.parametrize("x", [10**9 + np.arange(10), 1_700_000_000.5 + np.arange(10)])
def test_scalers_shift_before_casting_to_float32(fit_and_apply, x):
    def function(f):
        z = tft.scale_to_z_score(f["x"], output_dtype=tf.float32)
        variance = tf.zeros_like(z) + tft.var(f["x"], output_dtype=tf.float32)
        return {"z": z, "v": variance, "u": tft.scale_to_0_1(f["x"]), "b": tft.bucketize(f["x"], 5)}

    outputs = fit_and_apply(function, {"x": x})
    assert outputs["v"][0] == 8.25
    assert outputs["z"] == approx((np.arange(10) - 4.5) / 8.25**0.5)
    assert outputs["u"] == approx(np.arange(10) / 9)
    assert outputs["b"] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_analyzers_ignore_nan_and_infinities(fit_and_apply):
    def function(f):
        x = f["x"]
        return {
            "unit": tft.scale_to_0_1(x),
            "z": tft.scale_to_z_score(x),
            "bucket": tft.bucketize(x, 2),
            "smooth": tft.apply_buckets_with_interpolation(x, tft.quantiles(x, 3)),
            "sum": tf.zeros_like(x) + tft.sum(x),
            "gaussian": tft.scale_to_gaussian(x),
        }

    outputs = fit_and_apply(function, {"x": [0, 10, 30, NAN, 50, INF]})
    assert outputs["unit"] == approx([0, 0.2, 0.6, NAN, 1, INF], nan_ok=True)
    assert outputs["z"][0] == approx(-22.5 / np.std([0, 10, 30, 50]))
    assert outputs["bucket"] == [0, 0, 1, 1, 1, 1]
    assert outputs["smooth"] == [0, 0, 1, 0.5, 1, 1]
    assert outputs["sum"][0] == 90
    assert np.isfinite(outputs["gaussian"]).tolist() == [True, True, True, False, True, False]


def test_integer_sum_overflow_raises(fit_and_apply):
    with pytest.raises(DataError, match="does not fit in 64 bits"):
        fit_and_apply(lambda f: {"share": f["x"] / tft.sum(f["x"])}, {"x": [2**62] * 3})


def test_integer_extremes_and_sums_are_exact():
    x = [2**62 + 1, -(2**62) - 3, 2**60 + 7]
    result = fit_values(lambda f: [g(f["x"]) for g in (tft.min, tft.max, tft.sum)], {"x": x})
    assert result == {"min": min(x), "max": max(x), "sum": sum(x)}


def test_empty_data_is_rejected(fit_and_apply):
    with pytest.raises(DataError, match="no rows"):
        fit_and_apply(lambda f: {"x": tft.scale_to_0_1(f["x"])}, {"x": pa.array([], pa.float64())})


def test_analyzers_return_defaults_without_values():
    def function(f):
        x = f["x"]
        return tft.min(x), tft.mean(x), tft.quantiles(x, 3), tft.tukey_scale(x), tft.size(x)

    result = fit_values(function, {"x": pa.nulls(2)}, {"x": tf.io.VarLenFeature(tf.float32)})
    expected = {"min": "inf", "mean": 0, "boundaries": [0, 0], "scale": 1, "sum": 0}
    assert {key: result[key] for key in expected} == expected


@settings(max_examples=12)
@given(st.lists(st.lists(st.floats(-1e6, 1e6, width=32), max_size=3), min_size=1).filter(any))
def test_analyzers_of_lists_agree_with_numpy(lists):
    def function(f):
        return tft.var(f["x"]), tft.max(f["x"], False), tft.fill_missing(f["x"].values, "median")

    column = pa.array(lists, pa.list_(pa.float32()))
    result = fit_values(function, {"x": column}, {"x": tf.io.VarLenFeature(tf.float32)})
    values = [value for row in lists for value in row]
    assert result["variance"] == approx(np.var(values), rel=1e-9, abs=1e-12)
    assert result["median"] == approx(np.median(values))
    indices = range(max(map(len, lists)))
    assert result["max"] == [max(row[i] for row in lists if len(row) > i) for i in indices]


def test_quantile_sketch_is_accurate_on_sorted_input():
    z = np.sort(np.random.default_rng(0).normal(size=300_000))
    x = 7 + 3 * z * np.exp(np.where(z < 0, 0.1, 0.3) * z * z / 2)

    def function(f):
        return {"gaussian": tft.scale_to_gaussian(f["x"]), "bucket": tft.bucketize(f["x"], 10)}

    fitted = tft.analyze(function, {"x": x})
    expected = {"location": 7, "scale": 3, "h_left": 0.1, "h_right": 0.3}
    assert fitted.values()[0]["values"] == approx(expected, abs=0.02)
    outputs = fitted.apply({"x": x})
    assert np.abs(outputs["gaussian"].to_numpy() - z).max() < 0.1
    assert np.bincount(outputs["bucket"]) == approx([30_000] * 10, abs=600)


@pytest.mark.parametrize(
    ("unseen_key", "expected"), [("global", (1e6 - 11) / np.std([1, 3, 10, 30])), (-9.0, -9.0)]
)
def test_unseen_or_missing_key_follows_policy(fit_and_apply, unseen_key, expected):
    def function(f):
        return {"z": tft.scale_to_z_score_per_key(f["x"], f["key"], unseen_key=unseen_key)}

    data = {"x": [1.0, 3, 10, 30, NAN, NAN], "key": ["a", "a", "", "", None, "only nan"]}
    later = {"x": [3.0, 1e6, 1e6, 1e6], "key": ["a", "c", None, "only nan"]}
    assert fit_and_apply(function, data, apply_to=later)["z"] == approx(
        [1, expected, expected, expected]
    )


def test_unseen_key_policy_error_raises(fit_and_apply):
    def function(f):
        return {"u": tft.scale_to_0_1_per_key(f["x"], f["key"], unseen_key="error")}

    with pytest.raises(DataError, match=r"not in the fitted data.*77"):
        fit_and_apply(function, {"x": [1.0, 2.0], "key": [5, 5]}, apply_to={"x": 1.0, "key": 77})


def test_keys_and_values_may_be_missing_in_different_rows(fit_and_apply):
    def function(f):
        return {
            "u": tft.scale_to_0_1_per_key(f["x"], f["k"]),
            "b": tft.bucketize_per_key(f["x"], f["k"], 2),
        }

    outputs = fit_and_apply(
        function, {"x": [None, 0, 10, 5, 20, 40], "k": ["a", "a", "a", None, "b", "b"]}
    )
    assert outputs == {"u": [None, 0, 1, 0.125, 0, 1], "b": [None, 0, 1, -1, 0, 1]}


def test_fill_missing_strategies(fit_and_apply):
    def function(f):
        fills = {
            "zero": None,
            "constant": 7,
            "mean": "mean",
            "median": "median",
            "mode": "most_frequent",
        }
        outputs = {name: tft.fill_missing(f["x"], fill) for name, fill in fills.items()}
        return outputs | {
            "int": tft.fill_missing(f["n"], "mean"),
            "text": tft.fill_missing(f["s"], "most_frequent"),
            "word": tft.fill_missing(f["s"], b"mean"),
            "flag": tft.is_missing(f["x"]),
        }

    columns = {
        "x": [None, NAN, 1, 1, 2, 8],
        "n": [None, 1, 2, 1, 2, None],
        "s": [None, "b", "a", "b", "c", None],
    }
    outputs = fit_and_apply(function, columns)
    assert outputs.pop("flag") == [1, 1, 0, 0, 0, 0]
    assert outputs["mean"] == [3, 3, 1, 1, 2, 8]
    first = {"zero": 0, "constant": 7, "mean": 3, "median": 1.5, "mode": 1, "int": 1.5}
    assert {name: rows[0] for name, rows in outputs.items()} == first | {
        "text": b"b",
        "word": b"mean",
    }


def test_fill_missing_rejects_multivalent_rows(fit_and_apply):
    with pytest.raises(DataError, match="at_most_one_value_in_a_row"):
        fit_and_apply(lambda f: {"x": tft.fill_missing(f["x"])}, {"x": [[1, 2], []]})


def test_every_scaler_can_be_inverted_after_loading(tmp_path):
    random = np.random.default_rng(1)
    x, key = random.standard_t(3, 50) * 10 + 1000, random.choice(["a", "b"], 50)
    table = {"x": x, "key": key, "pair": pa.FixedSizeListArray.from_arrays(np.tile(x, 2), 2)}

    def function(f):
        return {
            "z": tft.fill_missing(tft.scale_to_z_score(tft.signed_log(f["x"]))),
            "range": tft.scale_by_min_max(f["x"], -3, 5),
            "gaussian": tft.scale_to_gaussian(f["x"]),
            "keyed": tft.scale_to_0_1_per_key(f["x"], f["key"]),
            "pair": tft.scale_to_z_score_per_key(f["pair"], f["key"], elementwise=True),
            "plain": f["x"] * 2,
        }

    tft.analyze(function, table).save(tmp_path)
    fitted = tft.load(tmp_path)
    outputs = fitted.apply(table).to_pydict()
    for name in ("z", "range", "gaussian", "keyed"):
        assert fitted.invert(name, outputs[name], key).numpy() == approx(x, rel=1e-6), name
    traced = tf.function(lambda y, k: fitted.invert("pair", y, k), autograph=False)
    assert traced(tf.constant(outputs["pair"]), tf.constant(key)).numpy().ravel() == approx(
        np.tile(x, 2)
    )
    with pytest.raises(ConfigError, match="`key` is needed"):
        fitted.invert("keyed", [0.5])
    with pytest.raises(ConfigError, match="is not the direct result of a scaler"):
        fitted.invert("plain", [0.5])


@given(st.lists(st.datetimes(), min_size=1))
def test_time_parts_match_datetime(times):
    epoch = datetime.datetime(1970, 1, 1)
    ticks = tf.constant(
        [(time - epoch) // datetime.timedelta(microseconds=1) for time in times], tf.int64
    )
    parts = [
        tft.time_part(ticks, p, "us") for p in ("hour", "day_of_week", "day_of_month", "month")
    ]
    assert np.transpose(parts).tolist() == [
        [t.hour, t.weekday(), t.day - 1, t.month - 1] for t in times
    ]


def test_time_unit_is_inferred_or_required(fit_and_apply):
    data = {"t": pa.array([3_600_000, 7_200_000], pa.timestamp("ms"))}

    def make_hour_fn(map_time, **unit):
        return lambda f: {
            "h": tft.time_part(map_time(f["t"]), "hour", **unit),
            "t": tft.scale_to_0_1(f["t"]),
        }

    assert fit_and_apply(make_hour_fn(lambda t: t), data)["h"] == [1, 2]
    assert fit_and_apply(make_hour_fn(lambda t: t // 1000, unit="s"), data)["h"] == [1, 2]
    assert fit_and_apply(make_hour_fn(lambda t: t + 0), {"t": [3600, 7200]})["h"] == [1, 2]
    for map_time, schema in [
        (tft.fill_missing, None),
        (lambda t: t, {"t": tf.io.FixedLenFeature([], tf.int64)}),
    ]:
        with pytest.raises(ConfigError, match="'t', which counts in 'ms'"):
            fit_and_apply(make_hour_fn(map_time), data, schema)


def test_time_unit_is_checked_in_loops_and_files(fit_and_apply, tmp_path):
    data = pa.table({"t": pa.array([3_600_000], pa.timestamp("ms"))})
    pq.write_table(data, tmp_path / "t.parquet")
    files, spec = ParquetSource(tmp_path / "t.parquet"), {"t": tf.io.FixedLenFeature([], tf.int64)}
    with pytest.raises(ConfigError, match="counts in 'ms'"):
        fit_and_apply(lambda f: {"h": tf.map_fn(lambda t: tft.time_part(t, "hour"), f["t"])}, data)
    with pytest.raises(ConfigError, match="counts in 'ms'"):
        fit_and_apply(lambda f: {"h": tft.time_part(f["t"], "hour")}, files, spec)
    later = {"t": data["t"].cast(pa.timestamp("us"))}
    result = fit_and_apply(
        lambda f: {"h": tft.time_part(f["t"], "hour", "ms")}, files, spec, apply_to=later
    )
    assert result == {"h": [1]}


def test_bucketize_float64_column_without_values(fit_and_apply):
    data = {"x": pa.array([None], pa.float64())}
    result = fit_and_apply(
        lambda f: {"x": tft.bucketize(f["x"], 3)}, data, apply_to={"x": [-1.0, None, 1.0]}
    )
    assert result == {"x": [0, None, 2]}


@pytest.mark.parametrize(
    "call",
    [lambda x: tft.scale_by_min_max(x, -1, 1), tft.mean, lambda x: tft.vocabulary(tf.as_string(x))],
)
def test_analyzer_outside_analyze_raises(call):
    for function in (call, tf.function(call, autograph=False)):
        with pytest.raises(ConfigError, match="not fitted"):
            function(tf.constant([2.0, -2.0, 2.0]))


def test_stateless_mappers_run_eagerly():
    assert tft.apply_buckets(tf.constant([0.7, 0.69]), [[0.7]]).numpy().tolist() == [1, 0]
    no_words = tf.ragged.constant([[], []], tf.string).to_sparse()
    assert tft.bag_of_words(no_words, (1, 2), " ").dense_shape.numpy().tolist() == [2, 0]
