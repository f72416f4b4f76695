"""Dataset keys, entry keys and the cached entries of a dataset."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spanwise.analyzer_cache._cache import AnalyzerCache
from spanwise.core import ConfigError, LocalRunner, Paths, fingerprint, list_files
from spanwise.core.options import check_integer

_ENTRY_KEY_VERSION = b"__v1__"


@dataclass(frozen=True)
class DatasetKey:
    """Identifies a dataset by name and content.

    Attributes:
        key: The dataset name; any string.
        fingerprint: A string that changes whenever the data does. None disables caching.
    """

    key: str
    fingerprint: str | None = None
    is_flattened: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.key, str):
            raise ConfigError(f"key must be a string, not {self.key!r}")
        if not isinstance(self.fingerprint, str | None) or self.fingerprint == "":
            raise ConfigError(f"fingerprint must be a non-empty string or None in {self!r}")

    @classmethod
    def from_files(cls, key: str, paths: Paths, cache: AnalyzerCache | None = None) -> DatasetKey:
        """Create a key whose fingerprint is `fingerprint_files(paths, cache)`."""
        return cls(key, fingerprint_files(paths, cache))

    @classmethod
    def flattened(cls, dataset_keys: Iterable[DatasetKey] = ()) -> DatasetKey:
        """Create the key of the union of `dataset_keys`, cacheable only if all of them are."""
        groups = [key.group for key in dataset_keys]
        combined = fingerprint(sorted(map(str, groups))) if groups and all(groups) else None
        return cls("FlattenedDataset", combined, is_flattened=True)

    @property
    def is_cached(self) -> bool:
        return self.fingerprint is not None

    @property
    def group(self) -> str | None:
        """The group name in the store, or None if the dataset is not cacheable."""
        if not self.is_cached:
            return None
        return fingerprint("dataset", self.key, self.fingerprint, self.is_flattened)

    def non_cacheable(self) -> DatasetKey:
        """Return a copy that is neither read from nor written to the cache."""
        return replace(self, fingerprint=None)

    def is_flattened_dataset_key(self) -> bool:
        return self.is_flattened


@dataclass(frozen=True)
class DatasetCacheMetadata:
    """The size of a cached dataset, in a unit that the writer defines."""

    dataset_size: int

    def __post_init__(self) -> None:
        check_integer("dataset_size", self.dataset_size, minimum=0)


@dataclass(frozen=True)
class DatasetCache(Mapping[bytes, Any]):
    """One dataset's entries: a `PCollection` of bytes under each entry key."""

    cache_dict: Mapping[bytes, Any]
    metadata: Any = None
    """A `DatasetCacheMetadata` or None. For writing, it may also be a `PCollection` of one."""

    def __getitem__(self, entry_key: bytes) -> Any:
        return self.cache_dict[entry_key]

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.cache_dict)

    def __len__(self) -> int:
        return len(self.cache_dict)


def fingerprint_files(paths: Paths, cache: AnalyzerCache | None = None) -> str | None:
    """Fingerprint the content of `paths` in order, or return None if a file has no content id.

    Hashes of local files are stored in `cache`, which defaults to the user's cache.
    """
    content_ids = LocalRunner().map((cache or AnalyzerCache()).content_id, list_files(paths))
    return fingerprint(content_ids) if all(content_ids) else None


def make_cache_entry_key(cache_key: bytes | str) -> bytes:
    """Make an entry key. `cache_key` must identify the computation and all its parameters."""
    return _ENTRY_KEY_VERSION + (cache_key.encode() if isinstance(cache_key, str) else cache_key)


def validate_dataset_keys(dataset_keys: Iterable[DatasetKey]) -> list[DatasetKey]:
    """Return `dataset_keys` as a list. Raise `ConfigError` for a wrong type or a duplicate name."""
    keys, seen = list(dataset_keys), set()
    for key in keys:
        if not isinstance(key, DatasetKey):
            raise ConfigError(f"expected a DatasetKey, not {key!r}")
        if (key.key, key.is_flattened) in seen:
            raise ConfigError(f"two datasets have the key {key.key!r}")
        seen.add((key.key, key.is_flattened))
    return keys
