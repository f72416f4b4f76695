"""Fixtures for statistics, validation results and a headless browser."""

import json
import re
import shutil

import numpy as np
import pyarrow as pa
import pytest

from spanwise import stats

# Without these, Chromium makes background network requests at startup.
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="session")
def make_trips():
    """A factory of seeded tables. Keyword arguments override columns."""

    def make_table(row_count=1000, seed=0, **overrides):
        rng = np.random.default_rng(seed)
        columns = {
            "fare": rng.lognormal(2, 0.5, row_count),
            "hour": rng.integers(0, 24, row_count),
            "payment": rng.choice(["cash", "card", "voucher"], row_count, p=[0.6, 0.3, 0.1]),
            "tip": pa.array(rng.random(row_count), mask=np.arange(row_count) % 4 == 0),
        }
        return pa.table(columns | overrides)

    return make_table


@pytest.fixture(scope="session")
def compute_statistics():
    def generate_statistics(data, **options):
        table = data if isinstance(data, pa.Table) else pa.table(data)
        return stats.generate_statistics(table, stats.StatsOptions(**options))

    return generate_statistics


@pytest.fixture(scope="session")
def make_failed_validation():
    """A factory of failed validation results as JSON, with one finding per override."""

    def make_validation(*overrides):
        finding = {
            "feature": "fare",
            "kind": "FLOAT_TYPE_SMALL_FLOAT",
            "severity": "error",
            "status": "violated",
            "title": "Values too small",
            "constraint": "min",
            "limit": 0,
            "observed": -3.5,
            "rows_affected": 1200,
            "share": 0.4,
            "message": "Some fares are negative.",
            "span": None,
            "examples": [{"row": 17, "values": {"fare": -3.5}}],
        }
        findings = [finding | override for override in overrides or [{}]]
        return {"format": 1, "verdict": "failed", "findings": findings, "drift": []}

    return make_validation


@pytest.fixture(scope="session")
def read_page_data():
    """A function that parses the JSON embedded in a report, with features keyed by name."""

    def parse_json(report):
        data = json.loads(re.search(r'application/json">(.*?)</script>', report.to_html())[1])
        return data | {"features": {feature["name"]: feature for feature in data["features"]}}

    return parse_json


@pytest.fixture(scope="module")
def browser():
    sync_api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens HTML. The test fails if the page logs a message or makes a request."""
    errors = []
    contexts = []

    def open_html(html, width=1280):
        viewport = {"width": width, "height": 900}
        context = browser.new_context(viewport=viewport, has_touch=width < 500, offline=True)
        contexts.append(context)
        path = tmp_path / "report.html"
        path.write_text(html, encoding="utf-8")
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda call: call.url == path.as_uri() or errors.append(call.url))
        page.goto(path.as_uri())
        return page

    yield open_html
    for context in contexts:
        context.close()
    assert errors == []
