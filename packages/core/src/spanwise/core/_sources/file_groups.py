"""The grouping of small files into bundles, each of which one task reads.

Boundaries depend on hashes of the names, as in content-defined chunking. Adding or removing a file
therefore changes only the adjacent bundles, and the others stay cached.
"""

import itertools
from collections.abc import Iterator, Sequence

import xxhash

from spanwise.core.fs.location import File

SMALL_FILE_BYTES = 128 << 10
"""Up to this size, the fixed cost of a file exceeds the cost of reading its bytes."""
_MIN_BUNDLED_FILES = 16
_MIN_BUNDLED_SPANS = 128
_FILE_OPEN_WEIGHT = 32 << 10
"""The cost of opening a file, as a number of bytes read."""
_MEAN_BUNDLE_WEIGHT = 4 << 20
_MAX_BUNDLE_WEIGHT = 3 * _MEAN_BUNDLE_WEIGHT


def is_small_file(file: File) -> bool:
    return file.size <= SMALL_FILE_BYTES


def plan_bundles(spans: Sequence[str], files: Sequence[File | None]) -> list[slice]:
    """Given each partition's span and file, return the slice of partitions that each task reads.

    A slice is one partition, some small files of a span that has many, or several complete spans
    that have few. The computation of one span's states thus never depends on the other spans.
    """
    weights, span_slices = _compute_weights(files), _slice_by_span(spans)
    is_small = [s.stop - s.start < _MIN_BUNDLED_FILES and all(weights[s]) for s in span_slices]
    can_combine = sum(is_small) >= _MIN_BUNDLED_SPANS and len(span_slices) == len(set(spans))
    span_weights = [
        sum(weights[span_slice]) if can_combine and is_small_span else 0
        for span_slice, is_small_span in zip(span_slices, is_small, strict=True)
    ]
    bundles: list[slice] = []
    for group in _group_by_weight([spans[s.start] for s in span_slices], span_weights):
        start, stop = span_slices[group.start].start, span_slices[group.stop - 1].stop
        if group.stop - group.start > 1:
            bundles.append(slice(start, stop))
        elif sum(map(bool, weights[start:stop])) >= _MIN_BUNDLED_FILES:
            file_groups = _group_by_weight([*map(str, files[start:stop])], weights[start:stop])
            bundles += (slice(start + g.start, start + g.stop) for g in file_groups)
        else:
            bundles += (slice(index, index + 1) for index in range(start, stop))
    return bundles


def _compute_weights(files: Sequence[File | None]) -> list[int]:
    """Return each partition's weight, which is 0 unless it covers an entire small file."""
    paths = [None, *(file and file.path for file in files), None]
    return [
        file.size + _FILE_OPEN_WEIGHT
        if file and is_small_file(file) and file.path not in (previous_path, next_path)
        else 0
        for file, previous_path, next_path in zip(files, paths, paths[2:], strict=False)
    ]


def _slice_by_span(spans: Sequence[str]) -> list[slice]:
    lengths = (len(list(group)) for _, group in itertools.groupby(spans))
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(lengths)])))


def _group_by_weight(names: Sequence[str], weights: Sequence[int]) -> Iterator[slice]:
    """Yield groups of about `_MEAN_BUNDLE_WEIGHT`. An item of weight 0 is a group by itself."""
    start = total = 0
    items = zip(hash_names(names), weights, [*weights[1:], 0], strict=False)
    for stop, (name_hash, weight, next_weight) in enumerate(items, 1):
        total += weight
        is_boundary = name_hash % _MEAN_BUNDLE_WEIGHT < weight
        if is_boundary or total >= _MAX_BUNDLE_WEIGHT or not (weight and next_weight):
            yield slice(start, stop)
            start, total = stop, 0


def hash_names(names: Sequence[str]) -> list[int]:
    """Hash each name without the common directory or its extensions, so that a copy matches."""
    start = _get_common_directory_length(names)
    stems = (name[start:].rstrip("abcdefghijklmnopqrstuvwxyz.") or name[start:] for name in names)
    return [xxhash.xxh3_64_intdigest(stem.encode(errors="surrogatepass")) for stem in stems]


def _get_common_directory_length(names: Sequence[str]) -> int:
    # `os.path.commonpath` would collapse the slashes of a URL.
    first, last = min(names, default=""), max(names, default="")
    ends = (index + 1 for index, character in enumerate(first) if character == "/")
    return max((end for end in ends if last.startswith(first[:end])), default=0)
