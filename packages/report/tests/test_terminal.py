"""Terminal summaries, rendered without colour."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from spanwise.report import Report, feature_table, plain, printable, validation_summary

CONTROL_TEXT = "[red]a[/b]:smile:\x1b[2J\x9b\r\u202e"
ESCAPED = r"[red]a[/b]:smile:\x1b[2J\x9b\r\u202e"


def render_lines(renderable, width=200):
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines()]


@given(st.text(st.characters(codec=None)))
def test_printable_text_has_no_control_character(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()


def test_printable_preserves_non_ascii_text():
    assert printable("café 東京 🚕") == "café 東京 🚕"


def test_markup_and_control_codes_are_not_interpreted(compute_statistics, make_failed_validation):
    assert render_lines(plain(CONTROL_TEXT)) == [ESCAPED]
    finding = dict.fromkeys(["feature", "message", "span"], CONTROL_TEXT)
    lines = render_lines(
        Report(
            compute_statistics({CONTROL_TEXT: ["[/x]\x07"]}),
            validation=make_failed_validation(finding),
        )
    )
    assert lines[1] == f"error {ESCAPED} in {ESCAPED}: {ESCAPED}"
    assert lines[-2] == rf"{ESCAPED} string 0% 1 distinct, 100% [/x]\x07"


@pytest.mark.parametrize(
    ("verdict", "line"),
    [
        ("passed", "Passed. Every check held."),
        (
            "no baseline",
            "No baseline. There was no earlier run or schema to check this data against.",
        ),
    ],
)
def test_verdict_without_findings_has_an_explanation(verdict, line):
    assert render_lines(validation_summary({"verdict": verdict, "findings": []})) == [line]


def test_summary_includes_dataset_findings_and_unevaluated_checks(make_failed_validation):
    validation = make_failed_validation(
        {"feature": None, "title": "Too few rows", "message": "3 rows; 4 are needed."},
        {"severity": "warning", "status": "not_evaluated", "message": "Too little data."},
        {"severity": "warning"},
    )
    assert render_lines(validation_summary(validation, most=2)) == [
        "Failed. 1 error, 1 warning, 1 check not evaluated.",
        "error Too few rows: 3 rows; 4 are needed.",
        "not evaluated fare: Too little data.",
        "and 1 more",
    ]


def test_feature_table_summarizes_the_first_features(compute_statistics):
    columns = {"x": [1.0, 4.0, None, float("inf")], "s": list("aaab"), "hidden": [1] * 4}
    assert render_lines(feature_table(compute_statistics(columns), most=2))[2:] == [
        "x float64 25% 1 to 4, mean 2.5, Infinite: 1",
        "s string 0% 2 distinct, 75% a",
        "4 rows, 3 features (1 not shown)",
    ]


def test_one_missing_value_in_thousands_is_not_zero_percent(compute_statistics):
    assert "<0.1%" in render_lines(feature_table(compute_statistics({"x": [None] + [1] * 5000})))[2]
