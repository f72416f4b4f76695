"""Naming, writing and reuse of the shards of splits.

A name always has a tag, so that it never stands for other content in a later dataset.
"""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from spanwise.core import ConfigError, Location, Runner, fingerprint
from spanwise.core.fs.commit import share_file
from spanwise.core.sorting import SortedRecords
from spanwise.split_builder._features.codec import Codec
from spanwise.split_builder._storage.directory import DatasetDirectory
from spanwise.split_builder._storage.metadata import FileInfo, SplitInfo, make_shard_template
from spanwise.split_builder._storage.options import DatasetOptions
from spanwise.split_builder._storage.shards import write_shard

_TAG_LENGTH = 12


@dataclass(frozen=True)
class StoredShard:
    """The shard at `position` of `split` in a previous dataset."""

    file: Location
    info: FileInfo
    split: SplitInfo
    position: int

    def __len__(self) -> int:
        return self.split.shard_lengths[self.position]


@dataclass(frozen=True)
class ShardSet:
    """Consecutive shards of one split, and their total `SplitInfo.num_bytes`."""

    shards: Sequence[StoredShard | SortedRecords]
    num_bytes: int


@dataclass(frozen=True)
class ShardWriter:
    """Stores shards in `directory`.

    Attributes:
        content_key: Gives the tag on an object store, where a name must be known before writing.
        has_stable_names: Whether later builds on an object store must be able to keep the names.
    """

    directory: DatasetDirectory
    options: DatasetOptions
    codec: Codec
    runner: Runner
    content_key: str
    has_stable_names: bool

    def write_splits(
        self, sets_by_split: Mapping[str, Sequence[ShardSet]]
    ) -> tuple[dict[str, SplitInfo], list[FileInfo]]:
        """Write the new shards, keep the stored ones, and return the splits and all their files."""
        splits = {name: self._plan_split(name, sets) for name, sets in sets_by_split.items()}
        shards = {
            file_name: shard
            for name, sets in sets_by_split.items()
            for file_name, shard in zip(
                self._get_names(splits[name]), _chain_shards(sets), strict=True
            )
        }
        tasks = [
            (self.directory.shards / n, s)
            for n, s in shards.items()
            if isinstance(s, SortedRecords)
        ]
        write = functools.partial(write_shard, self.options, self.codec)
        files = {name: s.info for name, s in shards.items() if isinstance(s, StoredShard)}
        files |= {info.name: info for info in self.runner.map(write, tasks, "Writing")}
        if self.directory.in_place:
            return splits, list(files.values())
        if missing := [file for file, _ in tasks if not file.exists()]:
            raise ConfigError(
                f"a worker wrote {missing[0]}, but the driver cannot see it; "
                "write to a URL, or to a directory that the driver and all workers share"
            )
        # Local names depend only on the bytes, and not on any previous dataset.
        renamed_files = []
        for name, split in splits.items():
            staged_names = self._get_names(split)
            tag = fingerprint([files[staged].checksum for staged in staged_names])[:_TAG_LENGTH]
            template = make_shard_template(self.options.file_format, tag)
            splits[name] = replace(split, filepath_template=template)
            for staged, final in zip(staged_names, self._get_names(splits[name]), strict=True):
                if isinstance(shard := shards[staged], StoredShard):
                    share_file(shard.file, self.directory.shards / final)
                else:
                    os.replace(*((self.directory.shards / n).path for n in (staged, final)))
                renamed_files.append(replace(files[staged], name=final))
        return splits, renamed_files

    def _get_names(self, split: SplitInfo) -> list[str]:
        return split.get_shard_names(self.options.name, self.options.file_format)

    def _plan_split(self, name: str, sets: Sequence[ShardSet]) -> SplitInfo:
        shards, num_bytes = _chain_shards(sets), sum(entry.num_bytes for entry in sets)
        is_stable = self.has_stable_names and self.directory.in_place
        tag = self.content_key[:_TAG_LENGTH]
        template = make_shard_template(self.options.file_format, tag, has_count=not is_stable)
        split = SplitInfo(name, tuple(map(len, shards)), num_bytes, template)
        if not is_stable:
            return split
        # An object cannot be renamed, so stored shards keep their indices and new ones follow.
        previous = next((s.split for s in shards if isinstance(s, StoredShard)), split)
        new_indices = itertools.count(previous.index_count)
        indices = tuple(
            s.split.shard_indices[s.position] if isinstance(s, StoredShard) else next(new_indices)
            for s in shards
        )
        return replace(
            split,
            filepath_template=previous.filepath_template,
            shard_indices=indices,
            index_count=next(new_indices),
        )


def _chain_shards(sets: Sequence[ShardSet]) -> list[StoredShard | SortedRecords]:
    return [shard for entry in sets for shard in entry.shards]
