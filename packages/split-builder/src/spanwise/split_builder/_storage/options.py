"""The options of a dataset, and the division of a split into shards."""

import re
from dataclasses import astuple, dataclass, replace
from typing import Any

from spanwise.core import ConfigError, fingerprint
from spanwise.core.caching import CODE_DIGEST
from spanwise.core.options import check_choice, check_integer
from spanwise.split_builder._storage.formats import FORMATS, FRAMING_BYTES
from spanwise.split_builder._storage.tfds_details import (
    describe_supervised_keys,
    serialize_user_metadata,
)

_MAX_SHARDS = 1_000_000
_MIN_SHARD_BYTES = 64 << 20
_MAX_SHARD_BYTES = 1 << 30
_SHARD_MULTIPLE = 1024
_INTEGER_BOUNDS: dict[str, tuple[int, ...]] = {
    "seed": (),
    "memory_bytes": (1,),
    "num_shards": (1, _MAX_SHARDS),
    "shard_bytes": (1,),
    "max_examples_per_split": (0,),
}


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """Options that apply equally to tables, generators and Beam.

    Attributes:
        supervised_keys: The features that TFDS returns for `as_supervised=True`.
        metadata: JSON values for TFDS's `info.metadata`. Generators may add to this dict.
        num_shards: The shards per split. Without it or `shard_bytes`, TFDS's rule applies.
        shard_bytes: The maximum average size of a shard, before compression.
        disable_shuffling: Order examples by integer key, or else by arrival.
        nondeterministic_order: Order examples by arrival, which is undefined on Beam.
        ignore_duplicates: Keep the first example of a duplicate key instead of raising an error.
        float64: What TFDS reads: `auto` is float32 where precise enough; `exact` is float64.
        seed: The shuffle seed for tables. Keyed examples are ordered by their keys only.
        incremental: In a pipeline, shards belong to spans, and unchanged ones are reused.
        memory_bytes: The memory budget of the shuffle. It does not affect the output.
    """

    name: str = "dataset"
    version: str = "1.0.0"
    description: str = ""
    homepage: str = ""
    citation: str = ""
    license: str = ""
    supervised_keys: Any = None
    metadata: dict[str, Any] | None = None
    num_shards: int | None = None
    shard_bytes: int | None = None
    file_format: str = "tfrecord"
    compression: str | None = None
    max_examples_per_split: int | None = None
    disable_shuffling: bool = False
    nondeterministic_order: bool = False
    ignore_duplicates: bool = False
    float64: str = "auto"
    seed: int = 0
    incremental: bool = False
    memory_bytes: int = 384 << 20

    def __post_init__(self) -> None:
        _check_pattern("name", self.name, r"[A-Za-z]\w*", "a letter, then letters, digits or _")
        _check_pattern("version", self.version, r"((0|[1-9]\d*)\.){2}(0|[1-9]\d*)", "like 1.0.0")
        for name in ("description", "homepage", "citation", "license"):
            _check_pattern(name, getattr(self, name), r"(?s).*", "a string")
        if self.supervised_keys is not None:
            describe_supervised_keys(self.supervised_keys)
        if self.metadata is not None:
            serialize_user_metadata(self.metadata)
        check_choice("file_format", self.file_format, FORMATS)
        check_choice("float64", self.float64, ("auto", "exact"))
        if self.compression == "none":
            object.__setattr__(self, "compression", None)
        allowed = (None, *FORMATS[self.file_format].compressions)
        check_choice(f"compression of {self.file_format}", self.compression, allowed)
        for flag in (
            "disable_shuffling",
            "nondeterministic_order",
            "ignore_duplicates",
            "incremental",
        ):
            check_choice(flag, getattr(self, flag), (True, False))
        for name, bounds in _INTEGER_BOUNDS.items():
            if (value := getattr(self, name)) is not None or name in ("seed", "memory_bytes"):
                object.__setattr__(self, name, check_integer(name, value, *bounds))
        if self.num_shards and self.shard_bytes:
            raise ConfigError("set num_shards or shard_bytes, not both")

    @property
    def shuffles(self) -> bool:
        return not (self.disable_shuffling or self.nondeterministic_order)

    def fingerprint(self) -> str:
        """Identify the options that affect the output, and the code that writes it."""
        return fingerprint(CODE_DIGEST, astuple(replace(self, memory_bytes=1)))

    def compute_shard_lengths(self, num_examples: int, payload_bytes: int) -> list[int]:
        """Return the example count of each shard, as in TFDS. An empty split has no shards."""
        if not num_examples:
            return []
        size = payload_bytes + FRAMING_BYTES * num_examples
        if self.shard_bytes:
            count = min(-(-size // self.shard_bytes), num_examples, _MAX_SHARDS)
        else:
            count = self.num_shards or _get_tfds_shard_count(num_examples, size)
        ends = [round(num_examples * shard / count) for shard in range(count + 1)]
        return [ends[shard + 1] - ends[shard] for shard in range(count)]


def _get_tfds_shard_count(num_examples: int, size: int) -> int:
    min_count = size // _MAX_SHARD_BYTES
    if min_count > _SHARD_MULTIPLE:
        return -(-min_count // _SHARD_MULTIPLE) * _SHARD_MULTIPLE
    max_count = min(size // _MIN_SHARD_BYTES, num_examples, _SHARD_MULTIPLE)
    power_of_two = 1 << max(max_count.bit_length() - 1, 0)
    return power_of_two if power_of_two >= min_count else 1


def _check_pattern(option: str, value: Any, pattern: str, expected: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise ConfigError(f"{option} must be {expected}, not {value!r}")
