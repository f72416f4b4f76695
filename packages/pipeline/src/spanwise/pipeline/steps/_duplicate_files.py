"""Detection of a file that was delivered twice under different names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import xxhash

from spanwise import core
from spanwise.pipeline._run import Run
from spanwise.pipeline._text import redact_urls
from spanwise.validation import Finding

_MIN_ROW_COUNT = 20
"""Files with fewer rows can be equal by chance."""
_BLOCK_BYTES = 1 << 20


def find_duplicate_files(run: Run) -> Iterator[Finding]:
    """Report each file that has the bytes of another file of its delivery, or of the dataset.

    Only files with equal sizes and a sign of equal rows are read again.
    """
    spans = run.profile.spans
    row_counts: dict[tuple[str, str], int] = defaultdict(int)
    files: dict[str, core.File] = {}
    for partition in run.settled().partitions:
        if file := partition.input_file:
            files[str(file)] = file
            row_counts[redact_urls(partition.span), str(file)] += partition.num_rows
    candidates: dict[tuple[str, int], list[tuple[str, core.File]]] = defaultdict(list)
    for (name, path), row_count in row_counts.items():
        has_duplicates = not run.has_named_spans or _may_have_duplicate_rows(run, name)
        if row_count >= _MIN_ROW_COUNT and name in spans and has_duplicates:
            group = name if run.has_named_spans else spans[name].state_digest
            candidates[group, files[path].size].append((name, files[path]))
    for group_files in candidates.values():
        if len(group_files) > 1 and any(spans[name].is_pending for name, _ in group_files):
            # The original is a file that is already known, or else the one with the shortest name.
            group_files.sort(key=lambda entry: (spans[entry[0]].is_pending, len(str(entry[1]))))
            yield from _report_copies(run, group_files)


def _may_have_duplicate_rows(run: Run, name: str) -> bool:
    metrics = run.profile.spans[name].metrics if name in run.profile.spans else None
    return metrics is None or metrics.duplicate_rate > 0


def _report_copies(run: Run, files: Iterable[tuple[str, core.File]]) -> Iterator[Finding]:
    originals: dict[str, core.File] = {}
    for name, file in files:
        original = originals.setdefault(_hash_file(file), file)
        if original is not file and run.profile.spans[name].is_pending:
            yield Finding(
                kind="DUPLICATE_FILE",
                constraint="distinct files",
                span=name,
                message=redact_urls(
                    f"A file was delivered twice: {file} has the same bytes as {original}."
                ),
            )


def _hash_file(file: core.File) -> str:
    digest = xxhash.xxh3_128()
    with file.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
