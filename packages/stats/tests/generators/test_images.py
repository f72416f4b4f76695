"""Image formats and sizes."""

import io

import pytest
from tensorflow_metadata.proto.v0.schema_pb2 import Schema


def encode_image(image_format, width, height, **options):
    file = io.BytesIO()
    pytest.importorskip("PIL.Image").new("RGB", (width, height)).save(file, image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("png", {}),
        ("gif", {}),
        ("bmp", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True, "comment": b"\xff\xc0" * 99}),
    ],
)
def test_formats_and_sizes_are_read_from_headers(
    get_extra_stats, get_label_counts, compute_views, image_format, options
):
    wide, tall = (
        encode_image(image_format, 300, 2, **options),
        encode_image(image_format, 5, 40, **options),
    )
    values = [wide, tall] * 50 + [b"", b"BMW", wide[:7], None]
    actual = get_extra_stats(compute_views({"x": values}, enable_semantic_domain_stats=True)["x"])
    assert actual["domain_info"].str == "image_domain {}"
    assert get_label_counts(actual["image_format_histogram"]) == {"UNKNOWN": 3, image_format: 100}
    assert (actual["image_max_width"].num, actual["image_max_height"].num) == (300, 40)


def test_schema_constraint_enables_format_counts(get_extra_stats, get_label_counts, compute_views):
    schema = Schema(
        feature=[{"name": "x", "image_domain": {"minimum_supported_image_fraction": 1}}]
    )
    actual = get_extra_stats(
        compute_views({"x": [encode_image("png", 1, 1), b"invalid"]}, schema=schema)["x"]
    )
    assert get_label_counts(actual["image_format_histogram"]) == {"UNKNOWN": 1, "png": 1}
