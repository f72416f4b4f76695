"""The rendered page, in Chromium."""

import dataclasses

import numpy as np
import pyarrow as pa
import pytest
from tensorflow_metadata.proto.v0 import schema_pb2, statistics_pb2

from spanwise import tfrecord_io
from spanwise.report import Report
from spanwise.stats import format_path

MARKUP = '</script><b id="injected">&amp;"\'<!--{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def full_report(make_trips, compute_statistics, make_failed_validation):
    table = make_trips(payment=["cash"] * 600 + ["phone"] * 400)
    return Report(
        compute_statistics(table, slices=["payment"]),
        title="trips.csv",
        baseline=compute_statistics(make_trips(seed=1)),
        splits={"train": compute_statistics(table[:800]), "test": compute_statistics(table[800:])},
        spans={
            f"day {day}": compute_statistics(table[100 * day : 110 * day + 50]) for day in range(3)
        },
        schema=schema_pb2.Schema(feature=[{"name": "fare", "type": "FLOAT"}]),
        validation=make_failed_validation(
            {"feature": "payment", "span": "day 2"}, {"severity": "warning"}
        ),
        fitted=[{"name": "z", "analyzer": "moments", "columns": ["fare"], "values": {"mean": 1.5}}],
        facts={"Cache": "2 spans reused"},
    )


def get_feature_names(page):
    return page.locator(".feature .name").all_inner_texts()


def test_sections_start_with_verdict_and_findings(open_page, full_report):
    page = open_page(full_report.to_html())
    sections = ["Findings", "Features", "Missing", "Spans", "Schema", "Transform", "Run"]
    assert page.locator("h2").all_inner_texts() == sections
    assert page.locator("nav button").all_inner_texts() == sections
    assert page.inner_text("#verdict").split("\n") == ["Failed", "1 error, 1 warning."]
    finding = page.locator(".finding").first
    assert finding.locator("dd").all_inner_texts() == [
        "min",
        "0",
        "-3.5",
        "1,200 (40% of the span)",
    ]
    assert finding.locator(".legend").inner_text().split("\n") == ["Baseline", "day 2"]
    assert finding.locator("td").all_inner_texts() == ["17", "-3.5"]
    assert "mean: 1.5" in page.inner_text("#transform")


def test_controls_search_sort_and_filter_features(open_page, full_report):
    page = open_page(full_report.to_html())
    assert get_feature_names(page) == ["payment", "fare", "hour", "tip"]
    for order, first in [("name", "fare"), ("missing", "tip"), ("difference", "payment")]:
        page.select_option("#sort", order)
        assert get_feature_names(page)[0] == first
    page.select_option("#type", "text")
    assert get_feature_names(page) == ["payment"]
    page.select_option("#type", "")
    for query, expected in [("HOU", ["hour"]), ("phone", ["payment"]), ("nothing", [])]:
        page.fill("#search", query)
        assert get_feature_names(page) == expected


def test_finding_links_to_its_feature(open_page, full_report):
    page = open_page(full_report.to_html())
    page.click(".finding [data-feature=fare]")
    assert get_feature_names(page)[0] == "fare"
    page.wait_for_selector(".detail")
    assert page.locator(".detail th").all_inner_texts() == ["", "Baseline", "This data"]


def test_splits_and_slices_are_overlaid(open_page, full_report):
    page = open_page(full_report.to_html())
    cash = page.locator(".feature .bar-row", has_text="cash")
    page.select_option("#view", "splits")
    assert cash.get_attribute("title") == "cash\ntrain: 75%\ntest: 0%"
    page.select_option("#view", "slices")
    assert cash.get_attribute("title") == "cash\npayment_cash: 100%\npayment_phone: 0%"
    page.locator("#legend label", has_text="payment_phone").click()
    assert cash.get_attribute("title") == "cash\npayment_cash: 100%"


def test_bar_heights_are_proportional_to_fractions(open_page, compute_statistics):
    page = open_page(Report(compute_statistics({"x": [1, 1, 1, 1, 2]})).to_html())
    max_height, min_height = (
        bar.bounding_box()["height"] for bar in page.locator(".columns i").all()
    )
    assert min_height / max_height == pytest.approx(0.25, abs=0.02)
    page.check("#tails")
    assert page.locator(".columns i").last.bounding_box()["height"] / max_height == pytest.approx(
        0.5, abs=0.02
    )


def test_spans_show_rows_and_mark_findings(open_page, full_report):
    page = open_page(full_report.to_html())
    titles = [bar.get_attribute("title") for bar in page.locator("#spans .columns > *").all()]
    assert titles == ["day 0\nRows: 50", "day 1\nRows: 60", "day 2\nRows: 70"]
    colours = page.locator("#spans .columns i").evaluate_all(
        "bars => bars.map(bar => getComputedStyle(bar).backgroundColor)"
    )
    assert colours[0] == colours[1] != colours[2]


def test_page_adapts_to_theme_and_viewport_width(open_page, full_report):
    page = open_page(full_report.to_html())

    def get_brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert get_brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert get_brightness() < 50
    page.click("#theme")
    assert get_brightness() > 200
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_markup_in_data_is_escaped(open_page, compute_statistics, make_failed_validation):
    statistics = compute_statistics({MARKUP: [MARKUP, None], "__proto__": [1, 2]}, slices=[MARKUP])
    texts = dict.fromkeys(["feature", "title", "message", "span", "limit", "severity"], MARKUP)
    domain = {"name": MARKUP, "string_domain": {"value": [MARKUP]}}
    report = Report(
        statistics,
        title=MARKUP,
        splits={MARKUP: statistics},
        spans={MARKUP: statistics, "next": statistics},
        schema=schema_pb2.Schema(feature=[domain], default_environment=[MARKUP]),
        validation=make_failed_validation(
            texts | {"examples": [{"row": 0, "values": {MARKUP: MARKUP}}]}
        ),
        fitted=[{"name": MARKUP, "analyzer": MARKUP, "columns": [], "values": {MARKUP: [MARKUP]}}],
        facts={MARKUP: MARKUP},
        notes=[{"kind": MARKUP, "message": MARKUP}],
        next_steps=[MARKUP],
        samples=pa.table({MARKUP: [MARKUP]}),
    )
    page = open_page(report.to_html())
    assert page.locator("b").count() == 0
    for selector in [
        "h1",
        ".finding p",
        "#legend",
        ".feature .bars",
        "#schema",
        "#transform",
        "#run",
        "#notes",
        "#sample td",
        "#verdict li",
    ]:
        assert MARKUP in page.inner_text(selector)
    assert set(get_feature_names(page)) == {format_path([MARKUP]), "__proto__"}


def test_notebook_html_is_isolated_in_an_iframe(open_page, full_report):
    page = open_page(f"<h1>Notebook</h1>{full_report._repr_html_()}")
    frame = page.frame_locator("iframe")
    frame.locator("#search").fill("tip")
    assert frame.locator(".feature .name").all_inner_texts() == ["tip"]
    frame.locator("nav button", has_text="Schema").click()
    assert frame.locator("h1").inner_text() == "trips.csv"
    assert page.locator("h1").all_inner_texts() == ["Notebook"]


def test_long_feature_and_finding_lists_are_paginated(
    open_page, compute_statistics, make_failed_validation
):
    statistics = compute_statistics({f"x{index}": np.arange(4) * index for index in range(2000)})
    validation = make_failed_validation(*({"feature": f"x{index}"} for index in range(100)))
    page = open_page(Report(statistics, validation=validation).to_html())
    assert len(get_feature_names(page)) == 40
    assert page.locator(".finding:visible").count() == 8
    page.click("#feature-list .more")
    assert page.inner_text("#feature-list .pager .note") == "200 of 2,000"
    page.fill("#search", "x1999")
    assert get_feature_names(page) == ["x1999"]
    page.click(".rest > summary")
    page.locator(".finding").last.scroll_into_view_if_needed()
    page.wait_for_selector(".finding:last-child .columns")


@pytest.mark.parametrize("features", [[], [{"name": "x", "num_stats": {}}, {"name": "no stats"}]])
def test_empty_dataset_renders(open_page, compute_statistics, make_trips, features):
    empty = statistics_pb2.DatasetFeatureStatisticsList(datasets=[{"features": features}])
    report = Report(
        empty, baseline=compute_statistics(make_trips()), spans={"a": empty, "b": empty}
    )
    page = open_page(report.to_html())
    assert page.locator(".totals dd").first.inner_text() == "0"
    assert "absent" in page.locator(".feature", has_text="fare").inner_text()


def get_focused_text(page):
    return page.evaluate("document.activeElement.closest('label, summary, h2, .bar-row').innerText")


def test_chart_of_a_failed_span_shows_only_that_span(
    open_page, make_trips, compute_statistics, make_failed_validation
):
    days = [make_trips(100, seed=day) for day in range(22)]
    days[-1] = make_trips(100, payment=["Cash"] * 100).drop_columns("fare")
    report = Report(
        compute_statistics(pa.concat_tables(days, promote_options="default")),
        baseline=compute_statistics(pa.concat_tables(days[:-1])),
        spans={f"day {day}": {"rows": 100, "features": {}} for day in range(22)},
        span_statistics={"day 21": compute_statistics(days[-1])},
        validation=make_failed_validation(
            {"span": "day 21", "files": ["days/21.csv"]}, {"span": "day 21", "feature": "payment"}
        ),
        next_steps=["The last good dataset is still in place."],
    )
    page = open_page(report.to_html())
    absent, changed = page.locator(".finding").all()
    assert absent.locator(".evidence .columns").count() == 0
    assert absent.locator(".bar-row").inner_text().split("\n") == ["Missing", "0% · 100%"]
    assert absent.locator("dd").first.inner_text() == "days/21.csv"
    assert changed.locator(".bar-row").first.inner_text().split("\n") == ["Cash", "0% · 100%"]
    assert "still in place" in page.inner_text("#verdict")
    assert page.inner_text("#spans > .card .readout") == "day 21 · Rows: 100"


def test_binary_column_with_many_values_shows_its_images(
    open_page, real_data_directory, compute_statistics
):
    table = tfrecord_io.TFRecordSource(
        real_data_directory / "images/cifar10_train.tfrecord"
    ).to_table()
    page = open_page(Report(compute_statistics(table), samples=table[:3]).to_html())
    assert page.locator(".bar-row", has_text="not UTF-8").inner_text() == "(not UTF-8)\n100%"
    assert (
        page.locator("#sample img").evaluate_all("all => all.map(i => i.naturalWidth)") == [32] * 3
    )
    assert page.locator("#sample figcaption").first.inner_text().startswith("PNG, 32 by 32")


def test_binary_column_with_many_values_sums_to_all_rows(open_page, compute_statistics):
    page = open_page(
        Report(compute_statistics({"x": [b"\xff%d" % i for i in range(128)]})).to_html()
    )
    assert page.inner_text(".bar-row") == "(not UTF-8)\n100%"


def test_keyboard_reaches_values_and_keeps_the_focus(open_page, full_report):
    page = open_page(full_report.to_html())
    page.locator(".finding [data-feature=fare]").press("Enter")
    assert get_focused_text(page).startswith("fare")
    page.wait_for_selector(".detail")
    page.keyboard.press("Tab")
    bins = page.locator(".detail .columns > div").all()
    for key, index in [("Home", 0), ("ArrowRight", 1), ("End", -1), ("ArrowRight", -1)]:
        page.keyboard.press(key)
        expected = bins[index].get_attribute("title").replace("\n", " · ")
        assert page.inner_text(".detail .readout") == expected
    page.select_option("#view", "splits")
    page.locator("#legend input").last.press("Space")
    assert get_focused_text(page).startswith("test")
    page.locator("nav button", has_text="Schema").press("Enter")
    assert get_focused_text(page) == "Schema"


def test_show_more_moves_the_focus_to_the_first_new_row(open_page, compute_statistics):
    page = open_page(Report(compute_statistics({f"x{i}": [i] for i in range(45)})).to_html())
    page.locator("#feature-list .more").press("Enter")
    assert get_focused_text(page).startswith("x40")


def test_phone_shows_everything_or_a_cue_and_responds_to_touch(open_page, full_report, make_trips):
    samples = make_trips(3, comment=["word " * 100 + "end"] * 3)
    page = open_page(dataclasses.replace(full_report, samples=samples).to_html(), width=390)
    page.wait_for_selector("#sample .scroll[data-overflows][tabindex]")
    cut_off = page.evaluate(
        """[...document.querySelectorAll("body *")]
            .filter((node) => node.getBoundingClientRect().right > 390.5)
            .filter((node) => !node.closest("[data-overflows]"))
            .map((node) => node.outerHTML.slice(0, 80))"""
    )
    assert cut_off == []
    assert page.locator(":is(#spans, #schema, #transform) [data-overflows]").count() == 0
    for chart, start in [("#spans .columns", "day 0 · Rows: 50"), ("#spans .lines", "day 0: ")]:
        page.locator(chart).first.tap(position={"x": 5, "y": 10})
        assert page.locator(f"{chart} ~ .readout").first.inner_text().startswith(start)
    page.locator("#sample summary").first.tap()
    assert page.locator("#sample details").first.inner_text().endswith("word end")


def test_missing_section_describes_only_selected_datasets_with_rows(
    open_page, make_trips, compute_statistics
):
    table = make_trips()
    splits = {"train": compute_statistics(table), "test": compute_statistics(table[:0])}
    page = open_page(Report(compute_statistics(table), splits=splits).to_html())
    assert page.locator("#missing .bar-row").all_inner_texts() == ["tip\n25%"]
    page.locator("#legend input").first.uncheck()
    assert "There are no rows." in page.inner_text("#missing")
    assert page.locator(".feature i.filled").count() == 0
    page.locator("#legend input").last.uncheck()
    assert "Nothing is selected" in page.inner_text("#missing")


def test_search_finds_every_displayed_value(open_page, compute_statistics):
    report = Report(
        compute_statistics({"city": ["Oslo"], "fare": [1234.0], "text": ["a"]}),
        baseline=compute_statistics({"city": ["Lima"]}),
        samples=pa.table({"text": ["a rare phrase"]}),
    )
    page = open_page(report.to_html())
    for query, expected in [("lima", "city"), ("1,234", "fare"), ("rare phrase", "text")]:
        page.fill("#search", query)
        assert get_feature_names(page) == [expected]
