import datetime
import gc
import multiprocessing
import pickle
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import transform as tft
from spanwise.analyzer_cache import AnalyzerCache
from spanwise.core import Accumulator, ConfigError, DataError, LocalRunner, TableSource
from spanwise.table_io import ParquetSource

FLOAT = tf.io.FixedLenFeature([], tf.float32)


class RecordingSource(TableSource):
    """Records the columns that each scan reads."""

    def __init__(self, columns):
        super().__init__(pa.table(columns))
        self.scans = []

    def settle(self, partitions, metadata, columns):
        self.scans.append(sorted(columns))
        return super().settle(partitions, metadata, columns)


def test_scans_follow_dependency_depth_and_read_only_required_columns():
    source = RecordingSource({f"c{n}": [1.0, 2.0, 6.0] for n in range(40)})

    def function(f):
        outputs = {name: tft.scale_to_z_score(f[name]) for name in sorted(f)[:20]}
        tokens = {name: tf.as_string(f[name]) for name in sorted(f)[20:30]}
        outputs |= {name: tft.compute_and_apply_vocabulary(x) for name, x in tokens.items()}
        return outputs | {"deep": tft.scale_to_0_1(tf.abs(f["c0"] - tft.mean(f["c1"])))}

    fitted = tft.analyze(function, source, dict.fromkeys(source.table.column_names, FLOAT))
    assert source.scans == [sorted(source.table.column_names)[:30], ["c0"]]
    assert fitted.apply(source.table)["deep"].to_pylist() == [0.5, 0, 1]


def test_multithreaded_analyzers_match_single_thread():
    data = {"x": np.random.default_rng(0).normal(size=70_000)}

    def function(f):
        return {f"x{n}": tft.scale_to_z_score(f["x"] + n) for n in range(10)}

    single_threaded, multithreaded = (
        tft.analyze(function, data, runner=LocalRunner(n)).values() for n in (1, 4)
    )
    assert multithreaded == single_threaded
    means = [entry["values"]["mean"] for entry in multithreaded]
    assert means == pytest.approx(data["x"].mean() + np.arange(10))


def test_partitioned_graph_computes_shared_ops_once(fit_and_apply, monkeypatch):
    monkeypatch.setattr("spanwise.transform._graph.program._MAX_OPS_PER_FUNCTION", 1)

    def function(f):
        first, second = (tf.random.uniform(tf.shape(f["x"])) for _ in range(2))
        return {"a": first, "b": second, "z": tft.scale_to_0_1(f["x"]), "sum": first + second}

    outputs = fit_and_apply(function, {"x": [1.0, 3.0]})
    assert outputs["z"] == [0, 1]
    assert outputs["sum"] == pytest.approx(np.add(outputs["a"], outputs["b"]))


@pytest.fixture
def write_day(tmp_path):
    """Return a function that writes one day's file and returns the source of all days."""

    def write(day):
        random = np.random.default_rng(day)
        (tmp_path / "days").mkdir(exist_ok=True)
        table = pa.table(
            {"x": np.float32(random.normal(size=50)), "s": random.choice(list("abcd"), 50)}
        )
        pq.write_table(table, tmp_path / "days" / f"{day}.parquet")
        return ParquetSource(tmp_path / "days")

    return write


def test_cache_key_covers_the_subgraph_of_each_analyzer(write_day, tmp_path):
    spec = {"x": FLOAT, "s": tf.io.FixedLenFeature([], tf.string)}

    def fit(source, factor=2.0, top_k=None, extra=False, cached=True):
        def function(f):
            outputs = {"first": f["x"] * 5.0} if extra else {}
            x = tf.cond(tf.size(f["x"]) > 0, lambda: f["x"] * factor, lambda: f["x"])
            ids = tft.compute_and_apply_vocabulary(f["s"], top_k=top_k)
            return outputs | {"z": tft.scale_to_z_score(x), "ids": ids}

        cache = AnalyzerCache(tmp_path / "cache")
        fitted = tft.analyze(function, source, spec, cache=cache if cached else None)
        return fitted, (cache.hits, cache.misses)

    write_day(1)
    first, counts = fit(write_day(2))
    assert counts == (0, 4)
    source = write_day(3)
    extended, counts = fit(source)
    assert counts == (4, 2)
    assert extended.values() == fit(source, cached=False)[0].values() != first.values()
    edited, counts = fit(source, top_k=2, extra=True)
    assert counts == (6, 0)
    assert edited.apply(source).column_names == ["first", "z", "ids"]
    assert edited.batch_function().fingerprint != extended.batch_function().fingerprint
    assert fit(source, factor=3.0)[1] == (3, 3)


def test_added_analyzer_is_the_only_cache_miss(write_day, tmp_path):
    def fit(*analyzers):
        cache = AnalyzerCache(tmp_path / "cache")
        spec = {"x": FLOAT, "s": tf.io.FixedLenFeature([], tf.string)}
        tft.analyze(
            lambda f: {"y": f["x"] + sum(g(f) for g in analyzers)}, source, spec, cache=cache
        )
        return cache.hits, cache.misses

    source = write_day(1)
    first, second = lambda f: tft.mean(f["x"] * 2), lambda f: tft.mean(tf.strings.length(f["s"]))
    assert [fit(first), fit(first, second)] == [(0, 1), (1, 1)]


@pytest.mark.parametrize(
    "capture_type", ["variable", "table", "file", "computed path", "path in the data", "random"]
)
def test_cache_key_covers_captured_values(write_day, tmp_path, capture_type):
    def fit_mean(number):
        def table():
            initializer = tf.lookup.KeyValueTensorInitializer(list("abcd"), [float(number)] * 4)
            return tf.lookup.StaticHashTable(initializer, 0.0)

        (tmp_path / "number").write_text(str(number))
        variable = tf.Variable(float(number))
        make = {
            "variable": lambda f: f["x"] * 0 + variable,
            "table": lambda f: tft.make_and_track_object(table).lookup(f["s"]),
            "file": lambda f: (
                f["x"] * 0 + tf.strings.to_number(tf.io.read_file(str(tmp_path / "number")))
            ),
            "computed path": lambda f: (
                f["x"] * 0
                + tf.strings.to_number(tf.io.read_file(tf.strings.join([f"{tmp_path}/", "number"])))
            ),
            "path in the data": lambda f: tf.strings.to_number(
                tf.io.read_file(tf.strings.regex_replace(f["s"][0], ".+", f"{tmp_path}/number"))
            ),
            "random": lambda f: f["x"] * 0 + tf.random.uniform([], 0, 1e-9) + 1,
        }[capture_type]
        cache = AnalyzerCache(tmp_path / "cache")
        spec = {"x": FLOAT, "s": tf.io.FixedLenFeature([], tf.string)}
        fitted = tft.analyze(lambda f: {"y": f["x"] - tft.mean(make(f))}, source, spec, cache=cache)
        return fitted.values()[0]["values"]["mean"], cache.hits

    source = write_day(1)
    uncached = {"random": [(1, 0)] * 3, "path in the data": [(1, 0), (2, 0), (1, 0)]}
    assert [fit_mean(1), fit_mean(2), fit_mean(1)] == uncached.get(
        capture_type, [(1, 0), (2, 0), (1, 1)]
    )


class SubprocessRunner(LocalRunner):
    shares_memory = False

    def __init__(self, pool):
        super().__init__(1)
        self.pool = pool

    def map(self, function, tasks, label=""):
        return list(self.pool.map(function, tasks))


def test_tasks_run_in_subprocess_without_pickling_preprocessing_fn(write_day):
    write_day(1)
    source = write_day(2)

    def function(f):  # A local function, which cannot be pickled.
        ids = tft.compute_and_apply_vocabulary(f["s"], coverage_top_k=1, key_fn=lambda token: token)
        return {"z": tft.scale_to_z_score(tf.cast(ids, tf.float32) * f["x"])}

    local = tft.analyze(function, source, runner=LocalRunner(2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        remote = tft.analyze(function, source, runner=SubprocessRunner(pool))
        apply = remote.batch_function()
        mapped = source.settled().map_batches(apply, schema=apply.schema)
        assert remote.apply(source, runner=SubprocessRunner(pool)).equals(mapped.to_table())
    assert remote.values() == local.values()
    assert pickle.loads(pickle.dumps(local)).apply(source).equals(mapped.to_table())


class LongestString(Accumulator):
    def create(self):
        return b""

    def add(self, state, batch):
        return self.merge([state, *batch["text"].to_pylist()])

    def merge(self, states):
        return max(states, key=len)

    def result(self, state):
        return [state, len(state)]


def test_user_defined_accumulator(fit_and_apply):
    def function(f, shapes=([], [])):
        inputs = {"text": tf.strings.upper(f["s"])}
        longest, length = tft.accumulate(inputs, LongestString(), [tf.string, tf.int32], shapes)
        return {"joined": f["s"] + longest, "fraction": tf.strings.length(f["s"]) / length}

    assert fit_and_apply(function, {"s": ["a", "bcde"]}) == {
        "joined": [b"aBCDE", b"bcdeBCDE"],
        "fraction": [0.25, 1],
    }
    with pytest.raises(DataError, match="LongestString gave 2 results of shapes"):
        fit_and_apply(lambda f: function(f, ([], [2])), {"s": ["a"]})


class LongestPrefix(LongestString):
    def __init__(self, size):
        self.size = size

    def result(self, state):
        return [state[: self.size]]

    def fingerprint(self):
        return "longest"


def test_accumulators_with_shared_state_return_separate_results(fit_and_apply):
    def function(f):
        return {
            f"first_{size}": f["s"]
            + tft.accumulate({"text": f["s"]}, LongestPrefix(size), [tf.string], [[]])[0]
            for size in (1, 2)
        }

    assert fit_and_apply(function, {"s": ["abc"]}) == {"first_1": [b"abca"], "first_2": [b"abcab"]}


def test_apply_accepts_files_without_label(write_day):
    def function(f):
        return {"x": tft.scale_to_0_1(f["x"]), "tip": f["tip"] > 0, "s": f["s"]}

    data = {"x": np.float32([0, 1]), "tip": [0, 1], "s": ["a", "b"]}
    assert tft.analyze(function, data, label="tip").apply(write_day(1)).column_names == ["x", "s"]


def test_list_of_paths_is_rejected():
    with pytest.raises(ConfigError, match="open files as a source"):
        tft.analyze(dict, ["monday.csv", "tuesday.csv"])


def test_concurrent_and_nested_analyses_are_isolated(fit_and_apply):
    def fit_nested(number):
        def function(f):
            with tf.init_scope():
                inner = tft.analyze(lambda g: {"y": g["x"] - tft.mean(g["x"])}, {"x": [number]})
            tft.make_and_track_object(lambda: inner.trackable, "inner")
            return {"y": inner.transform_raw_features(f)["y"] + tft.max(f["x"])}

        return fit_and_apply(function, {"x": [100.0]})["y"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fit_nested, [1.0, 2.0])) == [[199], [198]]


def test_fit_releases_traced_graph():
    graphs = []

    def function(f):
        graphs.append(weakref.ref(f["x"].graph))
        return {"y": tft.scale_to_0_1(f["x"])}

    fitted = tft.analyze(function, {"x": [1, 3]})
    gc.collect()
    assert graphs[0]() is None
    assert fitted.apply({"x": 2}).to_pylist() == [{"y": 0.5}]


def test_python_control_flow_on_tensors(fit_and_apply):
    @tf.function
    def function(f):
        x = f["x"] - tft.mean(f["x"])
        if tft.max(f["x"]) > 2:
            x = x * 10
        return {"x": x}

    assert fit_and_apply(function, {"x": [1.0, 3.0]}) == {"x": [-10, 10]}


def test_assertions_run_without_adding_input_dependencies():
    def function(f):
        tf.debugging.assert_non_negative(f["label"], "a label is negative")
        tf.debugging.assert_non_negative(f["x"])
        return {"x": tft.scale_to_0_1(f["x"]), "label": f["label"] + 1}

    fitted = tft.analyze(function, {"x": [1, 2], "label": [0, 1]}, label="label")
    assert fitted.apply({"x": 2}).to_pylist() == [{"x": 1}]
    with pytest.raises(DataError, match="a label is negative"):
        fitted.apply({"x": 2, "label": -1})


def test_passthrough_columns_keep_values_and_types():
    timestamp = datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "flag": [True, None],
            "small": pa.array([1, 2], pa.int8()),
            "huge": pa.array([2**64 - 1, 0], pa.uint64()),
            "time": pa.array([timestamp, None], pa.timestamp("ms", "Europe/Paris")),
            "day": [timestamp.date(), timestamp.date()],
            "text": ["é", ""],
            "blob": [b"\xff", None],
            "nothing": [None, None],
            "list": [[1, 2], []],
            "grid": pa.array([[[1, 2]], [[3, 4]]], pa.list_(pa.list_(pa.float32(), 2), 1)),
        }
    )
    assert tft.analyze(dict, table).apply(table).equals(table)


@pytest.mark.parametrize(("fitted", "later"), [(np.int8([1]), [300]), ([None], ["text"])])
def test_passthrough_type_overflow_names_the_column(fit_and_apply, fitted, later):
    with pytest.raises(DataError, match="'x' is passed through as"):
        fit_and_apply(dict, {"x": fitted}, apply_to={"x": later})


def test_nested_and_encoded_columns(fit_and_apply):
    table = pa.table(
        {
            "user": [{"age": 1, "tags": ["a", None]}, None, {"age": 3, "tags": ["b", "c"]}],
            "map": pa.array(
                [[("k", 1)], [], [("l", 2), ("m", 3)]], pa.map_(pa.string(), pa.int64())
            ),
            "nested": [[[1], [2, 3]], None, [[]]],
            "coded": pa.array(["x", None, "x"]).dictionary_encode(),
        }
    )
    assert fit_and_apply(dict, table.slice(0)) == {
        "user/age": [1, None, 3],
        "user/tags": [["a"], [], ["b", "c"]],
        "map/key": [["k"], [], ["l", "m"]],
        "map/value": [[1], [], [2, 3]],
        "nested$ragged_values": [[1, 2, 3], [], []],
        "nested$row_lengths_1": [[1, 2], [], [0]],
        "coded": ["x", None, "x"],
    }


def test_feature_spec_and_saved_schema_give_equal_inputs(fit_and_apply):
    ragged = tf.io.RaggedFeature
    spec = {
        "pair": tf.io.FixedLenFeature([2], tf.string, ["-", b"\xff"]),
        "sparse": tf.io.SparseFeature("at", "value", tf.float32, 3),
        "ragged": ragged(
            tf.int64, "items", [ragged.RowLengths("lengths"), ragged.UniformRowLength(2)]
        ),
    }
    data = {
        "pair": [None, ["a", "b"]],
        "at": [[2, 0], []],
        "value": [[5.0, 6.0], None],
        "items": [[1, 2, 3, 4], []],
        "lengths": [[2, 0], []],
    }

    def function(f):
        return {
            "pair": f["pair"],
            "dense": tf.sparse.to_dense(f["sparse"]),
            "sums": tf.reduce_sum(f["ragged"], [2, 3]),
        }

    fitted = tft.analyze(function, data, spec)
    expected = {
        "pair": [[b"-", b"\xff"], [b"a", b"b"]],
        "dense": [[6, 0, 5], [0, 0, 0]],
        "sums": [[10, 0], []],
    }
    assert fitted.apply(data).to_pydict() == expected
    data["pair"][0] = [b"-", b"\xff"]
    assert fit_and_apply(function, data, fitted.raw_schema) == expected
    for change, message in [
        ({"at": [[3, 0], []]}, "index 3, but its size is 3"),
        ({"at": [[1], []]}, "differs in length"),
        ({"lengths": [[1], [1]]}, "do not add up"),
        ({"pair": [["a"], None]}, r"holds 1 values, but its shape \[2\]"),
    ]:
        with pytest.raises(DataError, match=message):
            fitted.apply(data | change)


def test_tfx_taxi_example(real_data_directory):
    """Uses the schema, raw examples and preprocessing of TFX's taxi example."""
    from spanwise.tfrecord_io import TFRecordSource, read_table

    directory = real_data_directory / "taxi" / "tfx"
    schema = text_format.Parse((directory / "schema.pbtxt").read_text(), schema_pb2.Schema())
    path = sorted((directory / "examples").iterdir())[-1]

    def fill_dense(x):
        if isinstance(x, tf.SparseTensor):
            x = tf.sparse.to_dense(tf.SparseTensor(x.indices, x.values, [x.dense_shape[0], 1]))
        return tf.squeeze(x, axis=1)

    def function(f):
        fare = fill_dense(f["fare"])
        return {
            "fare": tft.scale_to_z_score(fare),
            "company": tft.compute_and_apply_vocabulary(
                fill_dense(f["company"]), top_k=1000, num_oov_buckets=10
            ),
            "big_tip": tf.cast(fill_dense(f["tips"]) > fare * tf.constant(0.2), tf.int64),
        }

    outputs = tft.analyze(function, TFRecordSource(path), schema).apply(TFRecordSource(path))
    raw = read_table(path)
    fares = raw["fare"].fill_null(0).to_numpy().astype(float)
    assert outputs["fare"].to_numpy() == pytest.approx(
        (fares - fares.mean()) / fares.std(), abs=1e-5
    )
    companies = raw["company"].drop_null().value_counts()
    counts = sorted(companies.field("counts").to_pylist(), reverse=True)
    assert np.bincount(outputs["company"])[: len(counts)].tolist() == counts
    # As in tf.Transform, the "" that fills a missing company is out of vocabulary.
    oov_id = len(counts) + int(tf.strings.to_hash_bucket_fast("", 10))
    assert outputs["company"].filter(raw["company"].is_null()).unique().to_pylist() == [oov_id]


def test_apply_accepts_frames_rows_and_any_time_unit():
    times = pa.array([0, 3600], pa.timestamp("s"))
    fitted = tft.analyze(
        lambda f: {"t": tft.scale_to_0_1(f["t"]), "x": tft.fill_missing(f["x"], -1), "y": f["y"]},
        {"t": times, "x": [1, None], "y": [0, 1]},
    )
    half = "1970-01-01 00:30:00"
    frame = pd.DataFrame({"t": pd.to_datetime([half]), "x": [np.nan], "unused": ["?"]})
    for data in (frame, {"t": half}, [{"t": half, "x": None}], {"t": [1800], "x": [None]}):
        assert fitted.apply(data).to_pylist() == [{"t": 0.5, "x": -1}]
    assert fitted.apply({"t": times[:0], "x": [], "y": []}).num_rows == 0
    for data, message in [
        ({"t": [0]}, "no column 'x'"),
        ({"t": [0], "X": [1]}, "did you mean 'x'"),
        ({"t": None}, "'t' is missing in a row"),
        ({"t": 0, "x": 1.9}, "'x' holds double, not int64"),
        ({"t": 0, "x": "1"}, "'x' holds string, not int64"),
    ]:
        with pytest.raises(DataError, match=message):
            fitted.apply(data)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda f: {"y": f["fair"]}, ConfigError, "asks for 'fair', but the features are"),
        (lambda f: f["x"], ConfigError, "must return a dict"),
        (lambda f: {"y": f["x"] * tf.Variable(1.0, dtype=f["x"].dtype)}, ConfigError, "make_and"),
        (lambda f: {"y": tf.cast(f["x"], tf.bfloat16)}, ConfigError, "Arrow has no bfloat16"),
        (lambda f: {"y": tf.cast(f["x"], tf.string)}, DataError, r"not supported \(in Cast\)"),
        (lambda f: {"y": 1}, ConfigError, "'y' must be a tensor"),
        (lambda f: {"y": tft.mean(f["x"])}, ConfigError, "a row for each row"),
        (lambda f: {"y": tf.sparse.to_dense(f["list"])}, ConfigError, "would vary with the batch"),
        (
            lambda f: {"y": tf.numpy_function(abs, [f["x"]], tf.float64)},
            ConfigError,
            "calls Python",
        ),
        (lambda f: {"y": tf.map_fn(tft.mean, f["x"])}, ConfigError, "inside tf.cond, a loop"),
        (lambda f: {"y": f["x"][:1]}, DataError, "1 rows for 2 rows"),
        (lambda f: {"y": tf.sparse.retain(f["list"], f["list"].values > 1)}, DataError, "gaps"),
    ],
)
def test_invalid_preprocessing_fn_is_rejected(fit_and_apply, function, error, message):
    with pytest.raises(error, match=message):
        fit_and_apply(function, {"x": [1.0, 2.0], "list": [[1, 2], []]})
