"""The baseline: the schema, statistics and history that an accepted run leaves for the next."""

import contextlib
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList

from spanwise import stats, validation
from spanwise.core import ConfigError, DataError, Location, report_notice, resolve_location
from spanwise.pipeline._output.manifest import (
    BINARY_SCHEMA_FILE,
    FORMAT_VERSION,
    HISTORY_FILE,
    MANIFEST_FILE,
    SCHEMA_FILE,
    STATISTICS_FILE,
    Manifest,
    encode_json,
    find_changed_files,
    get_file_entries,
    read_manifest,
)

type DriftRecord = dict[str, Any]
"""The result of `validation.FeatureDrift.to_json`."""


class FailedSpan(TypedDict):
    """A span that was published or skipped with errors. The keys are stored."""

    digest: str
    findings: list[dict[str, Any]]


class Pins(TypedDict, total=False):
    """Decisions that later runs must repeat, as JSON values. The keys are stored."""

    split_rule: str
    split: dict[str, Any]
    split_inputs: dict[str, dict[str, float]]
    split_state: dict[str, Any]
    notations: dict[str, dict[str, str]]
    query_counts: dict[str, list[int]]
    layout: dict[str, Any]
    transform: str
    transformed_layout: dict[str, Any]
    auto_recipe: dict[str, Any]
    audit: dict[str, Any]


@dataclass
class History:
    """The content of `baseline.json`.

    Attributes:
        source: The source's path as text.
        columns: The sorted column names.
        state_digests: By span, a digest of its statistics state, which shows whether it changed.
        content_digests: By span, a digest that a column or type added by another span does not
            change. For a small file without `{span}`, a digest of its bytes.
        span_row_counts: Of the latest spans, oldest first.
        run_row_counts: Of the latest runs, oldest first.
        drift: For each of the latest spans, the drift of each feature. Only a baseline without
            `metrics` has it, and it is kept until there are enough of those.
        metrics: Of the latest deliveries that had no error or were accepted, oldest first.
        failed_spans: By name, the spans whose errors have not been fixed or accepted.
        pins: What must stay the same for a trainer to keep working.
    """

    source: str = ""
    columns: list[str] = field(default_factory=list)
    state_digests: dict[str, str] = field(default_factory=dict)
    content_digests: dict[str, str] = field(default_factory=dict)
    span_row_counts: list[int] = field(default_factory=list)
    run_row_counts: list[int] = field(default_factory=list)
    drift: list[list[DriftRecord]] = field(default_factory=list)
    metrics: list[validation.SpanMetrics] = field(default_factory=list)
    failed_spans: dict[str, FailedSpan] = field(default_factory=dict)
    pins: Pins = field(default_factory=Pins)

    @property
    def drift_records(self) -> list[DriftRecord]:
        return [record for span in self.drift for record in span]

    def serialize(self) -> bytes:
        values = {key: getattr(self, name) for key, name in _HISTORY_FIELDS.items()}
        values["metrics"] = validation.serialize_history(self.metrics)
        return encode_json({"format_version": FORMAT_VERSION, **values})


_HISTORY_FIELDS = {
    "source": "source",
    "columns": "columns",
    "spans": "state_digests",
    "contents": "content_digests",
    "span_rows": "span_row_counts",
    "run_rows": "run_row_counts",
    "drift": "drift",
    "metrics": "metrics",
    "failed_spans": "failed_spans",
    "pins": "pins",
}
"""The field of `History` for each stored key."""


@dataclass(frozen=True)
class Baseline:
    """A previous run to compare with. The default value stands for no baseline."""

    directory: Location | None = None
    schema: Schema | None = None
    statistics: DatasetFeatureStatisticsList | None = None
    history: History = field(default_factory=History)
    excluded_columns: Sequence[str] = ()
    """The baseline's columns that this run's source excludes."""

    def list_columns(self) -> list[str]:
        """Return the data's columns and the schema's, which may have left the window."""
        features = self.schema.feature if self.schema else ()
        return [*self.history.columns, *(feature.name for feature in features)]

    def describe_origin(self) -> str:
        """Return a sentence for a failure message: what the baseline is, and how to drop it."""
        origin = f", which read {self.history.source}" if self.history.source else ""
        return (
            f"The baseline is {self.directory}{origin}; to replace the output while "
            "experimenting, or for unrelated data, run with baseline=none"
        )


def load_baseline(option: str | None, output: Location | None) -> Baseline:
    """Load the baseline that `option` names: "none", a directory, or "auto" for `output`.

    Raises:
        ConfigError: If the directory holds no baseline.
        DataError: If one of its files was modified, removed or damaged.
    """
    if option is None or option == "none":
        return Baseline()
    if option != "auto":
        return _load_directory(resolve_location(option))
    if output is None:
        return Baseline()
    if (output / HISTORY_FILE).exists():
        return _load_directory(output)
    if HISTORY_FILE in get_file_entries(read_manifest(output)):
        raise DataError(f"{output / HISTORY_FILE} has been removed; baseline=none ignores it")
    return Baseline()


def _load_directory(directory: Location) -> Baseline:
    names = (SCHEMA_FILE, STATISTICS_FILE, HISTORY_FILE)
    present = [name for name in names if (directory / name).exists()]
    if manifest := read_manifest(directory):
        expected = [name for name in names if name in manifest["files"]]
        if SCHEMA_FILE in expected and SCHEMA_FILE not in present:
            expected.remove(SCHEMA_FILE)
            report_notice(f"{directory / SCHEMA_FILE} was removed, so the baseline has no schema.")
        for name in find_changed_files(directory, manifest, expected):
            raise DataError(
                f"{directory / name} does not match its checksum in {MANIFEST_FILE}. If you edited "
                "the schema, move it out and pass it as validation.schema=FILE. baseline=none "
                "ignores the baseline."
            )
    if not present:
        raise ConfigError(f"baseline {directory} has neither {SCHEMA_FILE} nor {STATISTICS_FILE}")
    return Baseline(
        directory,
        _load_schema(directory, manifest) if SCHEMA_FILE in present else None,
        stats.load_statistics(directory / STATISTICS_FILE) if STATISTICS_FILE in present else None,
        _load_history(directory / HISTORY_FILE) if HISTORY_FILE in present else History(),
    )


def _load_schema(directory: Location, manifest: Manifest | None) -> Schema:
    """Prefer the binary schema, which loads faster."""
    is_listed = manifest and BINARY_SCHEMA_FILE in manifest["files"]
    if manifest and is_listed and not find_changed_files(directory, manifest, [BINARY_SCHEMA_FILE]):
        with contextlib.suppress(DataError):  # Protobuf parses structs only 49 deep in binary.
            return validation.load_schema(directory / BINARY_SCHEMA_FILE)
    return validation.load_schema(directory / SCHEMA_FILE)


def _load_history(path: Location) -> History:
    try:
        stored = json.loads(path.read_bytes(), object_pairs_hook=_intern_values)
        del stored["format_version"]
        if "metrics" in stored:
            stored["metrics"] = validation.parse_history(stored["metrics"])
        return History(**{_HISTORY_FIELDS[key]: value for key, value in stored.items()})
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{path} is damaged; baseline=none ignores it") from error


def _intern_values(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Save memory: each feature's name is repeated in every span's drift."""
    return {key: sys.intern(value) if type(value) is str else value for key, value in pairs}
