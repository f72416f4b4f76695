"""The JSON that a report embeds in its page, and argument validation."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2

from spanwise import stats
from spanwise.core import ConfigError
from spanwise.report import Report, _comparison


def test_metrics_are_formatted_for_every_column_type(compute_statistics, read_page_data):
    columns = {
        "number": [1.0, 3.0, None, np.nan],
        "id": [2**62 + 1, 0, 0, 0],
        "text": ["ab", "ab", "cdefg", None],
        "day": [datetime.date(2024, 1, day) for day in (1, 1, 1, 5)],
        "list": [[1, 2, 3], [], None, [4]],
        "price": [decimal.Decimal("1.50")] * 4,
        "struct": [{"a.b": 1}] * 4,
        "nothing": pa.nulls(4),
    }
    features = read_page_data(Report(compute_statistics(columns)))["features"]
    expected = {
        "number": {"Missing": "25%", "Mean": "2", "Std dev": "1", "Max": "3", "NaN": "1"},
        "id": {"Max": "4,611,686,018,427,387,905", "Zeros": "75%"},
        "text": {"Distinct": "2", "Mean bytes": "3", "Present": "3"},
        "day": {"Min": "2024-01-01", "Mean": "2024-01-02", "Max": "2024-01-05"},
        "list": {"Values per row": "0 to 3", "Mean": "2.5"},
        "price": {"Mean": "1.5"},
        "struct": {"Present": "4"},
        "struct.'a.b'": {"Min": "1"},
        "nothing": {"Missing": "100%"},
    }
    assert list(features) == list(expected)
    for name, metrics in expected.items():
        assert metrics.items() <= features[name]["figures"][0].items()
    assert features["list"]["type"] == "list of int64"
    assert features["number"]["remarks"] == ["NaN: 1"]


def test_estimates_are_marked(compute_statistics, read_page_data):
    values = np.random.default_rng(0).random(70_000)
    features = read_page_data(Report(compute_statistics({"x": values, "s": values.astype(str)})))[
        "features"
    ]
    assert features["x"]["figures"][0]["Median"].startswith("≈")
    assert features["s"]["figures"][0]["Distinct"].startswith("≈")
    assert not features["x"]["figures"][0]["Mean"].startswith("≈")


def test_spans_accept_statistics_or_summaries(compute_statistics, read_page_data):
    first = compute_statistics({"x": [1, 3, None, None]})
    spans = {
        "a": first,
        "b": {"rows": 5, "features": {"x": {"missing": 0.2, "mean": 7.5}}},
        "without x": {"rows": 1, "features": {}},
        "empty": {"rows": 0, "features": {}},
    }
    trends = read_page_data(Report(first, spans=spans))["spans"]
    assert trends["rows"] == [4, 5, 1, 0]
    assert trends["features"][0]["means"] == [2, 7.5, None, None]
    assert trends["features"][0]["missing"] == [0.5, 0.2, 1, None]


def test_span_limit_keeps_the_latest_spans(compute_statistics, read_page_data):
    spans = {str(day): {"rows": day, "features": {}} for day in range(1000)}
    trends = read_page_data(Report(compute_statistics({"x": [1]}), spans=spans))["spans"]
    assert (trends["total"], trends["rows"]) == (1000, list(range(635, 1000)))


def test_slice_limit_keeps_the_largest_slices(compute_statistics, read_page_data):
    data = read_page_data(Report(compute_statistics({"x": [*range(120), 77]}, slices=["x"])))
    assert data["views"]["slices"]["label"] == "The largest 100 of 120 slices"
    assert data["datasets"][1] == {"name": "x_77", "rows": 2}


def test_chart_limit_prioritizes_features_with_findings(
    compute_statistics, read_page_data, make_failed_validation, monkeypatch
):
    monkeypatch.setattr(_comparison, "_MAX_CHARTED_FEATURES", 2)
    statistics = compute_statistics({"rare": [1, None], "fare": [1, None], "full": [1, 2]})
    features = read_page_data(Report(statistics, validation=make_failed_validation()))["features"]
    assert [name for name, feature in features.items() if feature["charts"]] == ["fare", "full"]
    assert features["rare"]["figures"][0]["Missing"] == "50%"


def test_schema_table_includes_every_rule(compute_statistics, read_page_data):
    schema = text_format.Parse(
        """
        feature { name: "age" type: INT presence { min_fraction: 1 } shape { dim { size: 1 } }
                  int_domain { min: 0 max: 120 is_categorical: true }
                  not_in_environment: "SERVING" }
        feature { name: "tags" type: BYTES value_count { min: 1 } domain: "tags"
                  drift_comparator { infinity_norm { threshold: 0.5 } } }
        feature { name: "s" type: STRUCT struct_domain { feature { name: "c" domain: "lost" } } }
        string_domain { name: "tags" value: "a" value: "" }
        dataset_constraints { min_examples_count: 4 }
        """,
        schema_pb2.Schema(),
    )
    table = read_page_data(Report(compute_statistics({"x": [1]}), schema=schema))["tables"][
        "Schema"
    ]
    age, tags, _, child = table["rows"]
    assert age[:5] == ["age", "int", "every row", "1", "0 to 120; is categorical"]
    assert age[5] == "not in environment: SERVING"
    assert tags[3:5] == ["at least 1", 'a, ""']
    assert tags[5] == "drift comparator infinity norm threshold: 0.5"
    assert (child[0], child[4]) == ("s.c", "lost (not defined)")
    assert table["note"] == "dataset constraints min examples count: 4"


def test_real_schemas_have_a_row_per_feature(
    real_data_directory, compute_statistics, read_page_data
):
    paths = list(real_data_directory.rglob("*schema.pbtxt"))
    assert paths
    for path in paths:
        schema = text_format.Parse(path.read_text(), schema_pb2.Schema(), allow_unknown_field=True)
        rows = read_page_data(Report(compute_statistics({"x": [1]}), schema=schema))["tables"][
            "Schema"
        ]["rows"]
        assert rows[0][0] == stats.format_path([schema.feature[0].name])
        assert len(rows) >= len(schema.feature)


def test_long_fitted_values_are_truncated(compute_statistics, read_page_data):
    values = {"boundaries": [index / 3 for index in range(30)], "mean": float("nan")}
    fitted = [{"name": "x/bucketize", "analyzer": "quantiles", "columns": ["x"], "values": values}]
    (row,) = read_page_data(Report(compute_statistics({"x": [1]}), fitted=fitted))["tables"][
        "Transform"
    ]["rows"]
    assert row[3].startswith("boundaries: [0, 0.3333333, ")
    assert row[3].endswith(" and 10 more]\nmean: nan")


def test_cross_statistics_produce_correlation_and_lift_tables(compute_statistics, read_page_data):
    columns = {"up": [1.0, 2, 3, 4], "down": [8.0, 6, 4, 2], "k": list("aabb"), "y": list("ppqq")}
    statistics = compute_statistics(
        columns, enable_correlations=True, enable_lift=True, label_feature="y"
    )
    tables = read_page_data(Report(statistics))["tables"]
    assert tables["Correlations"]["rows"][0][2] == "-1.000"
    assert ["k", "a", "y: p", "2", "2 of 2"] in tables["Lift"]["rows"]


def test_correlation_with_a_constant_is_undefined(compute_statistics, read_page_data):
    columns = {"x": [-1.0, 0, 1], "square": [1.0, 0, 1], "same": [5.0] * 3}
    statistics = compute_statistics(columns, enable_correlations=True)
    rows = read_page_data(Report(statistics))["tables"]["Correlations"]["rows"]
    assert sorted(row[2] for row in rows) == ["0.000", *["undefined: same is constant"] * 2]


def test_temporal_bounds_are_dates(compute_statistics, read_page_data, make_failed_validation):
    statistics = compute_statistics({"day": [datetime.date(2023, 12, 31)]})
    schema = schema_pb2.Schema(feature=[{"name": "day", "int_domain": {"min": 19723}}])
    finding = {"feature": "day", "kind": "INT_TYPE_SMALL_INT", "limit": 19723, "observed": 19722}
    report = Report(statistics, schema=schema, validation=make_failed_validation(finding))
    assert read_page_data(report)["tables"]["Schema"]["rows"][0][4] == "at least 2024-01-01"
    assert "<dt>Least value</dt><dd>2023-12-31</dd>" in report.to_html()


def test_finding_of_a_span_without_statistics_has_no_chart(
    make_trips, compute_statistics, read_page_data, make_failed_validation
):
    spans = {name: {"rows": 500, "features": {}} for name in "ab"}
    validation = make_failed_validation({"span": "b"}, {})
    report = Report(compute_statistics(make_trips()), spans=spans, validation=validation)
    of_span, of_all_rows = read_page_data(report)["evidence"]
    assert (of_span, of_all_rows["names"]) == (None, ["This data"])


def test_save_is_deterministic(make_trips, compute_statistics, make_failed_validation, tmp_path):
    for name in ("a", "b"):
        Report(compute_statistics(make_trips()), validation=make_failed_validation()).save(
            tmp_path / "new" / f"{name}.html"
        )
    assert (tmp_path / "new/a.html").read_bytes() == (tmp_path / "new/b.html").read_bytes()


def test_surrogates_in_the_title_are_escaped(compute_statistics, tmp_path):
    Report(compute_statistics({"x": [1]}), title="caf\udce9.csv").save(tmp_path / "report.html")
    assert r"<h1>caf\udce9.csv</h1>" in (tmp_path / "report.html").read_text("utf-8")


def test_report_rejects_arguments_of_the_wrong_type(make_trips, compute_statistics):
    with pytest.raises(ConfigError, match="generate_statistics"):
        Report(make_trips())
    with pytest.raises(ConfigError, match=r"splits\['train'\]"):
        Report(compute_statistics(make_trips()), splits={"train": make_trips()})
    with pytest.raises(ConfigError, match="to_json"):
        Report(compute_statistics(make_trips()), validation=[])


def test_import_does_not_load_jinja_numba_or_pandas():
    script = "import sys, spanwise.report; print({'jinja2', 'numba', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_chart_limit_preserves_missing_fractions_of_splits(
    compute_statistics, read_page_data, monkeypatch
):
    splits = {
        "a": compute_statistics(
            {"rare": [1, None, None, None], "full": [1, 2, 3, 4], "half": [1] * 4}
        ),
        "b": compute_statistics({"full": [7, 9], "half": [None, 5]}),
    }
    overall = compute_statistics({"rare": [1, None, None], "full": [1, 2, 3], "half": [1, 2, None]})
    unlimited = read_page_data(Report(overall, splits=splits))["features"]
    monkeypatch.setattr(_comparison, "_MAX_CHARTED_FEATURES", 2)
    limited = read_page_data(Report(overall, splits=splits))["features"]
    assert limited["rare"]["missing"][1:] == [0.75, 1]
    assert not limited["rare"]["charts"]
    assert (limited["full"], limited["half"]) == (unlimited["full"], unlimited["half"])
