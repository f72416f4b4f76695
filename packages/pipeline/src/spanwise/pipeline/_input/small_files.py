"""Change detection for small files by their bytes, which costs less than by their statistics."""

from dataclasses import fields, replace

from spanwise import core
from spanwise.core.fs.checksums import compute_checksum, compute_size_and_checksum
from spanwise.pipeline._input.files import Input
from spanwise.pipeline._text import redact_urls

_VERSION_1_OPTIONS = (
    *("path", "format", "window", "columns", "exclude", "schema", "split", "on_bad_rows"),
    *("max_record_bytes", "types", "encoding", "date_order", "separator", "quote", "escape"),
    *("decimal", "missing_values", "header_line", "first_data_line", "footer_rows", "column_names"),
)


def compute_file_digests(source: Input) -> dict[str, str]:
    """Return, by span, a digest of each small local file and of the options that read it.

    The result is empty for a single file, a dataset, or a path with `{span}`.
    """
    if source.has_named_spans or len(source.spans) < 2:
        return {}
    files = {
        redact_urls(span.name): file
        for span, file in zip(source.spans, source.files, strict=True)
        if file.is_local and file.size <= core.SMALL_FILE_BYTES
    }
    if not files or source.detect_format() == "dataset":
        return {}
    schema = source.schema and core.resolve_location(source.schema).read_bytes()
    lookups = map(compute_size_and_checksum, source.lookup_files)
    prefix = core.fingerprint(_describe_options(source), schema, *lookups).encode()
    return {name: compute_checksum(prefix + file.read_bytes()) for name, file in files.items()}


def _describe_options(source: Input) -> str:
    """Baselines store digests of this text, so a later option appears only if it is set."""
    source = replace(
        source, path="", pool_splits=False, window=None, exclude_spans=None, pinned=None
    )
    modified = [f.name for f in fields(source) if getattr(source, f.name) != f.default]
    names = dict.fromkeys([*_VERSION_1_OPTIONS, *modified])
    return f"Input({', '.join(f'{name}={getattr(source, name)!r}' for name in names)})"
