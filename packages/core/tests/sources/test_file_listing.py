import os

import pytest

from spanwise import core

TREE = """
days/2/a.csv days/2/b.txt days/10/a.csv days/10/deep/c.csv days/9/_SUCCESS days/_tmp/a.csv
days/.hidden/a.csv days/10/.a.csv flat/d-1.csv flat/d-02.csv flat/x[1].csv pairs/1/1.csv
pairs/1/2.csv kept/_keep/a.csv kept/x/_keep/b.csv
"""


@pytest.fixture
def root(tmp_path):
    for name in TREE.split():
        (core.resolve_location(tmp_path) / name).write_bytes(b"x")
    return tmp_path


def format_listing(root, pattern, **options):
    return " ".join(
        f"{span.name if '{span}' in pattern else ''}:{os.path.relpath(file.path, root)}".lstrip(":")
        for span in core.list_spans(f"{root}/{pattern}", **options)
        for file in span.files
    )


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("days", "days/2/a.csv days/2/b.txt days/10/a.csv days/10/deep/c.csv"),
        ("days/*/*.csv", "days/2/a.csv days/10/a.csv"),
        ("*/1?/a.csv", "days/10/a.csv"),
        ("days/**/*.csv", "days/2/a.csv days/10/a.csv days/10/deep/c.csv"),
        ("days/{span}/*.csv", "2:days/2/a.csv 10:days/10/a.csv"),
        ("days/{span}/deep", "10:days/10/deep/c.csv"),
        ("days/{span}/**/c.*", "10:days/10/deep/c.csv"),
        ("days/**/{span}.csv", "a:days/2/a.csv a:days/10/a.csv c:days/10/deep/c.csv"),
        ("flat/d-{span}.csv", "1:flat/d-1.csv 02:flat/d-02.csv"),
        ("flat/d-[!0].csv", "flat/d-1.csv"),
        ("flat/x[1].csv", "flat/x[1].csv"),
        ("pairs/{span}/{span}.csv", "1:pairs/1/1.csv"),
        ("days/_*/a.csv", "days/_tmp/a.csv"),
        ("kept/**/_keep/*", "kept/_keep/a.csv kept/x/_keep/b.csv"),
    ],
)
def test_pattern_matches_expected_files(root, pattern, expected):
    assert format_listing(root, pattern) == expected


def test_window_selects_the_last_spans_with_data(root):
    assert format_listing(root, "days/{span}/a.csv", window=2) == "2:days/2/a.csv 10:days/10/a.csv"
    assert format_listing(root, "days/{span}/*.txt", window=1) == "2:days/2/b.txt"
    assert format_listing(root, "days/**/{span}.csv", window=1) == "c:days/10/deep/c.csv"
    assert format_listing(root, "flat/d-*", window=1) == "flat/d-02.csv"


def test_only_directories_that_can_match_are_listed(root, monkeypatch):
    def record_children(directory, *, recursive=False, original=core.Location.list_children):
        listings.append((os.path.relpath(directory.path, root), recursive))
        return original(directory, recursive=recursive)

    listings = []
    monkeypatch.setattr(core.Location, "list_children", record_children)
    format_listing(root, "days/{span}/*.csv", window=1)
    assert listings == [("days", False), ("days/10", False)]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("absent", "no such file"), ("days/9", "holds no data files"), ("*/*.json", "no data files")],
)
def test_no_match_raises_data_error(root, pattern, message):
    with pytest.raises(core.DataError, match=message):
        format_listing(root, pattern)
