import sys
from types import SimpleNamespace

import pytest
import rich
from rich.console import Console
from tensorflow_metadata.proto.v0.anomalies_pb2 import Anomalies
from tensorflow_metadata.proto.v0.schema_pb2 import Schema

from spanwise import report, stats
from spanwise.core import ConfigError

MARKUP = "<b>[red]x\x1b[2J"


@pytest.fixture(autouse=True)
def terminal(monkeypatch):
    monkeypatch.setattr(rich, "_console", Console(width=200))


@pytest.fixture
def notebook_outputs(monkeypatch):
    """Replace IPython, and collect the HTML of each displayed object."""
    outputs = []

    def display(value, include=("text/html",)):
        has_page = hasattr(value, "_repr_html_")
        outputs.append(
            value._repr_html_() if has_page else value._repr_mimebundle_(include, ())["text/html"]
        )

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    monkeypatch.setattr(rich, "_console", Console(force_jupyter=True))
    return outputs


def display_markup():
    statistics = stats.generate_statistics({MARKUP: [MARKUP]})
    report.visualize_statistics(statistics, statistics, MARKUP)
    report.display_schema(Schema(feature=[{"name": MARKUP, "string_domain": {"value": [MARKUP]}}]))
    report.display_anomalies(Anomalies(anomaly_info={MARKUP: {"description": MARKUP}}))


def test_user_text_stays_text_in_a_terminal(capsys):
    display_markup()
    output = capsys.readouterr().out
    assert output.count(r"<b>[red]x\x1b[2J") == 9
    assert "\x1b" not in output


def test_user_text_stays_text_in_a_notebook(notebook_outputs):
    display_markup()
    page, *tables = notebook_outputs
    assert page.startswith('<iframe sandbox="allow-scripts"')
    assert "<b>" not in page
    assert [table.count("&lt;b&gt;[red]x") for table in tables] == [2, 2]


@pytest.mark.parametrize(
    ("anomalies", "expected"),
    [
        (Anomalies(), "No anomalies found."),
        (Anomalies(data_missing=True), "No rows"),
        (Anomalies(dataset_anomaly_info={"reason": [{"description": "Too few"}]}), "Too few"),
    ],
)
def test_dataset_anomalies_are_displayed(anomalies, expected, capsys):
    report.display_anomalies(anomalies)
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    "selection",
    [{"allowlist_features": [stats.FeaturePath(["kept"])]}, {"denylist_features": ["omitted"]}],
)
def test_feature_lists_apply_to_both_datasets(selection):
    statistics = stats.generate_statistics({"kept": [1], "omitted": [2]})
    page = report.get_statistics_html(statistics, statistics, "same", "same", **selection)
    assert '"kept"' in page
    assert '"omitted"' not in page
    assert "rhs_statistics" in page
    assert len(statistics.datasets[0].features) == 2


def test_compare_slices_displays_each_slice(capsys):
    statistics = stats.generate_statistics({"x": [*"aab"]}, stats.StatsOptions(slices=["x"]))
    report.compare_slices(statistics, "x_a", "x_b")
    first, second = capsys.readouterr().out.split("x_b")
    assert "2 rows" in first
    assert "1 row," in second


def test_statistics_without_totals_show_fractions(capsys):
    statistics = stats.generate_statistics({"x": [*"aaab"]})
    (feature,) = statistics.datasets[0].features
    feature.ClearField("custom_stats")
    for name in ("tot_num_values", "avg_num_values"):
        feature.string_stats.common_stats.ClearField(name)
    report.visualize_statistics(statistics)
    assert "2 distinct, 75% a" in capsys.readouterr().out


def test_invalid_arguments_are_rejected():
    statistics = stats.generate_statistics({"x": [1]})
    with pytest.raises(ConfigError, match="not both"):
        report.visualize_statistics(statistics, allowlist_features=[], denylist_features=[])
    for function in (report.display_schema, report.display_anomalies, report.visualize_statistics):
        with pytest.raises(TypeError, match="not dict"):
            function({})
