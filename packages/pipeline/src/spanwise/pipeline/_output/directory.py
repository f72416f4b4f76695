"""The output directory: locked before the steps run, and replaced once the new one is complete."""

import contextlib
import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanwise import split_builder
from spanwise.core import ConfigError, LocalRunner, Location, list_relative_paths, resolve_location
from spanwise.core.fs.commit import WORK_NAME, Commit, copy_file, get_top_name, open_commit
from spanwise.pipeline._output.manifest import (
    MANIFEST_FILE,
    SCHEMA_FILE,
    FileEntry,
    Manifest,
    compute_file_entry,
    compute_version,
    encode_json,
    find_changed_files,
    get_file_entries,
    read_manifest,
)
from spanwise.pipeline._output.versions import (
    RetentionPolicy,
    list_versions,
    make_version_record,
    retain_versions,
)

_MARKER_FILES = ("dataset_info.json", MANIFEST_FILE)
_PENDING_FILE = f"{WORK_NAME}/pending.json"
"""On an object store, lists the top-level entries that shards are being written into."""
_REUSE_KEY = "reusable_shards"
_IGNORED_OS_FILES = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})
_ADVICE = "choose a new or empty directory"


class Output:
    """Collects a run's files. None is visible in `directory` until `publish`."""

    def __init__(self, directory: Location, pipeline: str, commit: Commit) -> None:
        self.directory, self.pipeline, self._commit = directory, pipeline, commit
        self._entries: dict[str, FileEntry] = {}
        self._reuse_indexes: dict[str, Any] = {}

    def path(self, name: str) -> Path:
        """Return a local path for the file or directory that will be published as `name`."""
        return self._commit.staging_directory / name

    def write(self, name: str, content: bytes) -> None:
        """Add the file `name`."""
        self.path(name).write_bytes(content)

    def get_dataset_locations(self, name: str) -> tuple[Location, Location | None]:
        """Return where workers write a dataset's shards, and its metadata if that is elsewhere."""
        if self.directory.is_local:
            return resolve_location(self.path(name)), None
        self._mark_pending(name)
        return self.directory / name, resolve_location(self.path(name))

    def _mark_pending(self, name: str) -> None:
        pending = sorted({name, *_read_pending(self.directory)})
        (self.directory / _PENDING_FILE).write_bytes(encode_json(pending))

    def read_reuse_index(self, name: str) -> Mapping[str, Any]:
        """Return the `reuse_index` of the published dataset `name`, if it is incremental."""
        indexes = (read_manifest(self.directory) or {}).get(_REUSE_KEY, {})
        return dict(indexes.get(name, {}))

    def add_dataset(self, name: str, info: split_builder.DatasetInfo) -> None:
        """Record the checksums of the dataset `name`, so that it need not be read again."""
        if info.reuse_index:
            self._reuse_indexes[name] = info.reuse_index
        for file in info.files:
            self._entries[f"{name}/{file.name}"] = {"size": file.size, "checksum": file.checksum}

    def read_dataset(self, name: str, split: str = "all") -> pa.Table:
        """Return `split` of the dataset `name` that this run has written but not yet published."""
        staged = resolve_location(self.path(name))
        if self.directory.is_local:
            return split_builder.load(staged, split).to_table()
        # On an object store, the shards and the staged metadata are in different locations.
        with LocalRunner().scratch() as scratch:
            for path in self._entries:
                top_name, _, file_name = path.partition("/")
                if top_name == name and not (staged / file_name).exists():
                    copy_file(self.directory / path, scratch / file_name)
            for file_name in list_relative_paths(staged):
                copy_file(staged / file_name, scratch / file_name)
            return split_builder.load(scratch, split).to_table()

    def unstage(self, name: str) -> None:
        """Remove what this run has added as `name`. The previous output is not affected."""
        resolve_location(self.path(name)).delete()
        self._reuse_indexes.pop(name, None)
        self._entries = {n: entry for n, entry in self._entries.items() if get_top_name(n) != name}

    def compute_version(self) -> str:
        """Return the version id of the files that were added."""
        return compute_version(self._list_added_files())

    def publish(
        self,
        manifest: Manifest,
        *,
        keep_previous: bool,
        spans: Sequence[str] = (),
        retention: RetentionPolicy | None = None,
    ) -> str:
        """Replace the previous output, or with `keep_previous` only the entries that were added.

        Args:
            spans: The spans of the new version.
            retention: Which previous versions move to `versions/`. By default none does.

        Returns:
            The version id of the published files.
        """
        previous = self.check_ownership()
        previous_files, files = get_file_entries(previous), self._list_added_files()
        if keep_previous:
            added = _get_top_names(files)
            files |= {n: e for n, e in previous_files.items() if get_top_name(n) not in added}
        version = compute_version(files)
        records, indexes = list_versions(previous), (previous or {}).get(_REUSE_KEY, {})
        if not keep_previous:
            policy = retention or RetentionPolicy()
            retained = policy.select_versions(self.directory, previous, version)
            if previous and retained:
                files |= retain_versions(
                    self.directory, self._open_version_target(), previous, retained, files
                )
            records, indexes = (
                [make_version_record(version, manifest, spans), *retained],
                self._reuse_indexes,
            )
        manifest = manifest | {"version": version, "versions": records, _REUSE_KEY: indexes}
        self.write(MANIFEST_FILE, encode_json(manifest | {"files": dict(sorted(files.items()))}))
        obsolete = _get_top_names(previous_files.keys() - files)
        self._commit.publish(_MARKER_FILES, replace=obsolete, keep=files)
        return version

    def _list_added_files(self) -> dict[str, FileEntry]:
        staging = resolve_location(self._commit.staging_directory)
        names = (name for name in list_relative_paths(staging) if name not in self._entries)
        return self._entries | {name: compute_file_entry(staging / name) for name in names}

    def _open_version_target(self) -> Location:
        """Return the directory in which `versions/` receives files."""
        if self.directory.is_local:
            return resolve_location(self._commit.staging_directory)
        self._mark_pending(split_builder.VERSIONS_DIRECTORY)
        return self.directory

    def check_ownership(self) -> Manifest | None:
        """Return the previous manifest, if any. Raise `ConfigError` if there are foreign files."""
        return _check_ownership(self.directory, self.pipeline, _read_pending(self.directory))


@contextlib.contextmanager
def open_output(directory: Location, pipeline: str) -> Iterator[Output]:
    """Lock `directory` for one run of `pipeline`, and leave only published files in it."""
    if (directory / WORK_NAME).exists():
        _finish_legacy_publish(directory)
    else:
        _check_ownership(directory, pipeline)
    with open_commit(directory) as commit:
        output = Output(directory, pipeline, commit)
        output.check_ownership()
        try:
            yield output
        finally:
            with contextlib.suppress(OSError):
                commit.recover()
                _delete_unpublished_shards(directory)


def _read_pending(directory: Location) -> set[str]:
    path = directory / _PENDING_FILE
    return _get_top_names(json.loads(path.read_bytes())) if path.exists() else set()


def _delete_unpublished_shards(directory: Location) -> None:
    if pending := _read_pending(directory):
        files = get_file_entries(read_manifest(directory))
        # A dataset's hidden work directory goes last, because it marks unlisted shards as its own.
        for name in reversed(list_relative_paths(directory)):
            if get_top_name(name) in pending and name not in files:
                (directory / name).delete()
        for name in (*(pending - _get_top_names(files)), _PENDING_FILE):
            (directory / name).delete()


def _finish_legacy_publish(directory: Location) -> None:
    """Complete a publish that release 0.1.0 began. It kept no backup to roll back to."""
    work = directory / WORK_NAME
    if work.get_info().is_file:
        pending = work.read_bytes()
        work.delete()
        (directory / _PENDING_FILE).write_bytes(pending)
    staged = work / "new" if directory.is_local else directory / f"{WORK_NAME}-new"
    if not staged.exists() and not (work / "old").exists():
        return
    with open_commit(directory) as commit:
        manifest = read_manifest(staged)
        if manifest and (not directory.is_local or (work / "old").exists()):
            for name in list_relative_paths(staged):
                copy_file(staged / name, resolve_location(commit.staging_directory / name))
            obsolete = get_file_entries(read_manifest(directory)).keys() - manifest["files"]
            commit.publish(_MARKER_FILES, replace=_get_top_names(obsolete), keep=manifest["files"])
        for path in (staged / MANIFEST_FILE, staged, work / "old"):
            path.delete()


def _check_ownership(
    directory: Location, pipeline: str, pending: Collection[str] = ()
) -> Manifest | None:
    """Require that `directory` holds only an output of `pipeline` and the `pending` entries."""
    if directory.get_info().is_file:
        raise ConfigError(f"output {directory} is a file, but this pipeline writes a directory")
    manifest = read_manifest(directory)
    if manifest and manifest["pipeline"] != pipeline:
        raise ConfigError(
            f"output {directory} holds the output of pipeline={manifest['pipeline']}; "
            f"give pipeline={pipeline} a directory of its own"
        )
    owned = {WORK_NAME, *pending, *([MANIFEST_FILE] if manifest else [])}
    # The top level goes first, so that a large directory given by mistake is rejected quickly.
    unowned = {info.base_name for info in directory.list_children()} - owned
    if MANIFEST_FILE in unowned:
        raise ConfigError(
            f"{directory / MANIFEST_FILE} is damaged, or Spanwise did not write it; {_ADVICE}"
        )
    foreign = sorted(unowned - _get_top_names(get_file_entries(manifest)) - _IGNORED_OS_FILES)
    if manifest and not foreign:
        foreign = [
            name
            for name in list_relative_paths(directory)
            if name not in manifest["files"]
            and get_top_name(name) not in owned
            and name.rpartition("/")[2] not in _IGNORED_OS_FILES
        ]
    if foreign:
        raise ConfigError(
            f"output {directory} holds {foreign[0]}, which Spanwise did not write; {_ADVICE}"
        )
    # The schema is the one file that users edit.
    if (
        manifest
        and SCHEMA_FILE in unowned
        and find_changed_files(directory, manifest, [SCHEMA_FILE])
    ):
        raise ConfigError(
            f"{directory / SCHEMA_FILE} has been edited, and this run would replace it; move it "
            "out of the output, and pass it as validation.schema=FILE"
        )
    return manifest


def _get_top_names(relative_paths: Iterable[str]) -> set[str]:
    """Return the top-level entries of these paths, except any that point outside the output."""
    return set(map(get_top_name, relative_paths)) - {"", ".", "..", WORK_NAME}
