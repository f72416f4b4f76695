from pyarrow import fs

from spanwise import core
from spanwise.core._sources.file_groups import plan_bundles


def make_files(numbers, size=5000, pattern="/data/part-{}.csv"):
    return [core.File(fs.LocalFileSystem(), pattern.format(n), size=size) for n in numbers]


def list_bundles(files, spans=None):
    spans = spans or [file.path for file in files]
    bundles = [tuple(file.name for file in files[bundle]) for bundle in plan_bundles(spans, files)]
    assert [name for group in bundles for name in group] == [file.name for file in files]
    return bundles


def test_large_files_and_few_small_files_are_not_bundled():
    assert len(list_bundles(make_files(range(127)))) == 127
    assert len(list_bundles(make_files(range(15)), ["day"] * 15)) == 15
    assert len(list_bundles(make_files(range(500), size=200_000))) == 500
    mixed = [
        *make_files(range(200)),
        *make_files(["large"], size=10**6),
        *make_files(range(200, 400)),
    ]
    assert ("part-large.csv",) in list_bundles(mixed)
    assert len(list_bundles(mixed)) < 20


def test_partitions_of_one_file_are_not_bundled():
    assert len(list_bundles(make_files([0] * 300), ["day"] * 300)) == 300


def test_added_or_removed_files_change_only_adjacent_bundles():
    before = set(list_bundles(make_files(range(3000))))
    assert 15 < len(before) < 60
    assert len(set(list_bundles(make_files(range(7, 3007)))) - before) <= 3
    assert (
        len(set(list_bundles(make_files([*range(1500), "1499b", *range(1500, 3000)]))) - before)
        <= 2
    )


def test_bundles_are_independent_of_the_parent_directory():
    originals = make_files(range(1000), pattern="/data/{}/part.csv")
    copies = make_files(range(1000), pattern="bucket/copy/{}/part.csv")
    assert list_bundles(originals) == list_bundles(copies)
    assert 4 < len(list_bundles(originals)) < 25


def test_bundle_holds_complete_spans_or_part_of_one_span():
    spans = [str(n // 3) for n in range(900)] + ["many"] * 40 + [str(n) for n in range(900, 1100)]
    for bundle in plan_bundles(spans, make_files(range(len(spans)))):
        bundle_spans = set(spans[bundle])
        assert bundle_spans == {"many"} or sum(map(spans.count, bundle_spans)) == len(spans[bundle])
        assert "many" not in bundle_spans or len(bundle_spans) == 1
