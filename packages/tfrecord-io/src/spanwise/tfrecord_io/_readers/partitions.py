"""Typed partition specs and read results, and their conversion to core's plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from spanwise.core import File, PartitionMetadata, PartitionSpec
from spanwise.tfrecord_io._decoder.type_inference import Observation, TypeHints
from spanwise.tfrecord_io._errors import Damage


@dataclass(frozen=True)
class ByteRange:
    """A partition spec: the records that start in `[begin, end)`. An `end` of None is the EOF."""

    begin: int
    end: int | None
    start: int | None
    """The offset of the first record. If None, the reader searches for a valid header."""
    first_record: int = 0
    """The index that the reader gives to the first record."""
    hints: TypeHints | None = None

    def to_spec(self) -> PartitionSpec:
        spec: PartitionSpec = {"range": [self.begin, self.end, self.start, self.first_record]}
        if hints := self.hints:
            spec["hints"] = [hints.list_names, hints.sequence_kinds, hints.float64_names]
        return spec

    @classmethod
    def from_spec(cls, spec: PartitionSpec) -> Self:
        begin, end, start, first_record = spec["range"]
        hints = TypeHints(*spec["hints"]) if "hints" in spec else None
        return cls(begin, end, start, first_record, hints)


@dataclass(frozen=True)
class ReadResult:
    """What a read of one partition observed. Its stored form holds no path."""

    start: int
    next_start: int | None
    """The offset of the first record after the partition, if known."""
    next_record: int
    observations: Sequence[Observation] = ()
    damage: Sequence[Damage] = ()
    error: Damage | None = None
    """The damage that stopped the read. It is spurious if `start` was wrong."""
    in_bundle: bool = False

    def store(self, metadata: PartitionMetadata) -> None:
        metadata.set_aside += map(_serialize_damage, self.damage)
        metadata.details |= {
            "scan": [self.start, self.next_start, self.next_record, self.in_bundle],
            "features": list(map(list, zip(*self.observations, strict=True))),
            "error": self.error and _serialize_damage(self.error),
        }

    @classmethod
    def load(cls, metadata: PartitionMetadata, file: File) -> Self:
        details = metadata.details
        start, next_start, next_record, in_bundle = details["scan"]
        observations = list(map(Observation._make, zip(*details["features"], strict=True)))
        damage = [_deserialize_damage(entry, file) for entry in metadata.set_aside]
        error = details["error"] and _deserialize_damage(details["error"], file)
        return cls(start, next_start, next_record, observations, damage, error, in_bundle)


_DAMAGE_KEYS = ("record", "offset", "bytes", "reason")
"""The keys of a `set_aside` entry, which are stored data."""


def _serialize_damage(damage: Damage) -> dict[str, Any]:
    values = damage.record, damage.offset, damage.bytes, damage.reason
    return dict(zip(_DAMAGE_KEYS, values, strict=True))


def _deserialize_damage(entry: dict[str, Any], file: File) -> Damage:
    return Damage(str(file), *(entry[key] for key in _DAMAGE_KEYS))
