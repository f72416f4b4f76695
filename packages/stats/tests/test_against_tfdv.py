"""Field-by-field comparison with TFDV. docs/moving-tfdv.md lists the differences."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from google.protobuf import text_format
from google.protobuf.json_format import MessageToDict
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from spanwise import stats, tfrecord_io

CATEGORIES = """
feature { name: "trip_start_day" type: INT int_domain { is_categorical: true } }
feature { name: "payment_type" type: BYTES }
feature { name: "company" type: BYTES }
"""
SHAPES = """
feature { name: "blob" type: BYTES image_domain {} }
feature { name: "ids" type: INT natural_language_domain {
  vocabulary: "words"
  coverage { excluded_int_tokens: 0 oov_string_tokens: "unknown" }
  token_constraints { string_value: "cat" } token_constraints { int_value: 3 }
  sequence_length_constraints { excluded_int_value: 0 } } }
feature { name: "words" type: BYTES natural_language_domain {
  coverage { excluded_string_tokens: "pad" oov_string_tokens: "unknown" }
  token_constraints { string_value: "cat" } } }
sparse_feature { name: "sparse" index_feature { name: "ids" } value_feature { name: "scores" } }
weighted_feature { name: "weighted" feature { step: "words" } weight_feature { step: "scores" } }
"""
WORDS = ["pad", "unknown", "cat", "horse", "émeu"]
FILES = {
    "taxi": ("taxi/spotify_taxi.tfrecord.gz", {}),
    "adult": (
        "tables/adult_test.tfrecord.gz",
        {"weight_feature": "hours_per_week", "slices": [{"sex": None, "income": None}]},
    ),
    "categories": (
        "taxi/tfx/examples/train-00000-of-00012.tfrecord.gz",
        {"schema": CATEGORIES, "label_feature": "payment_type", "enable_lift": True}
        | {"enable_semantic_domain_stats": True, "frequency_threshold": 2, "num_top_values": 5},
    ),
    "iris": ("writers/scio_iris/train-00000-of-00003.tfrecord", {"enable_correlations": True}),
    "sequence": ("sequence/tfx_eval.tfrecord.gz", {}),
    "images": ("images/cifar10_train.tfrecord", {"enable_semantic_domain_stats": True}),
    "queries": ("text/ml4ir_queries.tfrecord", {}),
}
JOBS = [*FILES, "nested", "shapes"]


def make_shapes_table():
    rng = np.random.default_rng(0)

    def make_ragged(draw):
        return [
            None if rng.random() < 0.1 else [draw() for _ in range(rng.integers(4))]
            for _ in range(200)
        ]

    return pa.table(
        {
            "weight": [[float(rng.integers(1, 5))] for _ in range(200)],
            "ids": make_ragged(lambda: rng.integers(6)),
            "words": make_ragged(lambda: WORDS[rng.integers(5)].encode()),
            "scores": make_ragged(rng.normal),
            "blob": make_ragged(lambda: rng.bytes(rng.integers(9))),
            "deep": make_ragged(lambda: rng.integers(9, size=rng.integers(3)).tolist()),
            "structs": make_ragged(lambda: {"a": None if rng.random() < 0.2 else [rng.normal()]}),
            "prose": [[f"the quick brown fox number {i}".encode()] for i in range(200)],
            "when": [[f"2021-03-{i % 28 + 1:02}T10:15:00".encode()] for i in range(200)],
            "nothing": pa.nulls(200),
        }
    )


@pytest.fixture(scope="module")
def tfdv_results(real_data_directory, tfdv_python, tmp_path_factory):
    """Return the directory of TFDV's results, and each job's data and options."""
    directory = tmp_path_factory.mktemp("tfdv")
    (directory / "words.txt").write_text("\n".join(WORDS) + "\n", encoding="utf-8")
    jobs = {
        name: (str(real_data_directory / path), settings)
        for name, (path, settings) in FILES.items()
    }
    data = {name: tfrecord_io.TFRecordSource(path) for name, (path, _) in jobs.items()}
    data["nested"] = pq.read_table(
        real_data_directory / "nested/nested_lists.parquet", columns=["a"]
    )
    data["shapes"] = make_shapes_table()
    settings = {"schema": SHAPES, "weight_feature": "weight", "enable_semantic_domain_stats": True}
    settings["vocab_paths"] = {"words": str(directory / "words.txt")}
    for name, options in [("nested", {}), ("shapes", settings)]:
        jobs[name] = (str(directory / f"{name}.arrow"), options)
        with pa.ipc.new_file(jobs[name][0], data[name].schema) as writer:
            writer.write_table(data[name])
    (directory / "jobs.json").write_text(json.dumps(jobs))
    stats.write_statistics(stats.generate_statistics(data["taxi"]), directory / "spanwise.pb")
    script = Path(__file__).with_name("run_tfdv.py")
    run = subprocess.run([tfdv_python, script, directory], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return directory, {name: (data[name], jobs[name][1]) for name in jobs}


def get_results(tfdv_results, job):
    directory, jobs = tfdv_results
    data, settings = jobs[job]
    if "schema" in settings:
        settings = settings | {"schema": text_format.Parse(settings["schema"], schema_pb2.Schema())}
    actual = stats.generate_statistics(data, stats.StatsOptions(**settings))
    return actual, stats.load_statistics(directory / job)


def flatten_fields(message, prefix=""):
    """Yield every field with its path, except the estimates in TFDV's histograms."""
    for field, value in message.ListFields():
        name = f"{prefix}/{field.name}"
        if field.name in ("custom_stats", "median", "path", "name"):
            continue
        if isinstance(message, statistics_pb2.Histogram) and field.name == "buckets":
            yield f"{name}/size", len(value)
            yield f"{name}/total", sum(bucket.sample_count for bucket in value)
            is_standard = message.type == message.STANDARD
            for index, bucket in enumerate(value):
                yield f"{name}/{index}/low", bucket.low_value if is_standard or not index else 0
            yield f"{name}/high", value[-1].high_value
        elif field.message_type:
            for index, item in enumerate(value if field.is_repeated else [value]):
                yield from flatten_fields(item, f"{name}/{index}")
        else:
            yield name, value


def assert_close(actual, tfdv, context):
    actual, tfdv = dict(actual), dict(tfdv)
    for name in actual.keys() | tfdv.keys():
        value, reference = actual.get(name, 0), tfdv.get(name, 0)
        if not isinstance(reference, str):
            reference = pytest.approx(reference, rel=1e-6, abs=1e-9)
        assert value == reference, (context, name)


def assert_quantiles_close(actual, tfdv, weighted):
    """Check the rank of each quantile against Spanwise's grid, within TFDV's 1% error."""
    grid, numbers = actual.grid(weighted), tfdv.proto.num_stats
    numbers = numbers.weighted_numeric_stats if weighted else numbers
    actual_numbers = (
        actual.proto.num_stats.weighted_numeric_stats if weighted else actual.proto.num_stats
    )
    tolerance = 0.01 + (0 if grid.complete else 1 / 250)
    for num_stats in (numbers, actual_numbers):
        edges = [bucket.high_value for bucket in num_stats.histograms[1].buckets]
        for rank, value in [
            (0.5, num_stats.median),
            *zip(np.arange(1, 11) / 10, edges, strict=True),
        ]:
            assert (
                grid.cdf(np.nextafter(value, -np.inf)) - tolerance
                <= rank
                <= grid.cdf(value) + tolerance
            )
    counts = [[b.sample_count for b in s.histograms[0].buckets] for s in (numbers, actual_numbers)]
    if not grid.complete:
        assert np.cumsum(counts[1]) == pytest.approx(np.cumsum(counts[0]), abs=0.02 * grid.total)


def normalize_ties(feature):
    """Spanwise orders tied integers by text, and one of TFDV's two engines by value."""
    feature = type(feature).FromString(feature.SerializeToString())
    if feature.type == feature.INT and feature.HasField("string_stats"):
        for strings in (feature.string_stats, feature.string_stats.weighted_string_stats):
            for bucket in strings.rank_histogram.buckets:
                bucket.low_rank = bucket.high_rank = 0
            strings.rank_histogram.buckets.sort(key=lambda bucket: bucket.label)
    if feature.HasField("bytes_stats"):
        feature.bytes_stats.unique = 0
    return feature


@pytest.mark.parametrize("job", JOBS)
def test_standard_statistics_match_tfdv(tfdv_results, job):
    actual, tfdv = get_results(tfdv_results, job)
    assert {d.name for d in actual.datasets} == {d.name for d in tfdv.datasets}
    for dataset in actual.datasets:
        expected = stats.get_slice_stats(tfdv, dataset.name)
        assert dataset.num_examples == expected.num_examples
        assert dataset.weighted_num_examples == expected.weighted_num_examples
        actual_views, expected_views = stats.feature_views(dataset), stats.feature_views(expected)
        assert actual_views.keys() == expected_views.keys()
        for path, view in actual_views.items():
            other = expected_views[path]
            assert_close(
                flatten_fields(normalize_ties(view.proto)),
                flatten_fields(normalize_ties(other.proto)),
                path,
            )
            for weighted in (False, True):
                if view.grid(weighted):
                    assert_quantiles_close(view, other, weighted)


@pytest.mark.parametrize("job", JOBS)
def test_custom_statistics_match_tfdv(tfdv_results, job):
    actual, tfdv = (
        stats.feature_views(stats.get_slice_stats(result))
        for result in get_results(tfdv_results, job)
    )
    for path, view in actual.items():
        expected = tfdv[path].custom
        names = {name for name in view.custom if not name.startswith(("spanwise.", "image_max_"))}
        assert names == set(expected), path
        for name in names - {"nl_statistics"}:
            if name.startswith("Lift"):
                lifts = [
                    {b.label: b.sample_count for b in c[name].rank_histogram.buckets}
                    for c in (view.custom, expected)
                ]
                assert lifts[0] == pytest.approx(lifts[1])
            elif name == "natural_language_match_rate":
                # TFDV reads only the first hundred values of a batch.
                assert view.custom[name].num == pytest.approx(expected[name].num, abs=0.02)
            else:
                assert_close(
                    flatten_fields(view.custom[name]), flatten_fields(expected[name]), (path, name)
                )


@pytest.mark.parametrize("feature", ["ids", "words"])
def test_token_statistics_match_tfdv(tfdv_results, feature):
    results = []
    for statistics in get_results(tfdv_results, "shapes"):
        view = stats.feature_views(statistics.datasets[0])[feature,]
        tokens = statistics_pb2.NaturalLanguageStatistics()
        assert view.custom["nl_statistics"].any.Unpack(tokens)
        tokens.ClearField("reported_sequences")
        # TFDV omits a minimum length of 0, but has it in the histogram.
        tokens.min_sequence_length = int(tokens.sequence_length_histogram.buckets[0].low_value)
        tokens.token_statistics.sort(key=lambda token: token.string_token)
        results.append(tokens)
    assert_close(*map(flatten_fields, results), feature)


def test_correlations_match_tfdv(tfdv_results):
    actual, tfdv = (
        {(*c.path_x.step, *c.path_y.step): c for c in result.datasets[0].cross_features if c.count}
        for result in get_results(tfdv_results, "iris")
    )
    assert len(actual) >= 6
    assert actual.keys() == tfdv.keys()
    for pair, cross in actual.items():
        assert cross.count == tfdv[pair].count
        expected = MessageToDict(tfdv[pair].num_cross_stats)
        assert MessageToDict(cross.num_cross_stats) == pytest.approx(expected, rel=1e-4)


def test_tfdv_loads_and_validates_spanwise_statistics(tfdv_results):
    directory, _ = tfdv_results
    validation = json.loads((directory / "validation.json").read_text())
    assert len(validation["features"]) == 18
    assert validation["anomalies"] == []


def test_taxi_statistics_match_the_tfx_recording(real_data_directory):
    run = real_data_directory / "taxi/tfx_2020"
    source = tfrecord_io.TFRecordSource(str(run / "examples/train-*"))
    dataset, table = stats.generate_statistics(source).datasets[0], source.to_table()
    recorded = stats.load_statistics(run / "stats_train.tfrecord").datasets[0]
    assert dataset.num_examples == recorded.num_examples
    views = stats.feature_views(dataset)
    assert views.keys() == stats.feature_views(recorded).keys()
    for path, tfdv in stats.feature_views(recorded).items():
        actual = views[path]
        for name in (
            "num_non_missing",
            "num_missing",
            "min_num_values",
            "max_num_values",
            "tot_num_values",
        ):
            assert getattr(actual.common, name) == getattr(tfdv.common, name), (path, name)
        if tfdv.proto.HasField("string_stats"):
            assert actual.unique == tfdv.unique
            assert actual.proto.string_stats.top_values == tfdv.proto.string_stats.top_values
            assert (
                actual.proto.string_stats.rank_histogram == tfdv.proto.string_stats.rank_histogram
            )
            continue
        actual_numbers, expected = actual.proto.num_stats, tfdv.proto.num_stats
        assert (actual_numbers.min, actual_numbers.max, actual_numbers.num_zeros) == (
            expected.min,
            expected.max,
            expected.num_zeros,
        )
        assert actual_numbers.mean == pytest.approx(expected.mean, rel=1e-6)
        assert actual_numbers.std_dev == pytest.approx(expected.std_dev, rel=1e-6)
        if not actual.num_finite:
            continue
        # That release of TFDV took its quantiles in float32.
        values = np.sort(np.float32(table[path[0]].combine_chunks().flatten().to_numpy()))
        edges = [
            [s.median, *(b.high_value for b in s.histograms[1].buckets)]
            for s in (actual_numbers, expected)
        ]
        low, high = np.sort(np.float32(edges), axis=0)
        between = values.searchsorted(high, "left") - values.searchsorted(low, "right")
        assert between.max() <= 0.01 * len(values), path
