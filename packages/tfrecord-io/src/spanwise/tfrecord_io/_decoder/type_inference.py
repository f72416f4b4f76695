"""Inference of one type per column from the observations of all partitions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from spanwise.core import DataError
from spanwise.tfrecord_io._schema.presence_markers import PRESENCE_SUFFIX
from spanwise.tfrecord_io._schema.residuals import RESIDUAL_SUFFIX, find_float64_names
from spanwise.tfrecord_io._wire import KINDS, SEQUENCE_COLUMN, Kind, get_column_type


class Observation(NamedTuple):
    """What a decoder observed about one feature. `name_table.COLUMN` describes the fields."""

    name: str
    in_sequence: bool
    kind: int
    kind_row: int
    is_list: bool
    was_scalar: bool


@dataclass(frozen=True)
class TypeHints:
    """Types from a previous pass, which a decoder applies from its first batch."""

    list_names: list[str] = field(default_factory=list)
    sequence_kinds: Mapping[str, Kind | None] = field(default_factory=dict)
    float64_names: list[str] = field(default_factory=list)


@dataclass
class _Feature:
    kind: int = 0
    first_seen: tuple[object, int] = ("", 0)
    is_list: bool = False


class SchemaInferrer:
    """Merges observations, which must be added in record order."""

    def __init__(self, observations: Iterable[Observation] = ()) -> None:
        self._context: dict[str, _Feature] = {}
        self._sequences: dict[str, _Feature] = {}
        self.add(observations, "", 0)

    def add(self, observations: Iterable[Observation], file: object, first_record: int) -> None:
        for name, in_sequence, kind, row, is_list, _ in observations:
            features = self._sequences if in_sequence else self._context
            feature = features.get(name) or features.setdefault(name, _Feature())
            feature.is_list |= bool(is_list)
            if kind and not feature.kind:
                feature.kind, feature.first_seen = kind, (file, first_record + row)
            elif kind and kind != feature.kind:
                raise DataError(
                    f"{file}, record {first_record + row}: feature {name!r} holds {KINDS[kind]} "
                    f"values, but {KINDS[feature.kind]} in {feature.first_seen[0]}, "
                    f"record {feature.first_seen[1]}"
                )

    def get_hints(self, unwrap: bool) -> TypeHints:
        """Return the hints with which any partition decodes to the inferred schema."""
        list_names = sorted(name for name, feature in self._context.items() if feature.is_list)
        kinds = {name: KINDS[self._sequences[name].kind] for name in sorted(self._sequences)}
        return TypeHints(list_names if unwrap else [], kinds, _find_float64_names(self._context))

    def find_invalid_scalars(self, observations: Iterable[Observation]) -> list[str]:
        """Return the features that a partition decoded as scalars, but that are lists."""
        names = (feature.name for feature in observations if feature.was_scalar)
        return [name for name in names if self._context[name].is_list]

    def get_schema(self, unwrap: bool) -> pa.Schema:
        fields = _make_fields(self._context, False, unwrap)
        if self._sequences:
            fields.append((SEQUENCE_COLUMN, pa.struct(_make_fields(self._sequences, True, False))))
        return pa.schema(fields)


def _find_float64_names(features: Mapping[str, _Feature]) -> list[str]:
    return find_float64_names(
        (name for name, feature in features.items() if KINDS[feature.kind] == "float"),
        {name for name, feature in features.items() if KINDS[feature.kind] == "int64"},
    )


def _make_fields(
    features: Mapping[str, _Feature], in_sequence: bool, unwrap: bool
) -> list[tuple[str, pa.DataType]]:
    types = {
        name: get_column_type(feature.kind, in_sequence, unwrap and not feature.is_list)
        for name, feature in sorted(features.items())
        if in_sequence or not name.endswith(PRESENCE_SUFFIX)
    }
    for name in _find_float64_names(features):
        types[name] = _widen_type(types[name])
        del types[name + RESIDUAL_SUFFIX]
    return list(types.items())


def _widen_type(data_type: pa.DataType) -> pa.DataType:
    return pa.list_(_widen_type(data_type.value_type)) if data_type.num_fields else pa.float64()
