"""The output directory of a build. The previous dataset stays until the new one is complete."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

from spanwise.core import ConfigError, DataError, Location, PathLike, resolve_location
from spanwise.core.fs.commit import open_commit
from spanwise.split_builder._storage.metadata import INFO_FILE, FileInfo, is_dataset, read_metadata

_WORK_NAME = ".building"
_IGNORED_NAMES = {_WORK_NAME, ".DS_Store"}
_BUILD_FILE_PATTERN = re.compile(
    r"\w+-[\w.-]+\.(tfrecord|array_record|parquet)(-[0-9a-f]{12})?-\d{5,}(-of-\d{5,})?"
    r"|\w+-[\w-]+\.[0-9a-f]{12}-\d{5,}(-of-\d{5,})?\.parquet"
    r"|(features|metadata)\.json|spanwise(-[0-9a-f]+)?\.json|.+\.labels\.txt|\..+\.tmp"
)


class DatasetDirectory:
    """Manages the files and the commit of one build.

    Local shards are staged. On an object store they are written in place, under names that differ
    from those of the previous dataset.
    """

    def __init__(self, path: PathLike, metadata_directory: PathLike | None = None) -> None:
        self._directory = directory = resolve_location(path)
        self.in_place = not directory.is_local
        if metadata_directory and not self.in_place:
            raise ConfigError("metadata_directory is for object stores; omit it for a local path")
        if directory.get_info().is_file:
            raise ConfigError(f"{directory} is a file, but a dataset is a directory")
        if not self.in_place:
            _recover_directory_swap(resolve_location(os.path.realpath(directory.path)))
        self._metadata_directory = (
            resolve_location(metadata_directory) if metadata_directory else None
        )
        self._existed, self._is_published = directory.exists(), False
        self._start_marker = directory / _WORK_NAME / "started"
        """Marks unlisted shards on an object store as those of a build."""
        self.scratch = directory / _WORK_NAME / "scratch"
        """Temporary files of workers that can access only the dataset's filesystem."""
        self.checkpoints = directory / _WORK_NAME / "resumable"
        """The checkpoints of a failed build."""
        if not (directory / _WORK_NAME).exists():
            self._list_owned_files()
        with contextlib.ExitStack() as stack:
            self._commit = stack.enter_context(open_commit(directory, _WORK_NAME))
            self._list_owned_files()
            if self.in_place:
                self._start_marker.write_bytes(b"")
            self.scratch.delete()
            (directory / _WORK_NAME / "dataset").delete()  # The staging directory of 0.1.0.
            self._resources = stack.pop_all()
        self._staging = resolve_location(self._commit.staging_directory)
        self.shards = directory if self.in_place else self._staging

    def publish(self, shards: Sequence[FileInfo], metadata: Mapping[str, bytes]) -> None:
        """Check that every shard exists, and commit the dataset."""
        sizes = {info.base_name: info.size for info in self.shards.list_children()}
        for shard in shards:
            if sizes.get(shard.name) != shard.size:
                raise DataError(f"{self.shards / shard.name} was lost or changed after writing")
        for name, content in metadata.items():
            ((self._metadata_directory or self._staging) / name).write_bytes(content)
        if self._metadata_directory is None:
            self.scratch.delete()
            shard_names = [shard.name for shard in shards]
            self._commit.publish([INFO_FILE], replace=self._list_owned_files(), keep=shard_names)
        self._is_published = True

    def close(self) -> None:
        """Delete the build's temporary files, except those that a failed build can resume from."""
        with self._resources, contextlib.suppress(OSError, ConfigError, DataError):
            if self._is_published and self._metadata_directory:
                return
            self._commit.recover()
            self.scratch.delete()
            for name in self._list_owned_files() - self._list_published_files():
                (self._directory / name).delete()
            if self._is_published or not self.checkpoints.list_children():
                self.checkpoints.delete()
                if self.in_place:
                    self._commit.work_directory.delete()
                    if not self._existed and not self._directory.list_children():
                        self._directory.delete()

    def _list_published_files(self) -> set[str]:
        if not is_dataset(self._directory):
            return set()
        metadata = read_metadata(self._directory)
        return {*metadata.files, metadata.manifest_name or ""} if metadata.files else set()

    def _list_owned_files(self) -> set[str]:
        """Return the files that a build may replace. Raise `ConfigError` if there are others."""
        names = {info.base_name for info in self._directory.list_children()}
        foreign = names - _IGNORED_NAMES - self._list_published_files()
        if _WORK_NAME in names and INFO_FILE not in foreign:
            foreign = {name for name in foreign if not _BUILD_FILE_PATTERN.fullmatch(name)}
        if foreign:
            raise ConfigError(
                f"{self._directory} holds files that are not part of a dataset that Spanwise "
                f"built, such as {min(foreign)!r}; move them, or choose another directory"
            )
        return names - _IGNORED_NAMES


def _recover_directory_swap(directory: Location) -> None:
    """Restore a dataset that a killed build of release 0.1.0 left beside `directory`."""
    sibling = directory.parent / f".{directory.name}.replaced"
    if not directory.exists() and is_dataset(sibling / "old"):
        os.rename((sibling / "old").path, directory.path)
    if sibling.exists() and is_dataset(directory):
        sibling.delete()
