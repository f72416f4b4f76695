"""Sample rows show each value as it is."""

import datetime
import io
import sys

import pyarrow as pa
import pytest
from PIL import Image

from spanwise.report import Report


@pytest.fixture
def make_cells(compute_statistics, read_page_data):
    def build_cells(values):
        report = Report(compute_statistics({"x": [1]}), samples=pa.table({"x": values}))
        return [cell for (cell,) in read_page_data(report)["samples"]["rows"]]

    return build_cells


def encode_image(image_format, size=(300, 200)):
    stream = io.BytesIO()
    Image.new("RGB", size, "red").save(stream, image_format)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, "", " a", "a\nb\x1b"], [None, '""', '" a"', "a\nb\\x1b"]),
        (["word " * 1000 + "end"], ["word " * 1000 + "end"]),
        (["x" * 20_005], ["x" * 20_000 + "… 5 more characters"]),
        ([[b"caf\xc3\xa9"], [b"\xff\x01"], []], ["café", "2 bytes: ff 01", "[]"]),
        ([datetime.date(2024, 3, 1)], ["2024-03-01"]),
        (pa.array([1], pa.timestamp("ns")), ["1970-01-01 00:00:00.000000001"]),
        (pa.array([0], pa.timestamp("us", "UTC")), ["1970-01-01 00:00:00Z"]),
        (pa.array([0.1, float("nan")], pa.float32()), ["0.1", "nan"]),
        ([[{"role": "user", "n": 1}, {"role": "bot"}]], ["role: user\nn: 1\n\nrole: bot\nn: null"]),
        (pa.array(["a"]).dictionary_encode(), ["a"]),
        (pa.array([[("k", True)]], pa.map_(pa.string(), pa.bool_())), ["key: k\nvalue: true"]),
    ],
)
def test_cell_text(make_cells, values, expected):
    assert [cell["text"] for cell in make_cells(values)] == expected


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF"])
def test_image_has_its_format_and_size(make_cells, image_format):
    data = encode_image(image_format)
    ((image,),) = (cell["images"] for cell in make_cells([{"bytes": data, "path": "a"}]))
    assert image["caption"] == f"{image_format}, 300 by 200, {len(data):,} bytes"
    assert image["url"].startswith("data:image/png;base64,")


def test_corrupt_image_or_missing_pillow_gives_only_a_caption(make_cells, monkeypatch):
    (cell,) = make_cells([encode_image("PNG")[:50]])
    assert cell["images"] == [{"caption": "PNG that cannot be decoded, 50 bytes"}]
    data = encode_image("PNG")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert "needs the images extra" in make_cells([data])[0]["images"][0]["caption"]
