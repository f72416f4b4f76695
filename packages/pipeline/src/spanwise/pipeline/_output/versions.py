"""The versions of an output: the current one, and the earlier ones that `versions/` retains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict

from spanwise import core
from spanwise.core import Location
from spanwise.core.fs.checksums import compute_checksum
from spanwise.core.fs.commit import get_top_name, share_file
from spanwise.pipeline._output.baseline import load_baseline
from spanwise.pipeline._output.manifest import (
    MANIFEST_FILE,
    FileEntry,
    Manifest,
    compute_version,
    encode_json,
    get_file_entries,
    is_shard,
    read_manifest,
)
from spanwise.split_builder import VERSIONS_DIRECTORY

_RUN_REPORTS = ("report.html", "anomalies.pbtxt", "quarantine.parquet", "set-aside.jsonl")
"""The files that a rejected run replaces, which then do not describe the published version."""


class VersionRecord(TypedDict):
    """An entry of `versions` in `run.json`. Release 0.1.0 recorded no time or spans."""

    version: str
    published: str | None
    spans: list[str]
    rows: Mapping[str, Any]
    verdict: str | None


def make_version_record(version: str, manifest: Manifest, spans: Sequence[str]) -> VersionRecord:
    """Return the record of a version that the run with `manifest` publishes now."""
    return VersionRecord(
        version=version,
        published=datetime.now(UTC).isoformat(timespec="seconds"),
        spans=list(spans),
        rows=manifest.get("rows", {}),
        verdict=(manifest.get("validation") or {}).get("verdict"),
    )


def list_versions(manifest: Manifest | None) -> list[VersionRecord]:
    """Return the versions of an output, newest first. The first one is current."""
    if manifest is None or "versions" in manifest:
        return list(manifest["versions"]) if manifest else []
    if not any(map(is_shard, manifest["files"])):
        return []
    facts = manifest if manifest.get("accepted") else {}
    return [
        make_version_record(compute_version(manifest["files"]), facts, ()) | {"published": None}
    ]


def find_version_directory(output: Location, version: str) -> Location | None:
    """Return the directory that has the files of `version`, if `output` still retains it."""
    versions = [record["version"] for record in list_versions(read_manifest(output))]
    if version not in versions:
        return None
    return output if version == versions[0] else output / VERSIONS_DIRECTORY / version


@dataclass(frozen=True)
class RetentionPolicy:
    """Keeps `keep_versions` versions, except those with a column that `is_excluded`."""

    keep_versions: int = 1
    is_excluded: Callable[[str], bool] | None = None

    def select_versions(
        self, output: Location, previous: Manifest | None, new_version: str
    ) -> list[VersionRecord]:
        """Return the versions in `previous` that stay beside `new_version`."""
        selected: list[VersionRecord] = []
        for index, record in enumerate(list_versions(previous)):
            directory = output / VERSIONS_DIRECTORY / record["version"] if index else output
            is_candidate = (
                record["version"] != new_version and len(selected) < self.keep_versions - 1
            )
            if not is_candidate or not (directory / "dataset" / "dataset_info.json").exists():
                continue
            if reason := self._describe_excluded_data(directory):
                core.report_notice(f"Version {record['version']} was not retained: {reason}.")
            elif (directory / MANIFEST_FILE).exists():
                selected.append(record)
        return selected

    def _describe_excluded_data(self, directory: Location) -> str | None:
        if self.is_excluded is None:
            return None
        try:
            baseline = load_baseline("auto", directory)
        except core.ConfigError, core.DataError:
            return "its columns cannot be read, and may include excluded ones"
        if baseline.directory is None:
            return "its columns are not recorded, and may include excluded ones"
        column = next(filter(self.is_excluded, baseline.list_columns()), None)
        return None if column is None else f"it holds values of the excluded column {column!r}"


def retain_versions(
    output: Location,
    target: Location,
    previous: Manifest,
    records: Sequence[VersionRecord],
    new_files: Mapping[str, FileEntry],
) -> dict[str, FileEntry]:
    """Add below `target` the files that `records` still lack, and return all files to keep.

    Locally every version is complete, through hard links. An object store holds each shard once:
    in the current version if that has it, or else in one retained version.
    """
    existing = set(core.list_relative_paths(output))
    published = {n: entry for n, entry in get_file_entries(previous).items() if n in existing}
    prefixes = tuple(f"{VERSIONS_DIRECTORY}/{record['version']}/" for record in records)
    retained = {name: entry for name, entry in published.items() if name.startswith(prefixes)}
    stored_checksums = {entry["checksum"] for entry in (*new_files.values(), *retained.values())}
    names_by_checksum = {entry["checksum"]: name for name, entry in published.items()}
    transfers: list[tuple[Location, Location]] = []
    for record, prefix in zip(records, prefixes, strict=True):
        if record["version"] == list_versions(previous)[0]["version"]:
            manifest = _make_retained_manifest(previous, record)
            (target / f"{prefix}{MANIFEST_FILE}").write_bytes(content := encode_json(manifest))
            retained[prefix + MANIFEST_FILE] = {
                "size": len(content),
                "checksum": compute_checksum(content),
            }
            files = get_file_entries(manifest)
        else:
            files = {} if output.is_local else get_file_entries(read_manifest(output / prefix[:-1]))
        for name, entry in files.items():
            checksum = entry["checksum"]
            is_shared = not output.is_local and is_shard(name) and checksum in stored_checksums
            source = name if published.get(name) == entry else names_by_checksum.get(checksum)
            if (
                source
                and not is_shared
                and prefix + name not in retained
                and ".." not in name.split("/")
            ):
                transfers.append((output / source, target / (prefix + name)))
                retained[prefix + name] = entry
                stored_checksums.add(checksum)
    core.LocalRunner().map(lambda pair: share_file(*pair), transfers)
    return retained


def _make_retained_manifest(previous: Manifest, record: VersionRecord) -> Manifest:
    """Return the `run.json` of the version that `previous` published, without any timings."""
    is_accepted = previous.get("accepted")
    omitted = (VERSIONS_DIRECTORY, *(() if is_accepted else _RUN_REPORTS))
    keys = [
        "spanwise",
        "format_version",
        "pipeline",
        *(["validation", "metrics"] if is_accepted else []),
    ]
    return {key: previous[key] for key in keys if key in previous} | {
        "accepted": True,
        "rows": record["rows"],
        "version": record["version"],
        "files": {n: e for n, e in previous["files"].items() if get_top_name(n) not in omitted},
    }
