"""`run.json`, which records a run and the checksum of every file in its output."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

import xxhash

from spanwise.core import DataError, Location
from spanwise.core.fs.checksums import compute_size_and_checksum

VERSION = "0.1.0"
FORMAT_VERSION = 1
MANIFEST_FILE = "run.json"
HISTORY_FILE = "baseline.json"
STATISTICS_FILE = "statistics.pb"
SCHEMA_FILE = "schema.pbtxt"
BINARY_SCHEMA_FILE = "schema.pb"

_REQUIRED_KEYS = {"spanwise", "format_version", "pipeline", "files"}
_SHARD = re.compile(r"(dataset|transformed)/(?!.*\.(json|txt|md)$).*")
_VERSIONED_FILE = re.compile(
    r"(dataset|transformed)/(features\.json|.*\.txt)|transform/.*|schema\.pbtxt|statistics.*\.pb"
)

type Manifest = dict[str, Any]
"""The content of `run.json`. docs/reference/formats.md lists its keys."""


class FileEntry(TypedDict):
    """A file's entry in the manifest."""

    size: int
    checksum: str


def read_manifest(directory: Location) -> Manifest | None:
    """Return the manifest in `directory`, or None if it has none that Spanwise wrote.

    Raises:
        DataError: If a later release wrote it.
    """
    path = directory / MANIFEST_FILE
    if not path.exists():
        return None
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError:
        return None
    if not isinstance(manifest, dict) or not manifest.keys() >= _REQUIRED_KEYS:
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise DataError(f"{path} was written by Spanwise {manifest['spanwise']}; upgrade to use it")
    return manifest


def get_file_entries(manifest: Manifest | None) -> dict[str, FileEntry]:
    return dict(manifest["files"]) if manifest else {}


def encode_json(value: object) -> bytes:
    return json.dumps(value, indent=2, default=str).encode() + b"\n"


def encode_metrics(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN or infinity, so they become null."""
    return {name: value if math.isfinite(value) else None for name, value in metrics.items()}


def compute_file_entry(path: Location) -> FileEntry:
    size, checksum = compute_size_and_checksum(path)
    return {"size": size, "checksum": checksum}


def is_shard(name: str) -> bool:
    """Return whether the path `name`, relative to an output, is that of a dataset's shard."""
    return bool(_SHARD.fullmatch(name))


def compute_version(files: Mapping[str, FileEntry]) -> str:
    """Return an id of the rows, transform, schema and statistics among `files`.

    The names of shards differ on an object store. So only their first part, with the split, counts,
    and the metadata that lists them does not.
    """
    checksums = sorted(
        f"{name.partition('.')[0] if is_shard(name) else name} {entry['checksum']}"
        for name, entry in files.items()
        if is_shard(name) or _VERSIONED_FILE.fullmatch(name)
    )
    return xxhash.xxh3_64_hexdigest("\n".join(checksums).encode())


def find_changed_files(directory: Location, manifest: Manifest, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are missing, or differ from their entry in `manifest`."""
    return [
        name
        for name in names
        if not (directory / name).exists()
        or compute_file_entry(directory / name) != manifest["files"][name]
    ]
