"""Directories in which a manifest says which files are current: Delta and `save_to_disk`."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from spanwise.core import DataError, File, Location, import_extra
from spanwise.core.arrow.scalar_types import ScalarType, classify_type
from spanwise.table_io._common.errors import wrap_decode_errors
from spanwise.table_io._table.hive_partitions import strip_wildcards

_DELTA_LOG = "_delta_log"
_STATE_FILE = "state.json"
_UNSUPPORTED_TABLES = {
    ".hoodie": ("Apache Hudi", ""),
    "metadata": ("Apache Iceberg", ".metadata.json"),
    "_versions": ("Lance", ".manifest"),
    "snapshot": ("Apache Paimon", "LATEST"),
}
"""By the name of its metadata directory: a table format, and how a name in that directory ends."""
_SUPPORTED_DELTA_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening"),
    *("columnMapping", "deletionVectors"),  # Supported only while the table does not use them.
}
_HIVE_DIRECTORIES = re.compile(r"(/[^/]*=[^/]*)+$")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass(frozen=True)
class Manifest:
    """The current files of the table in `directory`."""

    directory: Location
    partition_values: dict[str, dict[str, str]]
    """By file path. An empty string is null."""
    string_columns: Sequence[str] = ()
    """The partition columns that are strings, whatever their values look like."""


@dataclass
class ManifestFinder:
    """Finds and caches the manifests of the files below `source_locations`, for one listing."""

    source_locations: Sequence[Location]
    _manifests: dict[str, Manifest | None] = field(default_factory=dict)
    _manifests_by_parent: dict[str, Manifest | None] = field(default_factory=dict)

    def is_current(self, file: File) -> bool:
        """Return False if a manifest covers `file` and does not list it."""
        manifest = self.find_manifest(file)
        return manifest is None or file.path in manifest.partition_values

    def find_manifest(self, file: File) -> Manifest | None:
        """Raise `DataError` if `file` belongs to a table in a format that is not supported."""
        parent, is_arrow = file.parent, file.name.endswith(".arrow")
        if parent.path not in self._manifests_by_parent:
            directories = [parent] if is_arrow else self._list_candidates(file)
            manifests = (self._load_manifest(directory, is_arrow) for directory in directories)
            self._manifests_by_parent[parent.path] = next(filter(None, manifests), None)
        return self._manifests_by_parent[parent.path]

    def get_loaded_manifest(self, file: File) -> Manifest | None:
        """Return the result of a previous `find_manifest` for the directory of `file`."""
        return self._manifests_by_parent.get(file.parent.path)

    def check_complete(self, listed_paths: Collection[str]) -> None:
        """Raise `DataError` if a table that is read whole lacks one of its current files."""
        source_paths = {location.path for location in self.source_locations}
        for manifest in filter(None, self._manifests.values()):
            if manifest.directory.path in source_paths:
                for path in sorted(manifest.partition_values.keys() - listed_paths):
                    raise DataError(f"{manifest.directory} is incomplete: {path} is missing")

    @functools.cached_property
    def _roots(self) -> list[str]:
        return [strip_wildcards(location.path) for location in self.source_locations]

    def _list_candidates(self, file: File) -> list[Location]:
        """Return the directories that may be the table's. On a store, each costs requests."""
        # The writers of table formats put a UUID in each data file's name.
        paths = [file.parent.path] if file.is_local or _UUID.search(file.name) else []
        paths += [root for root in self._roots if file.path.startswith(f"{root}/")]
        directories = [file.with_path(_HIVE_DIRECTORIES.sub("", path)) for path in paths]
        # Iceberg and Lance keep their files in `data`.
        return [*directories, *(d.parent for d in directories if d.name == "data")]

    def _load_manifest(self, directory: Location, is_arrow: bool) -> Manifest | None:
        if directory.path not in self._manifests:
            is_in_source = any(f"{directory.path}/".startswith(f"{r}/") for r in self._roots)

            def has_child(name: str) -> bool:
                # The user may have no permission above the source.
                with contextlib.suppress(*() if is_in_source else (OSError,)):
                    return (directory / name).exists()
                return False

            self._manifests[directory.path] = _read_manifest(directory, has_child, is_arrow)
        return self._manifests[directory.path]


def _read_manifest(
    directory: Location, has_child: Callable[[str], bool], is_arrow: bool
) -> Manifest | None:
    if is_arrow:
        is_saved = has_child(_STATE_FILE) and has_child("dataset_info.json")
        return _read_state(directory) if is_saved else None
    if has_child(_DELTA_LOG):
        return _read_delta_log(directory)
    for name in filter(has_child, _UNSUPPORTED_TABLES):
        table_format, ending = _UNSUPPORTED_TABLES[name]
        entries = (directory / name).list_children() if (directory / name).is_directory() else ()
        if any(entry.base_name.endswith(ending) for entry in entries):
            raise DataError(
                f"{directory} is a table in the {table_format} format, which is not supported: its "
                "files include deleted rows; export the table to Parquet, or pass an Arrow stream"
            )
    return None


def _read_state(directory: Location) -> Manifest:
    """Read the state of a Hugging Face dataset, whose directory may also hold `map` caches."""
    path = directory / _STATE_FILE
    with wrap_decode_errors(f"{path} is corrupt", (ValueError, LookupError, TypeError)):
        names = [entry["filename"] for entry in json.loads(path.read_bytes())["_data_files"]]
    return Manifest(directory, {(directory / name).path: {} for name in names})


def _read_delta_log(directory: Location) -> Manifest:
    deltalake = import_extra("deltalake", extra="delta", feature=f"The Delta table {directory}")
    with wrap_decode_errors(f"the Delta log of {directory} cannot be read", (Exception,)):
        table = deltalake.DeltaTable(str(directory))
        features, metadata = set(table.protocol().reader_features or ()), table.metadata()
        unsupported = features - _SUPPORTED_DELTA_FEATURES
        if metadata.configuration.get("delta.columnMapping.mode", "none") != "none":
            unsupported.add("columnMapping")
        if "deletionVectors" in features and any(
            batch.num_rows for batch in table.deletion_vectors()
        ):
            unsupported.add("deletionVectors")
        if unsupported:
            raise DataError(
                f"the Delta table {directory} uses {', '.join(sorted(unsupported))}, which is not "
                "supported; export the table to Parquet, or pass an Arrow stream"
            )
        actions = pa.table(table.get_add_actions(flatten=True))
    if not len(actions):
        raise DataError(f"the Delta table {directory} has no rows")
    columns = {name: actions[f"partition.{name}"] for name in metadata.partition_columns}
    texts = {n: pc.fill_null(c.cast(pa.string()), "").to_pylist() for n, c in columns.items()}
    values = {
        (directory / unquote(path)).path: {name: texts[name][row] for name in texts}
        for row, path in enumerate(actions["path"].to_pylist())
    }
    strings = [n for n, c in columns.items() if classify_type(c.type) is ScalarType.STRING]
    return Manifest(directory, values, strings)
